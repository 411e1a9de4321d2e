//! Profiles: which device code and which database files a workload has used.
//!
//! `record` runs a command with the `recorder` inside it, and writes a profile in this `format`. A later job reads its
//! [`Profiles`], and compares them with its input to get the [`Evidence`] that `decide` goes by.

#![cfg(feature = "tools")]

mod evidence;
mod format;
mod inventory;
mod moves;
mod profile_record;
mod profiles;
pub mod record;
mod recorder;

pub use evidence::{Evidence, WhyUnusedIsKept};
pub use format::CodeByFile;
#[cfg(any(test, feature = "internals"))]
pub use format::NamedProfile;
pub use inventory::{Inventory, identity};
pub use profile_record::ProfileRecord;
pub use profiles::Profiles;
