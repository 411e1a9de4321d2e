//! What `pack`, `slim` and `unpack` have in common: their options and their summary.

mod options;
mod patterns;
mod summary;

pub use options::Options;
pub use patterns::Patterns;
pub use summary::{ArchiveSummary, BinarySummary, Cause, Outcome, Share, Summary};
