//! What runs inside other people's programs. The loader builds without the feature `tools`.

#[cfg(any(feature = "capi", test))]
pub mod capi;
pub mod loader;
