//! `extract`: writes code objects as files.

mod files;
mod unbundle;

pub use files::{ExtractOptions, extract};
pub use unbundle::unbundle;
