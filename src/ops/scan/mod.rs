//! The front half of every command: learn what each file of a tree is, and read code objects wherever they are.

mod code;
mod digests;
mod files;

pub use code::{CodeUse, Location, read_each};
pub use digests::{Loadable, add_digests, add_digests_for};
pub use files::{OwnArchive, ScannedFile, Scope, check_damage, faulty_system_comgr, scan, scan_parts};
