//! Changes a prefix by renames under a journal, and undoes them after a failure or a kill.
//!
//! The journal is on the disk before the first rename, and its removal is the commit. So a journal that is found
//! always means "undo".

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::journal::{self, Difference, Journal, New, STAGED_RECEIPT, Step};
use super::options::InstallOutcome;
use crate::base::error::{Error, InFile, Result, error};
use crate::base::progress::Progress;
use crate::containers::receipt::{DIRECTORY, FileState, RECEIPT, Receipt, has_journal};
use crate::system::files::{self, os, swap};
use crate::system::lock::Lock;
use crate::system::signals::Deferral;
use crate::system::workers::Workers;

/// A prefix that is locked. Dropping it removes what is staged, unless a journal still needs that.
pub struct Prefix {
    pub root: PathBuf,
    _lock: Lock,
    _deferral: Deferral,
}

/// What to do about a prefix that is marked unusable.
#[derive(Clone, Copy, PartialEq)]
pub enum Repair {
    No,
    RestoreAgain,
    AcceptAsItIs,
}

/// The file that marks the prefix as unusable, and says why.
fn unusable_path(root: &Path) -> PathBuf {
    root.join(DIRECTORY).join("unusable")
}

fn unusable(root: &Path, message: &str) -> Error {
    let hint = format!(
        "remove the cause, and run `kpack install --repair --prefix {}`; with --force, that accepts the prefix as it is. The old files are in {}",
        root.display(),
        journal::work_in(root).display()
    );
    error!(Refused, "unusable: {message}").with_hint(hint).in_file(root)
}

fn check_usable(root: &Path) -> Result<()> {
    files::read_text(&unusable_path(root)).map_or(Ok(()), |message| Err(unusable(root, &message)))
}

/// The receipt that the next command will start from. Changes nothing, and waits for nobody.
pub fn look(root: &Path, outcome: &mut InstallOutcome) -> Result<Receipt> {
    match Journal::read(root) {
        Err(_) if !has_journal(root) => Receipt::read(root),
        journal => {
            check_usable(root)?;
            let warning = "another command is at work here, or did not finish, so this shows the state from before it. `kpack install --repair` undoes an unfinished command";
            outcome.warnings.push(warning.to_owned());
            journal?.old_receipt()
        }
    }
}

/// Locks the prefix and reads its receipt, first undoing what a command that was killed has left.
pub fn open(
    root: &Path,
    repair: Repair,
    outcome: &mut InstallOutcome,
    progress: &dyn Progress,
) -> Result<(Prefix, Receipt)> {
    let lock = Lock::on_directory(root, progress)?;
    let prefix = Prefix { root: root.to_owned(), _lock: lock, _deferral: Deferral::begin() };
    if has_journal(root) {
        prefix.recover(repair, outcome)?;
    }
    let _ = fs::remove_file(unusable_path(root));
    files::remove_tree(&prefix.work()).in_file(prefix.work())?;
    Ok((prefix, Receipt::read(root)?))
}

impl Prefix {
    /// Deals with the journal of a command that did not finish.
    fn recover(&self, repair: Repair, outcome: &mut InstallOutcome) -> Result<()> {
        if repair == Repair::AcceptAsItIs {
            let path = journal::path_in(&self.root);
            return fs::remove_file(&path).in_file(&path);
        }
        if repair == Repair::No {
            check_usable(&self.root)?;
        }
        let journal = Journal::read(&self.root)?;
        let others_changes = self.restore(&journal, journal.steps.len(), "an earlier command was cut off")?;
        outcome.warnings.push("an earlier command did not finish; its changes have been undone".to_owned());
        for Difference { path, .. } in others_changes {
            outcome.warnings.push(format!("{path}: left as it is, because something else has changed it since"));
        }
        Ok(())
    }

    pub fn work(&self) -> PathBuf {
        journal::work_in(&self.root)
    }

