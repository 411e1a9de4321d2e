//! Clang offload bundles, plain and compressed, and CUDA's containers, which are read as bundles too.

#![cfg(feature = "tools")]

mod entry_id;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
pub use entry_id::Purpose;
use memchr::memmem;

use crate::base::bytes::Le64;
use crate::base::error::{Result, ensure, error};
use crate::base::{bytes, limits};
use crate::formats::clang::{Compressed, compressed};
use crate::formats::cuda;
use crate::gpu::{Selection, Target, nvidia};

pub const MAGIC: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";
/// Long searches go in steps, so that the pages behind them can be released.
const STEP: u64 = 16 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 24],
    pub count: Le64,
}

/// The ID's bytes follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
    pub offset: Le64,
    pub size: Le64,
    pub id_size: Le64,
}

#[derive(Clone, Debug)]
pub struct Bundle {
    /// Where it lies in its file.
    pub range: Range<u64>,
    pub compressed: Option<Compressed>,
    pub entries: Vec<Entry>,
    pub is_cuda: bool,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: String,
    pub purpose: Purpose,
    /// Where it lies in the plain bundle.
    pub range: Range<u64>,
    /// None if those bytes are the code itself.
    pub coding: Option<cuda::Coding>,
}

impl Entry {
    pub fn code_size(&self) -> u64 {
        self.coding.as_ref().map_or(self.size(), |coding| coding.size)
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Bundle {
    /// Says which entries these GPUs need. The host entry stays, and so does any that we do not understand.
    pub fn keeper<'a>(&'a self, selection: &'a Selection) -> impl Fn(&Entry) -> bool + 'a {
        let is_understood = || self.entries.iter().all(|entry| entry.purpose != Purpose::Unknown);
        let best = (self.is_cuda && selection.names_vendor(true) && is_understood()).then(|| {
            let targets: Vec<_> = self.device_entries().map(|(target, _)| target).collect();
            selection.gpus().iter().flat_map(|gpu| nvidia::best(&targets, gpu)).collect::<BTreeSet<_>>()
        });
        move |entry| match (&entry.purpose, &best) {
            (Purpose::Device(target), Some(best)) => best.contains(target),
            (Purpose::Device(target), None) => self.is_cuda || !selection.drops(target),
            _ => true,
        }
    }

    pub fn serves(&self, gpu: &Target) -> bool {
        self.device_entries().any(|(code, _)| code.serves(gpu))
    }

    /// The entries for GPUs.
    pub fn device_entries(&self) -> impl Iterator<Item = (&Target, &Entry)> {
        self.entries.iter().filter_map(|entry| match &entry.purpose {
            Purpose::Device(target) => Some((target, entry)),
            _ => None,
        })
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

pub fn starts_bundle(data: &[u8]) -> bool {
    data.starts_with(MAGIC) || Compressed::starts(data) || data.starts_with(cuda::MAGIC)
}

/// Whether a bundle's magic occurs anywhere. This only chooses a message for a file that cannot be parsed.
pub fn seems_present(data: &[u8], done_with: &dyn Fn(Range<u64>)) -> bool {
    (0..data.len()).step_by(STEP as usize).any(|start| {
        let window = &data[start..data.len().min(start + STEP as usize + MAGIC.len())];
        let is_header = |at| matches!(window[at..], [_, _, _, _, 1..=3, 0, 0 | 1, 0, ..]);
        let found =
            memmem::find(window, MAGIC).is_some() || memmem::find_iter(window, compressed::MAGIC).any(is_header);
        done_with(start as u64..(start + window.len()) as u64);
        found
    })
}

/// The bundles in `range` of a file. Each one's end comes from its own sizes, never from a search for the next.
/// Only headers are read, and only the first block of compressed data.
pub fn read_all(file: &[u8], range: Range<u64>, done_with: &dyn Fn(Range<u64>)) -> Result<Vec<Bundle>> {
    let data = &file[..range.end as usize];
    let mut bundles = Vec::new();
    let mut offset = range.start;
    while offset < range.end {
        let window = offset..range.end.min(offset + STEP);
        let Some(fill) = bytes::first_nonzero(&data[offset as usize..window.end as usize]) else {
            offset = window.end;
            done_with(window);
            continue;
        };
        offset += fill as u64;
        ensure!(bundles.len() < limits::UNITS, Malformed, "more than {} bundles", limits::UNITS);
        let bundle = read(data, offset).map_err(|error| error.within(format!("bundle at offset {offset:#x}")))?;
        done_with(bundle.range.clone());
        offset = bundle.range.end;
        bundles.push(bundle);
    }
    Ok(bundles)
}

fn read(data: &[u8], start: u64) -> Result<Bundle> {
    let rest = &data[start as usize..];
    if rest.starts_with(cuda::MAGIC) {
        return cuda::read(data, start);
    }
    if rest.starts_with(compressed::MAGIC) {
        let compressed = Compressed::read(data, start)?;
        let (entries, _) = read_table(compressed.decoder(data)?, compressed.expanded_size)?;
        return Ok(Bundle {
            range: start..compressed.stream.end,
            compressed: Some(compressed),
            entries,
            is_cuda: false,
        });
    }
    ensure!(rest.starts_with(MAGIC), Refused, "these bytes are not an offload bundle");
    let (entries, size) = read_table(rest, rest.len() as u64)?;
    Ok(Bundle { range: start..start + size, compressed: None, entries, is_cuda: false })
}

/// The entries of a plain bundle that has at most `available` bytes, and its size.
fn read_table(mut input: impl Read, available: u64) -> Result<(Vec<Entry>, u64)> {
    let mut fill = |buffer: &mut [u8]| {
        input.read_exact(buffer).map_err(|cause| error!(Malformed, "its entry table is truncated or damaged: {cause}"))
    };
    let mut header = Header::zeroed();
    fill(bytemuck::bytes_of_mut(&mut header))?;
    ensure!(&header.magic == MAGIC, Malformed, "it does not expand to an offload bundle");
    let count = header.count.get();
    ensure!(count <= limits::BUNDLE_ENTRIES, Malformed, "{count} entries; the limit is {}", limits::BUNDLE_ENTRIES);

    let mut entries = Vec::new();
    let mut table_size = size_of::<Header>() as u64;
    for _ in 0..count {
        let mut descriptor = Descriptor::zeroed();
        fill(bytemuck::bytes_of_mut(&mut descriptor))?;
        let offset = descriptor.offset.get();
        let size = descriptor.size.get();
        let id_size = descriptor.id_size.get();
        ensure!(id_size <= limits::ENTRY_ID_BYTES, Malformed, "an entry ID of {id_size} bytes is too long");
        let mut id = vec![0; id_size as usize];
        fill(&mut id)?;
        table_size += size_of::<Descriptor>() as u64 + id_size;
        let id = String::from_utf8_lossy(&id).into_owned();
        let end = offset.checked_add(size).filter(|&end| end <= available).ok_or_else(|| {
            error!(Malformed, "truncated: {id} needs {size} bytes at offset {offset}, but only {available} are there")
        })?;
        entries.push(Entry { purpose: Purpose::of(&id), id, range: offset..end, coding: None });
    }

    // Overlapping entries would let a small file ask for a thousand times its size in work.
    let mut ranges: Vec<_> = entries.iter().map(|entry| entry.range.clone()).filter(|r| !r.is_empty()).collect();
    ranges.push(0..table_size);
    ranges.sort_by_key(|range| range.start);
    ensure!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), Malformed, "its entries overlap");
    let size = entries.iter().map(|entry| entry.range.end).fold(table_size, u64::max);
    Ok((entries, size))
}
