//! Compresses code objects on all workers and streams them into their archives.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use super::hosts::PackFile;
use super::items::ArchiveItem;
use crate::base::error::Result;
use crate::formats::kpack::archive::{Compression, Frame, Notes};
use crate::gpu::Target;
use crate::job::Options;
use crate::report::Summary;
use crate::rewrite::{ArchiveLabel, ArchiveSummary, EntryName, NewArchive};
use crate::scan::{self, Location};
use crate::system::files::{Output, Phase, os};
use crate::system::workers::Workers;

/// Writes the output of `pack`, `split` and `split-wheel`, once the binaries have been planned.
pub struct Packer<'a> {
    pub options: &'a Options,
    pub output: &'a Output<'a>,
    /// Returns the archive that a target's code goes into.
    pub archive_of: &'a dyn Fn(&Target) -> ArchiveLabel,
    /// An archive that must be written even if no code goes into it.
    pub required: Option<ArchiveLabel>,
}

/// The archives that are being written, by their paths.
type OpenArchives = BTreeMap<String, NewArchive>;

/// Returns whether everybody may read a file with this mode, and whether the file's group may.
fn how_public(mode: u32) -> (bool, bool) {
    (mode & 0o004 != 0, mode & 0o040 != 0)
}

impl Packer<'_> {
    /// Writes the archives, and at the same time calls `write` to write each of `files`. `write` returns the size of
    /// anything that it adds besides the file itself, such as a restore record.
    pub fn write(
        &self,
        items: &[(Location<'_>, ArchiveItem)],
        files: &[&PackFile<'_>],
        write: impl Fn(&PackFile<'_>, &Workers<'_>) -> Result<u64> + Sync,
        summary: &mut Summary,
        workers: &Workers<'_>,
    ) -> Result<()> {
        workers.expect(summary.bytes_after + items.iter().map(|(location, _)| location.size()).sum::<u64>());
        // Anyone who may run a binary must be able to read its code, so archives are as readable as the most readable
        // binary.
        let binaries =
            files.iter().filter(|file| file.packed().is_some() || file.result.file.content.packed().is_some());
        if let Some(file) = binaries.max_by_key(|file| how_public(os::mode(&file.entry.metadata))) {
            self.output.share_like(&file.entry.metadata);
        }
        let (added, archives) = workers.beside(
            |workers| workers.map_largest_first(files, |file| file.entry.size(), |file| write(file, workers)),
            |workers| self.write_archives(items, summary, workers),
        )?;
        summary.bytes_after += added.iter().sum::<u64>() + archives.iter().map(|archive| archive.size).sum::<u64>();
        summary.archives = archives;
        Ok(())
    }

    fn write_archives(
        &self,
        items: &[(Location<'_>, ArchiveItem)],
        summary: &mut Summary,
        workers: &Workers<'_>,
    ) -> Result<Vec<ArchiveSummary>> {
        let mut open = OpenArchives::new();
        if let Some(label) = &self.required {
            self.open(label.clone(), &mut open)?;
        }
        let options = self.options;
        let encode = |code: &[u8], _: &ArchiveItem| crate::rewrite::encode(code, options, options.compression);
        scan::read_each(
            items,
            workers,
            if options.compression == Compression::None { scan::CodeUse::Returned } else { scan::CodeUse::Written },
            encode,
            |item, (frame, savings)| {
                summary.add_stripped(savings.debug_information);
                self.add(item, &frame, &mut open)
            },
        )?;
        let mut summaries = Vec::new();
        for archive in open.into_values() {
            let (file, summary) = archive.end()?;
            file.finish()?;
            summaries.push(summary);
        }
        Ok(summaries)
    }

    fn open<'a>(&self, label: ArchiveLabel, open: &'a mut OpenArchives) -> Result<&'a mut NewArchive> {
        match open.entry(label.path.clone()) {
            Entry::Occupied(archive) => Ok(archive.into_mut()),
            Entry::Vacant(vacant) => {
                let file = self.output.create(Path::new(&label.path), Phase::Dependencies)?;
                Ok(vacant.insert(NewArchive::start(file, label, self.options.compression)?))
            }
        }
    }

    /// Adds one code object under its target and its aliases. An alias in the same archive shares the stored record,
    /// and an alias in another archive gets a copy.
    fn add(&self, item: &ArchiveItem, frame: &Frame, open: &mut OpenArchives) -> Result<()> {
        let mut by_archive = BTreeMap::new();
        for target in std::iter::once(&item.target).chain(&item.aliases) {
            let label = (self.archive_of)(target);
            let (_, names) = by_archive.entry(label.path.clone()).or_insert((label, Vec::new()));
            let alias_of = (*target != item.target).then(|| item.target.to_string());
            let notes = Notes { alias_of, metadata: item.metadata.clone() };
            names.extend(item.owner.keys.iter().map(|key| EntryName {
                key,
                arch: target.to_string(),
                notes: notes.clone(),
            }));
        }
        for (label, names) in by_archive.into_values() {
            let archive = self.open(label, open)?;
            archive.add(frame, names)?;
            if let Some(facts) = &item.owner.facts {
                archive.describe(&item.owner.kernel_name, facts);
            }
        }
        Ok(())
    }
}
