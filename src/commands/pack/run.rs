//! Runs `pack`: plans the host binaries, and then writes them and their archives.

use crate::commands::analyze::{AnalysisRequest, analyze};
use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::archives::Packer;
use super::hosts::{self, PackFile};
use super::items::{self, AliasPolicy, ArchiveItem};
use super::names::ArchiveNames;
use super::{earlier, restore_record};
use crate::base::error::{InFile, Result};
use crate::base::progress::Progress;
use crate::containers::{Input, Part, ReadOptions, slim_record_path};
use crate::decide::{Decisions, Method, RuntimeProblem};
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::formats::kpack::restore;
use crate::gpu::{self, Target, database};
use crate::job::Options;
use crate::report::{self, Summary};
use crate::rewrite::slim_record::{self, RecordContent};
use crate::rewrite::{FileResult, Outcomes};
use crate::scan::Location;
use crate::system::files::{Output, Tree};
use crate::system::workers::Workers;

/// Moves the device code of a tree, or of one binary, into archives under `.kpack/`.
pub fn pack(input: &Path, options: &Options, progress: &dyn Progress) -> Result<Summary> {
    let workers = Workers::new(options.jobs, progress)?;
    let options = &Options { compress: false, ..options.for_amd()? };
    let (tree, wheels) = Input::open_for(input, options.destination.as_ref())?.into_tree()?;
    let (output, destination) = options.start(&tree, "-packed", progress)?;
    let mut summary = Summary::new(tree.size(), &destination, options);
    summary.warn_of_unopened(wheels);
    summary.warn_of_unreadable(&tree);
    let request = AnalysisRequest::to_write(Method::Pack, options, read_options(&tree, options), &tree.path);
    analyze(&[Part::loose(&tree)], request, &workers, |analysis| {
        write_tree(&tree, analysis.decisions, &output, &mut summary, &workers)
    })?;
    // Windows cannot replace a file that is open. All the earlier archives have been closed by this point.
    summary.warn_of_losses(Output::publish_all(vec![output], &workers)?);
    Ok(summary)
}

fn read_options(tree: &Tree, options: &Options) -> ReadOptions<'static> {
    // The code that a profile has used may be in databases and archives, so they are read even though `pack` leaves
    // both unchanged.
    let has_profiles = !options.profiles.is_empty();
    let read = ReadOptions { reads_databases: has_profiles, opens_archives: has_profiles, ..ReadOptions::BINARIES };
    // If the user names no GPU, a library in a kernel database is packed like any other library.
    if options.selection.is_everything() {
        return read;
    }
    ReadOptions { database_of: &database::of, reads_bare_code: tree.is_directory(), ..read }
}

