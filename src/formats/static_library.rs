//! Static libraries in `ar` format: a header and the bytes of each member, behind an index from symbols to members.
//!
//! A thin library has only the headers, and its members are the files that those name.

#![cfg(feature = "tools")]

use std::ops::Range;

use crate::base::error::{Result, ensure, error};
use crate::base::plan::{Piece, Plan};
use crate::base::{bytes, limits};

pub const MAGIC: &[u8; 8] = b"!<arch>\n";
pub const THIN_MAGIC: &[u8; 8] = b"!<thin>\n";
const HEADER_SIZE: u64 = 60;
const NAME_FIELD: Range<usize> = 0..16;
const SIZE_FIELD: Range<usize> = 48..58;

pub struct StaticLibrary<'data> {
    data: &'data [u8],
    /// With the index and the table of long names.
    parts: Vec<LibraryMember<'data>>,
}

pub struct LibraryMember<'data> {
    header: u64,
    /// Empty in a thin library.
    pub content: Range<u64>,
    pub name: &'data [u8],
    role: MemberRole,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MemberRole {
    File,
    /// With the size of its numbers.
    Index(usize),
    LongNames,
    /// In a thin library, a member of the ordinary library that it names, known by its offset there.
    Nested,
    /// BSD's and Microsoft's indexes and names.
    Foreign,
}

impl LibraryMember<'_> {
    pub fn is_nested(&self) -> bool {
        self.role == MemberRole::Nested
    }
}

pub fn starts(data: &[u8]) -> bool {
    let is_debian_package = data.get(MAGIC.len()..).is_some_and(|rest| rest.starts_with(b"debian-binary"));
    (data.starts_with(MAGIC) && !is_debian_package) || data.starts_with(THIN_MAGIC)
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}

impl<'data> StaticLibrary<'data> {
    /// Reads data that [`starts`] like a library.
    pub fn read(data: &'data [u8]) -> Result<Self> {
        let mut library = Self { data, parts: Vec::new() };
        let mut long_names = &[][..];
        let mut offset = MAGIC.len() as u64;
        while offset < data.len() as u64 {
            ensure!(
                library.parts.len() < limits::OBJECT_PARTS,
                Malformed,
                "more than {} members",
                limits::OBJECT_PARTS
            );
            let part = library
                .read_part(offset, long_names)
                .map_err(|error| error.within(format!("member at offset {offset:#x}")))?;
            if part.role == MemberRole::LongNames {
                long_names = library.bytes(&part.content);
            }
            offset = part.content.end.next_multiple_of(2);
            library.parts.push(part);
        }
        // A library that is cut off between two members shows only in its index.
        if let Some(LibraryMember { content, role: MemberRole::Index(width), .. }) = library.parts.first() {
            library.indexed_parts(content, *width)?;
        }
        Ok(library)
    }

    fn read_part(&self, offset: u64, long_names: &'data [u8]) -> Result<LibraryMember<'data>> {
        let header = bytes::slice(self.data, offset, HEADER_SIZE, "its header")?;
        let size = number(&header[SIZE_FIELD]).filter(|_| header.ends_with(b"`\n"));
        let size = size.ok_or_else(|| error!(Malformed, "its header is damaged"))?;
        let mut content = offset + HEADER_SIZE..offset + HEADER_SIZE + size;
        let field = header[NAME_FIELD].trim_ascii_end();
        let (name, role) = match field {
            b"/" if self.parts.is_empty() => (field, MemberRole::Index(4)),
            b"/SYM64/" if self.parts.is_empty() => (field, MemberRole::Index(8)),
            b"//" => (field, MemberRole::LongNames),
            [b'/', numbers @ ..] if let Some(at) = numbers.split(|&byte| byte == b':').next().and_then(number) => {
                let rest =
                    long_names.get(at as usize..).ok_or_else(|| error!(Malformed, "its name is not in the table"))?;
                let mut lines = rest[..rest.len().min(limits::MEMBER_NAME_BYTES)].split(|byte| b"\n\0".contains(byte));
                (
                    lines.next().unwrap_or_default(),
                    if numbers.contains(&b':') { MemberRole::Nested } else { MemberRole::File },
                )
            }
            [b'#', b'1', b'/', digits @ ..] if let Some(length) = number(digits).filter(|&length| length <= size) => {
                let name = bytes::slice(self.data, content.start, length, "its name")?;
                content.start += length;
                (name.split(|&byte| byte == 0).next().unwrap_or_default(), MemberRole::Foreign)
            }
            _ if field.starts_with(b"/") || field.starts_with(b"__.SYMDEF") => (field, MemberRole::Foreign),
            _ => (field, MemberRole::File),
        };
        if self.is_thin() && matches!(role, MemberRole::File | MemberRole::Nested | MemberRole::Foreign) {
            content.end = content.start;
        }
        bytes::slice(self.data, content.start, content.end - content.start, "it")?;
        Ok(LibraryMember { header: offset, content, name: name.strip_suffix(b"/").unwrap_or(name), role })
    }

    /// For each symbol of the index, the position of its member.
    fn indexed_parts(&self, index: &Range<u64>, width: usize) -> Result<Vec<usize>> {
        let big_endian = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let index = self.bytes(index);
        let count = big_endian(bytes::slice(index, 0, width as u64, "its index")?);
        let offsets = bytes::slice(index, width as u64, count.saturating_mul(width as u64), "its index")?;
        let position = |offset: u64| {
            let found = self.parts.binary_search_by_key(&offset, |part| part.header);
            found.map_err(|_| {
                error!(
                    Malformed,
                    "truncated or damaged: its index names a member at offset {offset:#x}, and none is there"
                )
            })
        };
        offsets.chunks(width).map(|bytes| position(big_endian(bytes))).collect()
    }

    fn bytes(&self, range: &Range<u64>) -> &'data [u8] {
        &self.data[range.start as usize..range.end as usize]
    }

