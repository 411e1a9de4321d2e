//! Open archives, and the order in which a marker's code is looked for in them.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::order::search_order;
use super::paths::{FileSystem, Paths};
use crate::base::error::{Error, InFile, Result};
use crate::base::open;
use crate::formats::kpack::archive::{IndexEntry, Reader};
use crate::formats::kpack::marker::Marker;
use crate::gpu::list;

/// An open archive.
pub struct ArchiveFile {
    /// Its name for messages.
    pub path: PathBuf,
    /// Where it was looked for. That differs only for a member of a container.
    pub place: PathBuf,
    reader: Reader<File>,
}

impl ArchiveFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(open::regular_file(path).in_file(path)?, path.to_owned(), path)
    }

    fn read(file: File, path: PathBuf, place: &Path) -> Result<Self> {
        Ok(Self { reader: Reader::open(file).in_file(&path)?, path, place: place.to_owned() })
    }
}

impl Deref for ArchiveFile {
    type Target = Reader<File>;

    fn deref(&self) -> &Self::Target {
        &self.reader
    }
}

/// Keeps archives open, by their real paths. The default is for one command, and takes the tree to stay as it is.
#[derive(Default)]
pub struct Loader {
    archives: Mutex<HashMap<PathBuf, Arc<ArchiveFile>>>,
    /// Paths that are tried instead of all others.
    only: Vec<PathBuf>,
    /// Paths that are tried before a marker's.
    first: Vec<PathBuf>,
    /// Archives that are not yet where markers look for them, by file name.
    overlay: HashMap<OsString, PathBuf>,
    /// Those names, sorted.
    overlay_names: Vec<String>,
    pub paths: Paths,
}

/// The archives that one request of one binary leads to. It serves all the binary's wrappers.
pub struct Route {
    /// The targets to try, the best first.
    pub order: Vec<String>,
    /// Each path, and the archive there or why there is none.
    pub tried: Vec<(PathBuf, Result<Arc<ArchiveFile>, Error>)>,
}

pub struct Search<'a> {
    pub found: Option<(&'a Arc<ArchiveFile>, &'a IndexEntry)>,
    /// The first archive that lists a wanted target and lacks the key. AMD's loader of July 2026 gives up there.
    pub dead_end: Option<(&'a Arc<ArchiveFile>, &'a str)>,
}

impl Route {
    pub fn archives(&self) -> impl Iterator<Item = &Arc<ArchiveFile>> {
        self.tried.iter().filter_map(|(_, archive)| archive.as_ref().ok())
    }

    pub fn search(&self, key: &str) -> Search<'_> {
        let mut dead_end = None;
        for target in &self.order {
            for archive in self.archives().filter(|archive| archive.arches.contains(target)) {
                if let Some(entry) = archive.find(key, target) {
                    return Search { found: Some((archive, entry)), dead_end };
                }
                dead_end.get_or_insert((archive, target.as_str()));
            }
        }
        Search { found: None, dead_end }
    }

    /// What was looked for, and what each path gave.
    pub fn explain(&self, key: &str) -> Vec<String> {
        let describe = |(path, archive): &(PathBuf, Result<Arc<ArchiveFile>>)| match archive {
            Ok(archive) => {
                let has = list(archive.entries_of(key).iter().map(|entry| &entry.arch));
                let has = if has.is_empty() { "lacks the key".to_owned() } else { format!("has the key for {has}") };
                format!("tried {}: it lists {}, and {has}", path.display(), list(&archive.arches))
            }
            Err(error) => format!("tried {}: {}", path.display(), error.cause()),
        };
        let mut lines = vec![format!("no code for {key} on {}", list(&self.order))];
        lines.extend(self.tried.iter().map(describe));
        lines
    }
}

impl Loader {
    /// A loader that obeys `ROCM_KPACK_PATH` and `ROCM_KPACK_PATH_PREFIX`, as they are now. It remembers no miss.
    pub fn from_environment() -> Self {
        let list =
            |name| env::split_paths(&env::var_os(name).unwrap_or_default()).filter(|path| *path != *"").collect();
        Self {
            only: list("ROCM_KPACK_PATH"),
            first: list("ROCM_KPACK_PATH_PREFIX"),
            paths: Paths::forgetful(),
            ..Self::default()
        }
    }

    /// A loader that finds these archives as if their trees had been merged, as installation merges artifacts.
    pub fn overlaying(archives: impl Iterator<Item = PathBuf>) -> Self {
        let overlay: HashMap<_, _> = archives.filter_map(|path| Some((path.file_name()?.to_owned(), path))).collect();
        let mut overlay_names: Vec<_> = overlay.keys().filter_map(|name| Some(name.to_str()?.to_owned())).collect();
        overlay_names.sort();
        Self { overlay, overlay_names, ..Self::default() }
    }

    /// A loader that sees only these files.
    pub fn within(files: Box<dyn FileSystem>) -> Self {
        let mut loader = Self::default();
        loader.paths.other = Some(files);
        loader
    }

    pub fn is_overlaying(&self) -> bool {
        !self.overlay.is_empty()
    }

    fn overlaid(&self, path: PathBuf) -> PathBuf {
        match path.file_name().and_then(|name| self.overlay.get(name)) {
            Some(elsewhere) if !path.exists() => elsewhere.clone(),
            _ => path,
        }
    }

    /// The archives that the marker of `binary` finds for any target.
    pub fn present(&self, marker: &Marker, binary: &Path) -> Vec<PathBuf> {
        let targets = self.paths.targets_present(marker, binary, &self.overlay_names);
        let mut seen = HashSet::new();
        let mut present = Vec::new();
        for path in self.paths.expand(marker, binary, &targets) {
            let path = self.overlaid(path);
            let is_file = self.paths.other.as_ref().map_or_else(|| path.is_file(), |other| other.is_file(&path));
            if is_file && seen.insert(path.clone()) {
                present.push(path);
            }
        }
        present
    }

    pub fn open(&self, path: &Path) -> Result<Arc<ArchiveFile>> {
        let real = self.paths.real_place(path);
        let archives = || self.archives.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(archive) = archives().get(&real) {
            return Ok(archive.clone());
        }
        // Parsed outside the lock, so that one large index holds nobody else up.
        let archive = match &self.paths.other {
            Some(other) => other.open(path).and_then(|(file, name)| ArchiveFile::read(file, name, path))?,
            None => ArchiveFile::open(path)?,
        };
        Ok(archives().entry(real).or_insert(Arc::new(archive)).clone())
    }

    /// Opens all that the marker of `binary` leads to. `request` lists targets, the most wanted first.
    pub fn route(&self, marker: &Marker, binary: &Path, request: &[impl AsRef<str>]) -> Route {
        let order = search_order(request);
        let open = |path: PathBuf| {
            let path = self.overlaid(path);
            let archive = self.open(&path);
            (path, archive)
        };
        let paths = match &self.only[..] {
            [] => [self.first.clone(), self.paths.expand(marker, binary, &order)].concat(),
            only => only.to_vec(),
        };
        Route { tried: paths.into_iter().map(open).collect(), order }
    }
}
