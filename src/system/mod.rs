//! The operating system: files, threads, processes and signals.

#![cfg(feature = "tools")]

pub mod allocator;
pub mod budget;
pub mod files;
pub mod lock;
pub mod opens;
pub mod process;
pub mod signals;
pub mod stdin;
pub mod stream;
pub mod trace;
pub mod tracee;
pub mod wait;
pub mod workers;
