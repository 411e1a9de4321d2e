//! Reports missing archives, with a hint about the likeliest cause.

use std::path::{Path, PathBuf};

use super::finding::{Findings, shown_missing};
use super::packed::PackedBinary;
use crate::formats::kpack::marker::PLACEHOLDER;
use crate::gpu::{Target, list};
use crate::runtime::loader::Loader;
use crate::system::files::Tree;

/// Reports that the GPUs in `absent` have no archive. Each GPU comes with the paths that were tried for it.
pub fn report(tree: &Tree, binary: &PackedBinary, absent: &[(&Target, Vec<PathBuf>)], findings: &mut Findings) {
    let mut tried = Vec::new();
    for path in absent.iter().flat_map(|(_, paths)| paths) {
        if !tried.contains(path) {
            tried.push(path.clone());
        }
    }
    add(tree, binary, &Vec::from_iter(absent.iter().map(|(gpu, _)| *gpu)), &tried, findings);
}

/// Reports that the binary has no archive for any GPU.
pub fn report_all(tree: &Tree, loader: &Loader, binary: &PackedBinary, findings: &mut Findings) {
    let patterns = loader.paths.expand(&binary.marker, &binary.path, &[PLACEHOLDER.to_owned()]);
    add(tree, binary, &[], &patterns, findings);
}

fn add(tree: &Tree, binary: &PackedBinary, lacking: &[&Target], tried: &[PathBuf], findings: &mut Findings) {
    let gpus = &if lacking.is_empty() { "any GPU".to_owned() } else { list(lacking) };
    let directory = tried.first().and_then(|path| path.parent()).unwrap_or(Path::new(""));
    let cause = likeliest_cause(tree, binary, gpus, directory);
    let fault = findings.fault("missing-archive", format!("no archive for {gpus}")).hint(cause);
    fault.lacks_code_for(lacking.iter().copied());
    fault.tried = tried.iter().map(|path| shown_missing(tree, path)).collect();
}

/// Returns a hint about why the archive is missing. `directory` is where the loader first looked for it.
fn likeliest_cause(tree: &Tree, binary: &PackedBinary, gpus: &str, directory: &Path) -> String {
    let exists = match tree.resolve(directory).filter(|_| tree.holds_members) {
        Some(inside) => !tree.below(&inside).is_empty(),
        None => directory.is_dir(),
    };
    let is_outside = tree.is_directory()
        && !tree.holds_members
        && tree.root.canonicalize().is_ok_and(|root| !directory.starts_with(root));
    if !binary.archives.is_empty() {
        format!("the device package for {gpus} is not installed, or the tree was packed without it")
    } else if !is_where_it_was_packed(binary, directory) || (is_outside && !exists) {
        format!(
            "it was packed as {}, and has been copied or hard-linked from another tree; a symlink to it would work",
            binary.marker.kernel_name
        )
    } else if exists {
        "no device package is installed for it, or --arch left it no code".to_owned()
    } else {
        "the hidden .kpack directory was not copied (`cp -r tree/*` skips it), or no device package is installed"
            .to_owned()
    }
}

/// Whether the binary is still in the directory where it was packed, relative to its archives. The marker's kernel name
/// ends with the path that the binary had then. The file may have been renamed since, but not moved.
fn is_where_it_was_packed(binary: &PackedBinary, archive_directory: &Path) -> bool {
    let Some(root) = archive_directory.parent() else { return false };
    let Some(directory_now) = binary.path.parent() else { return false };
    let Some(directory_then) = Path::new(&binary.marker.kernel_name).parent() else { return false };
    directory_now.strip_prefix(root).is_ok_and(|from_root| directory_then.ends_with(from_root))
}
