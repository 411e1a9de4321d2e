//! A file that is being written, and the running of a plan into it.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::os;
use crate::base::bytes::ReadAt;
use crate::base::digest::{Digests, Wanted};
use crate::base::error::{Error, InFile, Result, ensure, error};
use crate::base::plan::Piece;
use crate::system::workers::Workers;

/// Long copies report progress, and can be interrupted, this often.
const STEP: u64 = 32 << 20;
/// Below this, looking for holes costs more calls than it can save.
const SMALL: u64 = 64 << 10;
/// Below this, a copy in the kernel costs more in calls than it saves.
const TINY: u64 = 16 << 10;

/// A file of an output, and a right or an attribute of its original that it lacks.
pub type Loss = (PathBuf, String);

/// The losses of one output.
#[derive(Clone, Default)]
pub(super) struct Losses(Arc<Mutex<Vec<Loss>>>);

impl Losses {
    pub fn add(&self, path: &Path, messages: Vec<String>) {
        let losses = messages.into_iter().map(|message| (path.to_owned(), message));
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(losses);
    }

    pub fn sorted(&self) -> Vec<Loss> {
        let mut losses = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        losses.sort();
        losses
    }
}

pub struct NewFile {
    /// `None` in a dry run.
    file: Option<File>,
    /// The file's name once published, for messages.
    path: PathBuf,
    /// The file will replace the only copy, so it must be on the disk first.
    durable: bool,
    /// Where the next byte goes, and the furthest that has been, also in a dry run.
    position: u64,
    size: u64,
    losses: Losses,
}

impl NewFile {
    pub(super) fn new(file: Option<File>, path: PathBuf, durable: bool, losses: Losses) -> Self {
        Self { file, path, durable, position: 0, size: 0, losses }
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

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads the file back for its digests, since a writer that seeks cannot be hashed as it goes.
    pub fn digests(&self, wanted: Wanted) -> Result<Digests> {
        let Some(mut file) = self.file.as_ref() else { return Ok(Digests::default()) };
        wanted
            .digests_of(|output| file.rewind().and_then(|()| io::copy(&mut file, output)).map(drop))
            .in_file(&self.path)
    }

    /// For code that both reads and writes, and cannot tell whose failure it has met: this one's name the file.
    pub fn writer(&mut self) -> impl Write {
        struct Naming<'a>(&'a mut NewFile);
        impl Write for Naming<'_> {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.write(bytes).map_err(|cause| io::Error::other(self.0.failed(cause)))
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        Naming(self)
    }

    /// Writes over bytes that were only holding a place, and goes on at the end.
    pub fn patch(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_at(offset, bytes)?;
        self.seek(SeekFrom::End(0)).map(drop).map_err(|cause| self.failed(cause))
    }

    /// Takes back all that has been written from `offset` on.
    pub fn cut_at(&mut self, offset: u64) -> Result<()> {
        self.set_size(offset)?;
        self.patch(offset, &[])
    }

    fn advance(&mut self, count: u64) {
        self.position += count;
        self.size = self.size.max(self.position);
    }

    /// Runs `action` on the file, unless the run is dry.
    fn with_file(&self, action: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        match &self.file {
            Some(file) => action(file).map_err(|cause| self.failed(cause)),
            None => Ok(()),
        }
    }

    fn failed(&self, cause: io::Error) -> Error {
        // The bytes came from a mapped file that no longer has them. The caller knows which.
        if cfg!(unix) && cause.raw_os_error() == Some(libc::EFAULT) {
            return error!(Io, "the file was cut short while it was being read");
        }
        Error::from(cause).within("cannot write").in_file(&self.path)
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).map_err(|cause| self.failed(cause))
    }

    /// Appends what the plan describes. Long copies stay in the kernel, and share blocks where the file system can.
    pub fn splice(&mut self, pieces: &[Piece], input: &File, workers: &Workers<'_>) -> Result<()> {
        // An object file is thousands of small pieces, which are written together.
        let mut gathered = Vec::new();
        for piece in pieces {
            let is_tiny = piece.size() < TINY && self.file.is_some();
            if !is_tiny || gathered.len() as u64 >= SMALL {
                self.write_counted(&gathered, workers)?;
                gathered.clear();
            }
            match piece {
                Piece::Copy(range) if is_tiny => {
                    let start = gathered.len();
                    gathered.resize(start + piece.size() as usize, 0);
                    input.read_exact_at(&mut gathered[start..], range.start).map_err(|cause| match cause.kind() {
                        io::ErrorKind::UnexpectedEof => error!(Io, "the file changed while it was being read"),
                        _ => self.failed(cause),
                    })?;
                }
                _ if is_tiny => piece.chunks(&[]).for_each(|bytes| gathered.extend_from_slice(bytes)),
                Piece::Copy(range) => {
                    self.advance(range.end - range.start);
                    self.copy(input, range.clone(), workers)?;
                }
                Piece::Bytes(bytes) | Piece::Patch(_, bytes) => self.write_counted(bytes, workers)?,
                Piece::Zeros(count) | Piece::Later(count) => {
                    self.advance(*count);
                    self.skip(*count, workers)?;
                }
            }
        }
        self.write_counted(&gathered, workers)
    }

    fn write_counted(&mut self, bytes: &[u8], workers: &Workers<'_>) -> Result<()> {
        self.write_bytes(bytes)?;
        workers.step(bytes.len() as u64)
    }

    /// Gives a file that is written with `write_at` its size.
    pub fn set_size(&mut self, size: u64) -> Result<()> {
        self.size = size;
        self.with_file(|file| file.set_len(size))
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.with_file(|file| os::write_at(file, offset, bytes))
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
        if count >= SMALL {
            self.with_file(|mut file| {
                let end = file.seek(SeekFrom::Current(count as i64))?;
                file.set_len(end)
            })?;
        } else if count > 0 {
            self.with_file(|mut file| file.write_all(&vec![0; count as usize]))?;
        }
        workers.step(count)
    }

    /// Ends a file that is a new version of `original`, and gives it that file's mode, time and attributes.
    pub fn finish_like(self, original: &File, metadata: &Metadata) -> Result<()> {
        self.finish_from(original, metadata, false)
    }

    pub(super) fn finish_from(self, original: &File, metadata: &Metadata, has_same_content: bool) -> Result<()> {
        if let Some(file) = &self.file {
            let lost = os::imitate(file, original, metadata, has_same_content).map_err(|cause| self.failed(cause))?;
            self.losses.add(&self.path, lost);
        }
        self.finish()
    }

    pub fn finish_with_mode(self, mode: u32) -> Result<()> {
        self.with_file(|file| os::set_mode(file, mode))?;
        self.finish()
    }

    pub fn finish(self) -> Result<()> {
        if self.durable { self.with_file(File::sync_all) } else { Ok(()) }
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.as_mut().map_or(Ok(bytes.len()), |file| file.write(bytes))?;
        self.advance(count as u64);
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
