//! What holds files: the input of a command, wheels and tarballs, and the ledgers that list their files.

#![cfg(feature = "tools")]

mod changes;
mod conda_meta;
mod container;
mod input;
mod ledger;
mod ledgers;
pub mod record;
pub mod slim_record;
pub mod tarball;
pub mod wheel;

pub use changes::{Change, Changes, Fingerprint};
pub use input::{ARTIFACT_MANIFEST, Holder, Input, Part};
pub use ledgers::Ledgers;
