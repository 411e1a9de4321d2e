//! What the outputs of one command have in common: the locks that they hold, and the hard links among their files.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::os::Inode;
use crate::base::error::Result;
use crate::system::lock::Lock;

#[derive(Clone, Default)]
pub struct Siblings(Arc<SiblingState>);

#[derive(Default)]
struct SiblingState {
    locks: Mutex<HashMap<PathBuf, Arc<Lock>>>,
    swept: Mutex<HashSet<PathBuf>>,
    written: Mutex<Written>,
}

/// Where the new file for an input file with several names is, until it is published.
pub type Written = HashMap<(Inode, FileVersion), PathBuf>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileVersion {
    Unchanged,
    Rewritten,
}

impl Siblings {
    /// Two files of one directory need the same lock, and must not wait for each other.
    pub(super) fn lock(&self, directory: &Path, acquire: impl FnOnce(&Path) -> Result<Lock>) -> Result<Arc<Lock>> {
        let real = fs::canonicalize(directory).unwrap_or_else(|_| directory.to_owned());
        let mut locks = self.0.locks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lock) = locks.get(&real) {
            return Ok(lock.clone());
        }
        let lock = Arc::new(acquire(directory)?);
        locks.insert(real, lock.clone());
        Ok(lock)
    }

    /// Calls `sweep` unless a sibling has done so for that directory, which may then hold its temporary files.
    pub(super) fn once_in(&self, directory: &Path, sweep: impl FnOnce()) {
        let real = fs::canonicalize(directory).unwrap_or_else(|_| directory.to_owned());
        let mut swept = self.0.swept.lock().unwrap_or_else(PoisonError::into_inner);
        if swept.insert(real) {
            sweep();
        }
    }

    pub(super) fn written(&self) -> MutexGuard<'_, Written> {
        self.0.written.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
