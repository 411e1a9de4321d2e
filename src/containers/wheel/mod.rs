//! Python wheels.

pub mod layout;
mod rebuild;
pub mod write;
