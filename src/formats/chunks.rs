//! cuDF's jars hold a large library `NAME` as the files `NAME.chunks/00000` and so on, with a list of their checksums.

#![cfg(feature = "tools")]

use std::path::{Path, PathBuf};

/// If the file is such a chunk, the path of its library.
pub fn library_of(path: &Path) -> Option<PathBuf> {
    let is_number = path.file_name()?.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    let directory = path.parent().filter(|directory| is_number && directory.extension() == Some("chunks".as_ref()))?;
    Some(directory.with_extension(""))
}
