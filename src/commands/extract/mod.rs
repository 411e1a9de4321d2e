//! `extract`: writes code objects as files.

mod files;
mod unbundle;

pub use files::{ExtractOptions, Extraction, extract};
pub use unbundle::unbundle;
