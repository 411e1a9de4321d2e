//! Bytes in, facts or a `Plan` out. Nothing here opens a file.

pub mod amdgpu;
pub mod bundle;
pub mod clang;
pub mod content;
pub mod cuda;
pub mod hip;
pub mod host;
pub mod kpack;
pub mod region;
