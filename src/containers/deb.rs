//! A Debian package: an `ar` archive with a tarball each for its control files and its data. See deb(5).
//!
//! The control files appear below `DEBIAN`, as after `dpkg-deb --raw-extract`.

use crate::gpu::{Target, base_of, database};
use std::path::Path;

use object::read::archive::ArchiveFile;

use super::container::{Container, Rebuild, Rebuilt};
use super::members::{Edits, Listing, MemberAction, MemberFilter, MemberKind, Stack};
use super::tarball::{ExpectedDigests, TarVolume};
use crate::base::error::{Result, ensure, error};
use crate::base::plan::Piece;
use crate::system::files::{Body, Mapped, NewFile, read_text};
use crate::system::stream::Slice;

const DATA: usize = 0;
const CONTROL: usize = 1;
const MAGIC_BYTES: u64 = 8;
const HEADER_BYTES: u64 = 60;
/// Where a header has its member's size, in decimal.
const SIZE_FIELD: std::ops::Range<u64> = 48..58;

pub struct Deb {
    file: Slice,
    /// The name and the content of each member of the `ar` archive.
    parts: Vec<(String, Slice)>,
    /// The data and the control files, each with its position among those.
    volumes: Vec<(usize, TarVolume)>,
}

impl Deb {
    pub fn open(file: Slice, path: &Path) -> Result<Self> {
        /// Real ones have three, and one for each signature.
        const MOST_PARTS: usize = 64;
        let damaged = |cause: &dyn std::fmt::Display| error!(Damaged, "the package is truncated or damaged: {cause}");
        let data = Mapped::new(&file.file, path.to_owned())?;
        let mut parts = Vec::new();
        let mut end = MAGIC_BYTES;
        for member in ArchiveFile::parse(&*data).map_err(|cause| damaged(&cause))?.members() {
            let member = member.map_err(|cause| damaged(&cause))?;
            let name = String::from_utf8_lossy(member.name()).into_owned();
            let (start, size) = member.file_range();
            ensure!(parts.len() < MOST_PARTS, Malformed, "the package has more than {MOST_PARTS} parts");
            ensure!(start == end + HEADER_BYTES, Malformed, "{name} has a header that dpkg does not read");
            let content = file.part(start, size).map_err(|cause| damaged(&cause).within(&name))?;
            end = content.range.end.next_multiple_of(2);
            parts.push((name, content));
        }
        let mut volumes = Vec::new();
        for stem in ["data.tar", "control.tar"] {
            let position = parts.iter().position(|(name, _)| name.starts_with(stem));
            let position = position.ok_or_else(|| damaged(&format!("it has no {stem}")))?;
            ensure!(
                !parts[position].0.ends_with(".lzma"),
                Unsupported,
                "{stem}.lzma has a compression that kpack does not read"
            );
            volumes.push((position, TarVolume::new(parts[position].1.clone(), ExpectedDigests::default())?));
        }
        Ok(Self { file, parts, volumes })
    }
}

impl Container for Deb {
    fn volume_sizes(&self) -> Vec<u64> {
        self.volumes.iter().map(|(_, volume)| volume.bytes.size()).collect()
    }

    fn stacks(&self) -> Vec<Stack> {
        vec![Stack::of_package(&["", "DEBIAN"])]
    }

