//! The files that a marker's search paths stand for.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::formats::kpack::marker::{Marker, PLACEHOLDER};

/// The directory that a search path starts from, and the rest of that path.
fn anchor(pattern: &str, binary: &Path) -> (PathBuf, PathBuf) {
    let directory = binary.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let Ok(mut base) = fs::canonicalize(directory) else { return (directory.to_owned(), pattern.into()) };
    let mut parts = Path::new(pattern).components().peekable();
    while parts.next_if_eq(&Component::ParentDir).is_some() {
        base.pop();
    }
    (base, parts.collect())
}

/// The paths to try for these targets, in order.
pub fn expand(marker: &Marker, binary: &Path, targets: &[String]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for pattern in &marker.search_paths {
        let (base, rest) = anchor(pattern, binary);
        match rest.to_string_lossy().split_once(PLACEHOLDER) {
            Some((before, after)) => {
                paths.extend(targets.iter().map(|target| base.join(format!("{before}{target}{after}"))))
            }
            None => paths.push(base.join(&rest)),
        }
    }
    paths
}

/// The targets that the names of existing files, or `more` names, have in the place of a placeholder.
pub fn targets_present(marker: &Marker, binary: &Path, more: &[OsString]) -> Vec<String> {
    let mut targets = Vec::new();
    for pattern in &marker.search_paths {
        let (mut directory, rest) = anchor(pattern, binary);
        for part in rest.iter().map(|part| part.to_string_lossy()) {
            let Some((before, after)) = part.split_once(PLACEHOLDER) else {
                directory.push(&*part);
                continue;
            };
            let names = fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
            let names = names.chain(more.iter().cloned()).filter_map(|name| name.into_string().ok());
            let found = names.filter_map(|name| Some(name.strip_prefix(before)?.strip_suffix(after)?.to_owned()));
            // `blas_@GFXARCH@` must not claim `blas_test_gfx942`.
            targets.extend(found.filter(|name| crate::gpu::Target::parse(name).is_some()));
            break;
        }
    }
    targets.sort();
    targets.dedup();
    targets
}

/// The path from the working directory, if it lies below that.
pub fn shown(path: &Path) -> &Path {
    let Ok(here) = fs::canonicalize(".") else { return path };
    path.strip_prefix(here).unwrap_or(path)
}

/// HIP looks from where a file really is, not from a symlink to it. An open archive may have been removed since, and
/// wine resolves no long path; those are taken as they are.
pub fn real_place(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.to_owned())
}
