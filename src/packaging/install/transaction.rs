//! Changes a prefix by renames under a journal, and undoes them after a failure or a kill.
//!
//! The journal is on the disk before the first rename, and its removal is the commit. So a journal that is found
//! always means "undo", and undoing can be repeated.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::receipt::{DIRECTORY, State, check_inside};
use crate::base::error::{Error, InFile, Result, error};
use crate::system::files;
use crate::system::files::os;
use crate::system::lock::Lock;
use crate::system::workers::Workers;

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// From the prefix.
    pub path: String,
    pub old: Option<State>,
    pub new: New,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum New {
    Nothing,
    Directory,
    /// From the work directory.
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

impl Prefix {
    /// Waits for other commands, and undoes what one that was killed has left. Returns whether it had to.
    pub fn lock(root: &Path, repair: Repair) -> Result<(Self, bool)> {
        let prefix = Self { root: root.to_owned(), _lock: Lock::on_directory(root, || Ok(()))? };
        let journal = journal_path(root);
        let verdict = prefix.verdict();
        let is_unfinished = exists(&journal);
        if let (Ok(message), Repair::No, true) = (fs::read_to_string(&verdict), repair, is_unfinished) {
            return Err(prefix.unusable(&message));
        }
        if is_unfinished && repair != Repair::AcceptAsItIs {
            let text = fs::read_to_string(&journal).in_file(&journal)?;
            let Journal { steps, .. } = files::versioned_json(&text, "journal").in_file(&journal)?;
            steps.iter().try_for_each(|step| check_inside(&step.path)).in_file(&journal)?;
            prefix.restore(&steps, "an earlier command was cut off")?;
        } else if is_unfinished {
            fs::remove_file(&journal).in_file(&journal)?;
        }
        let _ = fs::remove_file(verdict);
        files::remove_tree(&prefix.work()).in_file(prefix.work())?;
        Ok((prefix, is_unfinished))
    }

    pub fn work(&self) -> PathBuf {
        self.root.join(DIRECTORY).join("work")
    }

    fn verdict(&self) -> PathBuf {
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
        let path = journal_path(&self.root);
        let draft = self.work().join("journal.json");
        let apply = || {
            let begin = || {
                File::create(&draft)?.write_all(&serde_json::to_vec(&journal)?)?;
                os::sync_tree(&self.work())?;
                fs::rename(&draft, &path)?;
                os::sync_directory(&self.root.join(DIRECTORY))
            };
            begin().in_file(&path)?;
            for (number, step) in journal.steps.iter().enumerate() {
                workers.step(0)?;
                self.apply(number, step).in_file(self.root.join(&step.path))?;
            }
            os::sync_tree(&self.root).and_then(|()| fs::remove_file(&path)).in_file(&path)
        };
        if let Err(cause) = apply() {
            if exists(&path) {
                self.restore(&journal.steps, &cause.to_string())?;
            }
            return Err(recoverable(cause));
        }
        // Without this, a power cut could bring the journal back after its old files have gone.
        let _ = os::sync_directory(&self.root.join(DIRECTORY));
        Ok(())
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
            // Moving it back, not deleting it, leaves the sign that this has been undone.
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
        let undone = steps.iter().enumerate().rev().map(|(number, step)| self.undo(number, step).in_file(&step.path));
        let failures: Vec<_> = undone.filter_map(Result::err).collect();
        let mut seen = std::collections::HashSet::new();
        for step in steps.iter().filter(|step| seen.insert(&step.path)) {
            let found = State::at(&self.root.join(&step.path));
            if !found.as_ref().is_ok_and(|found| *found == step.old) {
                let found =
                    found.map_or_else(|error| error.cause().to_owned(), |state| State::describe(state.as_ref()));
                let why = failures.first().map_or("something else has changed it".to_owned(), Error::to_string);
                let path = &step.path;
                let expected = State::describe(step.old.as_ref());
                let message = format!(
                    "{first_error}. At {path} we expected {expected}, but found {found}. The restore failed because {why}"
                );
                let _ = fs::write(self.verdict(), &message);
                return Err(self.unusable(&message));
            }
        }
        os::sync_tree(&self.root).and_then(|()| fs::remove_file(journal_path(&self.root))).in_file(&self.root)
    }
}

pub fn recoverable(cause: Error) -> Error {
    let hint = format!(
        "recoverable: the prefix is as it was before{}",
        cause.hint().map(|hint| format!("; {hint}")).unwrap_or_default()
    );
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
