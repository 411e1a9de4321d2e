//! Layouts whose blobs are symlinks into a store elsewhere, as Bazel and caches make them.
//!
//! A copy of such a link would lead nowhere, or back to the input. So each link on the way to a file of an image stands
//! for what it leads to. The rest of the store belongs to other images, and is neither copied nor changed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::catalog::Catalog;
use super::files::{DOCKER_LIST, Files, INDEX, LAYOUT, REPOSITORIES};
use crate::base::error::{Result, error};
use crate::base::relative_path::RelativePath;
use crate::system::files::{Entry, EntryKind, Tree};

/// Puts the files and directories that the images need in the place of the symlinks that lead to them.
pub fn follow_links(tree: &mut Tree) {
    if tree.entries.iter().all(|entry| entry.kind != EntryKind::Symlink) {
        return;
    }
    // Damage is reported when the image is opened.
    let Ok(catalog) = Catalog::read(&Files::Directory(Box::new(tree.clone())), &tree.path) else { return };
    let names = catalog.all_files().into_iter().chain([LAYOUT, INDEX, DOCKER_LIST, REPOSITORIES].map(String::from));
    let mut paths = BTreeSet::new();
    for path in names.filter_map(|name| RelativePath::new(&name)) {
        paths.extend(path.ancestors().filter(|path| *path != "").map(Path::to_owned));
    }
    let follow = |path: PathBuf| {
        let metadata = fs::metadata(tree.root.join(&path)).ok()?;
        let kind =
            if metadata.is_dir() { EntryKind::Directory } else { metadata.is_file().then_some(EntryKind::File)? };
        Some(Entry { path, kind, metadata, member: None })
    };
    paths.retain(|path| tree.entry(path).is_none_or(|entry| entry.kind == EntryKind::Symlink));
    let mut entries: Vec<_> = paths.into_iter().filter_map(follow).collect();
    // The sort is stable, so of two entries with one path, the followed one stays.
    entries.append(&mut tree.entries);
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    entries.dedup_by(|later, first| later.path == first.path);
    tree.entries = entries;
}

/// Other layouts may need the blobs in a directory that this one only links to.
pub fn refuse_linked_directory(tree: &Tree) -> Result<()> {
    let is_linked = |entry: &&Entry| entry.kind == EntryKind::Directory && tree.path_of(entry).is_symlink();
    let Some(linked) = tree.entries.iter().find(is_linked) else { return Ok(()) };
    let refused =
        error!(Refused, "it is a symlink to a directory that other images may share, so kpack does not change it");
    Err(refused.with_hint("write a new layout with -o").in_file(&tree.path_of(linked)))
}
