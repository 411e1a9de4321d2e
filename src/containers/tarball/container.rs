//! A tarball that is a file of its own. conda's `.tar.bz2` is one too, with manifests in `info`.

use super::volume::{ExpectedDigests, TarVolume};
use crate::base::error::Result;
use crate::containers::compression::StreamCompression;
use crate::containers::container::{Container, Rebuild, Rebuilt};
use crate::containers::members::{Listing, MemberFilter, Stack};
use crate::system::stream::Slice;

pub struct Tarball(TarVolume);

impl Tarball {
    pub fn open(file: Slice) -> Result<Self> {
        TarVolume::new(file, ExpectedDigests::default()).map(Self)
    }
}

impl Container for Tarball {
    fn volume_sizes(&self) -> Vec<u64> {
        vec![self.0.bytes.size()]
    }

    fn stacks(&self) -> Vec<Stack> {
        vec![Stack::of_package(&[""])]
    }

    fn list(&self, _: usize, filter: &MemberFilter<'_>) -> Result<Listing> {
        self.0.list(filter)
    }

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt> {
        let mut file = job.place.create()?;
        self.0.rebuild(&job.listings[0], &job.edits[0][0], &mut file.writer(), job.zstd_level, job.workers)?;
        let mut rebuilt = Rebuilt::from(file);
        if job.listings[0].lacking_zeros > 0 && self.0.compression == StreamCompression::None {
            rebuilt.warnings.push("it has no end mark, so it may have been cut short; the result has one".to_owned());
        }
        Ok(rebuilt)
    }
}
