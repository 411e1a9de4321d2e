//! What each kind of manifest must do.

use super::changes::Changes;
use crate::base::error::Result;

pub trait FileManifest: Sync {
    /// The files that it lists, by their paths from the root of the tree.
    fn files(&self) -> Vec<String>;

    /// Fails if the changes would make it untrue, and it cannot be updated.
    fn check(&self, _changes: &Changes) -> Result<()> {
        Ok(())
    }

    /// The manifest's new text. `None` if the changes leave it as it is.
    fn updated(&self, changes: &Changes) -> Option<Vec<u8>>;

    /// What the user should know about a part of it that cannot be updated.
    fn complaint(&self) -> Option<String> {
        None
    }

    /// The command that empties the package manager's cache, if installed files are hard links into that.
    fn cache_command(&self) -> Option<&'static str> {
        None
    }
}
