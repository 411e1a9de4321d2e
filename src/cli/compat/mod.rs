//! `kpack compat`: the hidden commands that the `rocm_kpack` Python package runs.

mod archive_api;
mod tools;

pub use tools::{Tool, run};
