//! Changes a prefix by renames under a journal, and undoes them after a failure or a kill.
//!
//! The journal is on the disk before the first rename, and its removal is the commit. So a journal that is found
//! always means "undo", and undoing can be repeated.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::options::Outcome;
use super::receipt::{DIRECTORY, Receipt, State, check_inside};
use crate::base::error::{Error, InFile, Result, error};
use crate::system::files;
use crate::system::files::os;
use crate::system::lock::Lock;
use crate::system::workers::Workers;

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// The path that changes, relative to the prefix.
    pub path: String,
    pub old: Option<State>,
    pub new: New,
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
struct Journal {
    version: u32,
    steps: Vec<Step>,
}

/// A prefix that is locked. Dropping it removes what is staged, unless a journal still needs that.
pub struct Prefix {
    pub root: PathBuf,
    _lock: Lock,
}

/// What to do about a prefix that is marked unusable.
#[derive(Clone, Copy, PartialEq)]
pub enum Repair {
    No,
    RestoreAgain,
    AcceptAsItIs,
}

pub fn journal_path(root: &Path) -> PathBuf {
    root.join(DIRECTORY).join("journal.json")
}

fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Locks the prefix and reads its receipt, first undoing what a command that was killed has left.
pub fn open(prefix: &Path, repair: Repair, outcome: &mut Outcome) -> Result<(Prefix, Receipt)> {
    let (prefix, was_unfinished) = Prefix::lock(prefix, repair)?;
    if was_unfinished && repair != Repair::AcceptAsItIs {
        outcome.warnings.push("an earlier command did not finish; its changes have been undone".to_owned());
    }
    let receipt = Receipt::read(&prefix.root)?;
    Ok((prefix, receipt))
}

impl Prefix {
    /// Waits for other commands, and undoes what one that was killed has left. Returns whether it had to.
    fn lock(root: &Path, repair: Repair) -> Result<(Self, bool)> {
        let prefix = Self { root: root.to_owned(), _lock: Lock::on_directory(root, || Ok(()))? };
        let is_unfinished = exists(&journal_path(root));
        if is_unfinished {
            prefix.recover(repair)?;
        }
        let _ = fs::remove_file(prefix.unusable_path());
        files::remove_tree(&prefix.work()).in_file(prefix.work())?;
        Ok((prefix, is_unfinished))
    }

    /// Deals with the journal of a command that did not finish.
    fn recover(&self, repair: Repair) -> Result<()> {
        let path = journal_path(&self.root);
        if repair == Repair::AcceptAsItIs {
            return fs::remove_file(&path).in_file(&path);
        }
        if repair == Repair::No
            && let Ok(message) = fs::read_to_string(self.unusable_path())
        {
            return Err(self.unusable(&message));
        }
        let text = fs::read_to_string(&path).in_file(&path)?;
        let journal: Journal = files::versioned_json(&text, "journal").in_file(&path)?;
        for step in &journal.steps {
            check_inside(&step.path).in_file(&path)?;
        }
        self.restore(&journal.steps, "an earlier command was cut off")
    }

    pub fn work(&self) -> PathBuf {
        self.root.join(DIRECTORY).join("work")
    }

    /// The file that marks the prefix as unusable, and says why.
    fn unusable_path(&self) -> PathBuf {
        self.root.join(DIRECTORY).join("unusable")
    }

    fn backup(&self, number: usize) -> PathBuf {
        self.work().join(format!("old{number}"))
    }

    fn unusable(&self, message: &str) -> Error {
        let hint = format!(
            "remove the cause, and run `kpack install --repair --prefix {}`; with --force, that accepts the prefix as it is. The old files are in {}",
            self.root.display(),
            self.work().display()
        );
        error!(Refused, "unusable: {message}").with_hint(hint).in_file(&self.root)
    }

    pub fn commit(&self, steps: Vec<Step>, workers: &Workers<'_>) -> Result<()> {
        let journal = Journal { version: 1, steps };
        if let Err(cause) = self.apply_all(&journal, workers) {
            if exists(&journal_path(&self.root)) {
                self.restore(&journal.steps, &cause.to_string())?;
            }
            return Err(recoverable(cause));
        }
        // Without this sync, a power cut could bring the journal back after its old files have gone.
        let _ = os::sync_directory(&self.root.join(DIRECTORY));
        Ok(())
    }

