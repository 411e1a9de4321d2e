//! The steps of a transaction: how each is taken, how they are kept on the disk, and how they are undone.
//!
//! Undoing goes by what is at each path, not by how far the steps had come. So it can be repeated, and it leaves alone
//! whatever somebody else has put there since.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::parents;
use crate::base::error::{Error, InFile, Result};
use crate::base::limits;
use crate::containers::receipt::{DIRECTORY, FileState, JOURNAL, RECEIPT, Receipt, check_inside};
use crate::system::files::{self, FileSnapshot, os, swap};

/// In version 1, a replaced file is always at its backup's path. In version 2 it may be at the staged file's.
const VERSION: u64 = 2;
/// The new receipt, in the work directory.
pub const STAGED_RECEIPT: &str = "receipt.json";

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// The path that changes, relative to the prefix.
    pub path: String,
    pub old: Option<FileState>,
    pub new: New,
    /// The old file or symlink as it was when the step was planned.
    #[serde(skip)]
    pub seen: Option<FileSnapshot>,
}

/// What a step leaves at its path.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum New {
    Nothing,
    Directory,
    /// A file to move into place, given relative to the work directory.
    Staged(PathBuf),
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    version: u64,
    /// The last one is the receipt's.
    pub steps: Vec<Step>,
    #[serde(skip)]
    root: PathBuf,
}

/// A path that is not as it was before the steps.
pub struct Difference {
    pub path: String,
    pub expected: String,
    pub found: String,
}

pub fn path_in(root: &Path) -> PathBuf {
    root.join(JOURNAL)
}

pub fn work_in(root: &Path) -> PathBuf {
    root.join(DIRECTORY).join("work")
}

fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

pub fn create_public_directory(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    // Some file systems have no modes.
    let _ = os::make_public(path);
    Ok(())
}

/// Fails if something has come into the directory since it was found empty.
pub fn remove_directory(path: &Path) -> Result<()> {
    match fs::remove_dir(path) {
        Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => Err(swap::changed(path)),
        removed => removed.in_file(path),
    }
}

impl Journal {
    pub fn new(root: &Path, steps: Vec<Step>) -> Self {
        Self { version: VERSION, steps, root: root.to_owned() }
    }

    pub fn read(root: &Path) -> Result<Self> {
        let path = path_in(root);
        let text = files::read_text_within(&path, limits::RECEIPT_BYTES)?;
        let journal: Self = files::versioned_json(&text, "journal", VERSION).in_file(&path)?;
        for step in &journal.steps {
            check_inside(&step.path).in_file(&path)?;
            if let New::Staged(staged) = &step.new {
                check_inside(&staged.to_string_lossy()).in_file(&path)?;
            }
        }
        Ok(Self { root: root.to_owned(), ..journal })
    }

    /// The journal appears whole, and only once all that is staged is on the disk.
    pub fn write(&self) -> Result<()> {
        let write = || {
            let draft = self.work().join("journal.json");
            File::create_new(&draft)?.write_all(&serde_json::to_vec(self)?)?;
            let _ = os::make_public(&draft);
            os::sync_tree(&self.work())?;
            fs::rename(&draft, path_in(&self.root))?;
            os::sync_directory(&self.root.join(DIRECTORY))
        };
        write().in_file(path_in(&self.root))
    }

    /// The journal goes only once all the renames are on the disk.
    pub fn remove(&self) -> Result<()> {
        let path = path_in(&self.root);
        os::sync_tree(&self.root).and_then(|()| fs::remove_file(&path)).in_file(&path)
    }

    fn work(&self) -> PathBuf {
        work_in(&self.root)
    }

    fn backup(&self, number: usize) -> PathBuf {
        self.work().join(format!("old{number}"))
    }

