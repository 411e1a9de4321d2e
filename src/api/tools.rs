//! The part of the public API that works on host binaries.

use std::path::Path;

use crate::base::error::Result;
use crate::base::progress::Progress;
pub use crate::ops::inspect::FileKind;
use crate::ops::inspect::{Report, Request};
use crate::ops::job::{Options, Summary};
use crate::packaging::wheel;
use crate::system::workers::Workers;

/// A binary, a bundle, a code object or an archive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InspectedFile {
    /// From the root of the tree or wheel, or as it was given.
    pub path: String,
    /// What it is.
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
    /// For a packed binary, those in the archives that are present.
    pub code_objects: Vec<CodeObject>,
}

/// One wrapper's code for one target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CodeObject {
    /// The wrapper's position.
    pub index: u32,
    /// The target.
    pub arch: String,
    /// In bytes, uncompressed.
    pub size: u64,
}

/// Lists the device code of a file, a wheel or a tree. It fails if any of that code is damaged.
///
/// ```
/// let files = kpack::inspect("testdata/tree/bin/test_kernel_multi.exe".as_ref())?;
/// assert_eq!(files[0].kind, kpack::FileKind::Fat);
/// assert_eq!(Vec::from_iter(files[0].code_objects.iter().map(|code| &code.arch)), ["gfx1100", "gfx1101"]);
/// # Ok::<(), kpack::Error>(())
/// ```
pub fn inspect(input: &Path) -> Result<Vec<InspectedFile>> {
    let mut report = Report::default();
    wheel::inspect_any(&mut report, input, &Request::default(), &Workers::new(0, &())?)?;
    report.errors.into_iter().next().map_or(Ok(()), Err)?;
    let files = report.files.into_iter().map(|file| {
        let objects = file.code_objects.into_iter().map(|code| CodeObject {
            index: code.index,
            arch: code.arch,
            size: code.size,
        });
        InspectedFile { path: file.path, kind: file.kind, size: file.size, code_objects: objects.collect() }
    });
    Ok(files.collect())
}

/// Drops other GPUs' code from a tree, a wheel, a binary or a bundle, and leaves ordinary fat binaries.
/// The options must choose GPUs, or strip device debug information, or both.
///
/// ```
/// let mut options = kpack::Options::default();
/// options.selection = kpack::Selection::parse("gfx1100")?;
/// options.dry_run = true;
/// let summary = kpack::slim("testdata/tree".as_ref(), &options, &())?;
/// assert_eq!(Vec::from_iter(summary.rewritten()), ["bin/test_kernel_multi.exe"]);
/// # Ok::<(), kpack::Error>(())
/// ```
pub fn slim(input: &Path, options: &Options, progress: &dyn Progress) -> Result<Summary> {
    let workers = Workers::new(options.jobs, progress)?;
    if wheel::is_wheel(input) {
        wheel::slim(input, options, &workers)
    } else {
        crate::ops::slim::slim(input, options, &workers)
    }
}
