//! A packed binary, with the archives that its marker leads to.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::binary::Binary;
use crate::Error;
use crate::base::limits;
use crate::formats::kpack::marker::Marker;
use crate::formats::kpack::restore;
use crate::gpu::Target;
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::Tree;

pub struct PackedBinary {
    /// The binary's path as findings show it.
    pub name: String,
    /// The binary's real path, with no symlink in it.
    pub path: PathBuf,
    pub marker: Marker,
    /// The index of each wrapper. The wrapper's archive key is the marker's kernel name, `#` and this index.
    pub indices: Vec<u32>,
    pub build_id: Option<String>,
    /// The size of the binary's device code. This is the size that packing cut from the binary, or the size of its code
    /// in the archives if that is larger.
    pub size_as_built: u64,
    /// The archives that the marker finds for any target.
    pub archives: Vec<Arc<ArchiveFile>>,
    /// The archives that the marker finds, but that cannot be opened.
    pub broken: Vec<(PathBuf, Error)>,
}

impl PackedBinary {
    pub fn new(name: String, path: PathBuf, marker: Marker, binary: Binary, loader: &Loader) -> Self {
        let mut archives = Vec::new();
        let mut broken = Vec::new();
        for path in loader.present(&marker, &path) {
            match loader.open(&path) {
                Ok(archive) => archives.push(archive),
                Err(error) => broken.push((path, error)),
            }
        }
        let indices = binary.wrappers.iter().map(|wrapper| wrapper.index).collect();
        let prefix = format!("{}#", marker.kernel_name);
        let entries =
            archives.iter().flat_map(|archive| archive.entries_from(&prefix)).filter(|entry| entry.alias_of.is_none());
        let archived: u64 = entries.map(|entry| entry.size.unwrap_or(0).min(limits::CODE_OBJECT_BYTES)).sum();
        let size_as_built = binary.size_as_built.max(archived);
        Self { name, path, marker, indices, build_id: binary.build_id, size_as_built, archives, broken }
    }

    /// The targets that the binary's archives list.
    pub fn listed_targets(&self) -> impl Iterator<Item = Target> {
        self.archives.iter().flat_map(|archive| &archive.arches).filter_map(|arch| Target::parse(arch))
    }

    /// Returns the targets that the binary was packed with. Only kpack records them, so AMD's archives give `None`.
    pub fn recorded_targets(&self) -> Option<Vec<Target>> {
        let facts = self.archives.iter().find_map(|archive| archive.facts(&self.marker.kernel_name))?;
        Some(facts.targets.iter().filter_map(|target| Target::parse(target)).collect())
    }

    /// Returns, for each wrapper, whether it was built with no code for any GPU. Such a wrapper cannot be missing code.
    pub fn were_built_empty(&self) -> Vec<bool> {
        let facts = self.archives.iter().find_map(|archive| archive.facts(&self.marker.kernel_name));
        let empty: HashSet<_> = facts.iter().flat_map(|facts| &facts.empty_wrappers).collect();
        self.indices.iter().map(|index| empty.contains(index)).collect()
    }

    /// Whether the binary kept all its code when it was packed. A restore record shows this, because `pack` writes one
    /// only for a binary that loses no code.
    pub fn was_packed_whole(&self, tree: &Tree) -> bool {
        let record = restore::path_for(&self.marker);
        let name = record.file_name().unwrap_or_default();
        let mut places = self.archives.iter().map(|archive| archive.place.with_file_name(name));
        if tree.holds_members {
            places.any(|place| tree.resolve(&place).is_some_and(|path| tree.entry(&path).is_some()))
        } else {
            places.any(|place| place.is_file())
        }
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.archives.iter().any(|archive| !archive.entries_of(key).is_empty())
    }

    pub fn has_entry(&self, key: &str, arch: &str) -> bool {
        self.archives.iter().flat_map(|archive| archive.entries_of(key)).any(|entry| entry.arch == arch)
    }
}
