//! The files that a marker's search paths stand for.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::base::error::Result;
use crate::formats::kpack::marker::{Marker, PLACEHOLDER};

/// Files that are not this machine's, such as those of an image. All paths are absolute.
pub trait FileSystem: Send + Sync {
    /// The path without symlinks.
    fn real(&self, path: &Path) -> Option<PathBuf>;

    fn names_in(&self, directory: &Path) -> Vec<String>;

    fn is_file(&self, path: &Path) -> bool;

    /// Also gives the file's name for messages.
    fn open(&self, path: &Path) -> Result<(File, PathBuf)>;
}

/// Asks the file system. A command that goes through a tree would ask the same for thousands of binaries, so by default
/// answers are remembered.
#[derive(Default)]
pub struct Paths {
    /// Is asked instead of this machine's.
    pub(super) other: Option<Box<dyn FileSystem>>,
    is_forgetful: bool,
    real: Mutex<HashMap<OsString, PathBuf>>,
    /// The sorted names in each directory.
    listings: Mutex<HashMap<OsString, Arc<[String]>>>,
}

impl Paths {
    /// For a program that runs on while files come and go.
    pub fn forgetful() -> Self {
        Self { is_forgetful: true, ..Self::default() }
    }

    /// Like `canonicalize`, which looks at every part of every path.
    fn real(&self, path: &Path) -> Option<PathBuf> {
        if let Some(other) = &self.other {
            return other.real(path);
        }
        if self.is_forgetful || cfg!(windows) {
            return fs::canonicalize(path).ok();
        }
        let known = || self.real.lock().unwrap_or_else(PoisonError::into_inner);
        let mut unknown = Vec::new();
        let mut start = path;
        let mut real = loop {
            if let Some(real) = known().get(start.as_os_str()) {
                break real.clone();
            }
            let Some((parent, name)) = start.parent().filter(|parent| *parent != "").zip(start.file_name()) else {
                break fs::canonicalize(start).ok()?;
            };
            unknown.push((start, name));
            start = parent;
        };
        for (path, name) in unknown.into_iter().rev() {
            real.push(name);
            if fs::symlink_metadata(&real).ok()?.is_symlink() {
                real = fs::canonicalize(&real).ok()?;
            }
            known().insert(path.into(), real.clone());
        }
        Some(real)
    }

    /// HIP looks from where a file really is, not from a symlink to it. An open archive may have been removed since, and
    /// wine resolves no long path; those are taken as they are.
    pub fn real_place(&self, path: &Path) -> PathBuf {
        self.real(path).or_else(|| std::path::absolute(path).ok()).unwrap_or_else(|| path.to_owned())
    }

    fn names_in(&self, directory: &Path) -> Arc<[String]> {
        let list = || {
            let mut names = match &self.other {
                Some(other) => other.names_in(directory),
                None => {
                    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
                    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
                }
            };
            names.sort();
            Arc::from(names)
        };
        if self.is_forgetful {
            return list();
        }
        self.listings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(directory.into())
            .or_insert_with(list)
            .clone()
    }

    /// The directory that a search path starts from, and the rest of that path.
    fn anchor(&self, pattern: &str, binary: &Path) -> (PathBuf, PathBuf) {
        let directory = binary.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let Some(mut base) = self.real(directory) else { return (directory.to_owned(), pattern.into()) };
        let mut parts = Path::new(pattern).components().peekable();
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            base.pop();
        }
        (base, parts.collect())
    }

    /// The paths to try for these targets, in order.
    pub fn expand(&self, marker: &Marker, binary: &Path, targets: &[String]) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for pattern in &marker.search_paths {
            let (base, rest) = self.anchor(pattern, binary);
            match rest.to_string_lossy().split_once(PLACEHOLDER) {
                Some((before, after)) => {
                    paths.extend(targets.iter().map(|target| base.join(format!("{before}{target}{after}"))))
                }
                None => paths.push(base.join(&rest)),
            }
        }
        paths
    }

    /// The targets that the names of existing files, or `more` names, have in the place of a placeholder. `more` is
    /// sorted.
    pub fn targets_present(&self, marker: &Marker, binary: &Path, more: &[String]) -> Vec<String> {
        let mut targets = Vec::new();
        for pattern in &marker.search_paths {
            let (mut directory, rest) = self.anchor(pattern, binary);
            for part in rest.iter().map(|part| part.to_string_lossy()) {
                let Some((before, after)) = part.split_once(PLACEHOLDER) else {
                    directory.push(&*part);
                    continue;
                };
                for names in [&self.names_in(&directory), more] {
                    let names = &names[names.partition_point(|name| name.as_str() < before)..];
                    let ends = names.iter().map_while(|name| name.strip_prefix(before));
                    let found = ends.filter_map(|end| end.strip_suffix(after));
                    // `blas_@GFXARCH@` must not claim `blas_test_gfx942`.
                    targets.extend(found.filter(|name| crate::gpu::Target::parse(name).is_some()).map(str::to_owned));
                }
                break;
            }
        }
        targets.sort();
        targets.dedup();
        targets
    }
}

/// The path from the working directory, if it lies below that.
pub fn shown(path: &Path) -> &Path {
    let Ok(here) = fs::canonicalize(".") else { return path };
    path.strip_prefix(here).unwrap_or(path)
}
