//! What holds files: wheels and tarballs, and the ledgers that list their files.

#![cfg(feature = "tools")]

pub mod changes;
pub mod record;
pub mod tarball;
pub mod wheel;
