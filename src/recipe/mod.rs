//! `build`: from a recipe to a verified tree or an installed wheel, through git, CMake and pip.

#![cfg(feature = "tools")]

mod cmake;
mod directory;
mod extension;
mod failure;
mod finish;
mod format;
mod git;
mod machine;
mod names;
mod options;
mod parse;
mod prerequisites;
mod python;
mod run;
mod setup;
mod shell;
mod stage;
mod toolchain;
mod units;
mod variables;

pub use format::{Finish, InstallMethod};
pub use options::BuildOptions;
#[cfg(any(test, feature = "internals"))]
pub use parse::parse;
pub use run::{BuildOutcome, build};
pub use shell::News;
