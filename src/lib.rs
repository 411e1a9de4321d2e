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

mod api;
mod archive;
mod bytes;
#[cfg(any(feature = "capi", test))]
mod capi;
mod error;
mod limits;
mod loader;
mod marker;
mod message_pack;
mod target;

#[cfg(feature = "tools")]
mod artifact;
#[cfg(feature = "tools")]
mod bundle;
#[cfg(feature = "tools")]
mod content;
#[cfg(feature = "tools")]
mod database;
#[cfg(feature = "tools")]
mod files;
#[cfg(feature = "tools")]
mod host;
#[cfg(feature = "tools")]
mod inspect;
#[cfg(feature = "tools")]
mod install;
#[cfg(feature = "tools")]
mod job;
#[cfg(feature = "tools")]
mod pack;
#[cfg(feature = "tools")]
mod plan;
#[cfg(feature = "tools")]
mod process;
#[cfg(feature = "tools")]
mod progress;
#[cfg(feature = "tools")]
mod recipe;
#[cfg(feature = "tools")]
mod restore;
#[cfg(feature = "tools")]
mod scan;
#[cfg(feature = "tools")]
mod slim;
#[cfg(feature = "tools")]
mod smoke;
#[cfg(feature = "tools")]
mod unpack;
#[cfg(feature = "tools")]
mod verify;
#[cfg(feature = "tools")]
mod wheel;
#[cfg(feature = "tools")]
mod workers;

#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod cli;
#[cfg(any(feature = "internals", all(test, feature = "tools")))]
#[doc(hidden)]
pub mod internals;

pub use api::{Archive, ArchiveEntry, ArchiveWriter, Resolver};
pub use archive::Compression;
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "tools")]
pub use {
    api::tools::{CodeObject, FileKind, InspectedFile, inspect, slim},
    files::Destination,
    job::{Options, Summary},
    pack::pack,
    progress::Progress,
    target::Selection,
};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
