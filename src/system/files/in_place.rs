//! Changes to the input tree itself. Everything is written and flushed under temporary names first, and then renamed
//! in an order that leaves a working tree after each step. A rename never writes through a hard link.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::siblings::Siblings;
use super::{TEMPORARY_PREFIX, Tree, os};
use crate::base::error::{Error, InFile, Result, ensure};
use crate::system::lock::Lock;

/// When a change in place is published. What is pointed at comes before what points at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Archives, restore records, records of slimming and conda's ledgers.
    Dependencies,
    /// Python's `RECORD` files. Once one is new, a second run can no longer work out what the earlier phase says of it.
    PackageLists,
    Binaries,
    Removals,
}

/// Dropping an `InPlace` removes whatever has not been published.
pub struct InPlace {
    _lock: Arc<Lock>,
    changes: Mutex<Vec<Change>>,
    /// The directories that we made, which a failure removes again.
    directories: Mutex<Vec<PathBuf>>,
}

struct Change {
    phase: Phase,
    path: PathBuf,
    /// None removes the file.
    temporary: Option<PathBuf>,
}

/// A bare file name has an empty parent, which cannot be opened.
fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl InPlace {
    pub fn new(tree: &Tree, siblings: &Siblings) -> Result<Self> {
        // A build packs the files of one directory side by side, and they may share archives, so those take turns.
        let directory = if tree.is_directory() { &tree.root } else { directory_of(&tree.path) };
        let lock = siblings.lock(directory, || {
            ensure!(!tree.is_directory(), Io, "another kpack is changing this tree");
            Ok(())
        })?;
        for leftover in &tree.leftovers {
            fs::remove_file(leftover).in_file(leftover)?;
        }
        Ok(Self { _lock: lock, changes: Mutex::default(), directories: Mutex::default() })
    }

    /// Lets `make` create the file that will replace `path`, under the temporary name that it is given.
    pub fn create<T>(
        &self,
        path: &Path,
        phase: Phase,
        make: impl FnMut(&Path) -> std::io::Result<T>,
    ) -> std::io::Result<(T, PathBuf)> {
        let directory = directory_of(path);
        if fs::create_dir(directory).is_ok() {
            self.directories.lock().unwrap_or_else(PoisonError::into_inner).push(directory.to_owned());
        }
        let mut builder = tempfile::Builder::new();
        let created = builder.prefix(TEMPORARY_PREFIX).disable_cleanup(true).make_in(directory, make);
        let (file, temporary) = created?.into_parts();
        self.push(Change { phase, path: path.to_owned(), temporary: Some(temporary.to_path_buf()) });
        Ok((file, temporary.to_path_buf()))
    }

    pub fn remove(&self, path: PathBuf) {
        self.push(Change { phase: Phase::Removals, path, temporary: None });
    }

    fn push(&self, change: Change) {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner).push(change);
    }

    pub fn publish(mut self) -> Result<()> {
        let changes = self.changes.get_mut().unwrap_or_else(PoisonError::into_inner);
        changes.sort_by(|a, b| (a.phase, &a.path).cmp(&(b.phase, &b.path)));
        let made = self.directories.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut touched: BTreeSet<_> = made.iter().map(|directory| directory_of(directory).to_owned()).collect();
        let failed = |cause: std::io::Error, path: &Path| {
            Error::from(cause).with_hint("the tree still works; run the same command again to finish").in_file(path)
        };
        for phase in changes.chunk_by_mut(|a, b| a.phase == b.phase) {
            for change in phase {
                let done = match &change.temporary {
                    Some(temporary) => fs::rename(temporary, &change.path),
                    None => fs::remove_file(&change.path),
                };
                done.map_err(|cause| failed(cause, &change.path))?;
                change.temporary = None;
                touched.insert(directory_of(&change.path).to_owned());
            }
            // After a power cut, no later phase may be on the disk without this one.
            while let Some(directory) = touched.pop_first() {
                os::sync_directory(&directory).map_err(|cause| failed(cause, &directory))?;
            }
        }
        Ok(())
    }
}

impl Drop for InPlace {
    fn drop(&mut self) {
        let changes = self.changes.get_mut().unwrap_or_else(PoisonError::into_inner);
        for temporary in changes.iter().filter_map(|change| change.temporary.as_ref()) {
            let _ = fs::remove_file(temporary);
        }
        for directory in self.directories.get_mut().unwrap_or_else(PoisonError::into_inner) {
            let _ = fs::remove_dir(directory);
        }
    }
}
