//! The split artifacts of several builds: `<shards>/<shard>/<artifact>/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{MANIFEST, Prefix, read_manifest, split_name};
use crate::base::error::{InFile, Result};
use crate::system::files::{Entry, Kind, Tree};

pub struct Artifact<'a> {
    pub shard: String,
    /// From the root of the shards.
    pub path: PathBuf,
    pub prefixes: Vec<Prefix>,
    pub entries: &'a [Entry],
}

/// By component and then by target, each shard's artifact, in the order of the shards' names.
pub type Collection<'a> = BTreeMap<String, BTreeMap<String, Vec<Artifact<'a>>>>;

pub fn collect(tree: &Tree) -> Result<Collection<'_>> {
    let mut collection = Collection::new();
    for entry in tree.entries.iter().filter(|entry| entry.kind == Kind::Directory) {
        let name = entry.name();
        let Some((shard, name)) = name.split_once('/').filter(|(_, name)| !name.contains('/')) else { continue };
        if let Some((component, target)) = split_name(name).filter(|_| tree.entry(&entry.path.join(MANIFEST)).is_some())
        {
            let prefixes = read_manifest(&tree.path_of(entry))?;
            let artifact = Artifact {
                shard: shard.to_owned(),
                path: entry.path.clone(),
                prefixes,
                entries: tree.below(&entry.path),
            };
            collection.entry(component.to_owned()).or_default().entry(target.to_owned()).or_default().push(artifact);
        }
    }
    Ok(collection)
}

impl<'a> Artifact<'a> {
    /// Each entry, with its path from the artifact's root.
    pub fn contents(&self) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        self.entries.iter().map(|entry| (entry.path.strip_prefix(&self.path).expect("it lies below"), entry))
    }

    /// The path from its prefix, if it lies in one.
    pub fn within_prefix<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        self.prefixes
            .iter()
            .filter_map(|prefix| path.strip_prefix(&prefix.path).ok())
            .min_by_key(|rest| rest.as_os_str().len())
            .filter(|_| path != MANIFEST)
    }

    /// The first path at which two artifacts differ.
    pub fn difference(&self, other: &Self, tree: &Tree) -> Result<Option<&'a Path>> {
        let files = |artifact: &Self| {
            BTreeMap::from_iter(artifact.contents().filter(|(_, entry)| entry.kind != Kind::Directory))
        };
        let ours = files(self);
        let mut theirs = files(other);
        for (path, entry) in ours {
            if !theirs.remove(path).map_or(Ok(false), |twin| are_equal(tree, entry, twin))? {
                return Ok(Some(path));
            }
        }
        Ok(theirs.into_keys().next())
    }
}

pub fn are_equal(tree: &Tree, a: &Entry, b: &Entry) -> Result<bool> {
    let link = |entry| tree.path_of(entry).read_link().in_file(tree.path_of(entry));
    match (a.kind, b.kind) {
        (Kind::Symlink, Kind::Symlink) => Ok(link(a)? == link(b)?),
        (Kind::File, Kind::File) if a.size() == b.size() => {
            let digest = |entry: &Entry| -> Result<_> {
                Ok(blake3::Hasher::new().update_reader(tree.open(entry)?).in_file(tree.path_of(entry))?.finalize())
            };
            Ok(digest(a)? == digest(b)?)
        }
        _ => Ok(false),
    }
}
