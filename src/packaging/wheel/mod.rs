//! `split-wheel`: one fat wheel into a host wheel, and a device wheel for each target or family.

mod code;
mod metadata;
mod options;
mod split;

#[cfg(any(test, feature = "internals"))]
pub use metadata::WheelIdentity;
pub use options::WheelSplitOptions;
pub use split::split;
