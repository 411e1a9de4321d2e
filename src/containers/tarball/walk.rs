//! Goes through the members of a tarball, and trusts nothing about them.
//!
//! We read a tarball as GNU tar, Go's `archive/tar` and Python's `tarfile` do. Where those would find different members,
//! any choice of ours could delete a file that one of them sees, so we refuse. `tests/cli/readers` compares us with them.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;

use super::block::{BLOCK_BYTES, TarBlock, disputed, flag};
use super::extensions::{Extensions, decimal};
use super::header::{END_MARK, padding};
use super::sparse::Sparse;
use crate::base::error::{self, Error, Result, ensure, error};
use crate::base::limits;
use crate::containers::members::MemberSpan;
use crate::system::stream::{Stream, copy_all, ends_early};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TarMemberKind {
    File,
    Directory,
    Symlink,
    HardLink,
    /// A device or a pipe.
    Special,
}

pub struct TarMember<'a> {
    pub name: &'a [u8],
    pub form: TarMemberKind,
    /// What a link leads to.
    pub link: &'a [u8],
    pub mode: u32,
    /// In seconds since 1970.
    pub time: i64,
    /// With its holes, which `content` gives as zeros.
    pub size: u64,
    pub has_holes: bool,
    pub content: &'a mut dyn Read,
    pub span: MemberSpan,
}

pub struct TarEnd {
    /// Where the last member ends.
    pub offset: u64,
    /// How many zeros the tarball lacks at its end.
    pub lacking_zeros: u64,
}

impl TarEnd {
    /// Without a compressor or a digest, only the zeros at its end show that a tarball is whole.
    pub fn check_mark(&self) -> Result<()> {
        ensure!(self.lacking_zeros == 0, Damaged, "the tarball is truncated: it has no end mark");
        Ok(())
    }

    /// Only Go reads a tarball that stops with its last file's last byte.
    pub fn check_last_block(&self) -> Result<()> {
        let is_whole = self.lacking_zeros <= END_MARK.len() as u64;
        ensure!(is_whole, Damaged, "the tarball is truncated: it ends within a block");
        Ok(())
    }
}

pub fn damaged(cause: io::Error) -> Error {
    error::damaged("the tarball", cause)
}

/// Whether the bytes start with a header whose checksum is right.
pub fn starts_tarball(start: &[u8]) -> bool {
    start.first_chunk().is_some_and(|bytes| TarBlock(*bytes).has_right_checksum())
}

/// What all headers of one member say together.
struct Description {
    name: Vec<u8>,
    /// `None` for the label of a volume, which is no member.
    form: Option<TarMemberKind>,
    link: Vec<u8>,
    /// How many bytes follow the headers.
    stored: u64,
    sparse: Option<Sparse>,
}

struct TarReader<'a> {
    stream: &'a mut dyn Stream,
    position: u64,
    /// Where the headers of the current member start.
    start: u64,
    has_ended: bool,
}

