//! What `pack`, `slim` and `unpack` have in common: their options and their summary.

mod guard;
mod options;
mod patterns;
mod profiles;
mod summary;

pub use guard::Guard;
pub use options::Options;
pub use patterns::Patterns;
pub use profiles::Profiles;
pub use summary::{ArchiveSummary, BinarySummary, Cause, Disposition, Share, Summary};
