//! Timing of commands and of closures.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

pub const RUNS: usize = 3;

/// A command line, from strings and paths.
macro_rules! words {
    ($($word:expr),* $(,)?) => { Vec::from([$(std::ffi::OsString::from(&$word)),*]) };
}
pub(crate) use words;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn best_of(mut run: impl FnMut() -> f64) -> f64 {
    (0..RUNS).map(|_| run()).fold(f64::MAX, f64::min)
}

/// The best time and the worst memory of some runs. `output` is removed before each, outside the timing.
pub fn command(runs: usize, output: &Path, words: &[OsString]) -> Cost {
    let report = output.with_extension("rss");
    let mut cost = Cost { seconds: f64::MAX, peak_mib: 0.0 };
    for _ in 0..runs {
        let _ = fs::remove_dir_all(output).or_else(|_| fs::remove_file(output));
        // Writing back an earlier run's files would be charged to this one.
        Command::new("sync").status().expect("sync runs");
        let mut command = Command::new("time");
        command.args(["-f", "%M", "-o"]).arg(&report).args(words).stdout(Stdio::null());
        let time = seconds(|| {
            let ended = command.output().expect("GNU time is installed");
            assert!(ended.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ended.stderr));
        });
        let kib: f64 = fs::read_to_string(&report).unwrap().trim().parse().unwrap();
        cost = Cost { seconds: cost.seconds.min(time), peak_mib: cost.peak_mib.max(kib / 1024.0) };
    }
    cost
}

pub fn files(tree: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(tree).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

pub fn archives(tree: &Path) -> Vec<PathBuf> {
    files(tree).into_iter().filter(|path| path.extension() == Some("kpack".as_ref())).collect()
}

pub fn size(files: &[PathBuf]) -> f64 {
    files.iter().map(|path| path.metadata().unwrap().len() as f64).sum()
}
