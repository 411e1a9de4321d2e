//! Distribution: artifacts, split wheels, and installing them.

#![cfg(feature = "tools")]

pub mod artifact;
pub mod install;
pub mod verify;
mod verify_profile;
pub mod wheel;
