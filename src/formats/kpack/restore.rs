//! Restore records: what `unpack` needs, beside a packed binary and its archives, to rebuild the original exactly.
//!
//! A record is `KPRS`, a version, and one zstd frame that holds a MessagePack [`RestoreRecord`] and then the bytes of its
//! `Literal` and `Changed` steps.

#![cfg(feature = "tools")]

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::error::{Result, ensure, error};
use crate::base::{bytes, limits};
use crate::formats::clang::CompressionForm;
use crate::formats::kpack::marker::{ARCHIVE_DIRECTORY, Marker};

const MAGIC: &[u8; 4] = b"KPRS";
const VERSION: u32 = 1;
pub const EXTENSION: &str = "restore";

#[derive(Serialize, Deserialize)]
pub struct RestoreRecord {
    /// The size of the binary as it was packed.
    pub packed_size: u64,
    /// BLAKE3 of the original, leaving out its compressed bundles, which may come back as other bytes.
    pub digest: String,
    /// BLAKE3 of the original's compressed bundles.
    pub compressed_digest: String,
    /// The steps that give the original, from its start.
    pub steps: Vec<RestoreStep>,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RestoreStep {
    /// An offset in the packed binary, and a size.
    Same(u64, u64),
    /// An offset in the packed binary and a size, with the record's next bytes XORed in. Renumbered symbol tables thus
    /// come to almost nothing.
    Changed(u64, u64),
    /// This many of the record's next bytes.
    Literal(u64),
    Zeros(u64),
    Bundle(BundleFraming),
}

#[derive(Serialize, Deserialize)]
pub struct BundleFraming {
    /// The number of a wrapper that points at the bundle.
    pub wrapper: u32,
    /// The bundle's size in the file.
    pub size: u64,
    pub compressed: Option<(CompressionForm, [u8; 8])>,
    /// Each ID with its offset and size.
    pub entries: Vec<(String, u64, u64)>,
}

/// The record of the binary with this marker, from the root of its tree.
pub fn path_for(marker: &Marker) -> PathBuf {
    let hash = blake3::hash(&marker.to_bytes()).to_hex();
    Path::new(ARCHIVE_DIRECTORY).join(format!("{}.{EXTENSION}", &hash[..16]))
}

impl RestoreRecord {
    pub fn to_bytes(&self) -> Result<Option<Vec<u8>>> {
        let content =
            [rmp_serde::to_vec_named(self).expect("strings and numbers always encode"), self.bytes.clone()].concat();
        if content.len() as u64 > limits::RESTORE_RECORD_BYTES {
            return Ok(None);
        }
        let mut compressor = zstd::bulk::Compressor::new(3)?;
        compressor.include_checksum(true)?;
        Ok(Some([&MAGIC[..], &VERSION.to_le_bytes(), &compressor.compress(&content)?].concat()))
    }

    /// Reads and checks a record: all that its steps name is within its own bytes and within `packed_size`.
    pub fn read(file: &[u8]) -> Result<Self> {
        ensure!(file.starts_with(MAGIC), Malformed, "not a restore record");
        let version = bytes::read::<bytes::Le32>(file, 4, "the header")?.get();
        ensure!(version == VERSION, Unsupported, "unknown restore record version {version}; only {VERSION} is known");
        let damaged = |cause: &dyn std::fmt::Display| error!(Damaged, "the restore record is damaged: {cause}");
        let mut content = zstd::stream::read::Decoder::with_buffer(&file[8..])?.take(limits::RESTORE_RECORD_BYTES);
        let mut record: Self = crate::base::message_pack::read(&mut content).map_err(|cause| damaged(&cause))?;
        content.read_to_end(&mut record.bytes).map_err(|cause| damaged(&cause))?;

        // No sum of sizes can overflow below this.
        const MOST: u64 = 1 << 40;
        let mut own = 0u64;
        let mut total = 0u64;
        for step in &record.steps {
            let (offset, size) = match step {
                RestoreStep::Same(offset, size) | RestoreStep::Changed(offset, size) => (Some(*offset), *size),
                RestoreStep::Literal(size) | RestoreStep::Zeros(size) => (None, *size),
                RestoreStep::Bundle(framing) => (None, framing.size),
            };
            let fits =
                offset.is_none_or(|offset| offset.checked_add(size).is_some_and(|end| end <= record.packed_size));
            let is_sane =
                |(_, offset, size): &(String, u64, u64)| offset.saturating_add(*size) <= limits::EXPANDED_BUNDLE_BYTES;
            let entries = if let RestoreStep::Bundle(framing) = step { &framing.entries[..] } else { &[] };
            total = total.saturating_add(size);
            if !fits || total > MOST || !entries.iter().all(is_sane) {
                return Err(damaged(&"a step is impossible"));
            }
            if matches!(step, RestoreStep::Changed(..) | RestoreStep::Literal(_)) {
                own += size;
            }
        }
        if own == record.bytes.len() as u64 { Ok(record) } else { Err(damaged(&"its steps and its bytes disagree")) }
    }
}
