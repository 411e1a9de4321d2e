//! The way into private modules for benchmarks and fuzz targets. Nothing here is stable.

#![cfg(any(feature = "internals", all(test, feature = "tools")))]

pub mod c_calls;
pub mod parts;
pub mod properties;
