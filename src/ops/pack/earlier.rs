//! The archives that an earlier run left in the tree. They are written anew, with the code of the binaries that are
//! packed already, so a half-packed tree loses nothing and keeps nothing stale.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use super::hosts::File;
use super::names::Names;
use crate::base::error::{Result, error};
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::ops::scan::{self, Scanned, Scope};
use crate::runtime::loader::ArchiveFile;
use crate::system::files::{self, Tree};
use crate::system::workers::Workers;

pub struct EarlierArchive {
    /// The archive's path from the root of the tree.
    pub path: PathBuf,
    pub file: Arc<ArchiveFile>,
}

/// The archives of this run's group.
pub fn find(
    tree: &Tree,
    files: &[File<'_>],
    names: &Names,
    in_place: bool,
    workers: &Workers<'_>,
) -> Result<Vec<EarlierArchive>> {
    let new = new_kernel_names(files);
    let writes_archives = !new.is_empty() || names.family.is_some();
    if !writes_archives || !(tree.is_directory() || in_place) {
        return Ok(Vec::new());
    }
    let directory = tree.root.join(ARCHIVE_DIRECTORY);
    let Ok(metadata) = fs::symlink_metadata(&directory) else { return Ok(Vec::new()) };
    if !metadata.is_dir() {
        return Err(error!(Refused, "archives go here, but this is not a directory").in_file(&directory));
    }
    let mut archives = Vec::new();
    for path in files::children(&directory)?.iter().filter_map(|path| names.claims(&files::name_of(path))) {
        let opened = ArchiveFile::open(&tree.root.join(&path));
        let file = opened.map_err(|error| error.with_hint("restore it, or choose another --group"))?;
        archives.push(EarlierArchive { path, file: Arc::new(file) });
    }
    check_keys_are_free(files.iter().map(|file| file.decision.file), &new, names)?;
    let is_replaced = |archive: &EarlierArchive| {
        new.iter().any(|name| archive.file.entries_from(&format!("{name}#")).next().is_some())
    };
    if !tree.is_directory() && archives.iter().any(is_replaced) {
        let neighbours = Tree::read(&tree.root.join("."))?.subset(|entry| entry.path.iter().count() == 1);
        check_keys_are_free(scan::scan(&neighbours, Scope::BINARIES, workers)?.iter(), &new, names)?;
    }
    Ok(archives)
}

/// The kernel names of the binaries that this run packs.
pub fn new_kernel_names(files: &[File<'_>]) -> HashSet<String> {
    files.iter().filter_map(File::packed).map(|(_, marker)| marker.kernel_name.clone()).collect()
}

/// A packed library that was renamed still has its old key. A new library at the old path must not take that over.
fn check_keys_are_free<'a>(
    files: impl Iterator<Item = &'a Scanned<'a>>,
    new: &HashSet<String>,
    names: &Names,
) -> Result<()> {
    for file in files {
        if let Some(packed) = file.content.packed()
            && new.contains(&packed.marker.kernel_name)
            && packed.marker.search_paths.starts_with(&names.marker_at(&packed.marker.kernel_name).search_paths)
        {
            let taken =
                error!(Refused, "it was packed as {}, and would get that file's code", packed.marker.kernel_name);
            return Err(taken.with_hint("choose another --group").in_file(&file.path()));
        }
    }
    Ok(())
}
