//! The operations on one input.

#![cfg(feature = "tools")]

pub mod inspect;
pub mod job;
pub mod pack;
pub mod scan;
pub mod slim;
pub mod unpack;
pub mod verify;
