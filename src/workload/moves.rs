//! Finds the kernel databases of an input that were watched during a recording.
//!
//! `record` sees opened files only below its root. An image may have one rocBLAS in `/opt/rocm` and another in PyTorch, with
//! the same names in both, so paths alone cannot tell which was watched. Used code can: a file that has it shows how the
//! directories around it have moved.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::format::Root;
use crate::scan::{LoadableCode, ScannedFile};

/// What was below `from` in the recording is below `to` in the input.
#[derive(PartialEq, Eq, Hash)]
struct DirectoryMove {
    from: PathBuf,
    to: PathBuf,
}

/// The places at which the input would have the databases that were watched.
pub fn watched_databases(root: &Root, files: &[&ScannedFile<'_>]) -> HashSet<PathBuf> {
    let used: HashSet<_> = root.binaries.values().flatten().collect();
    let mut binaries_by_code = HashMap::<_, BTreeSet<_>>::new();
    for code in files.iter().flat_map(|file| file.loadable_code()) {
        if let Some(digests) = code.digests().filter(|digests| used.contains(&digests.stripped)) {
            binaries_by_code.entry(digests.stripped).or_default().insert(place_of_binary(&code));
        }
    }
    let recorded = |path: &str| Path::new(&root.path).join(path);
    let moves: HashSet<_> = root
        .binaries
        .iter()
        .filter_map(|(path, code)| DirectoryMove::of(&recorded(path), binaries_by_code.get(code.first()?)?))
        .collect();

    let mut places = HashSet::new();
    for directory in root.databases.iter().map(|directory| recorded(directory)) {
        places.extend(moves.iter().filter_map(|moved| Some(moved.to.join(directory.strip_prefix(&moved.from).ok()?))));
    }
    places
}

fn place_of_binary(code: &LoadableCode<'_>) -> PathBuf {
    let file = code.file;
    // An archive names its binaries from the directory that has `.kpack`.
    let base = if file.archive.is_some() { file.entry.path.ancestors().nth(2) } else { None };
    file.tree.root.join(base.unwrap_or("".as_ref())).join(code.binary())
}

impl DirectoryMove {
    /// Takes the copy whose path shares the longest ending with the recorded path. `None` if two copies tie.
    fn of(recorded: &Path, copies: &BTreeSet<PathBuf>) -> Option<Self> {
        let common = |copy: &Path| recorded.iter().rev().zip(copy.iter().rev()).take_while(|(a, b)| a == b).count();
        let mut ranked: Vec<_> = copies.iter().map(|copy| (common(copy), copy)).collect();
        ranked.sort_by_key(|(common, _)| Reverse(*common));
        let &(common, copy) = ranked.first()?;
        let start = |path: &Path| path.iter().take(path.iter().count() - common).collect();
        ranked.get(1).is_none_or(|(next, _)| *next < common).then(|| Self { from: start(recorded), to: start(copy) })
    }
}