    pub fn take_step(&self, number: usize) -> Result<()> {
        let step = &self.steps[number];
        let path = &self.root.join(&step.path);
        match (&step.seen, &step.new) {
            (Some(seen), New::Staged(staged)) => {
                swap::replace(&self.work().join(staged), path, seen, &self.backup(number)).map(drop)
            }
            (None, New::Staged(staged)) => swap::put(&self.work().join(staged), path),
            (Some(seen), New::Nothing) => swap::take_away(path, seen, &self.backup(number)),
            (None, New::Nothing) if step.old == Some(FileState::Directory) => remove_directory(path),
            (None, New::Nothing) => Ok(()),
            (_, New::Directory) => match create_public_directory(path) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Err(swap::appeared(path)),
                created => created.in_file(path),
            },
        }
    }

    /// The receipt from before the steps, wherever they have moved it.
    pub fn old_receipt(&self) -> Result<Receipt> {
        let Some(old) = self.steps.last().and_then(|step| step.old.as_ref()) else { return Ok(Receipt::empty()) };
        for place in [self.work().join(STAGED_RECEIPT), self.backup(self.steps.len() - 1)] {
            if FileState::at(&place).is_ok_and(|state| state.as_ref() == Some(old)) {
                return Receipt::read_file(place);
            }
        }
        Receipt::read(&self.root)
    }

    /// Undoes the first `count` steps as far as it can, and returns the first failure.
    pub fn undo(&self, count: usize) -> Option<Error> {
        let steps = self.steps[..count].iter().enumerate().rev();
        let (of_receipt, others): (Vec<_>, Vec<_>) = steps.partition(|(_, step)| step.path == RECEIPT);
        // Nobody else writes the receipt, so whatever is not the old one is ours.
        let undo_receipt =
            |(number, step): &(usize, &Step)| self.undo_step(*number, |state| Some(state) != step.old.as_ref());
        // That brings the new receipt back to the work directory, where it tells which files are ours.
        let new = of_receipt.iter().try_for_each(undo_receipt);
        let new = match new.and_then(|()| Receipt::read_file(self.work().join(STAGED_RECEIPT))) {
            Ok(new) => new,
            Err(failure) => return Some(failure),
        };
        let ours: BTreeMap<_, _> = new.files();
        let hidden = parents::behind_symlinks(&self.root, others.iter().map(|(_, step)| step.path.as_str()));
        let mut first_failure = None;
        for (number, step) in others {
            // A symlink of ours that took the place of a directory has gone by the time that its files come back.
            if hidden.get(step.path.as_str()).is_some_and(|link| self.root.join(link).is_symlink()) {
                continue;
            }
            if let Err(failure) = self.undo_step(number, |state| ours.get(step.path.as_str()) == Some(&state)) {
                first_failure.get_or_insert(failure);
            }
        }
        first_failure
    }

    /// `is_new` tells the file that the step brings from any other.
    fn undo_step(&self, number: usize, is_new: impl Fn(&FileState) -> bool) -> Result<()> {
        let step = &self.steps[number];
        let path = &self.root.join(&step.path);
        let mut displaced = self.backup(number);
        match &step.new {
            New::Nothing => {}
            // One that holds something of the user's stays.
            New::Directory if path.is_dir() && !path.is_symlink() => match fs::remove_dir(path) {
                Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                removed => removed.in_file(path)?,
            },
            New::Directory => {}
            New::Staged(staged) => {
                let staged = self.work().join(staged);
                let at_staged = FileState::at(&staged)?;
                if at_staged.as_ref().is_some_and(&is_new) {
                    // The new file has not moved, or is back.
                } else if let Some((_, seen)) = FileState::seen_at(path)?.filter(|(state, _)| is_new(state)) {
                    if at_staged.is_some() {
                        // Without an exchange, this leaves the new file at the backup's path.
                        let new = swap::replace(&staged, path, &seen, &displaced)?;
                        return if new == staged { Ok(()) } else { swap::put(&new, &staged) };
                    }
                    swap::take_away(path, &seen, &staged)?;
                } else if at_staged.is_some() {
                    displaced = staged;
                }
            }
        }
        match step.old {
            _ if exists(path) || !swap::directory_of(path).is_dir() => Ok(()),
            Some(FileState::Directory) => create_public_directory(path).in_file(path),
            Some(_) if exists(&displaced) => swap::put(&displaced, path),
            _ => Ok(()),
        }
    }

    /// The paths of the first `count` steps that are not as they were before.
    pub fn differences(&self, count: usize) -> Vec<Difference> {
        let mut differences = Vec::new();
        let mut met = BTreeSet::new();
        let hidden = parents::behind_symlinks(&self.root, self.steps[..count].iter().map(|step| step.path.as_str()));
        // Only the first step at a path knows what was there at the start.
        for Step { path, old, .. } in self.steps[..count].iter().filter(|step| met.insert(&step.path)) {
            let found =
                if hidden.contains_key(path.as_str()) { Ok(None) } else { FileState::at(&self.root.join(path)) };
            let found = match found {
                Ok(found) if found == *old => continue,
                Ok(found) => FileState::describe(found.as_ref()),
                Err(error) => error.cause().to_owned(),
            };
            differences.push(Difference { path: path.clone(), expected: FileState::describe(old.as_ref()), found });
        }
        differences
    }
}
