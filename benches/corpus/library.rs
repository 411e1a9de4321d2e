//! `librocm_kpack` beside AMD's, on one archive of all a member's code.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::measure::{archives, command, size, words};
use crate::{KPACK, Member, PROJECT, floor};

/// The best seconds of several runs of `load.c`, and the resident KiB that the best added.
fn run(program: &Path, prefix: &Path, archive: &Path, threads: &str) -> (f64, f64) {
    let once = |_| {
        let output = Command::new(program)
            .env("LD_LIBRARY_PATH", prefix.join("lib"))
            .arg(archive)
            .arg(threads)
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let (seconds, kib) = printed.trim().split_once(' ').expect("load.c succeeds");
        (seconds.parse::<f64>().unwrap(), kib.parse().unwrap())
    };
    (0..crate::measure::RUNS).map(once).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

pub fn row(member: &Member) {
    let [packed, prefix, program] = ["packed", "prefix", "load"].map(|name| member.work.join(name));
    command(1, &packed, &words![KPACK, "pack", member.tree, "--family=all", "-o", packed]);
    let archive = archives(&packed);
    if size(&archive) < 100e6 {
        return;
    }
    command(1, &prefix, &words![format!("{PROJECT}/capi/install.sh"), prefix]);
    let [include, lib] =
        [("-I", "include"), ("-L", "lib")].map(|(flag, part)| format!("{flag}{}", prefix.join(part).display()));
    command(
        1,
        &program,
        &words![
            "cc",
            "-O2",
            "-pthread",
            format!("{PROJECT}/benches/load.c"),
            include,
            lib,
            "-lrocm_kpack",
            "-o",
            program,
        ],
    );

    // The smallest entry, so that the time is that of finding it.
    let opened = kpack::Archive::open(&archive[0]).unwrap();
    let smallest = opened.entries().min_by_key(|entry| entry.size()).unwrap();
    let first = format!("{} {}", smallest.key(), smallest.arch());
    let bare = floor::decode(&archive, 1);
    let peer = std::env::var_os("KPACK_PEER_PREFIX").map(|prefix| ("AMD's", PathBuf::from(prefix)));
    for (name, prefix) in [("ours", prefix)].into_iter().chain(peer) {
        let [(soonest, kib), (one, _), (two, _)] =
            [&*first, "1", "2"].map(|job| run(&program, &prefix, &archive[0], job));
        let archive_mb = size(&archive) / 1e6;
        let ms = soonest * 1e3;
        let mib = kib / 1024.0;
        println!(
            "| {} ({archive_mb:.0} MB) | {name} | {ms:.2} ms | {mib:.1} MiB | {one:.2} s | {:.2} | {:.2} |",
            member.name,
            one / bare,
            one / two
        );
    }
}
