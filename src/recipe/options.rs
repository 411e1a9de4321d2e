//! What the caller of a build may choose.

use std::path::{Path, PathBuf};

use super::format::InstallMethod;
use crate::gpu::Selection;

#[derive(Default)]
pub struct BuildOptions {
    pub selection: Selection,
    pub platforms: Vec<String>,
    pub variants: Vec<String>,
    pub targets: Vec<String>,
    /// Other values for the recipe's variables.
    pub settings: Vec<(String, String)>,
    pub sanitizers: String,
    pub rocm: Option<PathBuf>,
    pub python: Option<String>,
    pub method: Option<InstallMethod>,
    pub venv: Option<PathBuf>,
    pub break_system_packages: bool,
    pub build_directory: Option<PathBuf>,
    pub is_temporary: bool,
    pub output: Option<PathBuf>,
    pub prefix: Option<PathBuf>,
    pub jobs: usize,
    pub force: bool,
    pub dry_run: bool,
    pub verbose: bool,
}

impl BuildOptions {
    /// Whether the build hands its one output to the caller as bytes, and writes no file.
    pub fn is_piped(&self) -> bool {
        self.output.as_deref() == Some(Path::new("-"))
    }
}
