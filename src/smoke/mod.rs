//! `smoke`: runs matrix products through a BLAS library, before and after surgery, and compares the bits.

#![cfg(feature = "tools")]

mod blas;
mod cases;
mod install;
mod judge;
mod mode;
pub mod side;
pub mod vendor;

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use install::Install;
pub use install::companion;
pub use judge::{Comparison, Verdict};
pub use mode::Mode;
use serde::Serialize;
use side::Record;
use vendor::Vendor;

use crate::base::error::{InFile, Result, ensure, error};
use crate::base::progress::Progress;
use crate::system::files::Mapped;
use crate::system::process;

/// The hidden command that runs [`side::run`].
pub const SIDE_COMMAND: &str = "smoke-side";
/// How much of what a library printed is kept.
const LAST_LINES: usize = 8;

pub struct Options {
    pub vendor: Option<&'static Vendor>,
    /// None means all that the device has.
    pub modes: Vec<Mode>,
    /// For each side.
    pub patience: Duration,
}

#[derive(Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub library: &'static str,
    /// The original, and the changed one if there is one.
    pub sides: Vec<Side>,
    pub results: Vec<Comparison>,
    /// Those of the variables that choose kernels that are set. Both sides get them.
    pub environment: BTreeMap<&'static str, String>,
    pub faults: Vec<String>,
    pub not_run: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Side {
    pub input: String,
    pub root: String,
    #[serde(flatten)]
    pub record: Record,
    /// A crash or a hang.
    pub accident: Option<String>,
    /// Its last lines.
    pub printed: Vec<String>,
}

/// `inputs` are one or two trees, or libraries.
pub fn smoke(inputs: &[PathBuf], options: &Options, progress: &dyn Progress) -> Result<Report> {
    ensure!(cfg!(target_os = "linux"), Unsupported, "smoke runs only on Linux");
    let first = Install::find(&inputs[0], options.vendor)?;
    let second = inputs.get(1).map(|input| Install::find(input, Some(first.vendor))).transpose()?;
    let installs: Vec<_> = [first].into_iter().chain(second).collect();
    if let [first, second] = &installs[..] {
        let is_same = first.root == second.root && first.library == second.library;
        ensure!(!is_same, InvalidArgument, "both sides are the same tree, so they cannot differ");
    }
    let modes = if options.modes.is_empty() { &Mode::ALL[..] } else { &options.modes };
    let sides = inputs
        .iter()
        .zip(&installs)
        .map(|(input, install)| run_side(input, install, modes, options.patience, progress));
    let is_set = |name| Some((name, env::var_os(name)?.to_string_lossy().into_owned()));
    let mut report = Report {
        verdict: Verdict::NotRun,
        library: installs[0].vendor.name,
        sides: sides.collect::<Result<_>>()?,
        results: Vec::new(),
        environment: vendor::VARIABLES.into_iter().chain(vendor::PATH_VARIABLES).filter_map(is_set).collect(),
        faults: Vec::new(),
        not_run: Vec::new(),
        notes: Vec::new(),
    };
    judge::judge(&mut report, &installs, !options.modes.is_empty());
    Ok(report)
}

/// The sides share sonames, so each needs its own process.
fn run_side(
    input: &Path,
    install: &Install,
    modes: &[Mode],
    patience: Duration,
    progress: &dyn Progress,
) -> Result<Side> {
    let scratch = crate::system::files::scratch_in(&env::temp_dir())?;
    let record = scratch.path().join("record");
    let log = scratch.path().join("log");
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let inherited = env::split_paths(&inherited).filter(|path| *path != *"");
    let path = env::join_paths(install.directories().into_iter().map(Path::to_owned).chain(inherited));
    let path =
        path.map_err(|_| error!(Refused, "the dynamic loader cannot search a path with a colon")).in_file(input)?;

    let mut command = Command::new(env::current_exe()?);
    let output = File::create(&log)?;
    command
        .args([SIDE_COMMAND, install.vendor.name])
        .args([&install.library, &record])
        .args(modes.iter().map(Mode::to_string));
    command.env("LD_LIBRARY_PATH", path).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let start = Instant::now();
    let status =
        process::wait(process::detach(&mut command).spawn()?, || start.elapsed() < patience && !progress.cancelled())?;
    ensure!(!progress.cancelled(), Interrupted, "interrupted");

    let record = fs::read(record).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let record = record.unwrap_or_else(|| Record { step: "starting".to_owned(), ..Record::default() });
    let accident = match status {
        None => Some(format!("hung: it was stopped after {} s", patience.as_secs())),
        Some(status) if status.success() && (record.step == side::DONE || record.failure.is_some()) => None,
        Some(status) => Some(format!("crashed with {}", process::ending(status))),
    };
    let log = Mapped::new(&File::open(&log)?)?;
    let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(4096)..]);
    let lines: Vec<_> = tail.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
    let printed = lines[lines.len().saturating_sub(LAST_LINES)..].to_vec();
    Ok(Side { input: input.display().to_string(), root: install.root.display().to_string(), record, accident, printed })
}
