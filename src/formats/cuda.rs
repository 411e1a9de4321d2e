//! CUDA's containers of cubins and PTX. NVIDIA publishes no description of them; `docs/formats.md` has ours.

#![cfg(feature = "tools")]

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::base::bytes::{Le16, Le32, Le64};
use crate::base::error::{Result, ensure, error};
use crate::base::plan::{Piece, Plan};
use crate::base::{bytes, limits};
use crate::gpu::Target;
use crate::gpu::nvidia::Capability;

/// With version 1 and a header of 16 bytes.
pub const MAGIC: &[u8; 8] = b"\x50\xed\x55\xba\x01\x00\x10\x00";
const HEADER_SIZE: u64 = 16;
pub const ALIGNMENT: u64 = 8;

const PTX: u16 = 1;
const CUBIN: u16 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const OTHER_CODECS: u64 = 0x1000 | 0x4000;
const SUFFIXES: [(u64, char); 2] = [(0x10_0000, 'a'), (0x20_0000, 'f')];

/// What every entry's header starts with.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EntryHeader {
    kind: Le16,
    _version: Le16,
    header_size: Le32,
    padded_size: Le64,
    compressed_size: Le32,
    _options_and_code_version: [u8; 8],
    architecture: Le32,
    _name: [u8; 8],
    flags: Le64,
    _reserved: [u8; 8],
    expanded_size: Le64,
}

/// How an entry's bytes hold its code.
#[derive(Clone, Debug)]
pub struct Coding {
    /// Within the entry.
    payload: Range<u64>,
    codec: u64,
    is_text: bool,
    /// Decoded. PTX ends in NULs, which this counts.
    pub size: u64,
}

/// One entry of a container, with its header.
pub struct Stored {
    pub kind: u16,
    pub target: Target,
    /// Within the container.
    pub range: Range<u64>,
    /// `None` for a kind of entry that we do not know.
    pub coding: Option<Coding>,
}

/// The entries of the container at `start`, and its size.
pub fn read(data: &[u8], start: u64) -> Result<(Vec<Stored>, u64)> {
    let size = bytes::read::<Le64>(data, start + 8, "the header")?.get();
    let container = bytes::slice(data, start, size.saturating_add(HEADER_SIZE), "the container")?;
    let mut entries = Vec::new();
    let mut offset = HEADER_SIZE;
    while offset < container.len() as u64 {
        ensure!(
            (entries.len() as u64) < limits::BUNDLE_ENTRIES,
            Malformed,
            "more than {} entries",
            limits::BUNDLE_ENTRIES
        );
        let entry = read_entry(container, offset).map_err(|error| error.within(format!("entry {}", entries.len())))?;
        offset = entry.range.end;
        entries.push(entry);
    }
    Ok((entries, offset))
}

fn read_entry(container: &[u8], offset: u64) -> Result<Stored> {
    let header: EntryHeader = bytes::read(container, offset, "its header")?;
    let header_size = u64::from(header.header_size.get());
    let padded = header.padded_size.get();
    let flags = header.flags.get();
    ensure!(header_size >= size_of::<EntryHeader>() as u64, Malformed, "its header has only {header_size} bytes");
    let range =
        offset..offset + bytes::slice(container, offset, padded.saturating_add(header_size), "it")?.len() as u64;
    let kind = header.kind.get();
    let version = header.architecture.get();
    let suffix = SUFFIXES.into_iter().find(|(flag, _)| flags & flag != 0).map(|(_, suffix)| suffix);
    let target = Target::from(Capability { version, suffix, is_ptx: kind == PTX });
    if ![PTX, CUBIN].contains(&kind) || target.capability().is_none() {
        return Ok(Stored { kind, target, range, coding: None });
    }
    let codec = flags & (LZ4 | ZSTD | OTHER_CODECS);
    let (stored, size) =
        if codec == 0 { (padded, padded) } else { (header.compressed_size.get().into(), header.expanded_size.get()) };
    ensure!(
        size <= limits::CODE_OBJECT_BYTES,
        Malformed,
        "it has {size} bytes; the limit is {}",
        limits::CODE_OBJECT_BYTES
    );
    ensure!(
        stored <= padded && size / limits::EXPANSION <= stored,
        Malformed,
        "{stored} of its {padded} bytes cannot expand to {size}"
    );
    let coding = Coding { payload: header_size..header_size + stored, codec, is_text: kind == PTX, size };
    Ok(Stored { kind, target, range, coding: Some(coding) })
}

impl Coding {
    pub fn decode<'a>(&self, entry: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let payload = bytes::slice(entry, self.payload.start, self.payload.end - self.payload.start, "an entry")?;
        let mut code = if self.codec == 0 { Cow::Borrowed(payload) } else { Cow::Owned(self.expand(payload)?) };
        if self.is_text
            && let Some(end) = memchr::memchr(0, &code)
        {
            code.to_mut().truncate(end);
        }
        Ok(code)
    }

    fn expand(&self, payload: &[u8]) -> Result<Vec<u8>> {
        let mut code = bytes::buffer(self.size)?;
        let size = match self.codec {
            ZSTD => zstd::zstd_safe::decompress(&mut code, payload)
                .map_err(|code| zstd::zstd_safe::get_error_name(code).to_owned()),
            // One byte of LZ4 stands for at most 255.
            LZ4 => {
                code.resize(self.size.min(255 * payload.len() as u64) as usize, 0);
                lz4_flex::block::decompress_into(payload, &mut code).map_err(|cause| cause.to_string())
            }
            other => return Err(error!(Unsupported, "a CUDA entry has unknown compression flags {other:#x}")),
        };
        let size = size.map_err(|cause| error!(Damaged, "a CUDA entry is damaged: {cause}"))?;
        ensure!(
            size as u64 == self.size,
            Damaged,
            "a CUDA entry is damaged: it decodes to {size} bytes, not {}",
            self.size
        );
        Ok(code)
    }
}

/// A container of these entries, each with its header and just as it was stored.
pub fn container(entries: &[Plan]) -> Plan {
    let size: u64 = entries.iter().map(Plan::size).sum();
    let mut plan = Plan::from(Piece::from([&MAGIC[..], &size.to_le_bytes()].concat()));
    entries.iter().for_each(|entry| plan.append(entry));
    plan
}
