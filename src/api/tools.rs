//! The part of the public API that works on host binaries.

use std::path::{Path, PathBuf};

use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::commands;
use crate::commands::inspect::InspectRequest;
use crate::job::Options;
use crate::report::Summary;
use crate::system::workers::Workers;

pub use crate::commands::inspect::FileKind;

/// A binary, a bundle, a code object or an archive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InspectedFile {
    /// The path from the root of the tree, package or image, or as it was given.
    pub path: String,
    /// What the file is.
    pub kind: FileKind,
    /// The file's size in bytes.
    pub size: u64,
    /// The file's code. A packed binary has that of the archives that are present.
    pub code_objects: Vec<CodeObject>,
    /// The GNU build ID of an ELF binary, in hexadecimal.
    pub build_id: Option<String>,
    /// The bytes of host debug information in an ELF binary or a static library.
    pub debug_size: u64,
    /// The bytes of symbol tables in an ELF binary or a static library, without the dynamic symbol table.
    pub symbol_table_size: u64,
}

/// One wrapper's code for one target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CodeObject {
    /// The wrapper's position.
    pub index: u32,
    /// The target.
    pub arch: String,
    /// The code's size in bytes, uncompressed.
    pub size: u64,
}

/// Lists the device code of a file, a tree, a package or an image. It fails if any of that code is damaged.
///
/// ```
/// let files = kpack::inspect("testdata/tree/bin/test_kernel_multi.exe".as_ref())?;
/// assert_eq!(files[0].kind, kpack::FileKind::Fat);
/// assert_eq!(Vec::from_iter(files[0].code_objects.iter().map(|code| &code.arch)), ["gfx1100", "gfx1101"]);
/// # Ok::<(), kpack::Error>(())
/// ```
pub fn inspect(input: &Path) -> Result<Vec<InspectedFile>> {
    let report = commands::inspect::inspect(&[as_file(input)], &InspectRequest::default(), &Workers::new(0, &())?)?;
    if let Some(error) = report.errors.into_iter().next() {
        return Err(error);
    }
    let files = report.files.into_iter().map(|file| {
        let objects = file.code_objects.into_iter().map(|code| CodeObject {
            index: code.index,
            arch: code.arch,
            size: code.size,
        });
        InspectedFile {
            path: file.path,
            kind: file.kind,
            size: file.size,
            code_objects: objects.collect(),
            build_id: file.host.build_id,
            debug_size: file.host.debug_bytes,
            symbol_table_size: file.host.symbol_table_bytes,
        }
    });
    Ok(files.collect())
}

/// Drops other GPUs' code from a tree, a package, an image, a binary or a bundle, and leaves ordinary fat binaries.
/// The options must ask for something: GPUs to keep, profiles, compression, or stripping device debug information.
///
/// ```
/// let mut options = kpack::Options::default();
/// options.selection = kpack::Selection::parse("gfx1100")?;
/// options.dry_run = true;
/// let summary = kpack::slim("testdata/install".as_ref(), &options, &())?;
/// assert_eq!(Vec::from_iter(summary.rewritten()), ["lib/libdemo.so"]);
/// # Ok::<(), kpack::Error>(())
/// ```
pub fn slim(input: &Path, options: &Options, progress: &dyn Progress) -> Result<Summary> {
    let options = options.clone().with_profiles_settled(|warning| progress.warn(warning))?.for_this_machine();
    commands::slim::slim(&as_file(input), &options, &Workers::new(options.jobs, progress)?)
}

/// Moves the HIP code of a tree, or of one binary, into archives under `.kpack/`. The result needs a HIP runtime that
/// loads archives.
pub fn pack(input: &Path, options: &Options, progress: &dyn Progress) -> Result<Summary> {
    let options = options.clone().with_profiles_settled(|warning| progress.warn(warning))?;
    commands::pack::pack(input, &options, progress)
}

/// Only on the command line does `-` mean standard input.
fn as_file(path: &Path) -> PathBuf {
    if path.as_os_str() == crate::containers::PIPE { Path::new(".").join(path) } else { path.to_owned() }
}
