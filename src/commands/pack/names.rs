//! Chooses the file names of archives, and the search paths that markers use to find them.

use std::path::PathBuf;

use crate::base::error::{Result, ensure};
use crate::formats::kpack::archive::EXTENSION;
use crate::formats::kpack::marker::{ARCHIVE_DIRECTORY, Marker, PLACEHOLDER};
use crate::gpu::Target;
use crate::job::Options;
use crate::rewrite::ArchiveLabel;
use crate::scan::ScannedFile;
use crate::system::files::Tree;

pub struct ArchiveNames {
    pub group: String,
    /// If a family is set, all code goes into one archive. Otherwise each processor gets its own archive.
    pub family: Option<String>,
}

fn is_allowed(c: char) -> bool {
    c.is_alphanumeric() || "._-+".contains(c)
}

/// Checks a name that becomes part of a file name and of a marker.
pub fn check_label(label: &str) -> Result<()> {
    let usable = (1..=100).contains(&label.len()) && label.chars().all(is_allowed);
    ensure!(
        usable,
        InvalidArgument,
        "'{label}' cannot be part of a file name: use up to 100 letters, digits and . _ - +"
    );
    Ok(())
}

impl ArchiveNames {
    pub fn new<'a>(tree: &Tree, files: impl Iterator<Item = &'a ScannedFile<'a>>, options: &Options) -> Result<Self> {
        for label in options.group.iter().chain(&options.family) {
            check_label(label)?;
        }
        let group = options.group.clone().unwrap_or_else(|| default_group(tree, files));
        Ok(Self { group, family: options.family.clone() })
    }

    /// Returns the file name of a processor's archive. Passing `PLACEHOLDER` gives the pattern that markers use.
    fn file_name(&self, processor: &str) -> String {
        match &self.family {
            Some(family) => format!("{}-{family}{EXTENSION}", self.group),
            None => format!("{}_{processor}{EXTENSION}", self.group),
        }
    }

    /// The path of a processor's archive from the root of the tree.
    pub fn archive_for(&self, processor: &str) -> String {
        format!("{ARCHIVE_DIRECTORY}/{}", self.file_name(processor))
    }

    /// If this run's markers could lead to an archive with this file name, returns its path from the root of the tree.
    pub fn claims(&self, file_name: &str) -> Option<PathBuf> {
        let target = file_name.strip_prefix(&format!("{}_", self.group)).and_then(|rest| rest.strip_suffix(EXTENSION));
        let target = target.filter(|target| Target::parse(target).is_some()).unwrap_or_default();
        (file_name == self.file_name(target)).then(|| [ARCHIVE_DIRECTORY, file_name].iter().collect())
    }

    pub fn label(&self, processor: &str, listed: &[String]) -> ArchiveLabel {
        let family = self.family.as_deref().unwrap_or(processor).to_owned();
        ArchiveLabel { path: self.archive_for(processor), group: self.group.clone(), family, listed: listed.to_vec() }
    }

    pub fn marker_at(&self, path: &str) -> Marker {
        Marker::for_binary(path, &self.file_name(PLACEHOLDER))
    }
}

/// Makes a group name from the tree's name and a hash of the paths of its HIP binaries.
///
/// The hash lets two trees that are both called `usr` be overlaid without their archives clashing. Binaries that are
/// already packed are hashed too, so that a second run arrives at the same name.
fn default_group<'a>(tree: &Tree, files: impl Iterator<Item = &'a ScannedFile<'a>>) -> String {
    let mut digest = blake3::Hasher::new();
    for file in files.filter(|file| file.content.hip_section().is_some() || file.content.packed().is_some()) {
        digest.update(file.entry.name().as_bytes()).update(b"\0");
    }
    let name = tree.name();
    let name = name.to_string_lossy();
    let name: String =
        name.trim_start_matches('.').chars().take(40).map(|c| if is_allowed(c) { c } else { '-' }).collect();
    format!("{name}-{}", &digest.finalize().to_hex()[..8])
}
