//! The way into private modules for benchmarks and fuzz targets. Nothing here is stable.

pub mod c_calls;
pub mod parts;
pub mod properties;
