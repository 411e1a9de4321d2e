//! TheRock's build artifacts: directories `<name>_<component>_<target>`, whose manifest lists install prefixes.

mod config;
mod recombine;
pub mod repository;
mod shards;
mod split;

pub use config::Config;
pub use recombine::{RecombineOptions, Recombined, recombine};
pub use split::{ArtifactSplitOptions, split};
