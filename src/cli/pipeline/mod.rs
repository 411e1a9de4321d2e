//! The packaging commands. Their flags are those of AMD's tools.

mod flags;
pub mod recombine;
pub mod split;
pub mod split_wheel;
