//! The commands for one tree.

use std::{env, fs, thread};

use crate::measure::{Cost, RUNS, archives, command, files, size, words};
use crate::{JOBS, Member, floor, pipeline};

/// `benches/chart.py` draws these rows.
pub fn sizes(member @ Member { name, arch, tree, .. }: &Member) {
    let row = |command: &str, Cost { seconds, peak_mib }| {
        let megabytes = size(&files(&member.output())) / 1e6;
        println!("| {name} for {arch} | {command} | {megabytes:.1} MB | {seconds:.2} s | {peak_mib:.0} MiB |");
    };
    row("`cp -a`", command(RUNS, &member.output(), &words!["cp", "-a", tree, member.output()]));
    for line in [
        "slim",
        "slim --strip-device-debug",
        "slim --compress",
        "slim --compress --strip-device-debug",
        "pack",
        "pack --strip-device-debug",
    ] {
        row(&format!("`kpack {line}`"), member.kpack(&format!("{line} --arch {arch}"), tree));
    }
    if let Some(cost) = pipeline::peer_split(member, Some(arch)) {
        row("AMD's `split_artifacts`", cost);
    }
}

pub fn pack(member: &Member) {
    for arch in [None, Some(member.arch)] {
        let line = arch.map_or("pack".to_owned(), |arch| format!("pack --arch {arch}"));
        let Cost { seconds, peak_mib } = member.kpack(&line, &member.tree);
        let floor = member.floor(arch);
        let name = member.name;
        let arch = arch.unwrap_or("all");
        let ratio = seconds / floor;
        println!("| {name} | {arch} | {seconds:.3} s | {floor:.3} s | {ratio:.2} | {peak_mib:.0} MiB |");
    }
}

pub fn jobs(member: &Member) {
    let mut one = None;
    let most = thread::available_parallelism().unwrap().get();
    for jobs in (0..).map(|power| 1 << power).take_while(|jobs| *jobs <= most) {
        let seconds = member.kpack(&format!("pack -j{jobs}"), &member.tree).seconds;
        println!("| {} | {jobs} | {seconds:.2} s | {:.2} |", member.name, *one.get_or_insert(seconds) / seconds);
    }
}

pub fn levels(member @ Member { name, arch, tree, .. }: &Member) {
    for level in [1, 3, 9, 15, 19] {
        let [whole, stripped] = ["", "--strip-device-debug"].map(|flag| {
            let seconds = member.kpack(&format!("pack --arch {arch} --level {level} {flag}"), tree).seconds;
            format!("{:.2} MB | {seconds:.2} s", size(&archives(&member.output())) / 1e6)
        });
        println!("| {name} for {arch} | {level} | {whole} | {stripped} |");
    }
}

pub fn inspect(member @ Member { name, tree, .. }: &Member) {
    let copy = member.copy();
    let seconds = member.kpack("inspect", tree).seconds;
    println!("| {name} | {seconds:.3} s | {copy:.3} s | {:.2} |", seconds / copy);
}

pub fn slim(member @ Member { name, arch, tree, .. }: &Member) {
    let copy = member.copy();
    let Cost { seconds, peak_mib } = member.kpack(&format!("slim --arch {arch}"), tree);
    let [before, after] = [tree, &member.output()].map(|tree| size(&files(tree)) / 1e6);
    let ratio = seconds / copy;
    println!(
        "| {name} | {arch} | {seconds:.2} s | {copy:.2} s | {ratio:.2} | {peak_mib:.0} MiB | {before:.0} to {after:.0} MB |"
    );
}

pub fn compress(member @ Member { name, arch, tree, .. }: &Member) {
    let run = |job: &str| {
        let cost = member.kpack(&format!("{job} --arch {arch}"), tree);
        (cost, size(&files(&member.output())) / 1e6)
    };
    let (_, slim) = run("slim");
    let (_, pack) = run("pack");
    let (Cost { seconds, peak_mib }, compressed) = run("slim --compress");
    let digests = floor::digests_for_ledgers(tree, &member.output());
    let floor = member.floor_of_bundles(floor::expand_and_check(tree, Some(arch)) + digests);
    println!(
        "| {name} for {arch} | {slim:.1} MB | {compressed:.1} MB | {pack:.1} MB | {seconds:.2} s | {floor:.2} s | {:.2} | {peak_mib:.0} MiB |",
        seconds / floor
    );
}

