//! A `.conda` package: an uncompressed zip file with `metadata.json`, and with a tarball each for `info` and the rest.

use zip::CompressionMethod;

use super::container::{Container, Rebuild, Rebuilt};
use super::members::{Intake, Listing, Stack};
use super::tarball::{Expected, TarVolume};
use super::zipped::{Zipped, end_zip, start_zip, unreadable, zip_failed};
use crate::base::error::{InFile, Result, ensure};
use crate::system::stream::Slice;

pub struct Conda {
    zipped: Zipped,
    /// Each tarball, with its position in the zip file.
    volumes: Vec<(usize, TarVolume)>,
}

fn tarballs_of(zipped: &Zipped) -> Option<[usize; 2]> {
    let find = |start: &str| {
        zipped.members.iter().position(|member| member.name.starts_with(start) && member.name.ends_with(".tar.zst"))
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
            let volume = zipped.with_zip(|zip| {
                let member = zip.by_index_raw(position).map_err(unreadable)?;
                let name = &zipped.members[position].name;
                ensure!(member.compression() == CompressionMethod::Stored, Malformed, "{name} is compressed twice");
                let start = member.data_start().ok_or_else(|| unreadable(name))?;
                let expected = Expected { crc32: Some(member.crc32()), ..Expected::default() };
                TarVolume::new(file.part(start, member.size()).map_err(unreadable)?, expected)
            })?;
            volumes.push((position, volume));
        }
        zipped.close();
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

    fn list(&self, volume: usize, intake: &Intake<'_>) -> Result<Listing> {
        let (position, volume) = &self.volumes[volume];
        volume.list(intake).map_err(|error| error.within(&self.zipped.members[*position].name))
    }

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt> {
        let (mut zip, shown) = start_zip(job.place.create()?);
        let failed = |cause| zip_failed(cause).in_file(&shown);
        self.zipped.with_zip(|input| {
            for member in &self.zipped.members {
                let old = input.by_index_raw(member.index).map_err(unreadable)?;
                let volume = self.volumes.iter().position(|(position, _)| *position == member.index);
                let Some(volume) = volume.filter(|&volume| !job.edits[0][volume].is_empty()) else {
                    zip.raw_copy_file(old).map_err(failed)?;
                    continue;
                };
                let listing = &job.listings[volume];
                let edits = &job.edits[0][volume];
                // Its size is not known until it is written.
                let may_be_large = edits.size_after(listing) > 0xf000_0000;
                zip.start_file(&member.name, old.options().large_file(may_be_large)).map_err(failed)?;
                self.volumes[volume]
                    .1
                    .rebuild(listing, edits, &mut zip, job.zstd_level, job.workers)
                    .in_file(&shown)?;
            }
            Ok(())
        })?;
        Ok(end_zip(zip).in_file(&shown)?.into())
    }
}
