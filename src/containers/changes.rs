//! What a job did to the files of a tree. Containers are rebuilt from this, and ledgers are updated from it.

use std::collections::BTreeMap;

use crate::base::digest::Sha256Sum;

/// By the file's path from the root of its tree, with `/` in it.
pub type Changes = BTreeMap<String, Change>;

#[derive(Clone, Copy)]
pub enum Change {
    Removed,
    Rewritten(Fingerprint),
}

/// What a ledger says of a file's content.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub size: u64,
    /// Zeros if nothing will store it: no ledger lists the file, or the run is dry.
    pub sha256: Sha256Sum,
}
