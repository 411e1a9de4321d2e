//! Changes to the input tree itself. Everything is written and flushed under temporary names first, and then renamed
//! in an order that leaves a working tree after each step. A rename never writes through a hard link.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::scratch_directory::remove_if_abandoned;
use super::seen::FileSnapshot;
use super::siblings::Siblings;
use super::swap::{self, directory_of};
use super::tree::{EntryKind, Tree};
use super::{os, temporary};
use crate::base::error::{Error, ErrorKind, InFile, Result, error};
use crate::base::progress::Progress;
use crate::system::lock::Lock;
use crate::system::signals::Deferral;

/// When a change in place is published. What is pointed at comes before what points at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Archives, restore records, records of slimming and the manifests of conda and dpkg.
    Dependencies,
    /// An image's index, and Python's `RECORD` files. Once one of those is new, a second run can no longer work out what
    /// the earlier phase says of it.
    PackageLists,
    Binaries,
    Removals,
}

/// Dropping an `InPlace` removes whatever has not been published.
pub struct InPlace<'a> {
    tree: &'a Tree,
    siblings: Siblings,
    changes: Mutex<Vec<PendingChange>>,
    /// The directories that we made, which a failure removes again.
    directories: Mutex<Vec<PathBuf>>,
    /// A file of ours that is removed once all changes are made.
    journal: OnceLock<PathBuf>,
    _lock: Arc<Lock>,
    _deferral: Deferral,
}

struct PendingChange {
    phase: Phase,
    path: PathBuf,
    old: Option<FileSnapshot>,
    /// None removes the file.
    temporary: Option<PathBuf>,
}

/// Our lock does not keep out a run on a directory above or below, so the files of a process that lives stay.
fn remove_leftovers(leftovers: &[PathBuf]) {
    for leftover in leftovers {
        let maker = leftover.file_name().and_then(temporary::maker);
        if leftover.is_dir() {
            remove_if_abandoned(leftover);
        } else if maker.is_some_and(|process| process == std::process::id() || !os::is_running(process)) {
            let _ = fs::remove_file(leftover);
        }
    }
}

impl<'a> InPlace<'a> {
    pub fn new(tree: &'a Tree, siblings: &Siblings, progress: &dyn Progress) -> Result<Self> {
        let lock = if tree.is_directory() {
            let busy = || error!(Io, "another kpack is changing this tree");
            siblings.lock(&tree.root, |root| Lock::try_directory(root)?.ok_or_else(busy)).in_file(&tree.root)?
        } else {
            // A build packs the files of one directory side by side, and they may share archives, so those take turns.
            siblings.lock(directory_of(&tree.path), |directory| Lock::on_directory(directory, progress))?
        };
        remove_leftovers(&tree.leftovers);
        let in_place = Self {
            tree,
            siblings: siblings.clone(),
            changes: Mutex::default(),
            directories: Mutex::default(),
            journal: OnceLock::new(),
            _lock: lock,
            _deferral: Deferral::begin(),
        };
        in_place.sweep(directory_of(&tree.path));
        Ok(in_place)
    }

    /// The tree of one file lists no leftovers, so they are looked for wherever it writes.
    fn sweep(&self, directory: &Path) {
        if !self.tree.is_directory() {
            self.siblings.once_in(directory, || remove_leftovers(&temporary::all_in(directory)));
        }
    }

    /// What was at `path`, from the root, when the tree was read. What that did not cover is looked at now.
    fn seen_at(&self, path: &Path) -> io::Result<Option<FileSnapshot>> {
        let place = self.tree.root.join(path);
        let nearest = path.ancestors().skip(1).find_map(|parent| self.tree.entry(parent));
        let was_listed = self.tree.is_directory() && nearest.is_none_or(|parent| parent.kind == EntryKind::Directory);
        match self.tree.entry(path) {
            // A symlink may stand for a file, and is then itself replaced.
            Some(entry) if entry.kind == EntryKind::File && place.is_symlink() && self.tree.is_unchanged(entry) => {
                FileSnapshot::at(&place)
            }
            Some(entry) => Ok(Some(FileSnapshot::of(&entry.metadata))),
            None if was_listed => Ok(None),
            None => FileSnapshot::at(&place),
        }
    }

