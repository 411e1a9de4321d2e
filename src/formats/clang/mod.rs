//! Clang's offload bundles, plain and compressed.

#![cfg(feature = "tools")]

pub mod compressed;
mod compressor;
pub mod offloading;
#[cfg(test)]
pub mod samples;
pub mod table;
pub mod write;

pub use compressed::{Compressed, CompressionForm};
pub use compressor::Compressor;
#[cfg(any(test, feature = "internals"))]
pub use compressor::LONG_MATCH;
