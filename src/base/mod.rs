//! What every layer uses: errors, limits, progress, checked reads and plans.

pub mod bytes;
pub mod digest;
pub mod error;
pub mod glob;
pub mod host_facts;
pub mod limits;
pub mod message_pack;
pub mod open;
pub mod plan;
pub mod progress;
pub mod relative_path;
