//! The directories that lead to the paths of a receipt. Each is visited once, however many paths share it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

pub fn parent(path: &str) -> Option<&str> {
    Some(path.rsplit_once('/')?.0)
}

/// All directories above these paths. In this order, each comes after its own parent.
pub fn all_of<'a>(paths: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let mut directories = BTreeSet::new();
    for mut path in paths {
        while let Some(directory) = parent(path).filter(|directory| directories.insert(*directory)) {
            path = directory;
        }
    }
    directories
}

/// Those of the paths that lead through a symlink, and so may name something outside `root`, each with that symlink.
pub fn behind_symlinks<'a>(root: &Path, paths: impl Iterator<Item = &'a str> + Clone) -> HashMap<&'a str, &'a str> {
    let mut link_at_or_above = HashMap::new();
    for directory in all_of(paths.clone()) {
        let above = parent(directory).and_then(|parent| link_at_or_above.get(parent).copied());
        let link = above.or_else(|| root.join(directory).is_symlink().then_some(directory));
        link_at_or_above.extend(link.map(|link| (directory, link)));
    }
    paths.filter_map(|path| Some((path, *link_at_or_above.get(parent(path)?)?))).collect()
}
