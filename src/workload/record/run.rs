//! The `record` command: starts to watch the database files, runs the program, and writes the profile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use serde::Serialize;

use super::attribute::{self, LibraryUse};
use crate::base::error::{Error, InFile, Result, ensure, error};
use crate::containers::ReadOptions;
use crate::gpu::{Target, database};
use crate::scan;
use crate::system::files::{Entry, EntryKind, Output, ScratchDirectory, Siblings, Tree, sweep, temp_dir};
use crate::system::opens::Opens;
use crate::system::process;
use crate::system::trace::{self, Ending};
use crate::system::workers::Workers;
use crate::workload::format::Profile;
use crate::workload::recorder::{Loads, Recorder};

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
    pub warnings: Vec<String>,
}

/// Records `command`, and writes the profile to `path`. If this returns an error, the command has not been run.
pub fn record(root: &Path, path: &Path, force: bool, command: &mut Command, workers: &Workers<'_>) -> Result<Recorded> {
    if std::env::var(DEFERRED_LOADING).is_ok_and(|value| is_zero(&value)) {
        return Err(eager_loading());
    }
    let tree = Tree::read_allowed(root)?;
    if !tree.is_directory() {
        let hint = "name the root of the install that the command uses, such as /opt/rocm or a virtual environment";
        return Err(error!(InvalidArgument, "not a directory").with_hint(hint).in_file(root));
    }
    ensure!(path != Path::new("-"), InvalidArgument, "stdout is the command's, so -o must name a file");
    ensure!(!path.is_dir(), Refused, "{} is a directory; -o names the profile's file", path.display());
    if path.exists() && !force {
        let exists = error!(Refused, "the output already exists").in_file(path);
        return Err(exists.with_hint("name a new file with -o, or replace it with --force"));
    }
    sweep(&temp_dir());
    // The profile is made from no file, so it may lie below the root, and the command may change what is there.
    let nothing = ScratchDirectory::new(None)?;
    let no_input = Tree::read(&nothing.root)?;
    let output = Output::file(&no_input, path, force, false, &Siblings::default())?;

    let mut recorder = Recorder::new()?;
    let mut opens = Opens::watch(root, directories_to_watch(&tree).iter().map(PathBuf::as_path))?;
    // A copy of the tree, such as an image, may have files where this one has symlinks.
    for link in tree.entries.iter().filter(|entry| entry.kind == EntryKind::Symlink && is_watched(entry)) {
        opens.watch_link(root, &link.path)?;
    }
    let environment = recorder.environment();
    command.envs(environment.additions(|name| std::env::var_os(name)));
    // A failure of ours must not end the command.
    let mut collected = Ok(());
    let meanwhile = || collected = collected.clone().and_then(|()| opens.collect()).and_then(|()| recorder.collect());
    let Ending { status, unseen } = match trace::run(command, environment, workers.progress(), meanwhile) {
        Ok(ending) => ending,
        Err(cause) => return Ok(Recorded::NotStarted(cause)),
    };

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
        };
        let (profile, mut report) = describe(root, &run, workers)?;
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

fn describe(root: &Path, run: &RecordedRun, workers: &Workers<'_>) -> Result<(Profile, RecordReport)> {
    let loads = &run.loads;
    if loads.was_eager {
        return Err(eager_loading());
    }
    if !loads.has_started {
        let usual = "record sees HIP's code only, and only in the command's own processes; for a container, run kpack inside it";
        let hint = run.incomplete.as_ref().map_or(usual.to_owned(), |reason| format!("{reason}; {usual}"));
        return Err(error!(NoMatch, "the command loaded nothing: it never started AMD's GPU runtime").with_hint(hint));
    }
    // The command may have changed the tree.
    let tree = Tree::read_allowed(root)?;
    let mut files = scan::scan(&tree, ReadOptions::READ_ONLY, workers)?;
    let mut warnings: Vec<_> =
        tree.unreadable_names().map(|name| format!("{name}: not recorded: we may not read this directory")).collect();
    attribute::hash_candidates(&mut files, loads, &mut warnings, workers)?;
    let mut usage = attribute::RecordedUse::of(&files, loads, &run.watched, &run.opened);
    if usage.found.is_empty() {
        let nothing = error!(NoMatch, "the command loaded no code from here").in_file(root);
        return Err(nothing.with_hint("name the directory that holds the libraries which it uses"));
    }
    usage.root.path = root.canonicalize().in_file(root)?.display().to_string();

    let gpus: Vec<_> = usage.gpus.iter().map(Target::to_string).collect();
    let report = RecordReport {
        output: String::new(),
        gpus: gpus.clone(),
        incomplete: run.incomplete.clone(),
        libraries: usage.libraries,
        other_code_objects: (loads.code.len() - usage.found.len()) as u64,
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
