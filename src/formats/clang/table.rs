//! The table of entries that a plain bundle starts with.

use std::io::Read;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::base::bytes::Le64;
use crate::base::error::{Result, ensure, error};
use crate::base::limits;

pub const MAGIC: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BundleHeader {
    pub magic: [u8; 24],
    pub count: Le64,
}

/// The fixed part of a row of the table. The ID's bytes follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
    pub offset: Le64,
    pub size: Le64,
    pub id_size: Le64,
}

pub struct TableEntry {
    pub id: String,
    /// Where the entry lies in the plain bundle.
    pub range: Range<u64>,
}

/// The entries of a plain bundle that has at most `available` bytes, and its size.
pub fn read(mut input: impl Read, available: u64) -> Result<(Vec<TableEntry>, u64)> {
    let mut fill = |buffer: &mut [u8]| {
        input.read_exact(buffer).map_err(|cause| error!(Malformed, "its entry table is truncated or damaged: {cause}"))
    };
    let mut header = BundleHeader::zeroed();
    fill(bytemuck::bytes_of_mut(&mut header))?;
    ensure!(&header.magic == MAGIC, Malformed, "it does not expand to an offload bundle");
    let count = header.count.get();
    ensure!(count <= limits::BUNDLE_ENTRIES, Malformed, "{count} entries; the limit is {}", limits::BUNDLE_ENTRIES);

    let mut entries = Vec::new();
    let mut table_size = size_of::<BundleHeader>() as u64;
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
        entries.push(TableEntry { id, range: offset..end });
    }

    // Overlapping entries would let a small file ask for a thousand times its size in work.
    let mut ranges: Vec<_> = entries.iter().map(|entry| entry.range.clone()).filter(|r| !r.is_empty()).collect();
    ranges.push(0..table_size);
    ranges.sort_by_key(|range| range.start);
    ensure!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), Malformed, "its entries overlap");
    let size = entries.iter().map(|entry| entry.range.end).fold(table_size, u64::max);
    Ok((entries, size))
}
