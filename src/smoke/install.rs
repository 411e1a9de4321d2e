//! Where a tree keeps its BLAS library, and what that loads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::vendor::{BlasVendor, COMPANIONS, VENDORS};
use crate::base::error::{InFile, Result, error};
use crate::gpu::list;
use crate::system::files::{self, EntryKind, Tree};

pub struct TestedInstall {
    /// The tree, or the library's directory, by a path without symlinks.
    pub root: PathBuf,
    pub vendor: &'static BlasVendor,
    pub library: PathBuf,
    is_tree: bool,
    /// Each [companion](COMPANIONS) that the tree has.
    companions: Vec<PathBuf>,
}

/// `rocblas` for `librocblas.so.5.1`, and for the `librocblas-1a2b3c4d.so.5` of a wheel.
pub fn companion(path: &Path) -> Option<&'static str> {
    let (stem, version) = path.file_name()?.to_str()?.strip_prefix("lib")?.split_once(".so")?;
    if !version.bytes().all(|c| c == b'.' || c.is_ascii_digit()) {
        return None;
    }
    let stem = match stem.rsplit_once('-') {
        Some((untagged, tag)) if tag.len() == 8 => untagged,
        _ => stem,
    };
    COMPANIONS.into_iter().find(|name| *name == stem)
}

impl TestedInstall {
    /// `input` is a tree or a library. Without a `vendor`, the first that is there counts.
    pub fn find(input: &Path, vendor: Option<&'static BlasVendor>) -> Result<Self> {
        let real = input.canonicalize().in_file(input)?;
        let (root, mut companions) = if real.is_dir() {
            let entries = Tree::read(&real)?.entries.into_iter().filter(|entry| entry.kind != EntryKind::Directory);
            // CUDA's toolkit has libraries there that only serve the linker.
            let entries = entries.filter(|entry| !entry.path.iter().any(|part| part == "stubs"));
            (real.clone(), Vec::from_iter(entries.map(|entry| real.join(entry.path))))
        } else {
            let root = real.parent().unwrap_or(&real).to_owned();
            let neighbours = files::children(&root)?;
            (root, neighbours)
        };
        companions.retain(|path| companion(path).is_some() && path.is_file());
        let candidates = |vendor: &BlasVendor| -> BTreeSet<_> {
            let named = companions.iter().filter(|path| companion(path) == Some(vendor.name));
            named.filter_map(|path| path.canonicalize().ok()).filter(|path| real.is_dir() || *path == real).collect()
        };
        let found = vendor.or_else(|| VENDORS.iter().find(|vendor| !candidates(vendor).is_empty()));
        let libraries = found.map(candidates).unwrap_or_default();
        let (Some(found), Some(library)) = (found, libraries.first()) else {
            let wanted = match vendor {
                Some(vendor) => format!("lib{}.so", vendor.name),
                None => "librocblas.so, libhipblas.so or libcublas.so".to_owned(),
            };
            return Err(error!(NoMatch, "no {wanted} is there").in_file(input));
        };
        if libraries.len() > 1 {
            let hint = format!("name one of {}", list(libraries.iter().map(|path| path.display())));
            return Err(error!(NoMatch, "it has more than one lib{}.so", found.name).with_hint(hint).in_file(input));
        }
        Ok(Self { root, vendor: found, library: library.clone(), is_tree: real.is_dir(), companions })
    }

    /// Where the dynamic loader should look first.
    pub fn directories(&self) -> Vec<&Path> {
        let others: BTreeSet<_> = self.companions.iter().filter_map(|path| path.parent()).collect();
        self.library.parent().into_iter().chain(others).collect()
    }

    /// Whether a mapped file came from `other`, or stood in for a library that one of the two has. Then the run says
    /// nothing about this tree.
    pub fn is_stray(&self, file: &Path, other: Option<&Self>) -> bool {
        let depth = |install: &Self| file.starts_with(&install.root).then(|| install.root.iter().count());
        // A library that was named on its own may lie among the system's, and leaves its companions to the system.
        let other = other.filter(|other| self.is_tree && other.is_tree);
        let is_expected = [self].into_iter().chain(other).any(|install| install.namesakes(file).next().is_some());
        let is_from_other = other.is_some_and(|other| depth(other) > depth(self));
        let is_own = self.namesakes(file).any(|path| path.canonicalize().is_ok_and(|real| real == file));
        is_from_other || (is_expected && !is_own)
    }

    fn namesakes(&self, file: &Path) -> impl Iterator<Item = &PathBuf> {
        self.companions.iter().filter(move |path| companion(path) == companion(file))
    }
}
