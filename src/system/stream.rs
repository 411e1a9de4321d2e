//! Long runs of bytes that are read once, from start to end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use crossbeam::channel::{self, Receiver, Sender};

use super::workers::Workers;
use crate::base::bytes::ReadAt;
use crate::base::error::Result;

/// Large enough to hide the cost of a call, and small enough for a processor's cache.
pub const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 16;

pub trait Stream: Read {
    /// Passes over bytes. Fails if there are fewer.
    fn skip(&mut self, count: u64) -> io::Result<()>;
}

pub fn ends_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it ends too early")
}

/// A part of a file. Its clones are read independently.
#[derive(Clone)]
pub struct Slice {
    pub file: Arc<File>,
    /// What is still to be read.
    pub range: Range<u64>,
}

impl Slice {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { range: 0..file.size()?, file: Arc::new(file) })
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn part(&self, offset: u64, size: u64) -> io::Result<Self> {
        let mut part = self.clone();
        part.skip(offset)?;
        if size > part.size() {
            return Err(ends_early());
        }
        part.range.end = part.range.start + size;
        Ok(part)
    }
}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.size().min(buffer.len() as u64);
        self.file.read_exact_at(&mut buffer[..count as usize], self.range.start)?;
        self.range.start += count;
        Ok(count as usize)
    }
}

impl Stream for Slice {
    fn skip(&mut self, count: u64) -> io::Result<()> {
        if count > self.size() {
            return Err(ends_early());
        }
        self.range.start += count;
        Ok(())
    }
}

/// Any reader as a stream. It skips by reading.
pub struct Sequential<R> {
    inner: R,
    discarded: Vec<u8>,
}

impl<R> Sequential<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, discarded: vec![0; CHUNK_BYTES] }
    }
}

impl<R: Read> Read for Sequential<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer)
    }
}

impl<R: Read> Stream for Sequential<R> {
    fn skip(&mut self, mut count: u64) -> io::Result<()> {
        while count > 0 {
            let length = count.min(CHUNK_BYTES as u64);
            self.inner.read_exact(&mut self.discarded[..length as usize])?;
            count -= length;
        }
        Ok(())
    }
}

/// Shows `watch` all that is read, for a digest or for progress. Its failure ends the reading.
pub struct Watched<R, F> {
    inner: R,
    watch: F,
}

impl<R, F: FnMut(&[u8]) -> Result<()>> Watched<R, F> {
    pub fn new(inner: R, watch: F) -> Self {
        Self { inner, watch }
    }
}

impl<R: Read, F: FnMut(&[u8]) -> Result<()>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        (self.watch)(&buffer[..count]).map_err(io::Error::other)?;
        Ok(count)
    }
}

/// Copies in steps that report progress, and returns the size.
pub fn copy(from: &mut dyn Read, to: &mut dyn Write, workers: &Workers<'_>) -> Result<u64> {
    Ok(copy_all(&mut Watched::new(from, |bytes| workers.step(bytes.len() as u64)), to)?)
}

/// Like `io::copy`, whose buffer is too small for gigabytes.
pub fn copy_all(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<u64> {
    let mut buffer = Vec::new();
    let mut total = 0;
    while from.take(CHUNK_BYTES as u64).read_to_end(&mut buffer)? > 0 {
        to.write_all(&buffer)?;
        total += buffer.len() as u64;
        buffer.clear();
    }
    Ok(total)
}

/// Reads what `open` gives on a thread of its own, while `consume` works on it here. A decoder cannot be divided among
/// cores, but this way it has one to itself. `watch` sees on this thread every byte that is read or skipped.
pub fn read_ahead<R: Read, T>(
    open: impl FnOnce() -> io::Result<R> + Send,
    watch: &mut dyn FnMut(&[u8]) -> Result<()>,
    consume: impl FnOnce(&mut dyn Stream) -> Result<T>,
) -> Result<T> {
    let (to_consumer, filled) = channel::bounded(CHUNKS_AHEAD);
    let (emptied, spare) = channel::unbounded::<Vec<u8>>();
    let produce = move || {
        let fill_all = || {
            let mut source = open()?;
            loop {
                let mut chunk = spare.try_recv().unwrap_or_else(|_| vec![0; CHUNK_BYTES]);
                let read = fill(&mut source, &mut chunk);
                let is_last = chunk.len() < CHUNK_BYTES;
                // What came before a failure is passed on, so that the message names the right member.
                if to_consumer.send(Ok(chunk)).is_err() || is_last {
                    return read;
                }
            }
        };
        if let Err(cause) = fill_all() {
            let _ = to_consumer.send(Err(cause));
        }
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, produce)?;
        consume(&mut Chunks { filled, emptied, chunk: Vec::new(), position: 0, watch })
    })
}

/// Shortens `chunk` to what has been read.
fn fill(source: &mut impl Read, chunk: &mut Vec<u8>) -> io::Result<()> {
    let mut length = 0;
    let mut last = Ok(1);
    while length < chunk.len() && matches!(last, Ok(1..)) {
        last = source.read(&mut chunk[length..]);
        length += last.as_ref().unwrap_or(&0);
    }
    chunk.truncate(length);
    last.map(drop)
}

struct Chunks<'a> {
    filled: Receiver<io::Result<Vec<u8>>>,
    emptied: Sender<Vec<u8>>,
    chunk: Vec<u8>,
    position: usize,
    watch: &'a mut dyn FnMut(&[u8]) -> Result<()>,
}

impl Chunks<'_> {
    /// Up to `most` of the next bytes. There are none only at the end.
    fn next(&mut self, most: usize) -> io::Result<&[u8]> {
        while self.position == self.chunk.len()
            && let Ok(chunk) = self.filled.recv()
        {
            let used = std::mem::replace(&mut self.chunk, chunk?);
            self.position = 0;
            if used.len() == CHUNK_BYTES {
                let _ = self.emptied.send(used);
            }
            (self.watch)(&self.chunk).map_err(io::Error::other)?;
        }
        let start = self.position;
        self.position += most.min(self.chunk.len() - start);
        Ok(&self.chunk[start..self.position])
    }
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.next(buffer.len())?;
        buffer[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }
}

impl Stream for Chunks<'_> {
    fn skip(&mut self, mut count: u64) -> io::Result<()> {
        while count > 0 {
            match self.next(count.min(CHUNK_BYTES as u64) as usize)?.len() {
                0 => return Err(ends_early()),
                length => count -= length as u64,
            }
        }
        Ok(())
    }
}
