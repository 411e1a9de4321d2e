//! A new output, built under a temporary name and moved into its place when whole.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use super::place::{self, Arrival, is_directory};
use super::scratch_directory::{ScratchDirectory, sweep};
use super::seen::FileSnapshot;
use super::{os, swap, temporary};
use crate::base::error::{Error, InFile, Result};
use crate::base::progress::Progress;
use crate::system::lock::Lock;

/// Dropping a `Staging` removes whatever has not been published.
pub struct Staging {
    /// The output's path as the user gave it.
    pub shown: PathBuf,
    pub target: PathBuf,
    /// Holds `new`, and on publishing whatever that replaces.
    scratch: ScratchDirectory,
    arrival: Arrival,
    /// The input's path, with no symlink in it.
    input: PathBuf,
    /// Whether what was in the output's place at the start may go.
    may_replace: bool,
    /// What has changed in the output's place since this time is somebody else's work.
    started: SystemTime,
    /// Files in the output's place that the output was made from, as they were when read. They count however new.
    taken_in: Mutex<Vec<(PathBuf, Option<FileSnapshot>)>>,
    /// Files in the output's place that go when the output arrives.
    stale: Mutex<Vec<PathBuf>>,
    _turn: Option<Lock>,
}

/// One path that changes when the output is published.
pub struct Move {
    path: PathBuf,
    old: Option<FileSnapshot>,
    new: Option<PathBuf>,
}

/// A move that has been made, and what undoing it needs.
struct Made {
    path: PathBuf,
    /// Where the old thing is now.
    old: Option<PathBuf>,
    new: Option<FileSnapshot>,
}

fn names_in(directory: &Path) -> Result<BTreeSet<OsString>> {
    let names = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: BTreeSet<_> = names.in_file(directory)?;
    names.retain(|name| !temporary::is_ours(name));
    Ok(names)
}

impl Staging {
    pub fn new(path: &Path, input: &Path, force: bool) -> Result<Self> {
        // Before the check, since a run may have been killed after its output had arrived.
        sweep(swap::directory_of(&place::real_path(path)?));
        let target = place::check(path, input, force)?;
        let parent = target.parent().unwrap_or(&target);
        let must_stay =
            target.is_dir() && (os::is_mount_point(&target) || place::working_directory().as_ref() == Some(&target));
        let start =
            |within: &Path, arrival| Self::start(path, &target, within, arrival, PathBuf::new(), force).in_file(path);
        let started = match (!must_stay).then(|| start(parent, Arrival::Whole)) {
            Some(beside) if beside.is_ok() || !target.is_dir() => beside,
            _ => start(&target, Arrival::Filling),
        };
        started.map_err(|error| error.within("cannot create the output"))
    }

    /// Stages output for a directory that may hold other things, and that others may be writing to.
    pub fn inside(path: &Path, input: &Path, arrival: Arrival, progress: &dyn Progress) -> Result<Self> {
        let (target, input) = place::check_outside(path, input)?;
        // Merges may share files and archives, so they take turns. Artifacts have names of their own.
        let mut turn = None;
        if arrival == Arrival::Merging {
            fs::create_dir_all(&target).in_file(path)?;
            turn = Some(Lock::on_directory(&target, progress)?);
        }
        Ok(Self { _turn: turn, ..Self::start(path, &target, &target, arrival, input, true).in_file(path)? })
    }

