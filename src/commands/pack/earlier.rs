//! Finds the archives that an earlier run left in the input tree, or in the directory that the output is merged into.
//!
//! `pack` writes these archives again, and carries over the code of the binaries that are already packed. Those
//! binaries thus lose no code, and the archives keep no stale code.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::hosts::PackFile;
use super::names::ArchiveNames;
use crate::base::error::{Result, error};
use crate::containers::ReadOptions;
use crate::formats::kpack::archive::EXTENSION;
use crate::formats::kpack::marker::{self, ARCHIVE_DIRECTORY};
use crate::runtime::loader::ArchiveFile;
use crate::scan::{self, ScannedFile};
use crate::system::files::{self, EntryKind, Output, Tree};
use crate::system::workers::Workers;

pub struct EarlierArchive {
    /// The archive's path from the root of the tree, or of the output.
    pub path: PathBuf,
    pub file: Arc<ArchiveFile>,
    pub is_in_output: bool,
    /// The kernel names of the binaries that this run replaces. This archive's code for them is out of date.
    pub replaced: Arc<HashSet<String>>,
}

/// Returns the existing archives of this run's group. The archives in the input come before those in the output.
pub fn find(
    tree: &Tree,
    files: &[PackFile<'_>],
    names: &ArchiveNames,
    in_place: bool,
    output: &Output<'_>,
    workers: &Workers<'_>,
) -> Result<Vec<EarlierArchive>> {
    let new = Arc::new(new_kernel_names(files));
    let writes_archives = !new.is_empty() || names.family.is_some();
    let mut archives = Vec::new();
    if writes_archives && (tree.is_directory() || in_place) {
        for path in claimed(&tree.root, names)? {
            archives.push(EarlierArchive::open(&tree.root, path, false, &new)?);
        }
        if tree.root.join(ARCHIVE_DIRECTORY).exists() {
            check_keys_are_free(files.iter().map(|file| file.result.file), &new, names)?;
        }
        if !tree.is_directory() && loses_code(&archives) {
            let directory = tree.root.join(".");
            let siblings = files::children(&directory)?.into_iter().filter_map(|path| Some(path.file_name()?.into()));
            check_others(&Tree::of_paths(&directory, siblings)?, tree, &new, names, workers)?;
        }
    }
    let Some(merged) = output.shared_directory() else { return Ok(archives) };
    if writes_archives {
        // An input binary that is already packed also replaces the output's binary of the same name, provided that the
        // input's archives have its code.
        let brought = archives.iter().flat_map(|archive| kernel_names(&archive.file)).map(str::to_owned);
        let replaced = Arc::new(new.iter().cloned().chain(brought).collect());
        let first = archives.len();
        for path in claimed(merged, names)? {
            output.take_in(&path)?;
            archives.push(EarlierArchive::open(merged, path, true, &replaced)?);
        }
        if loses_code(&archives[first..]) {
            check_others(&Tree::read_allowed(merged)?, tree, &replaced, names, workers)?;
        }
    }
    check_copied_archives(tree, &archives, merged)?;
    Ok(archives)
}

impl EarlierArchive {
    fn open(root: &Path, path: PathBuf, is_in_output: bool, replaced: &Arc<HashSet<String>>) -> Result<Self> {
        let opened = ArchiveFile::open(&root.join(&path));
        let file = opened.map_err(|error| error.with_hint("restore it, or choose another --group"))?;
        Ok(Self { path, file: Arc::new(file), is_in_output, replaced: replaced.clone() })
    }
}

fn kernel_names(archive: &ArchiveFile) -> impl Iterator<Item = &str> {
    archive.entries().iter().map(|entry| marker::split_key(&entry.key).0)
}

/// Returns the existing archives that this run's markers can lead to, as paths from `root`.
fn claimed(root: &Path, names: &ArchiveNames) -> Result<Vec<PathBuf>> {
    let directory = root.join(ARCHIVE_DIRECTORY);
    let Ok(metadata) = fs::symlink_metadata(&directory) else { return Ok(Vec::new()) };
    if !metadata.is_dir() {
        return Err(error!(Refused, "archives go here, but this is not a directory").in_file(&directory));
    }
    Ok(files::children(&directory)?.iter().filter_map(|path| names.claims(&files::name_of(path))).collect())
}

fn loses_code(archives: &[EarlierArchive]) -> bool {
    archives.iter().any(|archive| kernel_names(&archive.file).any(|name| archive.replaced.contains(name)))
}

/// Fails if a file in `others` that the input does not replace would be left with another binary's code. That happens
/// to a copy or a hard link of a packed binary whose kernel name is in `replaced`.
fn check_others(
    others: &Tree,
    input: &Tree,
    replaced: &HashSet<String>,
    names: &ArchiveNames,
    workers: &Workers<'_>,
) -> Result<()> {
    let staying = others.subset(|entry| input.entry(&entry.path).is_none());
    check_keys_are_free(scan::scan(&staying, ReadOptions::BINARIES, workers)?.iter(), replaced, names)
}

/// Fails if an input archive that is copied unchanged would overwrite an archive in `merged` that other binaries need.
fn check_copied_archives(tree: &Tree, rewritten: &[EarlierArchive], merged: &Path) -> Result<()> {
    for entry in tree.entries.iter().filter(|entry| entry.kind == EntryKind::File && entry.name().ends_with(EXTENSION))
    {
        if rewritten.iter().any(|archive| archive.path == entry.path) {
            continue;
        }
        let Ok(old) = ArchiveFile::open(&merged.join(&entry.path)) else { continue };
        let new = ArchiveFile::open(&tree.path_of(entry))?;
        let kept: HashSet<_> = kernel_names(&new).collect();
        let is_lost = |name: &&str| !kept.contains(name) && tree.entry(Path::new(name)).is_none();
        if let Some(name) = kernel_names(&old).find(is_lost) {
            let lost = error!(Refused, "it has the code of {name}, and the input's archive of that name does not");
            return Err(lost.with_hint("unpack the input first, or pack it with another --group").in_file(&old.path));
        }
    }
    Ok(())
}

/// The kernel names of the binaries that this run packs.
fn new_kernel_names(files: &[PackFile<'_>]) -> HashSet<String> {
    files.iter().filter_map(PackFile::packed).map(|(_, marker)| marker.kernel_name.clone()).collect()
}

/// Fails if a packed file has a kernel name that this run gives to another binary. A packed library keeps its old keys
/// when it is renamed, so a new library at the old path must not take those keys over.
fn check_keys_are_free<'a>(
    files: impl Iterator<Item = &'a ScannedFile<'a>>,
    new: &HashSet<String>,
    names: &ArchiveNames,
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
