//! Reads an archive's index, and then only the records that are asked for.
//!
//! It reads by position and maps nothing, so threads do not wait for each other, and a file that is truncated while
//! open gives an error and no signal.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Zeroable;
use zstd::zstd_safe::{self, DCtx, WriteBuf};

use super::index::{
    BinaryFacts, BlobRange, Index, IndexEntry, Metadata, MetadataIndex, SCHEME_NONE, SCHEME_ZSTD, WholeToc,
};
use super::{ArchiveHeader, Compression, Frame, MAGIC, VERSION, checks};
use crate::base::bytes::{Le32, ReadAt};
use crate::base::error::{Error, Result, ensure, error};
use crate::base::message_pack::Pairs;
use crate::base::{bytes, limits, message_pack};

pub struct Reader<R> {
    source: R,
    size: u64,
    pub group: String,
    pub family: String,

    /// The targets that the archive lists. A loader looks here for no others.
    pub arches: Vec<String>,
    /// Sorted by key, then by architecture.
    entries: Vec<IndexEntry>,
    /// Sorted by kernel name.
    binaries: Vec<(String, BinaryFacts)>,
    records: Records,
}

enum Records {
    Plain(Vec<BlobRange>),
    Unknown(String),
    /// `offsets` holds the records found so far: all of ours, but AMD's archives must be walked.
    Zstd {
        blob: Range<u64>,
        count: u32,
        offsets: Mutex<Vec<u64>>,
    },
}

impl Records {
    fn count(&self) -> usize {
        match self {
            Self::Plain(blobs) => blobs.len(),
            Self::Unknown(_) => 0,
            Self::Zstd { count, .. } => *count as usize,
        }
    }
}

impl<R: ReadAt> Reader<R> {
    pub fn open(source: R) -> Result<Self> {
        let size = source.size()?;
        let encoded = read_index(&source, size)?;
        let has_checksum = checks::check_sum(&encoded)?;
        let index: Index = decode_index(&encoded)?;
        drop(encoded);
        let records = match index.compression_scheme.as_deref().unwrap_or(SCHEME_NONE) {
            SCHEME_ZSTD => {
                zstd_records(&source, size, index.zstd_offset.zip(index.zstd_size), index.gpu_kpack.record_offsets)?
            }
            // AMD's loader takes any other scheme for `none`.
            scheme => match index.blobs {
                None if scheme != SCHEME_NONE => Records::Unknown(scheme.to_owned()),
                blobs => Records::Plain(blobs.unwrap_or_default()),
            },
        };
        let mut entries = Vec::new();
        for (key, by_arch) in index.toc.0 {
            let key = Arc::<str>::from(key);
            entries.extend(by_arch.0.into_iter().map(|(arch, stored)| {
                // No archive has so many records, so an entry without an ordinal names none.
                let ordinal = stored.ordinal.unwrap_or(u32::MAX);
                let size = match &records {
                    Records::Plain(blobs) => blobs.get(ordinal as usize).map(|blob| blob.size),
                    _ => stored.original_size,
                };
                IndexEntry { key: key.clone(), arch, ordinal, size, alias_of: stored.alias_of }
            }));
        }
        entries.sort_by(|a, b| (&a.key, &a.arch).cmp(&(&b.key, &b.arch)));
        let mut binaries = index.gpu_kpack.binaries.0;
        binaries.sort_by(|a, b| a.0.cmp(&b.0));
        if !has_checksum {
            checks::check_agreement(&entries, &binaries, records.count())?;
        }
        let group = index.group_name;
        let family = index.gfx_arch_family;
        let arches = index.gfx_arches;
        Ok(Self { source, size, group, family, arches, entries, binaries, records })
    }

    pub fn entries(&self) -> &[IndexEntry] {
        &self.entries
    }

    pub fn entries_of(&self, key: &str) -> &[IndexEntry] {
        let rest = &self.entries[self.entries.partition_point(|entry| &*entry.key < key)..];
        &rest[..rest.partition_point(|entry| &*entry.key == key)]
    }

