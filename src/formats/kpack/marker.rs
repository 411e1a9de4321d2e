//! What a packed binary says about its code: the marker, the wrapper records, and the keys that join them.

use std::io::Read;

use bytemuck::{Pod, Zeroable};
use serde::Serialize;

use crate::base::bytes::{Le32, Le64};
use crate::base::error::{Result, ensure, error};
use crate::base::message_pack::lenient_struct;
use crate::base::{bytes, limits, message_pack};

/// The directory of a packed tree that holds its archives.
pub const ARCHIVE_DIRECTORY: &str = ".kpack";
/// Stands for each candidate target in a search path.
pub const PLACEHOLDER: &str = "@GFXARCH@";

/// Where a packed binary's code is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Marker {
    #[serde(rename = "kpack_search_paths")]
    pub(crate) search_paths: Vec<String>,
    pub(crate) kernel_name: String,
}

lenient_struct!(Marker { search_paths: "kpack_search_paths", kernel_name: "kernel_name" });

impl Marker {
    /// The marker for the binary at `path` in a tree whose archive directory holds files named like `pattern`.
    pub(crate) fn for_binary(path: &str, pattern: &str) -> Self {
        let up = "../".repeat(path.matches('/').count());
        Self { search_paths: vec![format!("{up}{ARCHIVE_DIRECTORY}/{pattern}")], kernel_name: path.to_owned() }
    }

    /// This marker as it must be if its tree is a prefix of an artifact.
    pub(crate) fn within(self, prefix: &str) -> Self {
        Self { kernel_name: format!("{prefix}/{}", self.kernel_name), ..self }
    }

    /// Reads one marker, and no byte past it: in memory, a marker has no length and may end its mapping.
    pub(crate) fn read(input: impl Read) -> Result<Self> {
        let marker: Self = message_pack::read(input.take(limits::MARKER_BYTES))
            .map_err(|cause| error!(Malformed, "the marker is unreadable: {cause}"))?;
        let count = marker.search_paths.len();
        let most = limits::SEARCH_PATHS;
        ensure!((1..=most).contains(&count), Malformed, "the marker has {count} search paths, not 1 to {most}");
        ensure!(!marker.kernel_name.is_empty(), Malformed, "the marker has no kernel name");
        Ok(marker)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).expect("strings always encode")
    }

    /// The key under which archives hold the code of wrapper number `index`.
    pub(crate) fn key(&self, index: u32) -> String {
        key(&self.kernel_name, index)
    }
}

pub fn key(kernel_name: &str, index: u32) -> String {
    format!("{kernel_name}#{index}")
}

/// Whether a path, with `/` between its parts, is that of an archive that markers may lead to.
#[cfg(feature = "tools")]
pub fn is_archive_path(path: &str) -> bool {
    path.ends_with(super::archive::EXTENSION) && path.split('/').any(|part| part == ARCHIVE_DIRECTORY)
}

/// The kernel name and the wrapper number of a key. Keys from before 2026 have no number.
pub fn split_key(key: &str) -> (&str, Option<u32>) {
    if let Some((name, digits)) = key.rsplit_once('#')
        && let Ok(index) = digits.parse()
    {
        return (name, Some(index));
    }
    (key, None)
}

/// The record that a constructor hands to `__hipRegisterFatBinary`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WrapperRecord {
    pub magic: Le32,
    pub version: Le32,
    pub pointer: Le64,
    pub index: Le64,
}

impl WrapperRecord {
    /// The magic of a wrapper that points at a bundle.
    pub const FAT: u32 = 0x4849_5046;
    /// The magic of a wrapper that points at a marker.
    pub const PACKED: u32 = 0x4b50_4948;
    /// The magic of a wrapper that points at a CUDA fatbin. In version 2, `index` is a pointer too.
    pub const CUDA: u32 = 0x4662_43b1;
    pub const POINTER_OFFSET: u64 = 8;

    /// The records of a wrapper section, each with its offset there. AddressSanitizer puts zeros between them.
    pub fn read_all(section: &[u8], is_cuda: bool) -> Result<Vec<(u64, Self)>> {
        let mut records = Vec::new();
        let mut offset = 0;
        while let Some(fill) = bytes::first_nonzero(&section[offset..]) {
            offset += fill;
            let record: Self = bytes::read(section, offset as u64, "a wrapper")?;
            let number = records.len();
            let magic = record.magic.get();
            let version = record.version.get();
            let is_known = if is_cuda { magic == Self::CUDA } else { matches!(magic, Self::FAT | Self::PACKED) };
            ensure!(is_known, Obstacle, "wrapper {number} has unknown magic {magic:#x}");
            ensure!(
                version == 1 || (is_cuda && version == 2),
                Obstacle,
                "wrapper {number} has unknown version {version}"
            );
            ensure!(number < limits::UNITS, Malformed, "more than {} wrappers", limits::UNITS);
            records.push((offset as u64, record));
            offset += size_of::<Self>();
        }
        Ok(records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_has_the_bytes_that_amds_tool_writes() {
        let marker = Marker::for_binary("lib/a.so", "g_@GFXARCH@.kpack");
        let expected = b"\x82\xb2kpack_search_paths\x91\xbb../.kpack/g_@GFXARCH@.kpack\xabkernel_name\xa8lib/a.so";
        assert_eq!(marker.to_bytes(), expected);
        let mut followed = &[&expected[..], b"rest"].concat()[..];
        assert_eq!(Marker::read(&mut followed).unwrap(), marker);
        assert_eq!(followed, b"rest");
    }

    #[test]
    fn deep_nesting_and_false_lengths_are_errors() {
        let deep = [&b"\x81\xa1x"[..], &[0x91; 60_000]].concat();
        assert!(Marker::read(&deep[..]).unwrap_err().to_string().contains("depth"));
        assert!(Marker::read(&b"\x81\xabkernel_name\xdb\xff\xff\xff\xff"[..]).is_err());
    }

    #[test]
    fn wrappers_are_found_between_sanitizer_padding() {
        let record = [&b"FPIH\x01\0\0\0"[..], &[0; 16]].concat();
        let section = [&record[..], &[0; 40], &record, &[0; 40]].concat();
        let offsets: Vec<_> =
            WrapperRecord::read_all(&section, false).unwrap().iter().map(|(offset, _)| *offset).collect();
        assert_eq!(offsets, [0, 64]);
    }
}
