//! Goes through the members of a tarball, and trusts nothing about them.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;

use tar::EntryType;

use super::header::{BLOCK_BYTES, END_MARK};
use super::sparse::Sparse;
use crate::base::error::{self, Error, Result, ensure};
use crate::base::limits;
use crate::containers::members::Span;
use crate::system::stream::{Stream, copy_all};

/// The most bytes that a member's headers may take. The tar crate holds a long name in memory, whatever its length.
const HEADER_BYTES: u64 = 1 << 20;
/// GNU's types for the label of a volume, and for a directory with a list of its files.
const LABEL: u8 = b'V';
const DUMPED_DIRECTORY: u8 = b'D';

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    File,
    Directory,
    Symlink,
    HardLink,
    /// A device, a pipe, or a type that we do not know.
    Special,
}

pub struct Found<'a> {
    pub name: &'a [u8],
    pub form: Form,
    /// What a link leads to.
    pub link: &'a [u8],
    pub header: &'a tar::Header,
    /// With its holes, which `content` gives as zeros.
    pub size: u64,
    pub has_holes: bool,
    pub content: &'a mut dyn Read,
    pub span: Span,
}

pub struct End {
    /// Where the last member ends.
    pub offset: u64,
    /// How many zeros the tarball lacks at its end. umoci writes layers that stop with their last file's last byte.
    pub lacking_zeros: u64,
}

impl End {
    /// Without a compressor or a digest, only the zeros at its end show that a tarball is whole.
    pub fn check_mark(&self) -> Result<()> {
        ensure!(self.lacking_zeros == 0, Damaged, "the tarball is truncated: it has no end mark");
        Ok(())
    }
}

pub fn damaged(cause: io::Error) -> Error {
    error::damaged("the tarball", cause)
}

/// Whether the bytes start with a header whose checksum is right.
pub fn starts_tarball(start: &[u8]) -> bool {
    let Some(block) = start.get(..BLOCK_BYTES) else { return false };
    let mut header = tar::Header::from_byte_slice(block).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated == header.cksum().ok()
}

/// What the walk must know and set while the tar crate owns the reader.
#[derive(Default)]
struct Gauge {
    position: Cell<u64>,
    /// Reading more than this fails.
    remaining: Cell<u64>,
    has_ended: Cell<bool>,
    /// The zeros that follow the current member's content, and how many of those were not there.
    padding: Cell<u64>,
    lacking: Cell<u64>,
}

struct Gauged<'a> {
    /// The first block, which has been read to look for a label.
    first: io::Cursor<Vec<u8>>,
    stream: &'a mut dyn Stream,
    gauge: &'a Gauge,
}

impl Read for Gauged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.first).chain(&mut *self.stream).read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            self.gauge.has_ended.set(true);
        }
        let Some(remaining) = self.gauge.remaining.get().checked_sub(count as u64) else {
            return Err(io::Error::other("a header is too long"));
        };
        self.gauge.remaining.set(remaining);
        self.gauge.position.update(|position| position + count as u64);
        Ok(count)
    }
}

/// The tar crate seeks only forward, to pass over content.
impl Seek for Gauged<'_> {
    fn seek(&mut self, step: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(count @ 0..) = step else { return Err(io::ErrorKind::Unsupported.into()) };
        let padding = self.gauge.padding.take().min(count as u64);
        self.stream.skip(count as u64 - padding)?;
        self.gauge.lacking.set(padding - io::copy(&mut self.stream.take(padding), &mut io::sink())?);
        self.gauge.position.update(|position| position + count as u64);
        Ok(self.gauge.position.get())
    }
}

