//! What a job did to the files of a tree. Manifests are updated from this.

use std::collections::BTreeMap;

use crate::base::digest::{Digests, Sha256Sum};

/// By the file's path from the root of its tree, with `/` in it.
pub type Changes = BTreeMap<String, Change>;

#[derive(Clone, Copy)]
pub enum Change {
    Removed,
    Rewritten(Fingerprint),
    /// A file of ours that is written into a `.dist-info`, where it may have been before.
    Added(Fingerprint),
}

/// What a manifest says of a file's content.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub size: u64,
    /// Zeros if nothing will store it: no manifest lists the file, or the run is dry.
    pub digests: Digests,
}

impl Fingerprint {
    pub fn with_sha256(size: u64, sha256: Sha256Sum) -> Self {
        Self { size, digests: Digests { sha256, ..Digests::default() } }
    }
}

/// The files that are added beside any of `listed`, and are not among them.
pub fn added_to<'a>(changes: &'a Changes, listed: &'a [String]) -> Vec<(&'a str, &'a Fingerprint)> {
    let added = listed.iter().flat_map(|name| added_beside(changes, name));
    added.filter(|(name, _)| !listed.iter().any(|listed| listed == name)).collect()
}

/// The files that are added beside the `RECORD` at this path.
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
