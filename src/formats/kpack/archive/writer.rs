//! Writes an archive as a stream: records as they come, then the index.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Seek, SeekFrom, Write};

use serde::de::IgnoredAny;
use zstd::zstd_safe::{self, CCtx, CParameter};

use super::index::{BinaryFacts, BlobRange, Index, IndexExtension, Metadata, SCHEME_NONE, SCHEME_ZSTD, StoredEntry};
use super::{ArchiveHeader, BLOB_OFFSET, Compression, MAGIC, VERSION, checks};
use crate::base::error::{Result, ensure, error};
use crate::base::message_pack::{self, Pairs};
use crate::base::{bytes, limits};

/// A code object in the form that an archive stores. Any thread can make one.
pub struct Frame {
    pub(super) bytes: Vec<u8>,
    pub(super) original_size: u64,
}

impl Frame {
    pub fn encode(code: &[u8], compression: Compression) -> Result<Self> {
        // A frame needs room for the worst case and uses a twentieth of that, so only what it uses leaves this buffer.
        thread_local!(static CONTEXT: RefCell<(Option<CCtx<'static>>, Vec<u8>)> = RefCell::default());
        let original_size = code.len() as u64;
        let most = limits::CODE_OBJECT_BYTES;
        ensure!(original_size <= most, Refused, "a code object of {original_size} bytes; the limit is {most}");
        let Compression::Zstd(level) = compression else {
            return Ok(Self { bytes: bytes::joined(&[code])?, original_size });
        };
        CONTEXT.with_borrow_mut(|(context, buffer)| {
            *context = context.take().or_else(CCtx::try_create);
            let context = context.as_mut().ok_or_else(bytes::out_of_memory)?;
            let room = zstd_safe::compress_bound(code.len());
            if buffer.capacity() < room {
                *buffer = bytes::buffer(room as u64)?;
            }
            buffer.clear();
            context
                .set_parameter(CParameter::CompressionLevel(level))
                .and_then(|_| context.set_parameter(CParameter::ChecksumFlag(true)))
                .and_then(|_| context.compress2(buffer, code))
                .map_err(|code| error!(Io, "cannot compress: {}", zstd_safe::get_error_name(code)))?;
            Ok(Self { bytes: bytes::joined(&[buffer])?, original_size })
        })
    }
}

/// A record that has been written, for entries to name.
#[derive(Clone, Copy)]
pub struct WrittenRecord {
    ordinal: u32,
    original_size: u64,
}

/// What an entry says beside its record.
#[derive(Clone, Default)]
pub struct Notes {
    pub alias_of: Option<String>,
    pub metadata: Option<Metadata>,
}

pub struct Writer<W> {
    output: W,
    compressed: bool,
    position: u64,
    blobs: Vec<BlobRange>,
    toc: BTreeMap<String, BTreeMap<String, StoredEntry>>,
    binaries: BTreeMap<String, BinaryFacts>,
    /// Targets that the index lists first, whether or not there is code for them.
    pub listed: Vec<String>,
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(mut output: W, compression: Compression) -> Result<Self> {
        let compressed = compression != Compression::None;
        // The header and the record count are filled in last.
        let position = BLOB_OFFSET + if compressed { 4 } else { 0 };
        output.write_all(&vec![0; position as usize])?;
        Ok(Self {
            output,
            compressed,
            position,
            blobs: Vec::new(),
            toc: BTreeMap::new(),
            binaries: BTreeMap::new(),
            listed: Vec::new(),
        })
    }

    /// Appends a frame, which must have been encoded with this archive's compression.
    pub fn write(&mut self, frame: &Frame) -> Result<WrittenRecord> {
        let size = frame.bytes.len() as u64;
        let end = self.position + size + if self.compressed { 4 } else { 0 };
        let too_large = self.compressed && end - BLOB_OFFSET > limits::ARCHIVE_BLOB_BYTES;
        if too_large || self.blobs.len() as u64 == limits::ARCHIVE_RECORDS {
            let limit = if too_large { "4 GiB of compressed code" } else { "1,048,576 code objects" };
            return Err(error!(Refused, "the archive would pass {limit}, which AMD's loader refuses")
                .with_hint("pack parts of the tree as separate groups, or use one archive for each processor"));
        }
        if self.compressed {
            self.output.write_all(&(size as u32).to_le_bytes())?;
        }
        self.output.write_all(&frame.bytes)?;
        self.blobs.push(BlobRange { offset: self.position, size });
        self.position = end;
        Ok(WrittenRecord { ordinal: self.blobs.len() as u32 - 1, original_size: frame.original_size })
    }

    /// Files a record under a key and an architecture. Any number of entries may share a record.
    pub fn name(&mut self, record: WrittenRecord, key: &str, arch: &str, notes: Notes) -> Result<()> {
        let WrittenRecord { ordinal, original_size } = record;
        let Notes { alias_of, metadata } = notes;
        let stored = StoredEntry {
            kind: "hsaco",
            ordinal: Some(ordinal),
            original_size: Some(original_size),
            metadata,
            alias_of,
        };
        let by_arch = self.toc.entry(key.to_owned()).or_default();
        ensure!(!by_arch.contains_key(arch), InvalidArgument, "{key} already has code for {arch}");
        by_arch.insert(arch.to_owned(), stored);
        Ok(())
    }

    pub fn describe(&mut self, kernel_name: &str, facts: &BinaryFacts) {
        self.binaries.entry(kernel_name.to_owned()).or_insert_with(|| facts.clone());
    }

    /// Writes the index and the header. Returns the output and the archive's size.
    pub fn finish(mut self, group: &str, family: &str) -> Result<(W, u64)> {
        let arches: BTreeSet<_> = self.toc.values().flat_map(|by_arch| by_arch.keys().cloned()).collect();
        let count = self.blobs.len() as u32;
        let mut index = Index {
            format_version: VERSION,
            group_name: group.to_owned(),
            gfx_arch_family: family.to_owned(),
            gfx_arches: self
                .listed
                .iter()
                .cloned()
                .chain(arches.into_iter().filter(|arch| !self.listed.contains(arch)))
                .collect(),
            toc: Pairs(
                self.toc.into_iter().map(|(key, by_arch)| (key, Pairs(by_arch.into_iter().collect()))).collect(),
            ),
            compression_scheme: Some(if self.compressed { SCHEME_ZSTD } else { SCHEME_NONE }.to_owned()),
            gpu_kpack: IndexExtension {
                version: 1,
                record_offsets: Vec::new(),
                binaries: Pairs(self.binaries.into_iter().collect()),
            },
            gpu_kpack_crc32: checks::UNSEALED,
            ..Index::default()
        };
        if self.compressed {
            index.zstd_offset = Some(BLOB_OFFSET);
            index.zstd_size = Some(self.position - BLOB_OFFSET);
            index.gpu_kpack.record_offsets = self.blobs.iter().map(|blob| blob.offset).collect();
        } else {
            index.blobs = Some(self.blobs);
        }
        let mut index = rmp_serde::to_vec_named(&index).expect("strings and numbers always encode");
        // An archive whose metadata is nested too deeply could be written, but not opened.
        message_pack::from_slice::<IgnoredAny>(&index)
            .map_err(|_| error!(Refused, "the metadata nests the index more than {} levels deep", limits::NESTING))?;
        checks::seal(&mut index);
        let size = index.len() as u64;
        let most = limits::INDEX_BYTES;
        ensure!(size <= most, Refused, "the index would have {size} bytes; the limit is {most}");
        self.output.write_all(&index)?;

        let header = ArchiveHeader { magic: *MAGIC, version: VERSION.into(), index_offset: self.position.into() };
        self.output.rewind()?;
        self.output.write_all(bytemuck::bytes_of(&header))?;
        if self.compressed {
            self.output.seek(SeekFrom::Start(BLOB_OFFSET))?;
            self.output.write_all(&count.to_le_bytes())?;
        }
        self.output.flush()?;
        Ok((self.output, self.position + size))
    }

    #[cfg(test)]
    pub(super) fn pretend_to_be_at(&mut self, position: u64) {
        self.position = position;
    }
}
