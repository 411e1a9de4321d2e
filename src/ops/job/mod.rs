//! What `pack`, `slim` and `unpack` have in common: their options and their summary.

mod options;
mod summary;

pub use options::Options;
pub use summary::{ArchiveSummary, BinarySummary, Summary};