    pub fn is_thin(&self) -> bool {
        self.data.starts_with(THIN_MAGIC)
    }

    pub fn members(&self) -> impl Iterator<Item = &LibraryMember<'data>> {
        self.parts
            .iter()
            .filter(|part| matches!(part.role, MemberRole::File | MemberRole::Nested | MemberRole::Foreign))
    }

    pub fn check_editable(&self) -> Result<()> {
        let is_gnus = self.parts.iter().all(|part| !matches!(part.role, MemberRole::Nested | MemberRole::Foreign));
        ensure!(is_gnus, Obstacle, "it is a static library in another form than GNU's plain one");
        Ok(())
    }

    fn header_with_size(&self, part: &LibraryMember<'_>, size: u64) -> Result<Vec<u8>> {
        let mut header = self.bytes(&(part.header..part.header + HEADER_SIZE)).to_vec();
        let digits = format!("{size:<10}");
        ensure!(digits.len() == SIZE_FIELD.len(), Obstacle, "a member of {size} bytes does not fit a static library");
        header[SIZE_FIELD].copy_from_slice(digits.as_bytes());
        Ok(header)
    }

    /// The library with what `new_content` gives for each member that changes. A thin one becomes an ordinary one, so
    /// each of its members must get its content.
    pub fn rewrite(&self, mut new_content: impl FnMut(&LibraryMember<'data>) -> Result<Option<Plan>>) -> Result<Plan> {
        self.check_editable()?;
        let mut plan = Plan::from(Piece::from(MAGIC.to_vec()));
        let mut offsets = Vec::new();
        for part in &self.parts {
            offsets.push(plan.size());
            match if part.role == MemberRole::File { new_content(part)? } else { None } {
                Some(content) => {
                    plan.bytes(self.header_with_size(part, content.size())?);
                    plan.append(&content);
                }
                None => plan.copy(part.header..part.content.end),
            }
            if plan.size() % 2 == 1 {
                plan.bytes(*b"\n");
            }
        }
        let Some(LibraryMember { content, role: MemberRole::Index(width), .. }) = self.parts.first() else {
            return Ok(plan);
        };
        let mut start = [MAGIC, self.bytes(&(MAGIC.len() as u64..content.start + *width as u64))].concat();
        for offset in self.indexed_parts(content, *width)?.into_iter().map(|position| offsets[position]) {
            ensure!(
                *width == 8 || offset <= u32::MAX.into(),
                Obstacle,
                "it would pass the 4 GiB that its index can have"
            );
            start.extend(&offset.to_be_bytes()[8 - width..]);
        }
        Ok(plan.starting_with(start))
    }

    /// A thin library with the sizes that `new_size` gives for the members that have changed. `None` if none has.
    pub fn resized(&self, new_size: impl Fn(&[u8]) -> Option<u64>) -> Result<Option<Vec<u8>>> {
        let mut new = None;
        for member in self.parts.iter().filter(|part| part.role == MemberRole::File) {
            if let Some(size) = new_size(member.name) {
                let header = self.header_with_size(member, size)?;
                new.get_or_insert_with(|| self.data.to_vec())[member.header as usize..][..header.len()]
                    .copy_from_slice(&header);
            }
        }
        Ok(new)
    }
}
