//! Keeps two `kpack` processes from changing the same place at once.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::files::os;
use crate::base::error::{InFile, Result};

const PAUSE: Duration = Duration::from_millis(20);

/// Released when it is dropped, or when the process ends in any way.
pub struct Lock {
    _file: Option<File>,
}

impl Lock {
    /// Locks a file of ours, which is created if need be, and stays.
    ///
    /// `on_wait` is called again and again while another process has the lock. Its error ends the wait.
    pub fn on_file(path: &Path, on_wait: impl FnMut() -> Result<()>) -> Result<Self> {
        Self::acquire(|| File::options().create(true).append(true).open(path).map(Some), on_wait).in_file(path)
    }

    /// Locks a directory of the user's, and leaves nothing in it. `on_wait` is as for [`Self::on_file`].
    pub fn on_directory(path: &Path, on_wait: impl FnMut() -> Result<()>) -> Result<Self> {
        Self::acquire(|| os::open_directory_lock(path), on_wait).in_file(path)
    }

    fn acquire(open: impl Fn() -> io::Result<Option<File>>, mut on_wait: impl FnMut() -> Result<()>) -> Result<Self> {
        loop {
            match open() {
                Ok(None) => return Ok(Self { _file: None }),
                Ok(Some(file)) => match file.try_lock() {
                    Err(TryLockError::WouldBlock) => {}
                    // Some network file systems have no locks, and there the work goes on without one.
                    Ok(()) | Err(TryLockError::Error(_)) => return Ok(Self { _file: Some(file) }),
                },
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(cause) => return Err(cause.into()),
            }
            on_wait()?;
            std::thread::sleep(PAUSE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::error;

    #[test]
    fn a_second_lock_waits_until_the_first_is_dropped_and_leaves_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let mut first = Some(Lock::on_directory(directory.path(), || panic!("nobody has it")).unwrap());
        let refused = Lock::on_directory(directory.path(), || Err(error!(Refused, "busy")));
        assert_eq!(refused.err().unwrap().cause(), "busy");
        let release = || {
            first = None;
            Ok(())
        };
        drop(Lock::on_directory(directory.path(), release).unwrap());
        assert!(first.is_none());
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}
