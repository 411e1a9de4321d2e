//! Keeps two `kpack` processes from changing the same place at once.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::files::os;
use super::wait::{Patience, TICK, Wait};
use crate::base::error::{InFile, Result};
use crate::base::progress::Progress;

/// The holder may be a build of hours.
const PATIENCE: Patience = Patience { silent: Duration::from_millis(500), most: Duration::from_hours(6) };

/// Released when it is dropped, or when the process ends in any way.
pub struct Lock {
    _file: Option<File>,
}

impl Lock {
    /// Locks a file of ours, which is created if need be, and stays. `holder` names whoever else may have it.
    pub fn on_file(path: &Path, holder: &str, progress: &dyn Progress) -> Result<Self> {
        let attempt = || Self::attempt(os::open_lock_file(path).map(Some));
        Self::wait_for(attempt, holder.to_owned(), progress).in_file(path)
    }

    /// Locks a directory of the user's, and leaves nothing in it.
    pub fn on_directory(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let holder = format!("another process that has locked {}", path.display());
        Self::wait_for(|| Self::try_directory(path), holder, progress).in_file(path)
    }

    /// `None` if another process has the lock.
    pub fn try_directory(path: &Path) -> io::Result<Option<Self>> {
        Self::attempt(os::open_directory_lock(path))
    }

    fn attempt(opened: io::Result<Option<File>>) -> io::Result<Option<Self>> {
        match opened {
            Ok(None) => Ok(Some(Self { _file: None })),
            Ok(Some(file)) => match file.try_lock() {
                Err(TryLockError::WouldBlock) => Ok(None),
                // Some network file systems have no locks, and there the work goes on without one.
                Ok(()) | Err(TryLockError::Error(_)) => Ok(Some(Self { _file: Some(file) })),
            },
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    fn wait_for(
        attempt: impl Fn() -> io::Result<Option<Self>>,
        holder: String,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut wait = Wait::new(holder, PATIENCE, progress);
        loop {
            if let Some(lock) = attempt()? {
                return Ok(lock);
            }
            wait.go_on()?;
            std::thread::sleep(TICK);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_has_one_lock_at_a_time_and_it_leaves_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let first = Lock::on_directory(directory.path(), &()).unwrap();
        assert!(Lock::try_directory(directory.path()).unwrap().is_none());
        drop(first);
        drop(Lock::on_directory(directory.path(), &()).unwrap());
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}
