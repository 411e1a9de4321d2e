//! Finds the archives and restore records that are no longer needed once their binaries are fat again.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::binary::BinaryToUnpack;
use crate::formats::bundle::Bundle;
use crate::formats::kpack::archive::{BinaryFacts, EXTENSION, IndexEntry};
use crate::formats::kpack::marker::PLACEHOLDER;
use crate::formats::kpack::marker::{self, ARCHIVE_DIRECTORY, Marker};
use crate::formats::kpack::restore;
use crate::gpu::{Selection, Target};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::scan::ScannedFile;
use crate::system::files::{self, EntryKind, Tree};

/// The archives of a tree, and the code that the tree's fat binaries already contain.
pub struct ArchiveInventory<'a> {
    tree: &'a Tree,
    selection: &'a Selection,
    /// The root of the tree, with symlinks resolved. This is `None` if the tree is a single file, since such a tree
    /// contains no archives.
    root: Option<PathBuf>,
    /// The archives in the tree, by their paths from the root.
    archives: HashMap<PathBuf, Arc<ArchiveFile>>,
    /// The fat binaries, by their paths from the root. A run that was killed may have unpacked some binaries already,
    /// without removing their archives.
    fat: HashMap<&'a Path, FatCopy<'a>>,
}

struct FatCopy<'a> {
    wrappers: usize,
    build_id: Option<&'a String>,
    /// The target and size of each code object.
    code: HashSet<(&'a Target, u64)>,
}

fn is_in_archive_directory(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with(ARCHIVE_DIRECTORY))
}

impl<'a> ArchiveInventory<'a> {
    pub fn new(
        tree: &'a Tree,
        files: &'a [ScannedFile<'a>],
        packed: &[&BinaryToUnpack<'_>],
        selection: &'a Selection,
        loader: &Loader,
    ) -> Self {
        let root = tree.root.canonicalize().ok().filter(|_| tree.is_directory());
        let mut inventory = Self { tree, selection, root, archives: HashMap::new(), fat: HashMap::new() };
        for archive in packed.iter().flat_map(|binary| &binary.archives) {
            inventory.archives.extend(inventory.inside(&archive.path).map(|path| (path, archive.clone())));
        }
        for file in files {
            let path = &file.entry.path;
            if let Some(region) = file.content.hip_section() {
                let code = region.bundles.iter().flat_map(Bundle::device_entries);
                let code = code.map(|(target, entry)| (target, entry.size())).collect();
                let build_id = file.content.host().and_then(|host| host.facts.build_id.as_ref());
                inventory.fat.insert(path, FatCopy { wrappers: region.wrappers.len(), build_id, code });
            } else if file.entry.kind == EntryKind::File
                && is_in_archive_directory(path)
                && file.name().ends_with(EXTENSION)
            {
                inventory.archives.extend(loader.open(&file.path()).ok().map(|archive| (path.clone(), archive)));
            }
        }
        inventory
    }

    fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(path.strip_prefix(self.root.as_ref()?).ok()?.to_owned())
    }

    /// Returns the archives and restore records that can be removed, as paths from the root.
    ///
    /// `still_packed` holds the kernel names of the binaries that stay packed. An archive is kept if it has code for
    /// one of those binaries, or for a binary that is not in the tree.
    pub fn unneeded(&self, unpacked: &[&BinaryToUnpack<'_>], still_packed: &HashSet<&str>) -> HashSet<PathBuf> {
        // A directory that we have no permission to read could hold a hard link to any of the packed binaries.
        if !self.tree.unreadable.is_empty() {
            return HashSet::new();
        }
        let mut served = HashSet::new();
        for binary in unpacked {
            let name = binary.packed.marker.kernel_name.as_str();
            served.extend(binary.archives.iter().map(|archive| (Arc::as_ptr(archive), name)));
        }
        let is_used: HashSet<_> = served.iter().map(|(archive, _)| *archive).collect();
        let mut unneeded = HashSet::new();
        for (path, archive) in &self.archives {
            let metadata = LazyCell::new(|| archive.metadata().unwrap_or_default());
            let mut fat_again = BTreeSet::new();
            let is_done = |entry: &'_ IndexEntry| {
                let (name, _) = marker::split_key(&entry.key);
                if still_packed.contains(name) {
                    return false;
                }
                if served.contains(&(Arc::as_ptr(archive), name)) {
                    return true;
                }
                fat_again.insert(name.to_owned());
                // In an artifact, a kernel name starts with a prefix that is no longer in the path once installed.
                let noted = metadata.get(&(entry.key.to_string(), entry.arch.clone()));
                let installed =
                    noted.and_then(|noted| name.strip_prefix(noted["source_prefix"].as_str()?)?.strip_prefix('/'));
                let base = path.ancestors().nth(2).unwrap_or(Path::new(""));
                let fat = self.fat.get(&*base.join(installed.unwrap_or(name)));
                fat.is_some_and(|fat| self.stands_for(fat, entry, archive.facts(name)))
            };
            let is_relevant = !archive.entries().is_empty() || is_used.contains(&Arc::as_ptr(archive));
            if is_relevant && archive.entries().iter().all(is_done) {
                unneeded.insert(path.clone());
                unneeded.extend(fat_again.iter().map(|name| record_of(name, path, archive)));
            }
        }
        unneeded.extend(unpacked.iter().filter_map(|binary| self.inside(binary.record.as_ref()?)));
        unneeded
    }

    /// Whether `fat` makes an archive entry redundant. It must be the binary that the entry was made from, and it must
    /// contain the entry's code unless the selected GPUs do not need that code.
    fn stands_for(&self, fat: &FatCopy<'_>, entry: &IndexEntry, facts: Option<&BinaryFacts>) -> bool {
        let fits =
            |facts: &BinaryFacts| facts.wrappers as usize == fat.wrappers && facts.build_id.as_ref() == fat.build_id;
        let Some(target) = Target::parse(entry.alias_of.as_ref().unwrap_or(&entry.arch)) else { return false };
        let has_code = entry.size.is_some_and(|size| fat.code.contains(&(&target, size)));
        facts.is_none_or(fits) && (has_code || !self.selection.keeps(&target))
    }
}

/// Returns the path where `pack` put the restore record of the binary with this kernel name, given that it wrote the
/// binary's archive at `path`.
fn record_of(kernel_name: &str, path: &Path, archive: &ArchiveFile) -> PathBuf {
    let name = files::name_of(path);
    let group = format!("{}_", archive.group);
    let pattern = if name.starts_with(&group) { format!("{group}{PLACEHOLDER}{EXTENSION}") } else { name };
    let record = restore::path_for(&Marker::for_binary(kernel_name, &pattern));
    path.with_file_name(record.file_name().unwrap_or_default())
}
