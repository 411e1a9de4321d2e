//! Surgery on GPU binaries: moves the device code of ROCm libraries into per-GPU `.kpack` archives.
//!
//! [`Archive`] reads an archive, [`ArchiveWriter`] writes one, and [`Resolver`] finds a packed binary's code as HIP
//! does. The default feature `tools` adds `inspect`, `pack` and `slim`, which work like the commands of those names.
//!
//! ```
//! # #[cfg(feature = "tools")] {
//! # let scratch = tempfile::tempdir().unwrap();
//! # let output = scratch.path().join("packed");
//! use kpack::{Archive, Destination, Options, Selection};
//!
//! let mut options = Options::default();
//! options.destination = Some(Destination::New(output.clone()));
//! options.selection = Selection::parse("gfx1100")?;
//! options.group = Some("demo".to_owned());
//! let summary = kpack::pack("testdata/tree".as_ref(), &options, &())?;
//! assert_eq!(summary.rewritten().count(), 2);
//!
//! let archive = Archive::open(output.join(".kpack/demo_gfx1100.kpack"))?;
//! assert!(archive.fetch("lib/libtest_kernel_single.so#0", "gfx1100")?.starts_with(b"\x7fELF"));
//! # }
//! # Ok::<(), kpack::Error>(())
//! ```

// The loader alone uses only part of the lower layers.
#![cfg_attr(not(feature = "tools"), allow(dead_code, unused_imports))]

// A module that loading code does not need says so at its own top, with `#![cfg(feature = "tools")]`.
mod api;
mod base;
#[doc(hidden)]
pub mod cli;
mod commands;
mod containers;
mod decide;
mod formats;
mod gpu;
#[doc(hidden)]
pub mod internals;
mod job;
mod packaging;
mod recipe;
mod report;
mod rewrite;
mod runtime;
mod scan;
mod smoke;
mod system;
mod verify;
mod workload;

pub use api::{Archive, ArchiveEntry, ArchiveWriter, Resolver};
pub use base::error::{Error, ErrorKind, Result};
pub use formats::kpack::archive::Compression;
#[cfg(feature = "tools")]
pub use {
    api::tools::{CodeObject, FileKind, InspectedFile, inspect, slim},
    base::progress::Progress,
    commands::pack::pack,
    gpu::Selection,
    job::{Guard, Options},
    report::Summary,
    system::files::Destination,
};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
