//! `unpack`: turns packed binaries back into fat ones.

mod binary;
mod code;
mod exact;
mod numbering;
mod rebuild;
mod registrations;
mod run;
mod unneeded;

pub use run::{unpack, unpack_with};