pub fn walk(stream: &mut dyn Stream, mut visit: impl FnMut(Found<'_>) -> Result<ControlFlow<()>>) -> Result<End> {
    let mut first = Vec::new();
    stream.take(BLOCK_BYTES as u64).read_to_end(&mut first).map_err(damaged)?;
    // A volume's label is a first header with no size, which the tar crate refuses.
    let has_label = first.len() == BLOCK_BYTES && tar::Header::from_byte_slice(&first).entry_type().as_byte() == LABEL;
    let start = if has_label { std::mem::take(&mut first).len() as u64 } else { 0 };

    let gauge = Gauge { remaining: Cell::new(HEADER_BYTES), ..Gauge::default() };
    let mut archive = tar::Archive::new(Gauged { first: io::Cursor::new(first), stream, gauge: &gauge });
    let about = |name: &[u8]| format!("member '{}'", String::from_utf8_lossy(name));
    let mut name = Vec::new();
    let mut end = start;
    let mut total = 0u64;
    for (count, member) in archive.entries_with_seek().map_err(damaged)?.enumerate() {
        let data = start + gauge.position.get();
        let mut member = member.map_err(|cause| match count {
            0 => damaged(cause),
            _ if data < end => damaged(cause).within(about(&name)),
            _ => damaged(cause).within(format!("after {}", about(&name))),
        })?;
        name = member.path_bytes().into_owned();
        let mut sparse = Sparse::of(&mut member).map_err(|error| error.within(about(&name)))?;
        name = sparse.as_mut().and_then(|sparse| sparse.name.take()).unwrap_or(name);
        let size = sparse.as_ref().map_or(member.size(), |sparse| sparse.size);
        total = total.saturating_add(size.max(member.size()));
        ensure!(
            count < limits::TAR_MEMBERS && total <= limits::TAR_BYTES,
            Malformed,
            "at '{}' it passes {} members or {} bytes",
            String::from_utf8_lossy(&name),
            limits::TAR_MEMBERS,
            limits::TAR_BYTES
        );

        let header = member.header().clone();
        let kind = header.entry_type();
        // For GNU's own sparse form, the tar crate gives the size with the holes, and fills them.
        let stored = if kind.is_gnu_sparse() { header.entry_size()?.min(size) } else { member.size() };
        let span = Span { header: end, data, end: data + stored.next_multiple_of(BLOCK_BYTES as u64) };
        end = span.end;
        gauge.padding.set(end - data - stored);
        gauge.remaining.set(member.size());
        if kind != EntryType::XGlobalHeader {
            let link = member.link_name_bytes().unwrap_or_default().into_owned();
            let has_holes = sparse.is_some() || kind.is_gnu_sparse();
            let form = form_of(kind, &name);
            let mut show = |content: &mut dyn Read| {
                visit(Found { name: &name, form, link: &link, header: &header, size, has_holes, content, span })
            };
            let flow = match sparse {
                Some(sparse) => sparse.filled(&mut member).and_then(|mut filled| show(&mut filled)),
                None => show(&mut member),
            };
            if flow.map_err(|error| error.within(about(&name)))?.is_break() {
                break;
            }
        }
        gauge.remaining.set(HEADER_BYTES);
    }
    let lacking_zeros = if gauge.has_ended.get() { gauge.lacking.get() + END_MARK.len() as u64 } else { 0 };
    Ok(End { offset: end, lacking_zeros })
}

fn form_of(kind: EntryType, name: &[u8]) -> Form {
    // The oldest format marks a directory only by its name.
    if kind.is_dir() || kind.as_byte() == DUMPED_DIRECTORY || (kind.is_file() && name.ends_with(b"/")) {
        return Form::Directory;
    }
    match kind {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Form::File,
        EntryType::Symlink => Form::Symlink,
        EntryType::Link => Form::HardLink,
        _ => Form::Special,
    }
}

/// Reads on to the end. The compressor's own checksum comes last, after the zeros that fill tar's last block.
pub fn drain(stream: &mut dyn Read) -> Result<()> {
    copy_rest(stream, &mut io::sink())
}

/// Copies what is left of an expanded tarball, within the limit on its size.
pub fn copy_rest(stream: &mut dyn Read, output: &mut dyn Write) -> Result<()> {
    let size = copy_all(&mut stream.take(limits::TAR_BYTES), output).map_err(damaged)?;
    ensure!(size < limits::TAR_BYTES, Malformed, "it passes {} bytes", limits::TAR_BYTES);
    Ok(())
}
