//! Opens files for reading without ever waiting, as opening a pipe or a device might for ever.

use std::fs::File;
use std::io;
use std::path::Path;

/// The kind is judged on the open file, so nobody can swap it after the check.
pub fn regular_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.read(true).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}
