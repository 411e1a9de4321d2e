//! Python wheels as input. A wheel is laid out as a temporary tree, and the commands for trees do the work.

mod code;

mod metadata;
mod slim;
mod split;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

#[cfg(any(test, feature = "internals"))]
pub use metadata::Identity;
pub use slim::slim;
pub use split::{SplitOptions, split};

use crate::base::error::Result;
use crate::containers::wheel::layout::{Scratch, Wheel};
use crate::gpu::Selection;
use crate::ops::inspect::{Report, Request};
use crate::ops::verify;
use crate::system::files;
use crate::system::workers::Workers;

/// Any zip file counts, so that one that is not a wheel gets a message that says so.
pub fn is_wheel(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"PK\x03\x04"
}

/// The wheels of a directory that has some, and no subdirectory.
pub fn wheels_in(directory: &Path) -> Option<Vec<PathBuf>> {
    let mut paths = files::children(directory).ok()?;
    let is_flat = !paths.iter().any(|path| path.is_dir());
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "whl"));

    Some(paths).filter(|paths| is_flat && !paths.is_empty())
}

/// Takes a wheel, whose sizes are then those of its installed files, or any other input.
pub fn inspect_any(report: &mut Report, path: &Path, request: &Request, workers: &Workers<'_>) -> Result<()> {
    if !is_wheel(path) {
        return report.add(path, request, workers);
    }
    let scratch = Scratch::new(None)?;
    Wheel::open(path)?.lay_out(&scratch.root, false, workers)?;
    let files = report.files.len();
    let errors = report.errors.len();
    let added = report.add(&scratch.root, request, workers);
    for file in &mut report.files[files..] {
        file.input = path.display().to_string();
        for archive in file.marker.iter_mut().flat_map(|marker| &mut marker.archives) {
            let real = std::path::absolute(&*archive)?;
            *archive = path.join(real.strip_prefix(&scratch.root).unwrap_or(&real)).display().to_string();
        }
    }
    report.errors[errors..].iter_mut().for_each(|error| *error = error.clone().relocated(&scratch.root, path));
    added.map_err(|error| error.relocated(&scratch.root, path))
}

/// Verifies the tree that installing all these wheels would give.
pub fn verify(paths: &[PathBuf], selection: &Selection, workers: &Workers<'_>) -> Result<verify::Report> {
    let scratch = Scratch::new(None)?;
    let mut packages = HashSet::new();
    for path in paths {
        let wheel = Wheel::open(path)?;
        // A variant wheel is its host wheel again.
        let package = wheel
            .members
            .iter()
            .find(|member| member.name.ends_with(".dist-info/WHEEL"))
            .map(|member| member.name.clone());
        if packages.insert(package) {
            wheel.lay_out(&scratch.root, false, workers)?;
        }
    }
    let mut report =
        verify::verify(&scratch.root, selection, workers).map_err(|error| error.relocated(&scratch.root, &paths[0]))?;
    let root = scratch.root.display().to_string();
    for finding in &mut report.findings {
        let installed = |path: &mut String| {
            *path = path.strip_prefix(&root).map_or(&**path, |rest| rest.get(1..).unwrap_or(".")).to_owned()
        };
        finding.tried.iter_mut().chain([&mut finding.path]).for_each(installed);
        if finding.code == "missing-archive" {
            finding.hint("its device wheel is not among those named");
        }
    }
    Ok(report)
}
