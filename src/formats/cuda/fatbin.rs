//! Reads a fatbin's entries, and decodes them.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::driver::Driver;
use super::{cubin, ptx};
use crate::base::bytes::{Le16, Le32, Le64};
use crate::base::error::{Result, ensure, error};
use crate::base::{bytes, limits};
use crate::gpu::Target;
use crate::gpu::nvidia::Capability;

/// With version 1 and a header of 16 bytes.
pub const MAGIC: &[u8; 8] = b"\x50\xed\x55\xba\x01\x00\x10\x00";
const HEADER_SIZE: u64 = 16;
pub const ALIGNMENT: u64 = 8;

const PTX: u16 = 1;
const CUBIN: u16 = 2;
const LTO_IR: u16 = 8;
const TILE_IR: u16 = 128;
/// What `--concat` writes: several entries that are compressed together.
const GROUP: u16 = 256;
pub(super) const LZ4: u64 = 0x2000;
pub(super) const ZSTD: u64 = 0x8000;
pub(super) const CODECS: u64 = LZ4 | ZSTD | 0x1000 | 0x4000;
/// A cubin with this flag repeats its `.nv.compat` in its header.
const HAS_ATTRIBUTES: u64 = 0x100_0000;
const SUFFIXES: [(u64, char); 2] = [(0x10_0000, 'a'), (0x20_0000, 'f')];

/// What every entry's header starts with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct EntryHeader {
    kind: Le16,
    _version: Le16,
    /// For a member of a group, this is where its code starts once the group is expanded.
    pub header_size: Le32,
    pub padded_size: Le64,
    pub compressed_size: Le32,
    options_at: Le32,
    minor_version: Le16,
    major_version: Le16,
    architecture: Le32,
    name_at: Le32,
    name_size: Le32,
    pub flags: Le64,
    _reserved: [u8; 8],
    pub expanded_size: Le64,
}

pub(super) const FIXED_SIZE: u64 = size_of::<EntryHeader>() as u64;

/// How an entry's bytes hold its code.
#[derive(Clone, Debug)]
pub struct Coding {
    /// Within the entry.
    pub(super) payload: Range<u64>,
    pub(super) codec: u64,
    /// Set if the code is PTX.
    pub ptx_version: Option<ptx::PtxVersion>,
    /// Decoded. PTX ends in NULs, which this counts.
    pub size: u64,
    pub(super) member: Option<Box<GroupMember>>,
}

/// An entry's place in its group.
#[derive(Clone, Debug)]
pub(super) struct GroupMember {
    /// Within the group's header.
    pub header: Range<u64>,
    pub offset: u64,
    pub group_size: u64,
}

/// What an entry holds.
pub enum EntryContent {
    /// A cubin or PTX.
    Loadable(Target, Coding),
    /// What only a linker compiles.
    Lto(Capability),
    /// The portable form of CUDA Tile kernels, which the driver compiles.
    TileIr(Capability),
    /// With what a report calls it.
    Unknown(String),
}

/// One entry of a fatbin, with its header. The members of a group each have the whole group's range.
pub struct FatbinEntry {
    pub code: EntryContent,
    /// Within the fatbin.
    pub range: Range<u64>,
}

/// The entries of the fatbin at `start`, and its size.
pub fn read(data: &[u8], start: u64) -> Result<(Vec<FatbinEntry>, u64)> {
    let size = bytes::read::<Le64>(data, start + 8, "the header")?.get();
    let fatbin = bytes::slice(data, start, size.saturating_add(HEADER_SIZE), "the fatbin")?;
    let mut entries = Vec::new();
    let mut offset = HEADER_SIZE;
    while offset < fatbin.len() as u64 {
        let (codes, size) =
            read_entry(fatbin, offset).map_err(|error| error.within(format!("entry {}", entries.len())))?;
        entries.extend(codes.into_iter().map(|code| FatbinEntry { code, range: offset..offset + size }));
        ensure!(
            entries.len() as u64 <= limits::BUNDLE_ENTRIES,
            Malformed,
            "more than {} entries",
            limits::BUNDLE_ENTRIES
        );
        offset += size;
    }
    Ok((entries, offset))
}