fn write_tree(
    tree: &Tree,
    decisions: &Decisions<'_>,
    output: &Output<'_>,
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<()> {
    let options = decisions.options;
    let names = ArchiveNames::new(tree, decisions.scanned_files(), options)?;
    let planned = hosts::plan_hosts(decisions, |entry| names.marker_at(&entry.name()), workers)?;
    let files = planned.files();

    // Find the archives and restore records from an earlier run that this run writes again.
    let earlier = earlier::find(tree, &files, &names, options.is_in_place(), output, workers)?;
    let records = files.iter().filter_map(PackFile::packed).map(|(_, marker)| restore::path_for(marker));
    let mut replaced: HashSet<_> = earlier.iter().map(|archive| archive.path.clone()).chain(records).collect();
    if !options.profiles.is_empty() {
        summary.bytes_after += write_slim_record(tree, &planned.outcomes, output)?;
        replaced.insert(slim_record_path::AT_ROOT.into());
    }
    let others: Vec<_> = files.iter().filter(|file| !replaced.contains(&file.entry.path)).collect();
    hosts::account(&others, options, summary);
    let items = items::list(&files, &earlier, AliasPolicy::Add(&options.listed))?;
    add_warnings(tree, &items, &names, options, summary);
    if !items.is_empty() {
        check_runtimes(decisions, summary)?;
    }

    let archive_of = |target: &Target| names.label(&target.processor, &options.listed);
    // Build systems expect the family's archive to exist even if the tree has no device code.
    let required = names.family.as_ref().map(|family| names.label(family, &options.listed));
    let packer = Packer { options, output, archive_of: &archive_of, required };
    packer.write(&items, &others, |file, workers| write_file(file, options, output, workers), summary, workers)?;
    for file in others.iter().filter(|file| file.result.is_relinked()) {
        output.relink(file.entry)?;
    }
    for old in &earlier {
        if summary.archives.iter().any(|new| old.path == Path::new(&new.path)) {
            continue;
        }
        if old.is_in_output {
            output.remove_stale(&old.path);
        } else {
            output.remove(&old.path);
        }
    }

    let regions: Vec<_> = files.iter().filter_map(PackFile::packed).map(|(region, _)| region).collect();
    let were_compressed = regions.iter().flat_map(|region| &region.bundles).any(|bundle| bundle.compressed.is_some());
    let bundle_bytes = regions.iter().map(|region| region.size()).sum();
    if were_compressed && summary.archives.iter().map(|archive| archive.size).sum::<u64>() > bundle_bytes {
        summary.outweighed_bundles = Some(bundle_bytes);
    }
    summary.group = Some(names.group.clone());
    report::add_remarks(&planned.outcomes, summary);
    Ok(())
}

/// Writes the record of slimming, which says which profiles the tree was packed for. Without the record, `verify` would
/// report the unused code as missing. Returns the size of the record.
fn write_slim_record(tree: &Tree, outcomes: &Outcomes<'_>, output: &Output<'_>) -> Result<u64> {
    let path = Path::new(slim_record_path::AT_ROOT);
    let content = RecordContent {
        removed: outcomes.files.iter().flat_map(FileResult::lost_targets).collect(),
        present: &slim_record::targets_of_changed(&outcomes.files),
        files: outcomes.files.iter().collect(),
    };
    let text = slim_record::text_for(tree, path, content, outcomes.decisions.options)?;
    output.write(path, &text)?;
    Ok(text.len() as u64)
}

fn add_warnings(
    tree: &Tree,
    items: &[(Location<'_>, ArchiveItem)],
    names: &ArchiveNames,
    options: &Options,
    summary: &mut Summary,
) {
    if summary.already_packed > Some(0) && (!options.selection.is_everything() || options.edits_code()) {
        summary.warn(
            ARCHIVE_DIRECTORY,
            "binaries that are packed already keep all their code; `kpack slim` can remove other GPUs' code from them",
        );
    }
    if !summary.binaries.is_empty()
        && let Some(record) = tree.entries.iter().find(|entry| entry.name().ends_with(".dist-info/RECORD"))
    {
        summary.warn(record.name(), "pack does not update RECORD files; `kpack slim` and `kpack split-wheel` do");
    }
    let mut unlisted: BTreeSet<_> = items.iter().map(|(_, item)| &item.target).collect();
    unlisted.retain(|target| !options.listed.contains(&target.to_string()));
    if !options.listed.is_empty() && !unlisted.is_empty() {
        summary.warn(
            names.archive_for(""),
            format!("it also has code for {}, which is added to its list", gpu::list(unlisted)),
        );
    }
}

fn check_runtimes(decisions: &Decisions<'_>, summary: &mut Summary) -> Result<()> {
    let options = decisions.options;
    for file in decisions.scanned_files().filter(|file| file.runtime.is_some_and(|runtime| !runtime.loads_archives)) {
        RuntimeProblem::NoArchives.check(&file.path(), &options.allow)?;
        summary.warn(file.name(), RuntimeProblem::NoArchives.to_string());
    }
    let processors: BTreeSet<_> = options.visible_gpus.iter().map(|gpu| &gpu.processor).collect();
    if processors.len() > 1 {
        let message = "the HIP of July 2026 gives one archived code object to all GPUs, so a packed tree does not serve these together. Use a later HIP, use `kpack slim` instead, or set HIP_VISIBLE_DEVICES to GPUs of one kind";
        summary.warn(gpu::list(processors), message);
    }
    Ok(())
}

/// Stages one file in the output. A packed binary that keeps all its code unchanged also gets a restore record. Returns
/// the size of that record, or 0 if there is none.
fn write_file(file: &PackFile<'_>, options: &Options, output: &Output<'_>, workers: &Workers<'_>) -> Result<u64> {
    let scanned = file.result.file;
    let Some(((region, marker), plan)) = file.packed().zip(file.plan()?) else {
        if file.is_removed() {
            output.remove(&file.entry.path);
        } else if let Some(plan) = file.result.decision.replacement() {
            output.rewrite(file.entry, &plan, workers)?;
        } else if !file.result.is_relinked() {
            output.keep(file.entry, workers)?;
        }
        return Ok(0);
    };
    let loses_something = options.edits_code() || file.result.decision.code.bundles().any(|bundle| bundle.drops_any());
    let make_record =
        || if loses_something { Ok(None) } else { restore_record::make(&scanned.map()?, region, &plan, workers) };
    let (written, record) = workers.join(|| output.rewrite(file.entry, &plan, workers), make_record);
    let path = restore::path_for(marker);
    let Some(record) = written.and(record).in_file(scanned.path())? else {
        if options.is_in_place() && scanned.tree.root.join(&path).exists() {
            output.remove(&path);
        }
        return Ok(0);
    };
    output.write(&path, &record)?;
    Ok(record.len() as u64)
}
