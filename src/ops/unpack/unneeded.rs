//! The archives and restore records that binaries no longer need once they are fat again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::binary::Binary;
use crate::formats::bundle::Bundle;
use crate::formats::kpack::archive::{EXTENSION, IndexEntry};
use crate::formats::kpack::marker::{self, ARCHIVE_DIRECTORY};
use crate::formats::kpack::restore;
use crate::gpu::{Selection, Target};
use crate::ops::scan::Scanned;
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::{Kind, Tree};

/// The archives of a tree, and the code that its binaries hold themselves.
pub struct Inventory<'a> {
    tree: &'a Tree,
    selection: &'a Selection,
    /// The tree's root, with no symlink in it. The tree of one file has no archives.
    root: Option<PathBuf>,
    /// By their paths from the root.
    archives: HashMap<PathBuf, Arc<ArchiveFile>>,
    /// The target and size of each code object of each fat binary. A run that was killed has left some fat again.
    fat: HashMap<&'a Path, HashSet<(&'a Target, u64)>>,
}

fn is_in_archive_directory(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with(ARCHIVE_DIRECTORY))
}

impl<'a> Inventory<'a> {
    pub fn new(
        tree: &'a Tree,
        files: &'a [Scanned<'a>],
        packed: &[&Binary<'_>],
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
                inventory.fat.insert(path, code.map(|(target, entry)| (target, entry.size())).collect());
            } else if file.entry.kind == Kind::File && is_in_archive_directory(path) && file.name().ends_with(EXTENSION)
            {
                inventory.archives.extend(loader.open(&file.path()).ok().map(|archive| (path.clone(), archive)));
            }
        }
        inventory
    }

    fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(path.strip_prefix(self.root.as_ref()?).ok()?.to_owned())
    }

    /// Gives paths from the root. `still_packed` has the kernel names of the binaries that stay packed. An archive that
    /// also has code for one of those, or for a binary that is not here, stays.
    pub fn unneeded(&self, unpacked: &[&Binary<'_>], still_packed: &HashSet<&str>) -> HashSet<PathBuf> {
        let mut served = HashSet::new();
        for binary in unpacked {
            let name = binary.packed.marker.kernel_name.as_str();
            served.extend(binary.archives.iter().map(|archive| (Arc::as_ptr(archive), name)));
        }
        let is_used: HashSet<_> = served.iter().map(|(archive, _)| *archive).collect();
        let mut unneeded = HashSet::new();
        let mut in_use = BTreeSet::new();
        for (path, archive) in &self.archives {
            let is_done = |entry: &IndexEntry| {
                let (name, _) = marker::split_key(&entry.key);
                !still_packed.contains(name)
                    && (served.contains(&(Arc::as_ptr(archive), name)) || self.is_in_fat_binary(entry, path))
            };
            let is_relevant = !archive.entries().is_empty() || is_used.contains(&Arc::as_ptr(archive));
            if is_relevant && archive.entries().iter().all(is_done) {
                unneeded.insert(path.clone());
            } else {
                in_use.extend(path.parent());
            }
        }
        // Without any archive beside it, a record restores nothing.
        let emptied: BTreeSet<_> = unneeded.iter().filter_map(|path| path.parent()).collect();
        let beside = emptied.difference(&in_use).flat_map(|directory| self.tree.below(directory));
        let orphans: Vec<_> =
            beside.map(|entry| entry.path.clone()).filter(|path| restore::is_record_path(path)).collect();
        unneeded.extend(orphans);
        unneeded.extend(unpacked.iter().filter_map(|binary| self.inside(binary.record.as_ref()?)));
        unneeded
    }

    /// Whether the binary that an entry was made from is fat, and holds that code or is not meant to.
    fn is_in_fat_binary(&self, entry: &IndexEntry, archive: &Path) -> bool {
        let base = archive.ancestors().nth(2).unwrap_or(Path::new(""));
        let (name, _) = marker::split_key(&entry.key);
        // In an artifact, names start with a prefix that installing takes away.
        let mut ends = std::iter::successors(Some(name), |name| Some(name.split_once('/')?.1));
        let Some(code) = ends.find_map(|end| self.fat.get(&*base.join(end))) else { return false };
        let Some(target) = Target::parse(entry.alias_of.as_ref().unwrap_or(&entry.arch)) else { return false };
        !self.selection.keeps(&target) || entry.size.is_some_and(|size| code.contains(&(&target, size)))
    }
}
