//! `.kpack` archives, version 1: a header, one record for each code object, and a MessagePack index.

mod checks;
mod index;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use bytemuck::{Pod, Zeroable};
pub use index::{BinaryFacts, IndexEntry, Metadata};
pub use reader::Reader;
pub use writer::{Frame, Notes, Writer};

use crate::base::bytes::{Le32, Le64};

pub const MAGIC: &[u8; 4] = b"KPAK";
pub const EXTENSION: &str = ".kpack";
const VERSION: u32 = 1;
/// Where AMD's writer, and so ours, starts the records.
const BLOB_OFFSET: u64 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ArchiveHeader {
    magic: [u8; 4],
    version: Le32,
    index_offset: Le64,
}

/// How an archive stores its code objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As they are.
    None,
    /// Each as one zstd frame with a checksum, at this level (1 to 22).
    Zstd(i32),
}

impl Default for Compression {
    fn default() -> Self {
        Self::Zstd(3)
    }
}