/// The commands that must make compressed bundles because their input had those.
pub fn recompress(member @ Member { name, arch, tree, .. }: &Member) {
    let row = |job: &str, Cost { seconds, peak_mib }, floor: f64| {
        println!("| {name} | `{job}` | {seconds:.2} s | {floor:.2} s | {:.2} | {peak_mib:.0} MiB |", seconds / floor);
    };
    let cost = member.kpack(&format!("slim --arch {arch}"), tree);
    let digests = floor::digests_for_ledgers(tree, &member.output());
    row("slim", cost, member.floor_of_bundles(floor::expand_and_check(tree, Some(arch)) + digests));
    let packed = member.packed(tree);
    let cost = member.kpack("unpack", &packed);
    row("unpack", cost, member.floor_of_bundles(floor::decode(&archives(&packed), 1)));
}

/// `slim` on a whole install, beside the least that its output and its ledgers cost.
pub fn installs(member @ Member { name, arch, tree, .. }: &Member) {
    let Cost { seconds, peak_mib } = member.kpack(&format!("slim --arch {arch}"), tree);
    let output = member.output();
    let [before, after] = [tree, &output].map(|tree| size(&files(tree)) / 1e6);
    let copied = member.work.join("copy");
    let copy = command(RUNS, &copied, &words!["cp", "-a", output, copied]).seconds;
    let digests = floor::digests_for_ledgers(tree, &output);
    let ratio = seconds / (copy + digests / JOBS as f64);
    println!(
        "| {name} for {arch} | {before:.0} to {after:.0} MB | {seconds:.2} s | {copy:.2} s | {digests:.2} s | {ratio:.2} | {peak_mib:.0} MiB |"
    );
}

/// `slim --strip` on a whole install, beside its floor, and beside a copy that GNU strip then works on with as many jobs.
pub fn strip(member @ Member { name, arch, tree, .. }: &Member) {
    let Cost { seconds, peak_mib } = member.kpack(&format!("slim --strip --arch {arch}"), tree);
    let (output, copied) = (member.output(), member.work.join("copy"));
    let [before, after] = [tree, &output].map(|tree| size(&files(tree)) / 1e6);
    let copy = command(RUNS, &copied, &words!["cp", "-a", output, copied]).seconds;
    let floor = copy + (floor::digests_for_ledgers(tree, &output) + floor::expand_cuda(&output)) / JOBS as f64;
    // The pattern finds libraries and programs. GNU strip fails on the few other files among them.
    let script = r#"cp -a "$0" "$1"; find "$1" -type f \( -name '*.so*' -o -path '*/bin/*' \) -print0 | xargs -0 -n 8 -P "$2" strip 2>/dev/null; true"#;
    let theirs = command(RUNS, &copied, &words!["sh", "-c", script, tree, copied, JOBS.to_string()]).seconds;
    let ratio = seconds / floor;
    println!(
        "| {name} for {arch} | {before:.0} to {after:.0} MB | {seconds:.2} s | {floor:.2} s | {ratio:.2} | {theirs:.2} s | {peak_mib:.0} MiB |"
    );
}

fn from_archives(member: &Member, job: &str, write: f64) {
    let packed = member.packed(&member.tree);
    let Cost { seconds, peak_mib } = member.kpack(job, &packed);
    let floor = floor::decode(&archives(&packed), JOBS) + write / JOBS as f64;
    println!("| {} | {seconds:.3} s | {floor:.3} s | {:.2} | {peak_mib:.0} MiB |", member.name, seconds / floor);
}

pub fn verify(member: &Member) {
    from_archives(member, "verify", 0.0);
}

pub fn unpack(member: &Member) {
    from_archives(member, "unpack", member.copy());
}

/// Measures one library, which is what `cuobjdump` takes, and the whole package.
pub fn cuda(member: &Member) {
    let alone = member.work.join("alone");
    let file = "libbitsandbytes_cuda128.so";
    fs::create_dir(&alone).unwrap();
    fs::copy(member.tree.join(member.name).join(file), alone.join(file)).unwrap();
    let time = |words: Vec<_>| format!("{:.1} ms", command(RUNS, &member.output(), &words).seconds * 1e3);
    for (name, tree) in [(file, &alone), (member.name, &member.tree)] {
        let theirs = match env::var("KPACK_CUDA") {
            Ok(root) if name == file => time(words![root + "/bin/cuobjdump", "-lelf", alone.join(file)]),
            _ => "not run".to_owned(),
        };
        let copy = time(words!["cp", "-a", tree, member.output()]);
        let lines = ["inspect".to_owned(), format!("slim --arch {}", member.arch)];
        let [inspect, slim] = lines.map(|line| member.kpack(&line, tree).seconds * 1e3);
        let [before, after] = [tree, &member.output()].map(|tree| size(&files(tree)) / 1e6);
        println!("| {name} | {inspect:.1} ms | {theirs} | {slim:.1} ms | {copy} | {before:.1} to {after:.1} MB |");
    }
}
