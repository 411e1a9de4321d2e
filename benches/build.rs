//! `kpack build` on the example recipes, beside the commands that its dry run prints.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

const RUNS: usize = 9;

fn seconds(command: &mut Command, build_directory: &Path) -> f64 {
    let _ = std::fs::remove_dir_all(build_directory);
    let start = Instant::now();
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(), "{command:?}");
    start.elapsed().as_secs_f64()
}

fn main() {
    println!("| Recipe | `kpack build` | By hand | Overhead |\n|---|---|---|---|");
    for (name, flags) in [("hip-library", "--arch=gfx90a,gfx942,gfx1100,gfx1201"), ("runtime", "--platform=sim")] {
        let work = tempfile::tempdir().unwrap();
        let recipe = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/recipes").join(name);
        let directory = work.path().join("build");
        let build = || {
            let mut command = Command::new(env!("CARGO_BIN_EXE_kpack"));
            command
                .arg("build")
                .arg(&recipe)
                .arg(flags)
                .arg("--build-dir")
                .arg(&directory)
                .arg("-o")
                .arg(work.path().join("out"));
            command
        };
        let script = String::from_utf8(build().arg("--dry-run").output().unwrap().stdout).unwrap();
        let script = Vec::from_iter(script.lines().filter(|line| line.contains("&& cmake "))).join("\n");
        // In turns, so that both meet the same load.
        let mut ours = f64::MAX;
        let mut by_hand = f64::MAX;
        for _ in 0..RUNS {
            ours = ours.min(seconds(&mut build(), &directory));
            by_hand = by_hand.min(seconds(Command::new("bash").args(["-ec", &script]), &directory));
        }
        println!("| {name} | {ours:.3} s | {by_hand:.3} s | {:+.1}% |", (ours / by_hand - 1.0) * 100.0);
    }
}
