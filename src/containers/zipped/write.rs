//! Starts and ends a new zip file.

use std::io::BufWriter;
use std::path::PathBuf;

use zip::ZipWriter;

use crate::base::error::{Error, Result};
use crate::system::files::NewFile;

type NewZip = ZipWriter<BufWriter<NewFile>>;

/// Also returns the file's name, for messages.
pub fn start_zip(file: NewFile) -> (NewZip, PathBuf) {
    let shown = file.path().to_owned();
    (ZipWriter::new(BufWriter::with_capacity(256 << 10, file)), shown)
}

pub fn end_zip(zip: NewZip) -> Result<NewFile> {
    NewFile::unbuffered(zip.finish().map_err(zip_failed)?)
}

pub fn zip_failed(cause: zip::result::ZipError) -> Error {
    Error::from(std::io::Error::from(cause)).within("cannot write")
}
