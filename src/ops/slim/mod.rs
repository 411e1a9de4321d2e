//! `slim`: drops other GPUs' code, and leaves ordinary fat binaries that any HIP or CUDA runtime loads.

mod archives;
mod bookkeeping;
mod bundles;
mod compress;
mod containers;
mod files;
mod payload;
mod places;
mod run;
mod sections;
mod tree_job;
mod trees;

pub use run::{slim, slim_all};
#[cfg(any(test, feature = "internals"))]
pub use sections::plan_file;
pub use trees::{forecast, rewrite_files};
