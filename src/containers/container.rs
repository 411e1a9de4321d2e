//! A file that holds files.

use super::image::Tag;
use super::members::{Edits, Listing, MemberFilter, Stack};
use crate::base::error::{Result, error};
use crate::system::files::{Entry, NewFile, Output, Store};
use crate::system::workers::Workers;

/// Commands never read a container. Its members are listed, they work on trees of those, and it is rebuilt.
pub trait Container: Sync {
    /// The bytes that listing each volume reports as progress.
    fn volume_sizes(&self) -> Vec<u64>;

    fn stacks(&self) -> Vec<Stack>;

    fn list(&self, volume: usize, filter: &MemberFilter<'_>) -> Result<Listing>;

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt>;

    /// Whether a run that was killed has left work, so that it is rebuilt even if no member changes.
    fn is_unfinished(&self) -> bool {
        false
    }

    /// For a layer of an image, its digest and the command that made it.
    fn describe(&self, _stack: usize, _layer: usize) -> Option<(String, String)> {
        None
    }

    fn check_tag(&self, _tag: &Tag) -> Result<()> {
        Err(error!(InvalidArgument, "--tag names an image, and this is none"))
    }
}

pub struct Rebuild<'a> {
    pub place: RebuildTarget<'a>,
    /// For each volume.
    pub listings: &'a [Listing],
    /// For each stack, and each of its layers.
    pub edits: &'a [Vec<Edits>],
    pub labels: Labels<'a>,
    pub zstd_level: i32,
    pub store: &'a Store,
    pub workers: &'a Workers<'a>,
}

/// What a changed image says of itself.
#[derive(Clone, Copy)]
pub struct Labels<'a> {
    /// Empty if all GPUs are kept.
    pub gpus: &'a str,
    pub tag: Option<&'a Tag>,
}

/// Where a rebuilt container goes.
#[derive(Clone, Copy)]
pub struct RebuildTarget<'a> {
    pub output: &'a Output<'a>,
    /// `None` for a directory, which is the whole output.
    pub entry: Option<&'a Entry>,
}

impl RebuildTarget<'_> {
    pub fn create(&self) -> Result<NewFile> {
        self.output.replace(self.entry.expect("only an image can be a directory"))
    }
}

#[derive(Default)]
pub struct Rebuilt {
    /// Written, but not finished. A directory has none.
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
    /// Tells the user of these members, if there are any.
    pub fn without_signatures(mut self, names: &[impl AsRef<str>]) -> Self {
        if !names.is_empty() {
            let names = crate::gpu::list(names.iter().map(AsRef::as_ref));
            self.warnings.push(format!("its signature no longer holds, and is removed ({names}); sign it again"));
        }
        self
    }
}
