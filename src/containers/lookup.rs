//! Lets the loader's search run among a container's members.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::base::error::{Result, error};
use crate::runtime::loader::{FileSystem, Loader};
use crate::system::files::{Entry, EntryKind, Tree, name_of};

pub fn loader_for(tree: &Tree) -> Loader {
    if !tree.holds_members {
        return Loader::default();
    }
    Loader::within(Box::new(Members(tree.subset(|entry| entry.has_content() || entry.kind == EntryKind::Symlink))))
}

/// The path by which the tree's loader knows an entry.
pub fn place_of(tree: &Tree, entry: &Entry) -> PathBuf {
    tree.root.join(&entry.path)
}

struct Members(Tree);

impl Members {
    fn file_at(&self, path: &Path) -> Option<&Entry> {
        self.0.entry(&self.0.resolve(path)?).filter(|entry| entry.has_content())
    }
}

impl FileSystem for Members {
    fn real(&self, path: &Path) -> Option<PathBuf> {
        Some(self.0.root.join(self.0.resolve(path)?))
    }

    fn names_in(&self, directory: &Path) -> Vec<String> {
        let Some(directory) = self.0.resolve(directory) else { return Vec::new() };
        let name = |entry: &Entry| Some(name_of(entry.path.strip_prefix(&directory).ok()?.iter().next()?.as_ref()));
        let mut names: Vec<_> = self.0.below(&directory).iter().filter_map(name).collect();
        names.dedup();
        names
    }

    fn is_file(&self, path: &Path) -> bool {
        self.file_at(path).is_some()
    }

    fn open(&self, path: &Path) -> Result<(File, PathBuf)> {
        let entry = self.file_at(path).ok_or_else(|| error!(NotFound, "there is no such member").in_file(path))?;
        Ok((self.0.open(entry)?, self.0.path_of(entry)))
    }
}
