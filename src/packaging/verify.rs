//! `verify` on any input, as it will be once it is installed.

use std::path::{Path, PathBuf};

use super::{artifact, install};
use crate::base::error::{Result, error};
use crate::containers::Input;
use crate::containers::wheel::layout;
use crate::gpu::Selection;
use crate::ops::verify::{self, Report};
use crate::runtime::loader::Loader;
use crate::system::files::{ScratchDirectory, Tree};
use crate::system::workers::Workers;

/// Several paths must be wheels. With `as_artifacts`, each subdirectory counts as an artifact.
pub fn verify(paths: &[PathBuf], as_artifacts: bool, selection: &Selection, workers: &Workers<'_>) -> Result<Report> {
    let [path] = paths else {
        for path in paths {
            if !Input::open(path)?.is_container() {
                return Err(error!(InvalidArgument, "not a wheel; only wheels can be verified together").in_file(path));
            }
        }
        return verify_with_wheels(None, paths, selection, workers);
    };
    if as_artifacts && !path.is_dir() {
        return Err(error!(InvalidArgument, "not a directory of artifacts").in_file(path));
    }
    let input = Input::open_allowed(path)?;
    if as_artifacts || input.holds_artifacts() {
        return artifact::verify(&input.tree, selection, workers);
    }
    let wheels = input.wheels();
    if !wheels.is_empty() {
        return verify_with_wheels(input.loose_files().as_deref(), &wheels, selection, workers);
    }
    let report = verify::verify_tree(&input.tree, &Loader::default(), selection, workers)?;
    install::check_receipt(path, report, workers)
}

/// Verifies the tree that installing all the wheels would give, and the files that lie beside them.
fn verify_with_wheels(
    loose: Option<&Tree>,
    wheels: &[PathBuf],
    selection: &Selection,
    workers: &Workers<'_>,
) -> Result<Report> {
    let scratch = ScratchDirectory::new(None)?;
    layout::install_together(wheels, &scratch.root, workers)?;
    let installed = Tree::read(&scratch.root)?;
    let verified = verify::verify_trees(&installed, loose, &Loader::default(), selection, workers);
    let mut report = verified.map_err(|error| error.inside_container(&scratch.root, &wheels[0]))?;
    for finding in &mut report.findings {
        for path in finding.tried.iter_mut().chain([&mut finding.path]) {
            if let Ok(inside) = Path::new(path).strip_prefix(&scratch.root) {
                *path = if inside == "" { ".".to_owned() } else { inside.display().to_string() };
            }
        }
        if finding.code == "missing-archive" {
            finding.hint("its device wheel is not among those named");
        }
    }
    Ok(report)
}