impl TarReader<'_> {
    /// `None` at the end of the stream.
    fn next_block(&mut self) -> Result<Option<TarBlock>> {
        let bytes = self.header_bytes(BLOCK_BYTES as u64)?;
        self.has_ended = bytes.is_empty();
        if self.has_ended {
            return Ok(None);
        }
        bytes.try_into().map(|bytes| Some(TarBlock(bytes))).map_err(|_| damaged(ends_early()))
    }

    /// Gives fewer bytes if the stream ends.
    fn header_bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        let most = limits::TAR_HEADER_BYTES;
        ensure!(self.position - self.start + count <= most, Malformed, "its headers pass the limit of {most} bytes");
        let mut bytes = Vec::with_capacity(count as usize);
        self.position += self.stream.take(count).read_to_end(&mut bytes).map_err(damaged)? as u64;
        Ok(bytes)
    }

    /// The next member's own header, and the ones before it. `None` at the end of the tarball.
    fn next_header(&mut self) -> Result<Option<(TarBlock, Extensions)>> {
        self.start = self.position;
        let mut extensions = Extensions::default();
        while let Some(header) = self.next_block()?.filter(|block| !block.is_zeros()) {
            if !header.has_right_checksum() {
                return Err(damaged(io::Error::other("a header has the wrong checksum")));
            }
            header.check_numbers().map_err(|error| error.within(about(header.short_name())))?;
            if !Extensions::takes(header.flag()) {
                return Ok(Some((header, extensions)));
            }
            let size = header.size()?;
            let content = self.header_bytes(size.next_multiple_of(BLOCK_BYTES as u64))?;
            extensions.add(header.flag(), content.get(..size as usize).ok_or_else(|| damaged(ends_early()))?)?;
        }
        if !extensions.is_empty() {
            return Err(disputed("it ends with a PAX header or a long name that no member follows"));
        }
        Ok(None)
    }

    /// All readers stop at two blocks of zeros. After one, Go fails if more follows, and the others stop.
    fn finish(mut self, lacking_padding: u64) -> Result<TarEnd> {
        if self.has_ended {
            return Ok(TarEnd { offset: self.start, lacking_zeros: lacking_padding + END_MARK.len() as u64 });
        }
        if self.next_block()?.is_some_and(|block| !block.is_zeros()) {
            return Err(disputed("more data follows a single block of zeros"));
        }
        Ok(TarEnd { offset: self.start, lacking_zeros: 0 })
    }

    fn describe(&mut self, header: &TarBlock, extensions: &Extensions) -> Result<Description> {
        let mut sparse = None;
        if let Some(records) = extensions.sparse_records()? {
            if !header.is_ustar() || !matches!(header.flag(), flag::FILE | flag::OLD_FILE) {
                return Err(disputed("PAX records describe its holes, but it is not a file with a ustar header"));
            }
            sparse = Some(Sparse::of_records(records)?);
        } else if header.flag() == flag::SPARSE {
            sparse = Some(Sparse::of_header(header, || self.next_block()?.ok_or_else(|| damaged(ends_early())))?);
        }
        let name = match sparse.as_mut().and_then(|sparse| sparse.name.take()) {
            Some(name) => name,
            None => name_of(header, extensions)?,
        };
        let form = form_of(header, &name)?;
        let is_link = matches!(form, Some(TarMemberKind::Symlink | TarMemberKind::HardLink));
        let link = if is_link { extensions.agreed("linkpath", header.link())?.to_vec() } else { Vec::new() };
        Ok(Description { stored: stored_size(header, extensions, form)?, name, form, link, sparse })
    }

    /// Passes over the `unread` rest of a member's content, and its padding. Returns how much of that padding is missing.
    fn leave(&mut self, unread: u64, span: MemberSpan, stored: u64) -> Result<u64> {
        self.stream.skip(unread).map_err(damaged)?;
        let zeros = padding(stored).len() as u64;
        self.position = span.end;
        Ok(zeros - io::copy(&mut self.stream.take(zeros), &mut io::sink()).map_err(damaged)?)
    }
}

fn name_of(header: &TarBlock, extensions: &Extensions) -> Result<Vec<u8>> {
    Ok(extensions.agreed("path", &header.name()?)?.to_vec())
}

fn form_of(header: &TarBlock, name: &[u8]) -> Result<Option<TarMemberKind>> {
    Ok(Some(match header.flag() {
        flag::LABEL => return Ok(None),
        flag::SOLARIS_PAX => return Err(disputed("it is a Solaris extended header, which Go takes for a file")),
        flag::CONTINUED => return Err(error!(Unsupported, "it is the rest of a file from another volume")),
        flag::DIRECTORY | flag::DUMPED_DIRECTORY => TarMemberKind::Directory,
        flag::SYMLINK => TarMemberKind::Symlink,
        flag::HARD_LINK => TarMemberKind::HardLink,
        flag::CHARACTER_DEVICE | flag::BLOCK_DEVICE | flag::PIPE => TarMemberKind::Special,
        // POSIX says that a type which the reader does not know is a file. Python looks for the slash in the short name.
        other => match (name.ends_with(b"/"), other == flag::OLD_FILE && header.short_name().ends_with(b"/")) {
            (true, true) => TarMemberKind::Directory,
            (false, false) => TarMemberKind::File,
            _ => return Err(disputed("it has the type of a file, and the name of a directory")),
        },
    }))
}

