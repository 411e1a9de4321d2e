//! What `pack`, `slim` and `unpack` have in common: their options, their summary, and the files that go by name.

mod databases;
mod summary;

use std::path::PathBuf;

pub use databases::{Claim, Databases};
pub use summary::{ArchiveSummary, BinarySummary, Summary, check_may_empty};

use crate::base::error::Result;
use crate::formats::content::Content;
use crate::formats::kpack::archive::Compression;
use crate::gpu::{Selection, Vendor};
use crate::ops::scan;
use crate::system::files::{Destination, Entry, Output, Tree};
use crate::system::workers::Workers;

/// How to change a tree. Start from the default, and set the fields that matter.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Where the result goes. The default is beside the input.
    pub destination: Option<Destination>,
    /// The GPUs whose code is kept.
    pub selection: Selection,
    /// Starts the name of each archive. The default is the tree's name and a digest of its fat binaries' paths.
    pub group: Option<String>,
    /// Names one archive for all processors.
    pub family: Option<String>,
    /// Targets that the family's archive lists even if it has no code for them.
    pub(crate) listed: Vec<String>,
    /// An input without any device code is no mistake.
    pub(crate) may_be_plain: bool,
    /// For archives. Its level also serves for bundles that are compressed again.
    pub compression: Compression,
    /// Keeps the kernel databases of other GPUs.
    pub keep_databases: bool,
    /// Removes the `.debug*` sections of AMD code objects.
    pub strip_device_debug: bool,
    /// The number of threads. Zero is one for each processor.
    pub jobs: usize,
    /// Replaces an output that exists. In place, allows a binary to be left with no device code.
    pub force: bool,
    /// Fails on a binary that cannot be rewritten safely, instead of keeping it as it is.
    pub strict: bool,
    /// Works out the summary, and writes nothing.
    pub dry_run: bool,
}

impl Options {
    pub(crate) fn for_amd(&self) -> Result<Self> {
        Ok(Self { selection: self.selection.amd()?, ..self.clone() })
    }

    /// The code of a vendor that is not named is left alone.
    pub(crate) fn strips_debug(&self) -> bool {
        self.strip_device_debug && self.selection.covers(Vendor::Amd)
    }

    pub(crate) fn is_in_place(&self) -> bool {
        matches!(self.destination, Some(Destination::InPlace))
    }

    /// Where the result will be. `suffix` makes the default from the input's name.
    pub(crate) fn output_path(&self, tree: &Tree, suffix: &str) -> Result<PathBuf> {
        match &self.destination {
            Some(Destination::New(path) | Destination::Merge(path)) => Ok(path.clone()),
            Some(Destination::InPlace) => Ok(tree.path.clone()),
            None => tree.sibling(suffix),
        }
    }

    pub(crate) fn start<'a>(&self, tree: &'a Tree, suffix: &str) -> Result<(Output<'a>, Summary)> {
        let path = self.output_path(tree, suffix)?;
        let destination = self.destination.clone().unwrap_or_else(|| Destination::New(path.clone()));
        Ok((Output::like(tree, &destination, self.force, self.dry_run)?, Summary::new(tree, &path, self)))
    }

    pub(crate) fn level(&self) -> i32 {
        if let Compression::Zstd(level) = self.compression { level } else { 3 }
    }
}

/// What each entry is, and which hold CUDA code. Damaged HIP code in any of them stops the job.
pub fn survey<'a>(
    tree: &'a Tree,
    wanted: scan::Filter<'_>,
    workers: &Workers<'_>,
    mut has_cuda: impl FnMut(&Entry),
) -> Result<Vec<(&'a Entry, Content)>> {
    let scanned = scan::scan(tree, wanted, workers)?;
    scanned.iter().filter(|file| !file.cuda.as_ref().is_ok_and(Vec::is_empty)).for_each(|file| has_cuda(file.entry));
    scanned.into_iter().map(|file| Ok((file.entry, file.content?))).collect()
}