    /// The entries whose keys start with `prefix`.
    pub fn entries_from(&self, prefix: &str) -> impl Iterator<Item = &IndexEntry> + use<'_, R> {
        let rest = &self.entries[self.entries.partition_point(|entry| &*entry.key < prefix)..];
        rest[..rest.partition_point(|entry| entry.key.starts_with(prefix))].iter()
    }

    pub fn find(&self, key: &str, arch: &str) -> Option<&IndexEntry> {
        self.entries_of(key).iter().find(|entry| entry.arch == arch)
    }

    /// Reads the index again for the metadata of entries, by key and target.
    pub fn metadata(&self) -> Result<HashMap<(String, String), Metadata>> {
        let index: MetadataIndex = decode_index(&read_index(&self.source, self.size)?)?;
        let mut metadata = HashMap::new();
        for (key, by_arch) in index.toc.0 {
            for (arch, stored) in by_arch.0 {
                metadata.extend(stored.metadata.map(|value| ((key.clone(), arch), value)));
            }
        }
        Ok(metadata)
    }

    /// Reads the index again for its table of contents, exactly as it is stored.
    pub fn toc(&self) -> Result<Pairs<rmpv::Value>> {
        Ok(decode_index::<WholeToc>(&read_index(&self.source, self.size)?)?.toc)
    }

    pub fn binaries(&self) -> &[(String, BinaryFacts)] {
        &self.binaries
    }

    /// What the archive knows of a binary. Only our own archives have such facts.
    pub fn facts(&self, kernel_name: &str) -> Option<&BinaryFacts> {
        let position = self.binaries.binary_search_by(|(name, _)| name.as_str().cmp(kernel_name)).ok()?;
        Some(&self.binaries[position].1)
    }

    /// Where the entry's stored bytes lie in the file.
    pub fn record(&self, entry: &IndexEntry) -> Result<Range<u64>> {
        let ordinal = entry.ordinal as usize;
        let missing = || error!(NoMatch, "the index names record {ordinal}, which the archive does not have");
        let (offset, size, end) = match &self.records {
            Records::Plain(blobs) => blobs.get(ordinal).map(|b| (b.offset, b.size, self.size)).ok_or_else(missing)?,
            Records::Unknown(scheme) => return Err(error!(Unsupported, "unknown compression scheme '{scheme}'")),
            Records::Zstd { count, .. } if entry.ordinal >= *count => return Err(missing()),
            Records::Zstd { blob, offsets, .. } => {
                let mut offsets = offsets.lock().unwrap_or_else(PoisonError::into_inner);
                while offsets.len() <= ordinal {
                    let last = offsets[offsets.len() - 1];
                    offsets.push(last + 4 + read_length(&self.source, blob, last)?);
                }
                let offset = offsets[ordinal];
                drop(offsets);
                let size = read_length(&self.source, blob, offset)?;
                (offset + 4, size, blob.end)
            }
        };
        let fits = offset.checked_add(size).is_some_and(|stop| stop <= end);
        ensure!(fits, Malformed, "record {ordinal} runs past the end of the archive's data");
        Ok(offset..offset + size)
    }

    /// The entry's decoded size, once that is known to be possible.
    pub fn size_of(&self, entry: &IndexEntry) -> Result<u64> {
        self.locate(entry).map(|(_, size)| size).map_err(|error| about(entry, error))
    }

    fn locate(&self, entry: &IndexEntry) -> Result<(Range<u64>, u64)> {
        let record = self.record(entry)?;
        let size = entry.size.ok_or_else(|| error!(Damaged, "the index gives no size"))?;
        let most = limits::CODE_OBJECT_BYTES;
        ensure!(size <= most, Malformed, "its size is {size} bytes; the limit is {most}");
        let stored = record.end - record.start;
        ensure!(size / limits::EXPANSION <= stored, Damaged, "{stored} bytes cannot expand to {size}");
        Ok((record, size))
    }

    /// The scheme, with the default level, since the real one is not recorded.
    pub fn compression(&self) -> Compression {
        if let Records::Plain(_) = self.records { Compression::None } else { Compression::default() }
    }

    /// The entry as it is stored, for another archive with the same compression.
    pub fn frame(&self, entry: &IndexEntry) -> Result<Frame> {
        let (record, original_size) = self.locate(entry).map_err(|error| about(entry, error))?;
        Ok(Frame { bytes: read_range(&self.source, record)?, original_size })
    }

    pub fn fetch(&self, entry: &IndexEntry) -> Result<Vec<u8>> {
        let decode = || match (self.locate(entry)?, &self.records) {
            ((record, _), Records::Plain(_)) => read_range(&self.source, record),
            ((record, size), _) => {
                let mut code = bytes::buffer(size)?;
                decode_frame(&read_range(&self.source, record)?, &mut code, size)?;
                Ok(code)
            }
        };
        decode().map_err(|error| about(entry, error))
    }

    /// Fills `code`, which has the size that `size_of` gave.
    pub fn fetch_to(&self, entry: &IndexEntry, code: &mut [u8]) -> Result<()> {
        let mut decode = || match (self.locate(entry)?, &self.records) {
            ((record, _), Records::Plain(_)) => read_exact(&self.source, code, record.start),
            ((record, size), _) => decode_frame(&read_range(&self.source, record)?, code, size),
        };
        decode().map_err(|error| about(entry, error))
    }
}

