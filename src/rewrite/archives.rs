//! Slims an archive of a packed tree, by copying its kept entries into a new one.

use std::collections::HashMap;

use super::code_object;
use super::edited::Savings;
use super::new_archive::{self, ArchiveLabel, EntryName, NewArchive};
use super::outcome::{FileOutcome, NewContent};
use crate::base::digest::Wanted;
use crate::base::error::Result;
use crate::decide::{CodeAction, FileDecision, WhyKept};
use crate::formats::kpack::archive::{Compression, IndexEntry, Notes};
use crate::formats::kpack::marker;
use crate::job::Options;
use crate::runtime::loader::ArchiveFile;
use crate::system::files::{NewFile, Output};
use crate::system::workers::Workers;

/// Stages the new archive, unless it would be no better than the old one.
pub fn write(
    decision: &FileDecision<'_>,
    options: &Options,
    output: &Output<'_>,
    wanted: Wanted,
    workers: &Workers<'_>,
) -> Result<FileOutcome> {
    let file = decision.file;
    let archive = &file.archive.as_ref().expect("the file is an archive").file;
    let records = kept_records(decision);
    let is_edited = |entries: &Vec<&IndexEntry>| {
        archive.fetch(entries[0]).is_ok_and(|code| code_object::plan(&code, options).is_some())
    };
    let edits_code = options.edits_code() && records.iter().any(is_edited);
    if !edits_code && decision.code.archived.iter().all(|(_, action)| action.stays()) {
        return Ok(FileOutcome::Kept(WhyKept::NothingToDrop));
    }
    let copier = Copier { archive, name: file.name(), records, edits_code, options, workers };
    if !edits_code {
        // Our index is larger than that of AMD's tool, which can outweigh a small entry.
        let (_, trial) = copier.copy_into(Output::dry(file.tree).replace(file.entry)?)?;
        if !trial.is_better_than(file.entry) {
            return Ok(FileOutcome::WouldNotShrink);
        }
    }
    let (new, content) = copier.copy_into(output.replace(file.entry)?)?;
    let digests = new.digests(wanted)?;
    new.finish_like(&file.tree.open(file.entry)?, &file.entry.metadata)?;
    workers.step(file.entry.size())?;
    Ok(FileOutcome::Rewritten(Box::new(NewContent { digests, ..content })))
}

/// The entries that stay, grouped by the record that they name.
fn kept_records<'a>(decision: &FileDecision<'a>) -> Vec<Vec<&'a IndexEntry>> {
    let mut records: Vec<Vec<_>> = Vec::new();
    let mut positions = HashMap::new();
    for &(entry, _) in decision.code.archived.iter().filter(|(_, action)| action.stays()) {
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
    edits_code: bool,
    options: &'a Options,
    workers: &'a Workers<'a>,
}

impl Copier<'_> {
    fn copy_into(&self, file: NewFile) -> Result<(NewFile, NewContent)> {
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
        let mut all_metadata = old.metadata()?;
        let mut savings = Savings::default();
        for entries in &self.records {
            let (frame, saved) = if self.edits_code {
                new_archive::encode(&old.fetch(entries[0])?, self.options, compression)?
            } else {
                (old.frame(entries[0])?, Savings::default())
            };
            savings += saved;
            let mut names = Vec::new();
            for entry in entries {
                let metadata = all_metadata.remove(&(entry.key.to_string(), entry.arch.clone()));
                let notes = Notes { alias_of: entry.alias_of.clone(), metadata };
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
        Ok((file, NewContent { size: summary.size, savings, archive: Some(summary), ..NewContent::default() }))
    }
}
