//! What runs inside other people's programs. It builds without the feature `tools`.

#[cfg(any(feature = "capi", test))]
pub mod capi;
pub mod loader;
