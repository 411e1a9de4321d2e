//! The split artifacts of several builds: `<shards>/<shard>/<artifact>/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::error::{InFile, Result};
use crate::containers::artifact::{ArtifactPrefix, MANIFEST, read_manifest, split_name};
use crate::system::files::{Entry, EntryKind, Tree};

pub struct Artifact<'a> {
    pub shard: String,
    /// The artifact's directory, relative to the directory of all shards.
    pub path: PathBuf,
    pub prefixes: Vec<ArtifactPrefix>,
    pub entries: &'a [Entry],
}

/// One component's artifacts by target. Each target has one from each shard that built it, in the order of their names.
pub type ByTarget<'a> = BTreeMap<String, Vec<Artifact<'a>>>;

/// The artifacts of all shards, by component.
pub type Collection<'a> = BTreeMap<String, ByTarget<'a>>;

pub fn collect(tree: &Tree) -> Result<Collection<'_>> {
    let mut collection = Collection::new();
    for entry in tree.entries.iter().filter(|entry| entry.kind == EntryKind::Directory) {
        let name = entry.name();
        let Some((shard, name)) = name.split_once('/') else { continue };
        if name.contains('/') || tree.entry(&entry.path.join(MANIFEST)).is_none() {
            continue;
        }
        let Some((component, target)) = split_name(name) else { continue };
        let artifact = Artifact {
            shard: shard.to_owned(),
            path: entry.path.clone(),
            prefixes: read_manifest(&tree.path_of(entry))?,
            entries: tree.below(&entry.path),
        };
        let by_target = collection.entry(component.to_owned()).or_default();
        by_target.entry(target.to_owned()).or_default().push(artifact);
    }
    Ok(collection)
}

impl<'a> Artifact<'a> {
    /// Each entry, with its path from the artifact's root.
    pub fn contents(&self) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        self.entries.iter().map(|entry| (entry.path.strip_prefix(&self.path).expect("it lies below"), entry))
    }

    /// The artifact's contents without its directories.
    pub fn files(&self) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        self.contents().filter(|(_, entry)| entry.kind != EntryKind::Directory)
    }

    /// Makes a path relative to the innermost prefix that holds it, if any does.
    pub fn within_prefix<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        if path == MANIFEST {
            return None;
        }
        let paths = self.prefixes.iter().filter_map(|prefix| path.strip_prefix(&prefix.path).ok());
        paths.min_by_key(|path| path.as_os_str().len())
    }

    pub fn paths_not_in(&self, other: &Self) -> Vec<&'a Path> {
        let theirs = BTreeMap::from_iter(other.files());
        self.files().map(|(path, _)| path).filter(|path| !theirs.contains_key(path)).collect()
    }

    /// The first path at which two artifacts differ.
    pub fn difference(&self, other: &Self, tree: &Tree) -> Result<Option<&'a Path>> {
        let ours = BTreeMap::from_iter(self.files());
        let mut theirs = BTreeMap::from_iter(other.files());
        for (path, entry) in ours {
            let Some(their_entry) = theirs.remove(path) else { return Ok(Some(path)) };
            if !are_equal(tree, entry, their_entry)? {
                return Ok(Some(path));
            }
        }
        Ok(theirs.into_keys().next())
    }
}

pub fn are_equal(tree: &Tree, a: &Entry, b: &Entry) -> Result<bool> {
    match (a.kind, b.kind) {
        (EntryKind::Symlink, EntryKind::Symlink) => Ok(link_text(tree, a)? == link_text(tree, b)?),
        (EntryKind::File, EntryKind::File) if a.size() == b.size() => Ok(digest(tree, a)? == digest(tree, b)?),
        _ => Ok(false),
    }
}

fn link_text(tree: &Tree, entry: &Entry) -> Result<PathBuf> {
    let path = tree.path_of(entry);
    path.read_link().in_file(&path)
}

fn digest(tree: &Tree, entry: &Entry) -> Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(tree.open(entry)?).in_file(tree.path_of(entry))?;
    Ok(hasher.finalize())
}
