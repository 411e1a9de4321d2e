//! What `install` and `uninstall` are asked to do, and what they report.

use std::path::PathBuf;

use serde::Serialize;

use crate::containers::receipt::Fat;
use crate::formats::hip::Release;
use crate::gpu::Selection;
use crate::job::Guard;

#[derive(Default)]
pub struct InstallOptions {
    pub prefix: PathBuf,
    pub selection: Selection,
    /// With none, each component is installed as it was before.
    pub fat: Option<Fat>,
    pub allows_unchecked: bool,
    pub force: bool,
    pub allow: Vec<Guard>,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct InstallOutcome {
    pub dry_run: bool,
    pub parts: Vec<PartOutcome>,
    /// The names of the artifacts that are for other GPUs.
    pub skipped: Vec<String>,
    pub written: usize,
    pub removed: usize,
    /// The files that were left alone because the user added or changed them.
    pub kept: Vec<String>,
    pub warnings: Vec<String>,
    /// With `--compress`: the oldest HIP that reads what was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_hip: Option<Release>,
}

/// What becomes of one artifact, tarball or tree.
#[derive(Serialize)]
pub struct PartOutcome {
    pub name: String,
    /// The part's size as it is stored at its source, or for `uninstall` as it was installed.
    pub size: Option<u64>,
    /// `install`, `update`, `unchanged` or `remove`.
    pub action: &'static str,
}
