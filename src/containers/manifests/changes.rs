//! The changes that a job has made to the files of a tree. Manifests are updated from these changes.

use std::collections::BTreeMap;

use crate::base::digest::{Digests, Sha256Sum};

/// The change to each file. A key is the file's path from the root of its tree, with `/` as the separator.
pub type Changes = BTreeMap<String, Change>;

#[derive(Clone, Copy)]
pub enum Change {
    Removed,
    Rewritten(Fingerprint),
    /// A file that kpack writes into a `.dist-info` directory. An earlier run may have put the file there already.
    Added(Fingerprint),
}

/// The size and the hashes that a manifest records for a file.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub size: u64,
    /// The file's hashes. They are all zeros if nothing will store them, either because no manifest lists the file or
    /// because this is a dry run.
    pub digests: Digests,
}

impl Fingerprint {
    pub fn with_sha256(size: u64, sha256: Sha256Sum) -> Self {
        Self { size, digests: Digests { sha256, ..Digests::default() } }
    }
}

/// Returns the files that a manifest must gain: those that were added beside a `RECORD` in `listed`, and that are not
/// in `listed` already.
pub fn added_to<'a>(changes: &'a Changes, listed: &'a [String]) -> Vec<(&'a str, &'a Fingerprint)> {
    let added = listed.iter().flat_map(|name| added_beside(changes, name));
    added.filter(|(name, _)| !listed.iter().any(|listed| listed == name)).collect()
}

/// Returns the files that were added to the `.dist-info` directory of the `RECORD` at the path `record`. Any other kind
/// of path gives no files.
pub fn added_beside<'a>(changes: &'a Changes, record: &'a str) -> impl Iterator<Item = (&'a str, &'a Fingerprint)> {
    let directory = record.strip_suffix("RECORD").filter(|directory| directory.ends_with(".dist-info/"));
    directory.into_iter().flat_map(move |directory| {
        let beside = changes.range(directory.to_owned()..).take_while(move |(name, _)| name.starts_with(directory));
        beside.filter_map(|(name, change)| match change {
            Change::Added(fingerprint) => Some((name.as_str(), fingerprint)),
            _ => None,
        })
    })
}
