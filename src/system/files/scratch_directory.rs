//! Temporary directories. Each is locked while it is in use, so a later run can tell one that a kill has left.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use super::{os, temporary};
use crate::base::error::{Result, error};
use crate::system::signals::Deferral;

const LOCK: &str = "lock";
const CONTENT: &str = "in";

/// The system's directory for temporary files. An empty `TMPDIR` counts as unset, as it does for `mktemp`.
pub fn temp_dir() -> PathBuf {
    Some(std::env::temp_dir()).filter(|path| path != "").unwrap_or_else(|| "/tmp".into())
}

/// Walks skip it, and it goes when it is dropped.
pub struct ScratchDirectory {
    /// An empty directory to work in, by a path with no symlink in it.
    pub root: PathBuf,
    /// Holds `root` and the lock.
    outer: PathBuf,
    /// `None` once the directory is to stay.
    lock: Option<File>,
    _deferral: Deferral,
}

impl ScratchDirectory {
    /// `parent` is made if need be. The default is the system's directory for temporary files.
    pub fn new(parent: Option<&Path>) -> Result<Self> {
        let parent = &parent.map_or_else(temp_dir, Path::to_owned);
        let create = || Self::create(&fs::canonicalize(parent)?);
        // Between our first steps, another run may take the directory for abandoned.
        let created = fs::create_dir_all(parent).and_then(|()| match create() {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::WouldBlock) => create(),
            created => created,
        });
        created.map_err(|cause| {
            crate::Error::from(cause).within(format!("cannot create a directory in {}", parent.display()))
        })
    }

    fn create(parent: &Path) -> io::Result<Self> {
        let deferral = Deferral::begin();
        let outer = temporary::path_in(parent);
        os::create_private_directory(&outer)?;
        let lock = File::create_new(outer.join(LOCK)).inspect_err(|_| remove(&outer))?;
        let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        let scratch = Self { root: outer.join(CONTENT), outer, lock: Some(lock), _deferral: deferral };
        if is_taken {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        fs::create_dir(&scratch.root)?;
        Ok(scratch)
    }

    /// The time by this file system's clock, which on a network is not ours. Fails if the directory has been removed.
    pub fn now(&self) -> Result<SystemTime> {
        let touch = || {
            let lock = self.lock.as_ref().expect("it is in use");
            lock.set_modified(SystemTime::now())?;
            fs::metadata(self.outer.join(LOCK))
        };
        let metadata = touch().map_err(|cause| error!(Io, "{} is lost: {cause}", self.outer.display()))?;
        Ok(os::changed_at(&metadata))
    }

    /// Leaves the directory for the user to look into. Without its lock, no later run removes it.
    pub fn keep(mut self) -> PathBuf {
        self.lock = None;
        let _ = fs::remove_file(self.outer.join(LOCK));
        self.root.clone()
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = remove_tree(&self.root);
            self.lock = None;
            remove(&self.outer);
        }
    }
}

/// The lock goes last, so that a kill on the way leaves a directory that is still known to be abandoned.
fn remove(outer: &Path) {
    if remove_tree(&outer.join(CONTENT)).is_ok() {
        let _ = fs::remove_file(outer.join(LOCK));
        let _ = fs::remove_dir(outer);
    }
}

/// Removes the scratch directories that killed runs of this user have left in `parent`.
pub fn sweep(parent: &Path) {
    // A command may have thousands of outputs in one directory.
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if SWEPT.lock().unwrap_or_else(PoisonError::into_inner).insert(parent.to_owned()) {
        temporary::all_in(parent).iter().for_each(|path| remove_if_abandoned(path));
    }
}

pub fn remove_if_abandoned(outer: &Path) {
    if !fs::symlink_metadata(outer).is_ok_and(|metadata| metadata.is_dir() && os::is_mine(&metadata)) {
        return;
    }
    if !outer.join(LOCK).is_file() {
        let _ = fs::remove_dir(outer);
    } else if let Ok(lock) = os::open_lock_file(&outer.join(LOCK))
        && lock.try_lock().is_ok()
    {
        // Locks may not reach another machine that shares the disk. If a run there still lives, it must not publish
        // what is left of its work, and under a new name it finds none of it.
        let renamed = temporary::path_in(outer.parent().unwrap_or(outer));
        let place = if fs::rename(outer, &renamed).is_ok() { &renamed } else { outer };
        drop(lock);
        remove(place);
    }
}

/// Removes a tree, also if some of its directories are read-only, or if it is not there.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    if fs::remove_dir_all(path).is_ok() || !path.exists() {
        return Ok(());
    }
    let mut directories = vec![path.to_owned()];
    while let Some(directory) = directories.pop() {
        os::allow_removal(&directory);
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        directories.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(path)
}
