//! `smoke`: runs matrix products through a BLAS library, before and after surgery, and compares the bits.

#![cfg(feature = "tools")]

mod blas;
mod cases;
mod install;
mod judge;
mod mode;
mod report;
mod run;
pub mod side;
pub mod vendor;

pub use install::companion;
pub use mode::Mode;
pub use report::{SmokeReport, Verdict};
pub use run::{SIDE_COMMAND, SmokeOptions, smoke};
