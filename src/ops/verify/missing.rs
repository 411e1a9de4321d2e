//! Reports archives that are not there, with the likeliest cause.

use std::path::{Path, PathBuf};

use super::finding::Findings;
use super::resolve::PackedBinary;
use crate::formats::kpack::marker::PLACEHOLDER;
use crate::gpu::{Target, list};
use crate::runtime::loader;
use crate::system::files::Tree;

/// For some GPUs, each with the paths that were tried.
pub fn report(tree: &Tree, binary: &PackedBinary, absent: &[(&Target, Vec<PathBuf>)], findings: &mut Findings) {
    let mut tried = Vec::new();
    for path in absent.iter().flat_map(|(_, paths)| paths) {
        if !tried.contains(path) {
            tried.push(path.clone());
        }
    }
    add(tree, binary, &list(absent.iter().map(|(gpu, _)| gpu)), &tried, findings);
}

pub fn report_all(tree: &Tree, binary: &PackedBinary, findings: &mut Findings) {
    add(tree, binary, "any GPU", &loader::expand(&binary.marker, &binary.path, &[PLACEHOLDER.to_owned()]), findings);
}

fn add(tree: &Tree, binary: &PackedBinary, gpus: &str, tried: &[PathBuf], findings: &mut Findings) {
    let directory = tried.first().and_then(|path| path.parent()).unwrap_or(Path::new(""));
    // A kernel name ends with the path that the binary had in its own tree. Its file may be renamed, but not moved.
    let place = directory.parent().and_then(|root| binary.path.parent()?.strip_prefix(root).ok());
    let is_at_home = place
        .is_some_and(|place| Path::new(&binary.marker.kernel_name).parent().is_some_and(|home| home.ends_with(place)));
    let is_outside = tree.is_directory() && tree.root.canonicalize().is_ok_and(|root| !directory.starts_with(root));
    let cause = match () {
        _ if !binary.archives.is_empty() => {
            format!("the device package for {gpus} is not installed, or the tree was packed without it")
        }
        _ if !is_at_home || is_outside && !directory.is_dir() => format!(
            "it was packed as {}, and has been copied or hard-linked from another tree; a symlink to it would work",
            binary.marker.kernel_name
        ),
        _ if directory.is_dir() => "no device package is installed for it, or --arch left it no code".to_owned(),
        _ => "the hidden .kpack directory was not copied (`cp -r tree/*` skips it), or no device package is installed"
            .to_owned(),
    };
    let fault = findings.fault("missing-archive", format!("no archive for {gpus}")).hint(cause);
    fault.tried = tried.iter().map(|path| loader::shown(path).display().to_string()).collect();
}
