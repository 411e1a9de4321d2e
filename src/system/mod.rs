//! The operating system: files, threads and processes.

#![cfg(feature = "tools")]

pub mod files;
pub mod lock;
pub mod process;
pub mod workers;
