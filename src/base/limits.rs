//! How large an input may be. `docs/reference/limits.md` sets these beside what real files bring.

const MIB: u64 = 1 << 20;

/// One code object, decoded. AMD's loader takes no more.
pub const CODE_OBJECT_BYTES: u64 = u32::MAX as u64;
/// The records of one compressed archive together. AMD's loader takes no more.
pub const ARCHIVE_BLOB_BYTES: u64 = 1 << 32;
/// Records in one archive. AMD's loader takes no more.
pub const ARCHIVE_RECORDS: u64 = 1 << 20;
/// An archive's index.
pub const INDEX_BYTES: u64 = 128 * MIB;
/// A marker. AMD's loader reads no further.
pub const MARKER_BYTES: u64 = 65_536;
/// Search paths in one marker.
pub const SEARCH_PATHS: usize = 256;
/// Levels of MessagePack containers.
pub const NESTING: usize = 32;
/// One compressed bundle, expanded.
pub const EXPANDED_BUNDLE_BYTES: u64 = 8192 * MIB;
/// Entries in one bundle.
pub const BUNDLE_ENTRIES: u64 = 1024;
/// Entries that CUDA compresses together. A larger group counts as one entry of an unknown kind.
pub const GROUP_MEMBERS: u32 = 128;
/// Sections of one name that hold a linked binary's device code.
pub const DEVICE_SECTIONS: usize = 64;
/// Bundles that are found in one file's data. Further ones count as host code.
pub const EMBEDDED_BUNDLES: usize = 1 << 20;
/// Members of a static library, and sections of one object file.
pub const OBJECT_PARTS: usize = 1 << 22;
/// One entry ID.
pub const ENTRY_ID_BYTES: u64 = 256;
/// Bundles in one file, and wrappers in one binary.
pub const UNITS: usize = 1 << 17;
/// A restore record, expanded.
pub const RESTORE_RECORD_BYTES: u64 = 1024 * MIB;
/// The `RECORD` of a Python package.
pub const RECORD_BYTES: u64 = 256 * MIB;
/// A manifest, a configuration, or the metadata of a wheel.
pub const TEXT_BYTES: u64 = 16 * MIB;
/// A profile, which takes about 150 bytes for each code object that was used.
pub const PROFILE_BYTES: u64 = 32 * MIB;
/// Kinds of GPU in one profile.
pub const PROFILE_GPUS: usize = 256;
/// An install's receipt, or its journal.
pub const RECEIPT_BYTES: u64 = 2048 * MIB;
/// Prefixes of an artifact.
pub const PREFIXES: usize = 10_000;
/// Members of a tarball; and of a container, with its layers and the containers in it.
pub const TAR_MEMBERS: usize = 2_000_000;
/// The same, expanded; and piped input.
pub const TAR_BYTES: u64 = 256 << 30;
/// Stretches of data in one sparse member.
pub const TAR_STRETCHES: u64 = 1 << 20;
/// The headers of one member, with its long names and PAX records.
pub const TAR_HEADER_BYTES: u64 = MIB;
/// The window that compressed data may ask its decoder for. `zstd --long=31` asks for this much.
pub const WINDOW_BYTES: u64 = 2048 * MIB;
/// The name of a member, or what it links to. Linux takes no longer path.
pub const MEMBER_NAME_BYTES: usize = 4096;
/// The names of all members of a container, with those of the containers in it.
pub const MEMBER_NAMES_BYTES: u64 = 256 * MIB;
/// Containers inside one another. One that lies deeper is not opened.
pub const CONTAINER_DEPTH: usize = 4;
/// The layers of one image.
pub const IMAGE_LAYERS: usize = 1024;
/// The manifests and indexes that an image file refers to, and how deep indexes may nest.
pub const IMAGE_MANIFESTS: usize = 1024;
pub const IMAGE_INDEX_DEPTH: usize = 8;
/// All manifests, indexes and configurations of an image file together.
pub const IMAGE_TEXT_BYTES: u64 = 32 * MIB;
/// Members of a zip file.
pub const ZIP_MEMBERS: usize = 1_000_000;
/// Program headers in one ELF file.
pub const SEGMENTS: usize = 1024;
/// The most bytes that one byte of zstd data can stand for: a 4-byte block may repeat a byte 128 Ki times. zlib
/// reaches 1,032. A larger claim is false, and is refused before anything is allocated for it.
pub const EXPANSION: u64 = 32_768;
/// A recipe, and one of its values with the variables filled in.
pub const RECIPE_BYTES: usize = 256 << 10;
/// A recipe's variables, targets, platforms and variants, each.
pub const RECIPE_NAMES: usize = 128;