/// What the entry at `offset` holds, and its size.
fn read_entry(fatbin: &[u8], offset: u64) -> Result<(Vec<EntryContent>, u64)> {
    let header: EntryHeader = bytes::read(fatbin, offset, "its header")?;
    let header_size = u64::from(header.header_size.get());
    ensure!(header_size >= FIXED_SIZE, Malformed, "its header has only {header_size} bytes");
    let entry = bytes::slice(fatbin, offset, header.padded_size.get().saturating_add(header_size), "it")?;
    let codes = if header.kind.get() == GROUP
        && let Some(members) = read_group(&header, &entry[..header_size as usize])?
    {
        members
    } else if let Some(target) = header.loadable_target(entry) {
        vec![EntryContent::Loadable(target, header.coding()?)]
    } else if header.kind.get() == LTO_IR && Target::from(header.capability()).is_nvidia() {
        vec![EntryContent::Lto(header.capability())]
    } else if header.kind.get() == TILE_IR {
        vec![EntryContent::TileIr(header.capability())]
    } else {
        vec![EntryContent::Unknown(format!("cuda-kind{}-{}", header.kind.get(), Target::from(header.capability())))]
    };
    Ok((codes, entry.len() as u64))
}

/// `None` for a group that is not laid out as those that we have seen.
fn read_group(header: &EntryHeader, header_bytes: &[u8]) -> Result<Option<Vec<EntryContent>>> {
    let whole = header.coding()?;
    let Ok([count, table_size]) = bytes::read::<[Le32; 2]>(header_bytes, FIXED_SIZE, "") else { return Ok(None) };
    let is_usual = u64::from(table_size.get()) + FIXED_SIZE == header_bytes.len() as u64
        && (1..=limits::GROUP_MEMBERS).contains(&count.get())
        && [LZ4, ZSTD].contains(&whole.codec);
    if !is_usual {
        return Ok(None);
    }
    let mut members = Vec::new();
    let mut at = FIXED_SIZE + 8;
    let mut code_end = 0;
    for _ in 0..count.get() {
        let Ok(own) = bytes::read::<EntryHeader>(header_bytes, at, "") else { return Ok(None) };
        let Some(target) = own.loadable_target(&header_bytes[at as usize..]).filter(|_| own.flags.get() & CODECS == 0)
        else {
            return Ok(None);
        };
        let Some(own_size) = own.size_by_its_fields(&header_bytes[at as usize..]) else { return Ok(None) };
        let offset = u64::from(own.header_size.get());
        let size = own.padded_size.get();
        if offset < code_end || offset.saturating_add(size) > whole.size {
            return Ok(None);
        }
        code_end = offset + size;
        let member = Some(Box::new(GroupMember { header: at..at + own_size, offset, group_size: whole.size }));
        members.push(EntryContent::Loadable(
            target,
            Coding { ptx_version: own.ptx_version(), size, member, ..whole.clone() },
        ));
        at += own_size;
    }
    Ok((at == header_bytes.len() as u64).then_some(members))
}

impl EntryHeader {
    fn capability(&self) -> Capability {
        let suffix = SUFFIXES.into_iter().find(|(flag, _)| self.flags.get() & flag != 0).map(|(_, suffix)| suffix);
        Capability { version: self.architecture.get(), suffix, is_ptx: self.kind.get() == PTX }
    }

    /// `bytes` starts with this header.
    fn loadable_target(&self, bytes: &[u8]) -> Option<Target> {
        let mut code = self.capability();
        // The cubins of CUDA Tile are for one GPU alone, and say so only in their attributes.
        if self.flags.get() & HAS_ATTRIBUTES != 0 && self.attributes(bytes).is_some_and(cubin::is_for_one_gpu) {
            code.suffix = code.suffix.or(Some('a'));
        }
        Some(Target::from(code)).filter(|target| [PTX, CUBIN].contains(&self.kind.get()) && target.is_nvidia())
    }

