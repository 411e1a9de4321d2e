//! A file that holds files.

use std::path::Path;

use super::changes::Changes;
use crate::base::error::Result;
use crate::system::files::NewFile;
use crate::system::workers::Workers;

/// Commands never read a container. It is laid out as a temporary tree, they work on that, and it is rebuilt.
pub trait Container: Sync {
    /// Creates each member below `root`. One that cannot hold device code may be an empty file of the right size.
    fn lay_out(&self, root: &Path, workers: &Workers<'_>) -> Result<()>;

    /// Writes the container anew into `file`. Rewritten members come from below `root`, and the rest stay as they are.
    fn rebuild(&self, root: &Path, changes: &Changes, file: NewFile, workers: &Workers<'_>) -> Result<NewFile>;

    /// Whether it has a signature, which a change breaks.
    fn is_signed(&self) -> bool;
}
