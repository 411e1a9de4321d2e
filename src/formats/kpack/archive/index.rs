//! The index at the end of an archive, as stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::message_pack::{Pairs, lenient_struct};

pub const SCHEME_NONE: &str = "none";
pub const SCHEME_ZSTD: &str = "zstd-per-kernel";

/// The keys that AMD's writer stores, in its order, and then ours. Both of AMD's readers ignore keys they do not know.
#[derive(Default, Serialize)]
pub struct Index {
    pub format_version: u32,
    pub group_name: String,
    pub gfx_arch_family: String,
    pub gfx_arches: Vec<String>,
    pub toc: Pairs<Pairs<StoredEntry>>,
    pub compression_scheme: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blobs: Option<Vec<BlobRange>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zstd_offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zstd_size: Option<u64>,
    pub gpu_kpack: IndexExtension,
    /// The last key, whose value `checks::seal` fills in.
    pub gpu_kpack_crc32: u32,
}

/// What only this project writes.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct IndexExtension {
    pub version: u32,
    /// The file offset of each zstd record's length field, so that a reader need not walk all those before it.
    pub record_offsets: Vec<u64>,
    /// The facts of each binary, by kernel name.
    pub binaries: Pairs<BinaryFacts>,
}

/// The binary that an archive's code came from, so that `verify` can tell when it is used with another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BinaryFacts {
    pub wrappers: u32,
    /// All targets that its code was archived for, in this archive and in others.
    #[serde(default)]
    pub targets: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// The wrappers that were built with no code for any GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_wrappers: Vec<u32>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct BlobRange {
    pub offset: u64,
    pub size: u64,
}

#[derive(Default, Serialize)]
pub struct StoredEntry {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub ordinal: Option<u32>,
    pub original_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<String>,
}

/// What the writer of an archive has noted with an entry. No loader reads it.
pub type Metadata = rmpv::Value;

/// The index as far as it gives metadata. Loaders do not spend time on that.
#[derive(Default)]
pub struct MetadataIndex {
    pub toc: Pairs<Pairs<StoredMetadata>>,
}

#[derive(Default)]
pub struct StoredMetadata {
    pub metadata: Option<Metadata>,
}

/// The index's table of contents, with all that its writer has put there.
#[derive(Default)]
pub struct WholeToc {
    pub toc: Pairs<rmpv::Value>,
}

/// One code object of an archive.
#[derive(Clone, Debug)]
pub struct IndexEntry {
    pub(crate) key: Arc<str>,
    pub(crate) arch: String,
    pub(crate) ordinal: u32,
    pub(crate) size: Option<u64>,
    /// Set if the entry only repeats this other target's code, for loaders that would not look further.
    pub(crate) alias_of: Option<String>,
}

lenient_struct!(Index {
    group_name: "group_name",
    gfx_arch_family: "gfx_arch_family",
    gfx_arches: "gfx_arches",
    toc: "toc",
    compression_scheme: "compression_scheme",
    blobs: "blobs",
    zstd_offset: "zstd_offset",
    zstd_size: "zstd_size",
    gpu_kpack: "gpu_kpack",
});
lenient_struct!(BlobRange { offset: "offset", size: "size" });
lenient_struct!(StoredEntry { ordinal: "ordinal", original_size: "original_size", alias_of: "alias_of" });
lenient_struct!(MetadataIndex { toc: "toc" });
lenient_struct!(StoredMetadata { metadata: "metadata" });
lenient_struct!(WholeToc { toc: "toc" });
