//! The `record` command: starts to watch the database files and the large binaries, runs the program, and writes the profile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::attribute::{self, Amount, LibraryUse, RecordedUse};
use super::host_binaries::{BinaryWatch, RecordedBinaries};
use crate::base::error::{Error, InFile, Result, ensure, error};
use crate::containers::ReadOptions;
use crate::gpu::{Target, database, detect};
use crate::scan;
use crate::system::files::{Entry, EntryKind, NoInput, Tree, os, sweep, temp_dir};
use crate::system::opens::Opens;
use crate::system::process;
use crate::system::trace::{self, Ending};
use crate::system::workers::Workers;
use crate::workload::format::{BinaryUse, Profile};
use crate::workload::recorder::{Loads, NvidiaUse, Recorder};

const DEFERRED_LOADING: &str = "HIP_ENABLE_DEFERRED_LOADING";

pub enum Recorded {
    NotStarted(std::io::Error),
    /// How the command ended, and whether a profile came of that.
    Ran(ExitStatus, Result<RecordReport>),
}

#[derive(Serialize)]
pub struct RecordReport {
    pub output: String,
    pub gpus: Vec<String>,
    /// Why the profile may lack some of what the workload uses, if it may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    /// The libraries and databases that have code for those GPUs, the most used first.
    pub libraries: Vec<LibraryUse>,
    /// Code objects that were loaded, and are not below the root.
    pub other_code_objects: u64,
    /// The host binaries of 1 MB or more, by what the command has done with them.
    pub host_binaries: BTreeMap<BinaryUse, Amount>,
    pub warnings: Vec<String>,
}

/// Records `command`, and writes the profile to `path`. If this returns an error, the command has not been run.
pub fn record(root: &Path, path: &Path, force: bool, command: &mut Command, workers: &Workers<'_>) -> Result<Recorded> {
    if std::env::var(DEFERRED_LOADING).is_ok_and(|value| is_zero(&value)) {
        return Err(eager_loading());
    }
    let (tree, mounts) = read_one_file_system(root)?;
    if !tree.is_directory() {
        let hint = "name the root of the install that the command uses, such as /opt/rocm or a virtual environment";
        return Err(error!(InvalidArgument, "not a directory").with_hint(hint).in_file(root));
    }
    ensure!(path != Path::new("-"), InvalidArgument, "the recorded command uses stdout, so -o must name a file");
    ensure!(!path.is_dir(), Refused, "{} is a directory; -o names the profile's file", path.display());
    if path.exists() && !force {
        let exists = error!(Refused, "the output already exists").in_file(path);
        return Err(exists.with_hint("name a new file with -o, or replace it with --force"));
    }
    sweep(&temp_dir());
    // The profile is made from no file, so it may lie below the root, and the command may change what is there.
    let no_input = NoInput::new()?;
    let output = no_input.output(path, force)?;

    let mut recorder = Recorder::new()?;
    let mut opens = Opens::watch(root, directories_to_watch(&tree).iter().map(PathBuf::as_path))?;
    // A copy of the tree, such as an image, may have files where this one has symlinks.
    for link in tree.entries.iter().filter(|entry| entry.kind == EntryKind::Symlink && is_watched(entry)) {
        opens.watch_link(root, &link.path)?;
    }
    let mut binaries = BinaryWatch::start(&tree)?;
    let nvidia = NvidiaUse::default();
    let environment = recorder.environment();
    command.envs(environment.additions(|name| std::env::var_os(name)));
    // A request to end that has come by now must leave the old profile as it is.
    workers.step(0)?;
    // A failure of ours must not end the command.
    let mut collected = Ok(());
    let mut last_poll = Instant::now();
    let observers = (environment, (binaries.calls.clone(), nvidia.clone()));
    let meanwhile = || {
        collected = collected
            .clone()
            .and_then(|()| opens.collect())
            .and_then(|()| binaries.collect())
            .and_then(|()| recorder.collect());
        if last_poll.elapsed() >= Duration::from_millis(500) {
            nvidia.poll();
            last_poll = Instant::now();
        }
    };
    let Ending { status, unseen, left } = match trace::run(command, observers, workers.progress(), meanwhile) {
        Ok(ending) => ending,
        Err(cause) => return Ok(Recorded::NotStarted(cause)),
    };
    let calls = binaries.calls.finish(&left);

    let write = || {
        collected?;
        opens.collect()?;
        let failure = (!status.success()).then(|| format!("the command failed, with {}", process::ending(status)));
        let incomplete = failure.or(unseen);
        let run = RecordedRun {
            loads: recorder.finish()?,
            watched: opens.still_watched(root),
            opened: opens.files,
            incomplete,
            binaries: binaries.finish(&calls, workers)?,
            has_used_nvidia: nvidia.is_seen(),
        };
        let (profile, mut report) = describe(&tree, &mounts, run, workers)?;
        report.output = path.display().to_string();
        output.write(path, &profile.to_bytes())?;
        output.publish(workers)?;
        Ok(report)
    };
    Ok(Recorded::Ran(status, write()))
}