/// Only a file has content. A directory or a hard link may state a size all the same, and no reader skips that much. For
/// other members, GNU tar skips it if it does not extract the member, and so disagrees even with itself.
fn stored_size(header: &TarBlock, extensions: &Extensions, form: Option<TarMemberKind>) -> Result<u64> {
    let own = match header.flag() {
        flag::DIRECTORY => return Ok(0),
        flag::HARD_LINK => 0,
        _ => header.size()?,
    };
    let size = decimal(extensions.agreed("size", own.to_string().as_bytes())?).expect("records have been checked");
    if size > 0 && form.is_some_and(|form| form != TarMemberKind::File) && header.flag() != flag::DUMPED_DIRECTORY {
        return Err(disputed(format!(
            "it is no file but has a size, {size}, and only `tar --list` skips that many bytes"
        )));
    }
    Ok(size)
}

fn about(name: &[u8]) -> String {
    format!("member '{}'", String::from_utf8_lossy(name))
}

pub fn walk(
    stream: &mut dyn Stream,
    mut visit: impl FnMut(TarMember<'_>) -> Result<ControlFlow<()>>,
) -> Result<TarEnd> {
    let mut reader = TarReader { stream, position: 0, start: 0, has_ended: false };
    let mut previous: Option<Vec<u8>> = None;
    let (mut count, mut total, mut lacking_padding) = (0, 0u64, 0);
    loop {
        let after_previous = |error: Error| match &previous {
            Some(name) => error.within(format!("after {}", about(name))),
            None => error,
        };
        let Some((header, extensions)) = reader.next_header().map_err(after_previous)? else {
            return reader.finish(lacking_padding).map_err(after_previous);
        };
        let Description { name, form, link, stored, sparse } =
            reader.describe(&header, &extensions).map_err(|error| error.within(about(header.short_name())))?;
        let size = sparse.as_ref().map_or(stored, |sparse| sparse.size);
        count += 1;
        total = total.saturating_add(size.max(stored));
        ensure!(
            count <= limits::TAR_MEMBERS && total <= limits::TAR_BYTES,
            Malformed,
            "at '{}' it passes {} members or {} bytes",
            String::from_utf8_lossy(&name),
            limits::TAR_MEMBERS,
            limits::TAR_BYTES
        );

        let data = reader.position;
        let span = MemberSpan { header: reader.start, data, end: data + stored.next_multiple_of(BLOCK_BYTES as u64) };
        let (mode, time, has_holes) = (header.mode(), extensions.time().unwrap_or(header.time()), sparse.is_some());
        let mut show = |content: &mut dyn Read| match form {
            Some(form) => {
                visit(TarMember { name: &name, form, link: &link, mode, time, size, has_holes, content, span })
            }
            None => Ok(ControlFlow::Continue(())),
        };
        let mut content = reader.stream.take(stored);
        let flow = match sparse {
            Some(sparse) => sparse.filled(&mut content, stored).and_then(|mut filled| show(&mut filled)),
            None => show(&mut content),
        };
        if flow.map_err(|error| error.within(about(&name)))?.is_break() {
            return Ok(TarEnd { offset: span.end, lacking_zeros: 0 });
        }
        let unread = content.limit();
        lacking_padding = reader.leave(unread, span, stored).map_err(|error| error.within(about(&name)))?;
        previous = Some(name);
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
