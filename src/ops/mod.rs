//! The operations on one input. Each scans it, decides in `keep` what stays, and then reports or writes.

#![cfg(feature = "tools")]

pub mod extract;
pub mod inspect;
pub mod keep;
mod listing;
pub mod new_archive;
pub mod pack;
pub mod slim;
pub mod summary;
pub mod unpack;
pub mod verify;
