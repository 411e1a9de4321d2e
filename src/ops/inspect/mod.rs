//! `inspect`: what device code an input holds, what it costs, and what `slim` would save.

mod file_report;
mod layers;
mod report;
mod saving;
mod totals;

pub use file_report::{FileKind, FileReport, MarkerReport};
pub use layers::LayerReport;
pub use report::{DebugSearch, InspectReport, InspectRequest, inspect};
pub use totals::{TargetTotal, Totals};
