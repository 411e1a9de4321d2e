//! `verify`: proves without a GPU that each binary will find its code.
//!
//! Binaries are read with goblin and as a loader sees them, sharing no code with `host/`, so that a mistake there
//! cannot approve itself. Start reading at `tree.rs`, which calls the other steps in order.

mod binary;
mod bundles;
mod cuda;
mod decode;
mod driver;
mod elf;
mod examine;
mod fat;
mod finding;
mod install;
mod missing;
mod packed;
mod pe;
mod report;
mod resolve;
mod support;
mod tree;
mod unit_names;
mod unlinked;

#[cfg(any(test, feature = "internals"))]
pub use examine::structure;
pub use finding::{Findings, Severity};
pub use report::VerifyReport;
pub use tree::{CheckScope, Install, verify_installs, verify_tree};
