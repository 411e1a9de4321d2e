//! What the caller asks of `split-wheel`.

use std::path::PathBuf;

use crate::gpu::database;
use crate::job::Options;

#[derive(Default)]
pub struct WheelSplitOptions {
    pub output: PathBuf,
    pub package_prefix: String,
    /// The directory of the wheel that is scanned, and that gets the archives.
    pub overlay_root: String,
    pub requirements: Vec<String>,
    pub handlers: Vec<String>,
    pub as_directories: bool,
    pub variant_label: Option<String>,
    pub scratch: Option<PathBuf>,
    /// `pack`'s layout: one archive for each processor, with entries for old loaders.
    pub old_loaders: bool,
    pub job: Options,
}

impl WheelSplitOptions {
    pub(super) fn root(&self) -> &str {
        self.overlay_root.trim_matches('/')
    }

    /// The target or family whose database a member is.
    pub(super) fn owner(&self, name: &str) -> Option<String> {
        database::base_owner(name.strip_prefix(self.root())?.strip_prefix('/')?, &self.handlers)
    }
}
