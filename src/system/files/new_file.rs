//! A file that is being written, and the running of a plan into it.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::os;
use crate::base::error::{Error, Result, ensure};
use crate::base::plan::Piece;
use crate::system::workers::Workers;

/// Long copies report progress, and can be interrupted, this often.
const STEP: u64 = 32 << 20;
/// Below this, looking for holes costs more calls than it can save.
const SMALL: u64 = 64 << 10;

pub struct NewFile {
    /// A dry run has none.
    file: Option<File>,
    /// Its name once published, for messages.
    path: PathBuf,
    /// It will replace the only copy, so it must be on the disk first.
    durable: bool,
    /// Where the next byte goes, and the furthest that has been, also in a dry run.
    position: u64,
    size: u64,
}

impl NewFile {
    pub(super) fn new(file: Option<File>, path: PathBuf, durable: bool) -> Self {
        Self { file, path, durable, position: 0, size: 0 }
    }

    /// Writes out what the buffer holds.
    pub fn unbuffered(writer: io::BufWriter<Self>) -> Result<Self> {
        writer.into_inner().map_err(|failure| {
            let (cause, writer) = failure.into_parts();
            writer.get_ref().failed(cause)
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Of what has been written with `write`.
    pub fn size(&self) -> u64 {
        self.size
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::from(cause).within("cannot write").in_file(&self.path)
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).map_err(|cause| self.failed(cause))
    }

    /// Appends what the plan describes. Copies stay in the kernel, and share blocks where the file system can.
    pub fn splice(&mut self, pieces: &[Piece], input: &File, workers: &Workers<'_>) -> Result<()> {
        pieces.iter().try_for_each(|piece| match piece {
            Piece::Copy(range) => self.copy(input, range.clone(), workers),
            Piece::Bytes(bytes) | Piece::Patch(_, bytes) => {
                self.write_bytes(bytes).and_then(|()| workers.step(bytes.len() as u64))
            }
            Piece::Zeros(count) | Piece::Later(count) => self.skip(*count, workers),
        })
    }

    /// For a file that is written with `write_at`.
    pub fn set_size(&mut self, size: u64) -> Result<()> {
        self.size = size;
        self.file.as_ref().map_or(Ok(()), |file| file.set_len(size)).map_err(|cause| self.failed(cause))
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| os::write_at(file, offset, bytes)).map_err(|cause| self.failed(cause))
    }

    /// Appends `range` of `input`. Holes stay holes.
    fn copy(&mut self, mut input: &File, mut range: Range<u64>, workers: &Workers<'_>) -> Result<()> {
        while !range.is_empty() {
            let Some(mut file) = self.file.as_ref() else { return workers.step(range.end - range.start) };
            let data =
                if range.end - range.start < SMALL { range.clone() } else { os::next_data(input, range.clone()) };
            self.skip(data.start - range.start, workers)?;
            let size = STEP.min(data.end - data.start);
            let copied =
                input.seek(SeekFrom::Start(data.start)).and_then(|_| io::copy(&mut input.take(size), &mut file));
            let copied = copied.map_err(|cause| self.failed(cause))?;
            ensure!(copied == size, Io, "the file changed while it was being read");
            range.start = data.start + size;
            workers.step(size)?;
        }
        Ok(())
    }

    /// Appends zeros.
    fn skip(&self, count: u64, workers: &Workers<'_>) -> Result<()> {
        if let Some(mut file) = self.file.as_ref().filter(|_| count > 0) {
            let extended = match count < SMALL {
                true => file.write_all(&vec![0; count as usize]),
                false => file.seek(SeekFrom::Current(count as i64)).and_then(|end| file.set_len(end)),
            };
            extended.map_err(|cause| self.failed(cause))?;
        }
        workers.step(count)
    }

    /// Ends a file that takes the place of `original`, and gives it that file's mode and time.
    pub fn finish_like(self, original: &File, metadata: &Metadata) -> Result<()> {
        if let Some(file) = &self.file {
            os::imitate(file, metadata).map_err(|cause| self.failed(cause))?;
            if self.durable {
                os::copy_attributes(original, file);
            }
        }
        self.finish()
    }

    pub fn finish_with_mode(self, mode: u32) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| os::set_mode(file, mode)).map_err(|cause| self.failed(cause))?;
        self.finish()
    }

    pub fn finish(self) -> Result<()> {
        self.file.as_ref().filter(|_| self.durable).map_or(Ok(()), File::sync_all).map_err(|cause| self.failed(cause))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.as_mut().map_or(Ok(bytes.len()), |file| file.write(bytes))?;
        self.position += count as u64;
        self.size = self.size.max(self.position);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for NewFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.position = match position {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => self.size.saturating_add_signed(step),
        };
        self.file.as_mut().map_or(Ok(self.position), |file| file.seek(SeekFrom::Start(self.position)))
    }
}