    pub fn create_work(&self) -> Result<()> {
        for directory in [self.root.join(DIRECTORY), self.work()] {
            if !directory.is_dir() {
                journal::create_public_directory(&directory).in_file(&directory)?;
            }
        }
        Ok(())
    }

    /// Takes the steps. The receipt changes in the same transaction as the files, and last.
    pub fn commit(&self, mut steps: Vec<Step>, old: &Receipt, new: &Receipt, workers: &Workers<'_>) -> Result<()> {
        if steps.is_empty() && old == new {
            return Ok(());
        }
        steps.push(self.stage_receipt(new).map_err(recoverable)?);
        let journal = Journal::new(&self.root, steps);
        let mut begun = 0;
        let mut take_all = || {
            journal.write()?;
            for (number, step) in journal.steps.iter().enumerate() {
                workers.step(0)?;
                // A directory that is there after our attempt has failed is somebody else's.
                begun += usize::from(!matches!(step.new, New::Directory));
                journal.take_step(number)?;
                begun = number + 1;
            }
            journal.remove()
        };
        if let Err(cause) = take_all() {
            if has_journal(&self.root) {
                self.restore(&journal, begun, &cause.to_string())?;
            }
            return Err(recoverable(cause));
        }
        // Without this sync, a power cut could bring the journal back after its old files have gone.
        let _ = os::sync_directory(&self.root.join(DIRECTORY));
        Ok(())
    }

    /// Writes the new receipt into the work directory, and returns the step that publishes it.
    fn stage_receipt(&self, receipt: &Receipt) -> Result<Step> {
        self.create_work()?;
        let path = self.root.join(RECEIPT);
        let staged = self.work().join(STAGED_RECEIPT);
        File::create_new(&staged).and_then(|mut file| file.write_all(&receipt.to_bytes())).in_file(&path)?;
        let _ = os::make_public(&staged);
        let (old, seen) = FileState::seen_at(&path)?.unzip();
        let new = if receipt.parts.is_empty() { New::Nothing } else { New::Staged(STAGED_RECEIPT.into()) };
        Ok(Step { path: RECEIPT.to_owned(), old, seen, new })
    }

    /// Takes steps that only remove, on a disk that has no room for a journal. The receipt changes once they have made
    /// room. Until then it lists files that have gone, so the same command finishes the job after a kill.
    pub fn remove_without_journal(&self, steps: &[Step], new: &Receipt) -> Result<()> {
        files::remove_tree(&self.work()).in_file(self.work())?;
        for step in steps {
            let path = self.root.join(&step.path);
            match &step.seen {
                Some(seen) => swap::check(&path, Some(seen)).and_then(|()| fs::remove_file(&path).in_file(&path))?,
                None => journal::remove_directory(&path)?,
            }
        }
        let path = self.root.join(RECEIPT);
        if new.parts.is_empty() {
            return fs::remove_file(&path).in_file(&path);
        }
        self.stage_receipt(new)?;
        os::sync_tree(&self.root).and_then(|()| fs::rename(self.work().join(STAGED_RECEIPT), &path)).in_file(&path)
    }

    /// Undoes the first `count` steps, and reads the result to be sure. Returns what others have changed.
    fn restore(&self, journal: &Journal, count: usize, first_error: &str) -> Result<Vec<Difference>> {
        let failure = journal.undo(count);
        let differences = journal.differences(count);
        if let Some(failure) = failure
            && let Some(Difference { path, expected, found }) = differences.first()
        {
            let message = format!(
                "{first_error}. At {path} kpack expected {expected}, but found {found}. The restore failed because {failure}"
            );
            let _ = File::create_new(unusable_path(&self.root)).and_then(|mut file| file.write_all(message.as_bytes()));
            return Err(unusable(&self.root, &message));
        }
        journal.remove()?;
        Ok(differences)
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
        if !has_journal(&self.root) {
            let _ = files::remove_tree(&self.work());
            let _ = fs::remove_dir(self.root.join(DIRECTORY));
        }
    }
}
