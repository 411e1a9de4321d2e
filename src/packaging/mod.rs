//! Distribution: artifacts, split wheels, and installing them.

#![cfg(feature = "tools")]

pub mod artifact;
pub mod install;
pub mod wheel;
