//! Reads the name and the manifest of an artifact.
//!
//! An artifact is a directory that TheRock, ROCm's build system, makes for one component and one target. Its manifest
//! lists its prefixes, which are the subdirectories that get installed.

use std::path::{Path, PathBuf};

use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::relative_path::RelativePath;
use crate::system::files;

/// The file that makes a directory one of TheRock's artifacts.
pub const MANIFEST: &str = "artifact_manifest.txt";
/// The target in the name of an artifact that has no device code.
pub const GENERIC: &str = "generic";

/// A subdirectory of an artifact that is the root of an install tree.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ArtifactPrefix {
    /// The prefix as the manifest spells it.
    pub text: String,
    pub path: PathBuf,
}

pub fn read_manifest(artifact: &Path) -> Result<Vec<ArtifactPrefix>> {
    let path = artifact.join(MANIFEST);
    parse_manifest(&files::read_text(&path)?).in_file(path)
}

pub fn parse_manifest(text: &str) -> Result<Vec<ArtifactPrefix>> {
    let mut prefixes = Vec::new();
    for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()) {
        let path = RelativePath::from_any_system(line);
        let path = path.ok_or_else(|| error!(Malformed, "the prefix '{line}' is outside the artifact"))?;
        ensure!(prefixes.len() < limits::PREFIXES, Malformed, "it has more than {} prefixes", limits::PREFIXES);
        prefixes.push(ArtifactPrefix { text: line.to_owned(), path: path.into() });
    }
    Ok(prefixes)
}

pub fn manifest_text<'a>(prefixes: impl IntoIterator<Item = &'a ArtifactPrefix>) -> Vec<u8> {
    let mut text = String::new();
    for prefix in prefixes {
        text.push_str(&prefix.text);
        text.push('\n');
    }
    text.into_bytes()
}

/// Splits an artifact's name into its component and its target: `blas_lib_gfx942` gives `blas_lib` and `gfx942`. The
/// target does not always follow the last underscore, because a sub-family such as `gfx12_0` contains one.
pub fn split_name(name: &str) -> Option<(&str, &str)> {
    if let Some((component, GENERIC)) = name.rsplit_once('_') {
        return Some((component, GENERIC));
    }
    let at = name.rfind("_gfx")?;
    Some((&name[..at], &name[at + 1..]))
}
