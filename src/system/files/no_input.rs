//! The input of a file that is made from no other file, such as a report or a profile.

use std::path::Path;

use super::{Output, ScratchDirectory, Siblings, Tree};
use crate::base::error::Result;

/// An empty tree. Its output may lie anywhere, and no change to another file can make it stale.
pub struct NoInput {
    tree: Tree,
    _directory: ScratchDirectory,
}

impl NoInput {
    pub fn new() -> Result<Self> {
        let directory = ScratchDirectory::new(None)?;
        Ok(Self { tree: Tree::read(&directory.root)?, _directory: directory })
    }

    /// The output that is the one file `path`.
    pub fn output(&self, path: &Path, force: bool) -> Result<Output<'_>> {
        Output::file(&self.tree, path, force, false, &Siblings::default())
    }
}