    fn list(&self, volume: usize, filter: &MemberFilter<'_>) -> Result<Listing> {
        let (position, volume) = &self.volumes[volume];
        volume.list(filter).map_err(|error| error.within(&self.parts[*position].0))
    }

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt> {
        let mut edits = job.edits[0].clone();
        let kib = installed_kib(&job.listings[DATA], &edits[DATA]);
        update_control(&job.listings[CONTROL], &mut edits[CONTROL], kib, job)?;

        let mut file = job.place.create()?;
        let copy = |file: &mut NewFile, range| file.splice(&[Piece::Copy(range)], &self.file.file, job.workers);
        copy(&mut file, 0..MAGIC_BYTES)?;
        let mut signatures = Vec::new();
        for (position, (name, content)) in self.parts.iter().enumerate() {
            // debsigs and dpkg-sig add these.
            if name.starts_with("_gpg") {
                signatures.push(name);
                continue;
            }
            let header = file.size();
            copy(&mut file, content.range.start - HEADER_BYTES..content.range.start)?;
            let volume = self.volumes.iter().position(|(own, _)| *own == position);
            if let Some(volume) = volume.filter(|&volume| !edits[volume].is_empty()) {
                let tarball = &self.volumes[volume].1;
                tarball.rebuild(
                    &job.listings[volume],
                    &edits[volume],
                    &mut file.writer(),
                    job.zstd_level,
                    job.workers,
                )?;
                let size = format!("{:<10}", file.size() - header - HEADER_BYTES);
                ensure!(size.len() == SIZE_FIELD.count(), Refused, "{name} would be too large for a Debian package");
                file.patch(header + SIZE_FIELD.start, size.as_bytes())?;
            } else {
                copy(&mut file, content.range.clone())?;
            }
            if file.size() % 2 == 1 {
                file.write_bytes(b"\n")?;
            }
        }
        Ok(Rebuilt::from(file).without_signatures(&signatures))
    }
}

/// As deb-substvars(5) defines it: each file and symlink rounded up to whole KiB, and one KiB for anything else.
fn installed_kib(data: &Listing, edits: &Edits) -> u64 {
    let mut total = edits.beside.values().map(|added| added.content.size.div_ceil(1024)).sum();
    for (ordinal, member) in data.members.iter().enumerate() {
        total += match (edits.actions.get(&ordinal), &member.kind) {
            (Some(MemberAction::Drop | MemberAction::HardLink(_)), _) | (None, MemberKind::HardLink(_)) => 0,
            (Some(MemberAction::Fill(content)), _) => content.size.div_ceil(1024),
            (None, MemberKind::File { size, .. }) => size.div_ceil(1024),
            (Some(MemberAction::Symlink(text)), _) | (None, MemberKind::Symlink(text)) => {
                text.len().div_ceil(1024) as u64
            }
            (None, MemberKind::Directory | MemberKind::Special) => 1,
        };
    }
    total
}

/// Of the targets in Debian's field of that name, those that the kept GPUs use. `None` if the field is to stay as it is.
fn kept_architectures(listed: &str, gpus: &str) -> Option<String> {
    let gpus = Vec::from_iter(gpus.split(',').filter_map(Target::parse));
    let is_used = |target: &&str| {
        gpus.iter().any(|gpu| database::is_needed_by(target, gpu) || base_of(&gpu.processor) == Some(target))
    };
    Some(Vec::from_iter(listed.split_whitespace().filter(is_used)).join(" ")).filter(|kept| !kept.is_empty())
}

fn update_control(control: &Listing, edits: &mut Edits, kib: u64, job: &Rebuild<'_>) -> Result<()> {
    let new_value = |field: &str, value: &str| match &*field.to_ascii_lowercase() {
        "installed-size" => Some(kib.to_string()),
        "x-rocm-gpu-architecture" => kept_architectures(value, job.labels.gpus),
        _ => None,
    };
    for (ordinal, member) in control.members.iter().enumerate() {
        let (b"control" | b"./control", MemberKind::File { body: Body::Stored(old), .. }) =
            (&*member.name, &member.kind)
        else {
            continue;
        };
        let Ok(old) = read_text(&old.path) else { continue };
        let mut new = String::new();
        for line in old.split_inclusive('\n') {
            match line.split_once(':').and_then(|(field, value)| Some((field, new_value(field, value)?))) {
                Some((field, value)) => new += &format!("{field}: {value}{}", &line[line.trim_end().len()..]),
                None => new += line,
            }
        }
        if new != old {
            edits.actions.insert(ordinal, MemberAction::Fill(job.store.add(|file| file.write_bytes(new.as_bytes()))?));
        }
    }
    Ok(())
}
