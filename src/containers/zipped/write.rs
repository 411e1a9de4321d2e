//! Starts and ends a new zip file.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::PathBuf;

use zip::ZipWriter;

use crate::base::error::{Error, Result};
use crate::system::files::NewFile;

type NewZip = ZipWriter<Steady<BufWriter<NewFile>>>;

/// Also returns the file's name, for messages.
pub fn start_zip(file: NewFile) -> (NewZip, PathBuf) {
    let shown = file.path().to_owned();
    (Steady::start(BufWriter::with_capacity(256 << 10, file)), shown)
}

pub fn end_zip(zip: NewZip) -> Result<NewFile> {
    NewFile::unbuffered(Steady::finish(zip)?)
}

/// The zip crate goes back to fill in each header. If that fails, it has lost its place, and panics when it is dropped.
/// So a failure is held back until the next byte at the end. From then on all goes nowhere, and dropping is silent.
pub struct Steady<W> {
    inner: W,
    position: u64,
    size: u64,
    has_failed: bool,
    /// Until it has been reported.
    failure: Option<io::Error>,
}

impl<W: Write + Seek> Steady<W> {
    pub fn start(inner: W) -> ZipWriter<Self> {
        ZipWriter::new(Self { inner, position: 0, size: 0, has_failed: false, failure: None })
    }

    pub fn finish(zip: ZipWriter<Self>) -> Result<W> {
        let steady = zip.finish().map_err(zip_failed)?;
        match steady.failure {
            Some(cause) => Err(zip_failed(cause.into())),
            None => Ok(steady.inner),
        }
    }

    fn attempt(&mut self, action: impl FnOnce(&mut W) -> io::Result<()>) {
        if !self.has_failed {
            self.failure = action(&mut self.inner).err();
            self.has_failed = self.failure.is_some();
        }
    }
}

impl<W: Write + Seek> Write for Steady<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|inner| inner.write_all(bytes));
        if let Some(cause) = self.failure.take_if(|_| self.position == self.size) {
            return Err(cause);
        }
        self.position += bytes.len() as u64;
        self.size = self.size.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(Write::flush);
        Ok(())
    }
}

impl<W: Write + Seek> Seek for Steady<W> {
    fn seek(&mut self, step: SeekFrom) -> io::Result<u64> {
        let position = match step {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => self.size.saturating_add_signed(step),
        };
        if position != self.position {
            self.attempt(|inner| inner.seek(SeekFrom::Start(position)).map(drop));
            self.position = position;
        }
        Ok(position)
    }
}

pub fn zip_failed(cause: zip::result::ZipError) -> Error {
    Error::from(io::Error::from(cause)).within("cannot write")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_fills_at_any_point_gives_an_error() {
        let write = |room: &mut [u8]| -> Result<()> {
            let mut zip = Steady::start(BufWriter::with_capacity(64, io::Cursor::new(room)));
            for name in ["a", "b"] {
                zip.start_file(name, zip::write::SimpleFileOptions::default()).map_err(zip_failed)?;
                zip.write_all(b"content")?;
            }
            Ok(Steady::finish(zip)?.flush()?)
        };
        let enough = (0..999).find(|&size| write(&mut vec![0; size]).is_ok()).unwrap();
        let mut whole = vec![0; enough];
        write(&mut whole).unwrap();
        assert_eq!(zip::ZipArchive::new(io::Cursor::new(whole)).unwrap().len(), 2);
    }
}
