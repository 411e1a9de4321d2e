//! What a user asks of `slim`, `pack` or `unpack`, and the record that says what was asked.

#![cfg(feature = "tools")]

mod guard;
mod options;
mod patterns;
mod remarks;
mod slim_record;

pub use guard::Guard;
pub use options::Options;
pub use patterns::Patterns;
pub use remarks::{Remark, Remarks, some_of};
pub use slim_record::{SlimRecord, Slimming};
