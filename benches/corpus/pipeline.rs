//! The packaging commands, beside AMD's Python tools, which run once because they take minutes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

use crate::measure::{Cost, RUNS, archives, command, files, size, words};
use crate::{JOBS, KPACK, Member};

fn peer(tool: &str) -> Option<Vec<OsString>> {
    let path = env::var("KPACK_PEER_PYTHON").ok()?;
    Some(words!["env", format!("PYTHONPATH={path}"), "python3", "-m", format!("rocm_kpack.tools.{tool}")])
}

/// Makes a copy of the member an artifact with one prefix, since AMD's tool writes to its input.
fn split_flags(member: &Member, arch: Option<&str>) -> Vec<OsString> {
    let stage = member.work.join("artifact/stage");
    let artifact = member.work.join("artifact");
    fs::create_dir_all(&artifact).unwrap();
    fs::write(artifact.join("artifact_manifest.txt"), "stage\n").unwrap();
    command(1, &stage, &words!["cp", "-a", member.tree, stage]);
    let filter = arch.map_or_else(Vec::new, |arch| words!["--gpu-targets", arch]);
    [words!["--artifact-prefix=x_lib", "--artifact-dir", artifact, "--output-dir", member.output()], filter].concat()
}

pub fn peer_split(member: &Member, arch: Option<&str>) -> Option<Cost> {
    Some(command(1, &member.output(), &[peer("split_artifacts")?, split_flags(member, arch)].concat()))
}

pub fn split(member: &Member) {
    for arch in [None, Some(member.arch)] {
        let line = [words![KPACK, "split", format!("-j{JOBS}")], split_flags(member, arch)].concat();
        let Cost { seconds, peak_mib } = command(RUNS, &member.output(), &line);
        let ratio = seconds / member.floor(arch);
        let bytes = size(&archives(&member.output()));
        let peer = match peer_split(member, arch) {
            None => "not run | | ".to_owned(),
            Some(cost) => {
                let larger = (bytes / size(&archives(&member.output())) - 1.0) * 100.0;
                format!("{:.1} s | {:.0} MiB | {larger:+.2}%", cost.seconds, cost.peak_mib)
            }
        };
        let name = member.name;
        let arch = arch.unwrap_or("all");
        println!("| {name} | {arch} | {seconds:.2} s | {ratio:.2} | {peak_mib:.0} MiB | {peer} |");
    }
}

pub fn split_wheel(member @ Member { name, .. }: &Member) {
    let wheel_in = |directory: PathBuf| {
        let is_ours = |path: &PathBuf| {
            path.parent() == Some(&directory) && path.file_name().unwrap().to_string_lossy().starts_with(name)
        };
        files(&directory).into_iter().find(is_ours).unwrap()
    };
    let wheel = wheel_in(member.tree.with_file_name("wheels"));
    let output = member.output();
    let flags = words![
        format!("-j{JOBS}"),
        "--device-package-prefix=device",
        "--overlay-root",
        name,
        "--input",
        wheel,
        "--output-dir",
        output
    ];
    let run = |runs, tool| (command(runs, &output, &[tool, flags.clone()].concat()), size(&[wheel_in(output.clone())]));
    let (ours, bytes) = run(RUNS, words![KPACK, "split-wheel"]);
    let peer = match peer("split_python_wheels") {
        None => "not run | | ".to_owned(),
        Some(tool) => {
            let (Cost { seconds, .. }, their_bytes) = run(1, tool);
            format!("{seconds:.1} s | {:.1} | {:+.2}%", seconds / ours.seconds, (bytes / their_bytes - 1.0) * 100.0)
        }
    };
    println!("| {name} | {:.2} s | {:.0} MiB | {peer} |", ours.seconds, ours.peak_mib);
}

pub fn install(member @ Member { name, arch, .. }: &Member) {
    let repository = member.output();
    let prefix = member.work.join("prefix");
    command(1, &repository, &[words![KPACK, "split", "--archive=zst"], split_flags(member, None)].concat());
    let script = format!(
        "mkdir \"$1\"; for part in generic {arch}; do tar -xf \"$0/x_lib_$part.tar.zst\" -C \"$1\"; done; sync"
    );
    let tar = command(RUNS, &prefix, &words!["sh", "-ec", script, repository, prefix]).seconds;
    let Cost { seconds, peak_mib } =
        command(RUNS, &prefix, &words![KPACK, "install", repository, "--arch", arch, "--prefix", prefix]);
    println!("| {name} | {seconds:.2} s | {tar:.2} s | {:.2} | {peak_mib:.0} MiB |", seconds / tar);
}
