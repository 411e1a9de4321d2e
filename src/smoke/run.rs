//! Starts a process for each side, and gathers what they recorded.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::install::TestedInstall;
use super::judge;
use super::mode::Mode;
use super::report::{SideReport, SmokeReport, Verdict};
use super::side::{self, SideRecord};
use super::vendor::{self, BlasVendor};
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::progress::Progress;
use crate::system::files::{Mapped, ScratchDirectory};
use crate::system::process;

/// The hidden command that runs [`side::run`].
pub const SIDE_COMMAND: &str = "smoke-side";
/// How much of what a library printed is kept.
const LAST_LINES: usize = 8;

pub struct SmokeOptions {
    pub vendor: Option<&'static BlasVendor>,
    /// The modes to run. An empty list means all that the device has.
    pub modes: Vec<Mode>,
    /// How long each side may run.
    pub timeout: Duration,
}

/// `inputs` are one or two trees, or libraries.
pub fn smoke(inputs: &[PathBuf], options: &SmokeOptions, progress: &dyn Progress) -> Result<SmokeReport> {
    ensure!(cfg!(target_os = "linux"), Unsupported, "smoke runs only on Linux");
    let first = TestedInstall::find(&inputs[0], options.vendor)?;
    let mut installs = vec![first];
    if let Some(input) = inputs.get(1) {
        let first = &installs[0];
        let second = TestedInstall::find(input, Some(first.vendor))?;
        let is_same = first.root == second.root && first.library == second.library;
        ensure!(!is_same, InvalidArgument, "both sides are the same tree, so they cannot differ");
        installs.push(second);
    }
    let modes = if options.modes.is_empty() { &Mode::ALL[..] } else { &options.modes };
    let mut sides = Vec::new();
    for (input, install) in inputs.iter().zip(&installs) {
        sides.push(run_side(input, install, modes, options.timeout, progress)?);
    }
    let mut report = SmokeReport {
        verdict: Verdict::NotRun,
        library: installs[0].vendor.name,
        sides,
        results: Vec::new(),
        environment: kernel_variables(),
        faults: Vec::new(),
        not_run: Vec::new(),
        notes: Vec::new(),
    };
    judge::judge(&mut report, &installs, !options.modes.is_empty());
    Ok(report)
}

fn kernel_variables() -> BTreeMap<&'static str, String> {
    let mut variables = BTreeMap::new();
    for name in vendor::VARIABLES.into_iter().chain(vendor::PATH_VARIABLES) {
        if let Some(value) = env::var_os(name) {
            variables.insert(name, value.to_string_lossy().into_owned());
        }
    }
    variables
}

/// The sides share sonames, so each needs its own process.
fn run_side(
    input: &Path,
    install: &TestedInstall,
    modes: &[Mode],
    timeout: Duration,
    progress: &dyn Progress,
) -> Result<SideReport> {
    let scratch = ScratchDirectory::new(None)?;
    let record = scratch.root.join("record");
    let log = scratch.root.join("log");
    let path = library_path(install).in_file(input)?;

    let mut command = Command::new(env::current_exe()?);
    let output = File::create(&log)?;
    command
        .args([SIDE_COMMAND, install.vendor.name])
        .args([&install.library, &record])
        .args(modes.iter().map(Mode::to_string));
    command.env("LD_LIBRARY_PATH", path).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let start = Instant::now();
    let child = process::start(process::detach(&mut command))?;
    let status = process::wait(child, || start.elapsed() < timeout && !progress.cancelled())?;
    ensure!(!progress.cancelled(), Interrupted, "interrupted");

    let record = fs::read(record).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let record = record.unwrap_or_else(|| SideRecord { step: "starting".to_owned(), ..SideRecord::default() });
    let accident = match status {
        None => Some(format!("hung: it was stopped after {} s", timeout.as_secs())),
        Some(status) if status.success() && (record.step == side::DONE || record.failure.is_some()) => None,
        Some(status) => Some(format!("crashed with {}", process::ending(status))),
    };
    let printed = last_lines(&log)?;
    Ok(SideReport {
        input: input.display().to_string(),
        root: install.root.display().to_string(),
        record,
        accident,
        printed,
    })
}

/// `LD_LIBRARY_PATH`, with the install's directories in front.
fn library_path(install: &TestedInstall) -> Result<OsString> {
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut directories: Vec<_> = install.directories().into_iter().map(Path::to_owned).collect();
    directories.extend(env::split_paths(&inherited).filter(|path| *path != *""));
    env::join_paths(directories).map_err(|_| error!(Refused, "the dynamic loader cannot search a path with a colon"))
}

fn last_lines(log: &Path) -> Result<Vec<String>> {
    let log = Mapped::open(log)?;
    let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(4096)..]);
    let lines: Vec<_> = tail.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
    Ok(lines[lines.len().saturating_sub(LAST_LINES)..].to_vec())
}