struct RecordedRun {
    loads: Loads,
    watched: BTreeSet<PathBuf>,
    opened: BTreeSet<PathBuf>,
    incomplete: Option<String>,
    binaries: RecordedBinaries,
    has_used_nvidia: bool,
}

/// Reads the root without the file systems that are mounted below it, such as `/proc`. Also returns their paths from the root.
fn read_one_file_system(root: &Path) -> Result<(Tree, Vec<PathBuf>)> {
    let (device, _) = os::inode(&root.metadata().in_file(root)?);
    let mut mounts = Vec::new();
    let tree = Tree::read_entering(root, |directory| {
        let is_mounted = os::inode(&directory.metadata).0 != device;
        mounts.extend(is_mounted.then(|| directory.path.clone()));
        !is_mounted
    })?;
    Ok((tree, mounts))
}

/// Database files, and files that are named like bare code. Paths alone decide, so that the command starts at once.
fn is_watched(entry: &Entry) -> bool {
    let is_named_as_code = entry.path.extension().is_some_and(|ending| ending == "co" || ending == "hsaco");
    is_named_as_code || database::of(&entry.name()).is_some()
}

fn directories_to_watch(tree: &Tree) -> BTreeSet<PathBuf> {
    let files = tree.entries.iter().filter(|entry| entry.kind == EntryKind::File && is_watched(entry));
    files.filter_map(|entry| entry.path.parent().map(Path::to_owned)).collect()
}

fn describe(
    before: &Tree,
    mounts: &[PathBuf],
    run: RecordedRun,
    workers: &Workers<'_>,
) -> Result<(Profile, RecordReport)> {
    let (root, loads) = (&before.path, &run.loads);
    if loads.was_eager {
        return Err(eager_loading());
    }
    let unreadable = before
        .unreadable_names()
        .map(|name| format!("{name}: not recorded: kpack has no permission to read this directory"));
    let mounts =
        mounts.iter().filter(|path| !["proc", "sys", "dev", "run", "tmp"].iter().any(|name| path.starts_with(name)));
    let mounts = mounts.map(|path| format!("{}: not recorded: another file system is mounted there", path.display()));
    let mut warnings: Vec<_> = unreadable.chain(mounts).collect();
    let mut usage = RecordedUse::default();
    if loads.has_started {
        // The command may have changed the tree.
        let (tree, _) = read_one_file_system(root)?;
        let mut files = scan::scan(&tree, ReadOptions::READ_ONLY, workers)?;
        attribute::hash_candidates(&mut files, loads, &mut warnings, workers)?;
        usage = RecordedUse::of(&files, loads, &run.watched, &run.opened);
    }
    if usage.found.is_empty() && run.binaries.totals.keys().all(|&usage| usage == BinaryUse::Unopened) {
        warnings.push(format!(
            "{}: the command used no GPU code and no large binary from here. Name the directory that holds its libraries, and for a \
             container, run kpack inside it",
            root.display()
        ));
    }
    if run.has_used_nvidia {
        let found = detect::detect().map(|machine| machine.gpus).unwrap_or_default();
        usage.gpus.extend(found.into_iter().map(|gpu| gpu.target).filter(Target::is_nvidia));
        if !usage.gpus.iter().any(Target::is_nvidia) {
            warnings.push(
                "the command used an NVIDIA GPU, but nvidia-smi does not say which, so the profile names none"
                    .to_owned(),
            );
        }
    }
    usage.root.path = root.canonicalize().in_file(root)?.display().to_string();

    let gpus: Vec<_> = usage.gpus.iter().map(Target::to_string).collect();
    let report = RecordReport {
        output: String::new(),
        gpus: gpus.clone(),
        incomplete: run.incomplete.clone(),
        libraries: usage.libraries,
        other_code_objects: (loads.code.len() - usage.found.len()) as u64,
        host_binaries: run.binaries.totals,
        warnings,
    };
    let profile = Profile {
        version: Profile::VERSION,
        incomplete: run.incomplete.clone(),
        gpus,
        code: loads.code.clone(),
        sizes: loads.sizes.clone(),
        files: usage.files,
        root: Some(usage.root),
        host_binaries: run.binaries.binaries,
    };
    Ok((profile, report))
}

/// Whether HIP, which uses `atoi`, would read this text as zero.
fn is_zero(text: &str) -> bool {
    !text.trim_start_matches([' ', '\t', '+', '-', '0']).starts_with(|first: char| first.is_ascii_digit())
}

fn eager_loading() -> Error {
    error!(Refused, "{DEFERRED_LOADING}=0 makes HIP load all code, so all of it would look used")
        .with_hint("unset that variable, both to record and to run the result")
}
