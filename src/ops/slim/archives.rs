//! In a packed tree, an archive for several GPUs loses the others' entries.

use std::collections::HashMap;

use crate::base::digest::Wanted;
use crate::base::error::Result;
use crate::formats::amdgpu::debug;
use crate::formats::kpack::archive::{Compression, IndexEntry, Notes};
use crate::formats::kpack::marker;
use crate::job::Options;
use crate::ops::keep::{CodeAction, FileAction, FileDecision, Rewrite, WhyKept};
use crate::ops::new_archive::{self, ArchiveLabel, EntryName, NewArchive};
use crate::runtime::loader::ArchiveFile;
use crate::system::files::{NewFile, Output};
use crate::system::workers::Workers;

/// Writes the archive anew, unless it should stay. Gives its fate.
pub fn write(
    decision: &FileDecision<'_>,
    options: &Options,
    output: &Output<'_>,
    wanted: Wanted,
    workers: &Workers<'_>,
) -> Result<FileAction> {
    let file = decision.file;
    let archive = &file.archive.as_ref().expect("the file is an archive").file;
    let records = kept_records(decision);
    let has_debug =
        |entries: &Vec<&IndexEntry>| archive.fetch(entries[0]).is_ok_and(|code| debug::stripped(&code).is_some());
    let strips_debug = options.strips_debug() && records.iter().any(has_debug);
    if !strips_debug && decision.archived.iter().all(|(_, verdict)| verdict.stays()) {
        return Ok(FileAction::Stays(WhyKept::NothingToDrop));
    }
    let copier = Copier { archive, name: file.name(), records, strips_debug, options, workers };
    if !strips_debug {
        // Our index is larger than that of AMD's tool, which can outweigh a small entry.
        let (_, trial) = copier.copy_into(Output::dry(file.tree).replace(file.entry)?)?;
        if !decision.gains_from(&trial) {
            return Ok(FileAction::Stays(WhyKept::WouldNotShrink));
        }
    }
    let (new, rewrite) = copier.copy_into(output.replace(file.entry)?)?;
    let digests = new.digests(wanted)?;
    new.finish_like(&file.tree.open(file.entry)?, &file.entry.metadata)?;
    workers.step(file.entry.size())?;
    Ok(FileAction::Rewritten(Box::new(Rewrite { digests, ..rewrite })))
}

/// The entries that stay, grouped by the record that they name.
fn kept_records<'a>(decision: &FileDecision<'a>) -> Vec<Vec<&'a IndexEntry>> {
    let mut records: Vec<Vec<_>> = Vec::new();
    let mut positions = HashMap::new();
    for &(entry, _) in decision.archived.iter().filter(|(_, verdict)| verdict.stays()) {
        let position = *positions.entry(entry.ordinal).or_insert(records.len());
        if position == records.len() {
            records.push(Vec::new());
        }
        records[position].push(entry);
    }
    records
}

struct Copier<'a> {
    archive: &'a ArchiveFile,
    /// The archive's name in the summary.
    name: String,
    records: Vec<Vec<&'a IndexEntry>>,
    strips_debug: bool,
    options: &'a Options,
    workers: &'a Workers<'a>,
}

impl Copier<'_> {
    fn copy_into(&self, file: NewFile) -> Result<(NewFile, Rewrite)> {
        let old = self.archive;
        let listed = old.arches.iter().filter(|arch| CodeAction::of_name(arch, &self.options.selection).stays());
        let label = ArchiveLabel {
            path: self.name.clone(),
            group: old.group.clone(),
            family: old.family.clone(),
            listed: listed.cloned().collect(),
        };
        let compression = match old.compression() {
            Compression::None => Compression::None,
            _ => Compression::Zstd(self.options.level()),
        };
        let mut new = NewArchive::start(file, label, compression)?;
        let mut origins = old.origins()?;
        let mut debug_removed = 0;
        for entries in &self.records {
            let (frame, removed) = if self.strips_debug {
                new_archive::encode(&old.fetch(entries[0])?, true, compression)?
            } else {
                (old.frame(entries[0])?, 0)
            };
            debug_removed += removed;
            let mut names = Vec::new();
            for entry in entries {
                let origin = origins.remove(&(entry.key.to_string(), entry.arch.clone()));
                let notes = Notes { alias_of: entry.alias_of.clone(), origin };
                names.push(EntryName { key: &entry.key, arch: entry.arch.clone(), notes });
                let (kernel_name, _) = marker::split_key(&entry.key);
                if let Some(facts) = old.facts(kernel_name) {
                    new.describe(kernel_name, facts);
                }
            }
            new.add(&frame, names)?;
            self.workers.step(0)?;
        }
        let (file, summary) = new.end()?;
        Ok((file, Rewrite { size: summary.size, debug_removed, archive: Some(summary), ..Rewrite::default() }))
    }
}
