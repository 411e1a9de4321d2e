//! TheRock's build artifacts: directories `<name>_<component>_<target>`, whose manifest lists install prefixes.

mod check;
mod config;
mod manifest;
mod recombine;
pub mod repository;
mod shards;
mod split;

pub use check::verify;
pub use config::Config;
use manifest::manifest_text;
#[cfg(any(test, feature = "internals"))]
pub use manifest::parse_manifest;
pub use manifest::{ArtifactPrefix, GENERIC, MANIFEST, read_manifest, split_name};
pub use recombine::{RecombineOptions, Recombined, recombine};
pub use split::{ArtifactSplitOptions, split};