    fn apply_all(&self, journal: &Journal, workers: &Workers<'_>) -> Result<()> {
        let path = journal_path(&self.root);
        self.write_journal(journal).in_file(&path)?;
        for (number, step) in journal.steps.iter().enumerate() {
            workers.step(0)?;
            self.apply(number, step).in_file(self.root.join(&step.path))?;
        }
        self.remove_journal().in_file(&path)
    }

    /// The journal appears whole, and only once all that is staged is on the disk.
    fn write_journal(&self, journal: &Journal) -> io::Result<()> {
        let draft = self.work().join("journal.json");
        File::create(&draft)?.write_all(&serde_json::to_vec(journal)?)?;
        os::sync_tree(&self.work())?;
        fs::rename(&draft, journal_path(&self.root))?;
        os::sync_directory(&self.root.join(DIRECTORY))
    }

    /// The journal goes only once all the renames are on the disk.
    fn remove_journal(&self) -> io::Result<()> {
        os::sync_tree(&self.root)?;
        fs::remove_file(journal_path(&self.root))
    }

    fn apply(&self, number: usize, step: &Step) -> io::Result<()> {
        let path = self.root.join(&step.path);
        match step.old {
            None => {}
            Some(State::Directory) => fs::remove_dir(&path)?,
            Some(_) => fs::rename(&path, self.backup(number))?,
        }
        match &step.new {
            New::Nothing => Ok(()),
            New::Directory => fs::create_dir(&path),
            New::Staged(staged) => fs::rename(self.work().join(staged), &path),
        }
    }

    fn undo(&self, number: usize, step: &Step) -> io::Result<()> {
        let path = self.root.join(&step.path);
        let backup = self.backup(number);
        match &step.new {
            // Moving the file back, not deleting it, leaves the sign that the step has been undone.
            New::Staged(staged) if !exists(&self.work().join(staged)) && exists(&path) => {
                fs::rename(&path, self.work().join(staged))?
            }
            New::Directory if path.is_dir() && !path.is_symlink() => fs::remove_dir(&path)?,
            _ => {}
        }
        match step.old {
            Some(State::Directory) if !exists(&path) => fs::create_dir(&path),
            Some(_) if exists(&backup) => fs::rename(&backup, &path),
            _ => Ok(()),
        }
    }

    /// Brings the old state back, and reads it to be sure.
    fn restore(&self, steps: &[Step], first_error: &str) -> Result<()> {
        let mut first_failure = None;
        for (number, step) in steps.iter().enumerate().rev() {
            if let Err(error) = self.undo(number, step).in_file(&step.path) {
                first_failure.get_or_insert(error);
            }
        }
        if let Some(difference) = self.difference_from_old_state(steps) {
            let why = match first_failure {
                Some(error) => error.to_string(),
                None => "something else has changed it".to_owned(),
            };
            let message = format!("{first_error}. {difference}. The restore failed because {why}");
            let _ = fs::write(self.unusable_path(), &message);
            return Err(self.unusable(&message));
        }
        self.remove_journal().in_file(&self.root)
    }

    /// Describes the first path that is not as it was before the steps.
    fn difference_from_old_state(&self, steps: &[Step]) -> Option<String> {
        let mut seen = HashSet::new();
        for Step { path, old, .. } in steps {
            // Only the first step at a path knows what was there at the start.
            if !seen.insert(path) {
                continue;
            }
            let found = match State::at(&self.root.join(path)) {
                Ok(found) if found == *old => continue,
                Ok(found) => State::describe(found.as_ref()),
                Err(error) => error.cause().to_owned(),
            };
            let expected = State::describe(old.as_ref());
            return Some(format!("At {path} we expected {expected}, but found {found}"));
        }
        None
    }
}

/// Adds to an error's hint that the prefix has not changed.
pub fn recoverable(cause: Error) -> Error {
    let unchanged = "recoverable: the prefix is as it was before";
    let hint = match cause.hint() {
        Some(hint) => format!("{unchanged}; {hint}"),
        None => unchanged.to_owned(),
    };
    cause.with_hint(hint)
}

impl Drop for Prefix {
    fn drop(&mut self) {
        if !exists(&journal_path(&self.root)) {
            let _ = files::remove_tree(&self.work());
            let _ = fs::remove_dir(self.root.join(DIRECTORY));
        }
    }
}
