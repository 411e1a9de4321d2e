//! What every layer uses: errors, limits, progress, checked reads and plans.

pub mod bytes;
pub mod error;
pub mod limits;
pub mod message_pack;
pub mod plan;
pub mod progress;
