//! Room for the members of containers.

use std::path::{Path, PathBuf};

use super::staging;
use crate::base::error::Result;

/// A temporary directory, by a path with no symlink in it.
pub struct ScratchDirectory {
    pub root: PathBuf,
    _directory: tempfile::TempDir,
}

impl ScratchDirectory {
    pub fn new(within: Option<&Path>) -> Result<Self> {
        let directory = staging::scratch_in(&within.map_or_else(std::env::temp_dir, Path::to_owned))?;
        Ok(Self { root: directory.path().canonicalize()?, _directory: directory })
    }
}
