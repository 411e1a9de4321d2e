//! CUDA's device code. NVIDIA publishes no description of its containers; `docs/formats.md` has ours.

#![cfg(feature = "tools")]

mod container;
pub mod cubin;
mod driver;
pub mod lto;
pub mod ptx;
pub mod write;

pub use container::{ALIGNMENT, Code, Coding, MAGIC, Stored, read};
pub use driver::Driver;
