//! `slim`: drops other GPUs' code, and leaves ordinary fat binaries that any HIP or CUDA runtime loads.

mod archives;
mod bundles;
mod recompress;
mod run;
mod tree;

#[cfg(any(test, feature = "internals"))]
pub use bundles::plan_file;
pub use run::slim;
pub use tree::forecast;
