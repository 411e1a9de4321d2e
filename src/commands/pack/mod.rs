//! `pack`: moves device code out of a tree's binaries and into archives.
//!
//! `split` and `split-wheel` use the same steps. They supply only their own markers, and an
//! [`ArchiveLabel`](crate::rewrite::ArchiveLabel) for each target.

mod archives;
mod earlier;
mod hosts;
mod items;
mod names;
mod old_loader;
mod restore_record;
mod run;
mod splitting;

pub use archives::Packer;
pub use hosts::{PackFile, account, plan_hosts};
pub use names::check_label;
pub use run::pack;
pub use splitting::items_to_split;
