//! `slim --profile`. A profile fits only one build, and recording needs a GPU or the simulator, so a variable names it.

use std::env;

use crate::measure::{Cost, files, size};
use crate::{JOBS, Member, floor};

pub fn rows(member @ Member { name, arch, tree, .. }: &Member) {
    let Ok(profile) = env::var("KPACK_PROFILE") else {
        println!("| {name} for {arch} | not run | | | | | | |");
        return;
    };
    let hash = floor::expand_and_hash(tree, arch);
    for flags in ["", " --compress"] {
        let Cost { seconds, peak_mib } = member.kpack(&format!("slim --profile {profile}{flags}"), tree);
        let megabytes = size(&files(&member.output())) / 1e6;
        let write = member.write();
        let ratio = seconds / ((hash + write) / JOBS as f64);
        println!(
            "| {name} for {arch} | `slim --profile{flags}` | {megabytes:.1} MB | {seconds:.2} s | {hash:.2} s | {write:.2} s | {ratio:.2} | {peak_mib:.0} MiB |"
        );
    }
}
