//! The one decision: for each file, bundle and target, whether it stays or goes, and why.
//!
//! [`Keep::decide`] reads nothing but the scan and the options. Planning a file may then show that it cannot be
//! rewritten after all, or would not shrink, and that is entered here too. `inspect`, the guards, the writers and the
//! summary all read the same `Keep`, so they cannot disagree.

mod account;
mod compression;
mod databases;
mod decision;
mod guards;
mod links;
mod optional;
mod profiles;
mod remarks;
mod rules;
mod runtimes;
mod shares;
mod unused;
mod verdict;
mod whole_files;

pub use compression::storage_of;
pub use decision::{Decisions, FileAction, FileDecision, Method, RegionDecision, Rewrite, WhyKept, targets_of_changed};
pub use guards::{BinaryCode, check_damage, check_gpus_are_real, check_gpus_are_supported, check_may_leave_alone};
pub use remarks::unmatched_patterns;
pub use runtimes::{RuntimeProblem, RuntimeRequirements};
pub use verdict::{BundleDecision, CodeAction, Storage};