    fn start(
        shown: &Path,
        target: &Path,
        within: &Path,
        arrival: Arrival,
        input: PathBuf,
        force: bool,
    ) -> Result<Self> {
        sweep(within);
        let scratch = ScratchDirectory::new(Some(within))?;
        Ok(Self {
            shown: shown.to_owned(),
            target: target.to_owned(),
            started: scratch.now()?,
            scratch,
            arrival,
            input,
            may_replace: force,
            taken_in: Mutex::default(),
            stale: Mutex::default(),
            _turn: None,
        })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.arrival, Arrival::Among | Arrival::Merging)
    }

    /// Where the output is built. The caller makes it a directory or a file.
    pub fn root(&self) -> PathBuf {
        self.scratch.root.join("new")
    }

    /// The file at `path`, from the root, is about to be read, and will be replaced with one that is made from it.
    pub fn take_in(&self, path: &Path) -> Result<()> {
        let place = self.target.join(path);
        let seen = FileSnapshot::at(&place).in_file(self.shown.join(path))?;
        self.taken_in.lock().unwrap_or_else(PoisonError::into_inner).push((place, seen));
        Ok(())
    }

    pub fn remove_stale(&self, path: &Path) {
        self.stale.lock().unwrap_or_else(PoisonError::into_inner).push(self.target.join(path));
    }

    /// The moves that publish the output. Fails if one would cost somebody else's work.
    pub fn plan(&self) -> Result<Vec<Move>> {
        let plan = || {
            let now = self.scratch.now()?;
            let mut moves = Vec::new();
            if self.arrival == Arrival::Whole {
                moves.push(self.plan_move(Some(self.root()), self.target.clone(), now)?);
            } else {
                self.plan_below(&self.root(), &self.target, now, &mut moves)?;
            }
            let mut stale = self.stale.lock().unwrap_or_else(PoisonError::into_inner).clone();
            if self.arrival == Arrival::Filling {
                let new = names_in(&self.root())?;
                stale.extend(names_in(&self.target)?.difference(&new).map(|name| self.target.join(name)));
            }
            for path in stale {
                moves.push(self.plan_move(None, path, now)?);
            }
            Ok(moves)
        };
        plan().map_err(|error| self.explain(error))
    }

    fn plan_below(&self, from: &Path, to: &Path, now: SystemTime, moves: &mut Vec<Move>) -> Result<()> {
        let mut names = Vec::from_iter(names_in(from)?);
        // A build takes the generic artifact for the sign that all of a split is there.
        names.sort_by_key(|name| name.as_encoded_bytes().ends_with(b"_generic"));
        for name in names {
            let (from, to) = (from.join(&name), to.join(&name));
            if self.arrival == Arrival::Merging && is_directory(&from) && is_directory(&to) {
                self.plan_below(&from, &to, now, moves)?;
            } else {
                moves.push(self.plan_move(Some(from), to, now)?);
            }
        }
        Ok(())
    }

    fn plan_move(&self, new: Option<PathBuf>, path: PathBuf, now: SystemTime) -> Result<Move> {
        place::check_replaceable(&path, &self.input, self.arrival)?;
        let taken_in = self.taken_in.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, old)) = taken_in.iter().find(|(place, _)| *place == path) {
            swap::check(&path, old.as_ref())?;
            return Ok(Move { path, old: old.clone(), new });
        }
        let mut touched = None;
        let look = |place: &Path, metadata: &fs::Metadata| {
            // A time in the future comes from a clock that was wrong.
            let time = os::changed_at(metadata);
            if self.started < time && time <= now {
                touched = Some(place.to_owned());
            }
        };
        let old = FileSnapshot::visiting(&path, look).in_file(&path)?;
        if old.as_ref().is_some_and(|old| !old.is_empty_directory()) {
            if !self.may_replace {
                return Err(swap::appeared(&path));
            }
            if let Some(touched) = touched {
                return Err(swap::changed(&touched));
            }
        }
        Ok(Move { path, old, new })
    }

    /// Makes all the moves, or undoes those that it has made.
    pub fn publish(self, moves: Vec<Move>) -> Result<()> {
        let mut made = Vec::new();
        let Err(failure) = self.make_all(moves, &mut made) else { return Ok(()) };
        let failure = self.explain(failure);
        let failed = made.iter().rev().filter(|made| self.undo(made).is_err()).count();
        if failed == 0 {
            return Err(failure);
        }
        let hint = format!("{} is partly new; what it held before is in", self.shown.display());
        Err(failure.with_hint(format!("{hint} {}", self.scratch.keep().display())))
    }

    fn make_all(&self, moves: Vec<Move>, made: &mut Vec<Made>) -> Result<()> {
        let may_be_undone = moves.len() > 1;
        for Move { path, old, new } in moves {
            let aside = temporary::path_in(&self.scratch.root);
            let seen_new = match &new {
                Some(new) if may_be_undone => FileSnapshot::at(new).in_file(&path)?.map(|seen| seen.moved()),
                _ => None,
            };
            let old = match (old, new) {
                (Some(old), Some(new)) => Some(swap::replace(&new, &path, &old, &aside)?),
                (Some(old), None) => swap::take_away(&path, &old, &aside).map(|()| Some(aside))?,
                (None, Some(new)) => swap::put(&new, &path).map(|()| None)?,
                (None, None) => continue,
            };
            made.push(Made { path, old, new: seen_new });
        }
        Ok(())
    }

    fn undo(&self, made: &Made) -> Result<()> {
        let aside = temporary::path_in(&self.scratch.root);
        match (&made.old, &made.new) {
            (Some(old), Some(new)) => swap::replace(old, &made.path, new, &aside).map(drop),
            (Some(old), None) => swap::put(old, &made.path),
            (None, Some(new)) => swap::take_away(&made.path, new, &aside),
            (None, None) => Ok(()),
        }
    }

    fn explain(&self, error: Error) -> Error {
        error.relocated(&self.root(), &self.shown).relocated(&self.target, &self.shown).in_file(&self.shown)
    }
}
