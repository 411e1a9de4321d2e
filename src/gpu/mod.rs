//! GPUs: their targets and families, the user's choice among them, detection, and kernel databases.

pub mod database;
pub mod detect;
mod families;
pub mod names;
pub mod nvidia;
mod selection;
mod target;
mod visibility;

pub use families::{base_of, bundle_label, bundles_holding, generic_of, known_processors, members_of};
#[cfg(feature = "tools")]
pub use selection::Selection;
pub use target::{SPIRV, Target, Vendor, list};
