//! The archives and restore records that binaries no longer need once they are fat again.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::binary::Binary;
use crate::formats::kpack::marker;
use crate::system::files::Tree;

/// Gives paths from the root. `still_packed` has the kernel names of the binaries that stay packed. An archive that
/// also has code for one of those, or for a binary that is not here, stays.
pub fn files(tree: &Tree, unpacked: &[&Binary<'_>], still_packed: &HashSet<&str>) -> HashSet<PathBuf> {
    let Ok(root) = tree.root.canonicalize() else { return HashSet::new() };
    let mut names: HashSet<_> = unpacked.iter().map(|binary| binary.packed.marker.kernel_name.as_str()).collect();
    names.retain(|name| !still_packed.contains(name));
    let mut archives: Vec<_> = unpacked.iter().flat_map(|binary| &binary.archives).collect();
    archives.sort_by_key(|archive| Arc::as_ptr(archive));
    archives.dedup_by_key(|archive| Arc::as_ptr(archive));
    archives.retain(|archive| archive.entries().iter().all(|entry| names.contains(marker::split_key(&entry.key).0)));

    let records = unpacked.iter().filter_map(|binary| binary.record.as_ref());
    let paths = archives.iter().map(|archive| &archive.path).chain(records);
    paths.filter_map(|path| Some(path.strip_prefix(&root).ok()?.to_owned())).collect()
}
