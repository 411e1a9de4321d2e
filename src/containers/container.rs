//! The interface that each container format implements. A container is a file that holds other files: a package, a
//! tarball or an image. The `members` module explains the terms volume and stack.

use super::image::Tag;
use super::members::{Edits, Listing, MemberFilter, Stack};
use crate::base::error::{Result, error};
use crate::system::files::{Entry, NewFile, Output, Store};
use crate::system::workers::Workers;

/// A package, tarball or image. Commands never read one directly. Its members are listed, the command works on trees
/// made from those listings, and the container is then rebuilt with the changes.
pub trait Container: Sync {
    /// Returns the size of each volume, which is the number of bytes that listing the volume reports as progress.
    fn volume_sizes(&self) -> Vec<u64>;

    fn stacks(&self) -> Vec<Stack>;

    fn list(&self, volume: usize, filter: &MemberFilter<'_>) -> Result<Listing>;

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt>;

    /// Whether a killed run has left unfinished work. If so, the container is rebuilt even when no member changes.
    fn is_unfinished(&self) -> bool {
        false
    }

    /// Returns the digest of an image layer and the command that created it. Returns `None` if this is not an image.
    fn describe(&self, _stack: usize, _layer: usize) -> Option<(String, String)> {
        None
    }

    fn check_tag(&self, _tag: &Tag) -> Result<()> {
        Err(error!(InvalidArgument, "--tag names an image, and this input is not an image"))
    }
}

pub struct Rebuild<'a> {
    pub place: RebuildTarget<'a>,
    /// The listing of each volume.
    pub listings: &'a [Listing],
    /// The edits to apply, indexed by stack and then by layer.
    pub edits: &'a [Vec<Edits>],
    pub labels: Labels<'a>,
    pub zstd_level: i32,
    pub store: &'a Store,
    pub workers: &'a Workers<'a>,
}

/// The label and the tag to give a rewritten image.
#[derive(Clone, Copy)]
pub struct Labels<'a> {
    /// The GPUs whose code is kept, for the image's label. Empty if all GPUs are kept.
    pub gpus: &'a str,
    pub tag: Option<&'a Tag>,
}

/// Where a rebuilt container is written.
#[derive(Clone, Copy)]
pub struct RebuildTarget<'a> {
    pub output: &'a Output<'a>,
    /// The file to replace. This is `None` for an image stored as a directory, which makes up the whole output.
    pub entry: Option<&'a Entry>,
}

impl RebuildTarget<'_> {
    pub fn create(&self) -> Result<NewFile> {
        self.output.replace(self.entry.expect("only an image can be a directory"))
    }
}

#[derive(Default)]
pub struct Rebuilt {
    /// The new file, which has been written but which the caller must still finish. This is `None` for an image stored
    /// as a directory.
    pub file: Option<NewFile>,
    pub size: u64,
    /// How many layers of an image have been rewritten.
    pub layers: u64,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

impl From<NewFile> for Rebuilt {
    fn from(file: NewFile) -> Self {
        Self { size: file.size(), file: Some(file), ..Self::default() }
    }
}

impl Rebuilt {
    /// Adds a warning that the signature files in `names` have been removed. Does nothing if `names` is empty.
    pub fn without_signatures(mut self, names: &[impl AsRef<str>]) -> Self {
        if !names.is_empty() {
            let names = crate::gpu::list(names.iter().map(AsRef::as_ref));
            self.warnings.push(format!("its signature no longer holds, and is removed ({names}); sign it again"));
        }
        self
    }
}
