//! CUDA's device code. NVIDIA publishes no description of its fatbins; `docs/reference/formats.md` has ours.

#![cfg(feature = "tools")]

pub mod cubin;
mod driver;
mod fatbin;
pub mod line_info;
pub mod lto;
pub mod ptx;
pub mod write;

pub use driver::Driver;
pub use fatbin::{ALIGNMENT, Coding, EntryContent, FatbinEntry, MAGIC, read};
