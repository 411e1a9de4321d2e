//! Python wheels.

pub mod layout;
pub mod write;
