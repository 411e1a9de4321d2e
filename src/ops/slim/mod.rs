//! `slim`: drops other GPUs' code, and leaves ordinary fat binaries that any HIP or CUDA runtime loads.

mod archives;
mod bookkeeping;
mod bundles;
mod compress;
mod containers;
mod files;
mod places;
mod run;
mod tree_job;
mod trees;

#[cfg(any(test, feature = "internals"))]
pub use bundles::plan_file;
pub use run::{slim, slim_all};
pub use trees::{forecast, rewrite_files};
