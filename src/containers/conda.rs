//! A `.conda` package: an uncompressed zip file with `metadata.json`, and with a tarball each for `info` and the rest.

use super::container::{Container, Rebuild, Rebuilt};
use super::members::{Listing, MemberFilter, Stack};
use super::tarball::{ExpectedDigests, TarVolume};
use super::zipped::{ZipWriter, Zipped};
use crate::base::error::{Result, error};
use crate::system::stream::Slice;

pub struct Conda {
    zipped: Zipped,
    /// Each tarball, with its position in the zip file.
    volumes: Vec<(usize, TarVolume)>,
}

fn tarballs_of(zipped: &Zipped) -> Option<[usize; 2]> {
    // Of two members with one name, readers take the last.
    let find = |start: &str| {
        zipped.members.iter().rposition(|member| member.name.starts_with(start) && member.name.ends_with(".tar.zst"))
    };
    let has_metadata = zipped.members.iter().any(|member| member.name == "metadata.json");
    Some([find("pkg-")?, find("info-")?]).filter(|_| has_metadata)
}

impl Conda {
    /// Any other zip file stays what it is.
    pub fn or_zip(zipped: Zipped, file: &Slice) -> Result<Box<dyn Container>> {
        let Some(positions) = tarballs_of(&zipped) else { return Ok(Box::new(zipped)) };
        let mut volumes = Vec::new();
        for position in positions {
            let member = &zipped.members[position];
            let range = member.plain_range().ok_or_else(|| error!(Malformed, "{} is compressed twice", member.name))?;
            let expected = ExpectedDigests { crc32: Some(member.crc32()), ..ExpectedDigests::default() };
            let volume = TarVolume::new(file.part(range.start, member.size)?, expected)?;
            volumes.push((position, volume));
        }
        Ok(Box::new(Self { zipped, volumes }))
    }
}

impl Container for Conda {
    fn volume_sizes(&self) -> Vec<u64> {
        self.volumes.iter().map(|(_, volume)| volume.bytes.size()).collect()
    }

    fn stacks(&self) -> Vec<Stack> {
        vec![Stack::of_package(&["", ""])]
    }

    fn list(&self, volume: usize, filter: &MemberFilter<'_>) -> Result<Listing> {
        let (position, volume) = &self.volumes[volume];
        volume.list(filter).map_err(|error| error.within(&self.zipped.members[*position].name))
    }

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt> {
        let input = self.zipped.file()?;
        let mut zip = ZipWriter::like(&self.zipped, &input, job.place.create()?, job.workers);
        for member in self.zipped.members_in_file() {
            let volume = self.volumes.iter().position(|(position, _)| *position == member.index);
            let Some(volume) = volume.filter(|&volume| !job.edits[0][volume].is_empty()) else {
                zip.copy(member.index, member, &input)?;
                continue;
            };
            let (listing, edits) = (&job.listings[volume], &job.edits[0][volume]);
            // Its size is not known until it is written.
            zip.replace_plain(member, edits.size_after(listing), |output| {
                self.volumes[volume].1.rebuild(listing, edits, output, job.zstd_level, job.workers).map(drop)
            })?;
        }
        Ok(zip.finish()?.into())
    }
}