    /// The attributes follow the NUL that ends the options.
    fn attributes<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        /// Real ones take some tens of bytes.
        const MOST_BYTES: u32 = 4096;
        let field = Some(self.options_at.get()).filter(|&at| at != 0)?;
        let [at, size] = bytes::read::<[Le32; 2]>(bytes, field.into(), "").ok()?;
        let text = bytes::slice(bytes, at.get().into(), u64::from(size.get().min(MOST_BYTES)) + 1, "").ok()?;
        Some(&text[memchr::memchr(0, text)? + 1..])
    }

    fn ptx_version(&self) -> Option<ptx::PtxVersion> {
        (self.kind.get() == PTX)
            .then(|| ptx::PtxVersion { major: self.major_version.get(), minor: self.minor_version.get() })
    }

    fn coding(&self) -> Result<Coding> {
        let start = u64::from(self.header_size.get());
        let padded = self.padded_size.get();
        let codec = self.flags.get() & CODECS;
        let (stored, size) =
            if codec == 0 { (padded, padded) } else { (self.compressed_size.get().into(), self.expanded_size.get()) };
        let most = limits::CODE_OBJECT_BYTES;
        ensure!(size <= most, Malformed, "it has {size} bytes; the limit is {most}");
        ensure!(
            stored <= padded && size / limits::EXPANSION <= stored,
            Malformed,
            "{stored} of its {padded} bytes cannot expand to {size}"
        );
        Ok(Coding { payload: start..start + stored, codec, ptx_version: self.ptx_version(), size, member: None })
    }

    /// A member's header does not give its own size. It ends behind its name and its options, each with a NUL.
    fn size_by_its_fields(&self, bytes: &[u8]) -> Option<u64> {
        let text_end = |at: Le32, size: Le32| u64::from(at.get()) + u64::from(size.get()) + 1;
        let mut end = FIXED_SIZE;
        if self.name_at.get() != 0 {
            end = end.max(text_end(self.name_at, self.name_size));
        }
        if self.options_at.get() != 0 {
            let [at, size] = bytes::read::<[Le32; 2]>(bytes, self.options_at.get().into(), "").ok()?;
            end = end.max(u64::from(self.options_at.get()) + 8).max(text_end(at, size));
        }
        Some(end.next_multiple_of(ALIGNMENT)).filter(|&size| size <= bytes.len() as u64)
    }
}

impl Coding {
    /// Code that lies as it is in this part of its entry.
    pub fn plain(payload: Range<u64>) -> Self {
        Self { size: payload.end - payload.start, payload, codec: 0, ptx_version: None, member: None }
    }

    pub fn decode<'a>(&self, entry: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let mut code = self.expand(entry)?;
        if let Some(member) = &self.member {
            code = Cow::Owned(bytes::joined(&[&code[member.offset as usize..][..self.size as usize]])?);
        }
        if self.ptx_version.is_some()
            && let Some(end) = memchr::memchr(0, &code)
        {
            code.to_mut().truncate(end);
        }
        Ok(code)
    }

    /// Whether the code is still to be linked. No flag says so, but PTX has an option for it, and a cubin its ELF type.
    pub fn is_relocatable(&self, entry: &[u8]) -> bool {
        if self.ptx_version.is_none() {
            return self.decode(entry).is_ok_and(|code| cubin::is_relocatable(&code));
        }
        let header = self.member.as_ref().map_or(0..self.payload.start, |member| member.header.clone());
        memchr::memmem::find(&entry[header.start as usize..header.end as usize], b"--compile-only").is_some()
    }

    /// Where the payload starts in the entry.
    pub fn offset(&self) -> u64 {
        self.payload.start
    }

    /// The bytes that decoding holds in memory.
    pub fn expanded_size(&self) -> u64 {
        self.member.as_ref().map_or(self.size, |member| member.group_size)
    }

    pub fn is_in_group(&self) -> bool {
        self.member.is_some()
    }

    /// Whether we can expand the code. Only NVIDIA's own programs have the other codecs.
    pub fn is_readable(&self) -> bool {
        [0, LZ4, ZSTD].contains(&self.codec)
    }

    /// Whether zstd would store the code in less room.
    pub fn is_compressible(&self) -> bool {
        [0, LZ4].contains(&self.codec)
    }

    /// The oldest driver that decodes the entry. `None` if all do.
    pub fn oldest_driver(&self) -> Option<Driver> {
        if self.is_in_group() { Some(Driver::GROUPS) } else { (self.codec == ZSTD).then_some(Driver::ZSTD) }
    }

    /// The whole payload: for a member, that of its group.
    pub(super) fn expand<'a>(&self, entry: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let payload = bytes::slice(entry, self.payload.start, self.payload.end - self.payload.start, "an entry")?;
        if self.codec == 0 {
            return Ok(Cow::Borrowed(payload));
        }
        let expected = self.expanded_size();
        let mut code = bytes::buffer(expected)?;
        let size = match self.codec {
            ZSTD => zstd::zstd_safe::decompress(&mut code, payload)
                .map_err(|code| zstd::zstd_safe::get_error_name(code).to_owned()),
            // One byte of LZ4 stands for at most 255.
            LZ4 => {
                code.resize(expected.min(255 * payload.len() as u64) as usize, 0);
                lz4_flex::block::decompress_into(payload, &mut code).map_err(|cause| cause.to_string())
            }
            other => return Err(error!(Unsupported, "a CUDA entry has unknown compression flags {other:#x}")),
        };
        let size = size.map_err(|cause| error!(Damaged, "a CUDA entry is damaged: {cause}"))?;
        ensure!(
            size as u64 == expected,
            Damaged,
            "a CUDA entry is damaged: it decodes to {size} bytes, not {expected}"
        );
        Ok(Cow::Owned(code))
    }
}