fn decode_index<T: serde::de::DeserializeOwned>(encoded: &[u8]) -> Result<T> {
    message_pack::from_slice(encoded).map_err(|cause| error!(Damaged, "the index is truncated or damaged: {cause}"))
}

fn about(entry: &IndexEntry, error: Error) -> Error {
    error.within(format!("entry {} for {}", entry.key, entry.arch))
}

fn decode_frame(frame: &[u8], code: &mut (impl WriteBuf + ?Sized), size: u64) -> Result<()> {
    thread_local!(static CONTEXT: Cell<Option<DCtx<'static>>> = const { Cell::new(None) });
    // HIP may load code from a destructor, after this thread's context has gone.
    let context = CONTEXT.try_with(Cell::take).ok().flatten().or_else(DCtx::try_create);
    let mut context = context.ok_or_else(bytes::out_of_memory)?;
    let decoded = context.decompress(code, frame);
    let _ = CONTEXT.try_with(|kept| kept.set(Some(context)));
    let decoded =
        decoded.map_err(|code| error!(Damaged, "its data is damaged: {}", zstd_safe::get_error_name(code)))?;
    ensure!(decoded as u64 == size, Damaged, "its data is damaged: it decodes to {decoded} bytes, not {size}");
    Ok(())
}

fn read_exact(source: &impl ReadAt, buffer: &mut [u8], offset: u64) -> Result<()> {
    source.read_exact_at(buffer, offset).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Io, "the archive has been truncated since it was opened"),
        _ => cause.into(),
    })
}

fn read_range(source: &impl ReadAt, range: Range<u64>) -> Result<Vec<u8>> {
    let mut buffer = bytes::buffer(range.end - range.start)?;
    buffer.resize((range.end - range.start) as usize, 0);
    read_exact(source, &mut buffer, range.start)?;
    Ok(buffer)
}

fn read_length(source: &impl ReadAt, blob: &Range<u64>, offset: u64) -> Result<u64> {
    ensure!(offset >= blob.start && offset.saturating_add(4) <= blob.end, Malformed, "the record table is damaged");
    let mut length = Le32::zeroed();
    read_exact(source, bytemuck::bytes_of_mut(&mut length), offset)?;
    Ok(length.get().into())
}

fn read_index(source: &impl ReadAt, size: u64) -> Result<Vec<u8>> {
    let mut header = ArchiveHeader::zeroed();
    ensure!(size >= size_of::<ArchiveHeader>() as u64, Malformed, "truncated: {size} bytes cannot be an archive");
    read_exact(source, bytemuck::bytes_of_mut(&mut header), 0)?;
    ensure!(&header.magic == MAGIC, Malformed, "not a kpack archive");
    let version = header.version.get();
    let offset = header.index_offset.get();
    ensure!(version == VERSION, Unsupported, "unknown archive version {version}; only {VERSION} is known");
    ensure!(offset < size, Malformed, "truncated: the index should be at offset {offset}, but the file ends at {size}");
    let most = limits::INDEX_BYTES;
    ensure!(size - offset <= most, Malformed, "an index of {} bytes; the limit is {most}", size - offset);
    read_range(source, offset..size)
}

fn zstd_records(source: &impl ReadAt, size: u64, blob: Option<(u64, u64)>, mut offsets: Vec<u64>) -> Result<Records> {
    let blob = blob
        .filter(|(_, length)| *length <= limits::ARCHIVE_BLOB_BYTES)
        .and_then(|(offset, length)| Some(offset..offset.checked_add(length)?))
        .filter(|blob| blob.end <= size)
        .ok_or_else(|| error!(Malformed, "the index gives no possible place for the compressed data"))?;
    let count = read_length(source, &blob, blob.start)?;
    let possible = count <= limits::ARCHIVE_RECORDS && count * 4 < blob.end - blob.start;
    ensure!(possible, Malformed, "the archive cannot hold the {count} records that it claims");
    if offsets.is_empty() || offsets.len() as u64 != count {
        offsets = vec![blob.start + 4];
    }
    Ok(Records::Zstd { blob, count: count as u32, offsets: Mutex::new(offsets) })
}