    /// Lets `make` create the file that will replace `path`, from the root, under the temporary name that it is given.
    /// `on_new_directory` is told if a directory had to be made for it.
    pub fn create<T>(
        &self,
        path: &Path,
        phase: Phase,
        make: impl Fn(&Path) -> io::Result<T>,
        on_new_directory: impl Fn(&Path),
    ) -> io::Result<(T, PathBuf)> {
        let old = self.seen_at(path)?;
        let path = self.tree.root.join(path);
        let directory = directory_of(&path);
        if old.is_none() && fs::create_dir(directory).is_ok() {
            self.directories.lock().unwrap_or_else(PoisonError::into_inner).push(directory.to_owned());
            on_new_directory(directory);
        }
        self.sweep(directory);
        let temporary = temporary::path_in(directory);
        // Noted first, since a `make` that fails may leave part of a file.
        self.push(PendingChange { phase, path, old, temporary: Some(temporary.clone()) });
        Ok((make(&temporary)?, temporary))
    }

    /// The file that was created for `from` will replace `to` instead, unless another one does.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let old = self.seen_at(to)?;
        let from = self.tree.root.join(from);
        let to = self.tree.root.join(to);
        let mut changes = self.changes.lock().unwrap_or_else(PoisonError::into_inner);
        for same in changes.extract_if(.., |change| change.path == to) {
            same.temporary.map(fs::remove_file).transpose()?;
        }
        if let Some(change) = changes.iter_mut().find(|change| change.path == from) {
            change.path = to;
            change.old = old;
        }
        Ok(())
    }

    /// Files go in the order of these calls.
    pub fn remove(&self, path: &Path) {
        let old = self.seen_at(path).unwrap_or(None);
        self.push(PendingChange { phase: Phase::Removals, path: self.tree.root.join(path), old, temporary: None });
    }

    pub fn remove_at_end(&self, path: &Path) {
        self.journal.get_or_init(|| self.tree.root.join(path));
    }

    fn push(&self, change: PendingChange) {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner).push(change);
    }

    /// Fails if something else has changed one of the paths.
    pub fn check(&self) -> Result<()> {
        let changes = self.changes.lock().unwrap_or_else(PoisonError::into_inner);
        changes.iter().try_for_each(|change| swap::check(&change.path, change.old.as_ref()))
    }

    pub fn publish(mut self) -> Result<()> {
        let changes = self.changes.get_mut().unwrap_or_else(PoisonError::into_inner);
        let order = |change: &PendingChange| (change.phase, change.temporary.is_some().then(|| change.path.clone()));
        changes.sort_by_cached_key(order);
        let made = self.directories.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut touched: BTreeSet<_> = made.iter().map(|directory| directory_of(directory).to_owned()).collect();
        let unfinished = |failure: Error| match failure.kind() {
            ErrorKind::Refused => failure,
            _ => failure.with_hint("the tree still works; run the same command again to finish"),
        };
        for phase in changes.chunk_by_mut(|a, b| a.phase == b.phase) {
            for change in phase {
                change.make().map_err(unfinished)?;
                touched.insert(directory_of(&change.path).to_owned());
            }
            // After a power cut, no later phase may be on the disk without this one.
            while let Some(directory) = touched.pop_first() {
                os::sync_directory(&directory).in_file(&directory).map_err(unfinished)?;
            }
        }
        self.journal.get().map_or(Ok(()), |journal| fs::remove_file(journal).in_file(journal).map_err(unfinished))
    }
}

impl PendingChange {
    fn make(&mut self) -> Result<()> {
        match (&self.old, &self.temporary) {
            (Some(old), Some(new)) => swap::overwrite(new, &self.path, old)?,
            (None, Some(new)) => swap::put(new, &self.path)?,
            (Some(old), None) => swap::delete(&self.path, old)?,
            (None, None) => {}
        }
        self.temporary = None;
        Ok(())
    }
}

impl Drop for InPlace<'_> {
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
