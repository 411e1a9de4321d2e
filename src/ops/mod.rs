//! The operations on one input. Each scans it, decides in `keep` what stays, and then reports or writes.

#![cfg(feature = "tools")]

pub mod extract;
pub mod inspect;
pub mod job;
pub mod keep;
mod listing;
mod new_archive;
pub mod pack;
pub mod record;
pub mod scan;
pub mod slim;
pub mod unpack;
pub mod verify;
