//! The interface that each kind of manifest implements.

use super::changes::Changes;
use crate::base::error::Result;

pub trait FileManifest: Sync {
    /// Returns the files that the manifest lists, as paths from the root of the tree.
    fn files(&self) -> Vec<String>;

    /// Fails if the changes would make the manifest wrong and the manifest cannot be updated.
    fn check(&self, _changes: &Changes) -> Result<()> {
        Ok(())
    }

    /// Returns the manifest's new text, or `None` if the changes do not affect it.
    fn updated(&self, changes: &Changes) -> Option<Vec<u8>>;

    /// Returns a warning for the user if some part of the manifest cannot be updated.
    fn complaint(&self) -> Option<String> {
        None
    }

    /// Returns the command that empties the package manager's cache, if that package manager installs files as hard
    /// links into its cache.
    fn cache_command(&self) -> Option<&'static str> {
        None
    }
}
