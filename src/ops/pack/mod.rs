//! `pack`: moves device code out of a tree's binaries and into archives.
//!
//! The splitters use the same steps, and supply only markers and a [`Place`] for each target.

mod archives;
mod choose;
mod invert;
mod names;
mod old_loader;
mod splitting;
mod units;

use std::collections::BTreeSet;
use std::path::Path;

pub use archives::{Packer, Place};
pub use choose::{Fate, File, account, choose};
use names::Names;
pub use names::check_label;
pub use splitting::{check_splittable, filings_to_split};
use units::{Gaps, filings};

use crate::base::error::{InFile, Result};
use crate::base::progress::Progress;
use crate::formats::bundle::Bundle;
use crate::formats::content;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::formats::kpack::restore;
use crate::gpu;
use crate::gpu::Target;
use crate::ops::job;
use crate::ops::job::{Claim, Databases, Options, Summary};
use crate::system::files::{Entry, Output, Tree};
use crate::system::workers::Workers;

/// Moves the device code of a tree, or of one binary, into archives under `.kpack/`.
pub fn pack(input: &Path, options: &Options, progress: &dyn Progress) -> Result<Summary> {
    let workers = Workers::new(options.jobs, progress)?;
    let options = &options.for_amd()?;
    let tree = Tree::read_for(input, options.destination.as_ref())?;
    let (output, mut summary) = options.start(&tree, "-packed")?;
    let databases = Databases::of(&tree, options);
    let wanted = |entry: &Entry, start: &[u8]| content::may_be_binary(start) && databases.claim(entry).is_none();
    let contents = job::survey(&tree, &wanted, &workers, |entry| summary.kept_cuda(entry))?;
    choose::check_matches(&contents, &databases, &options.selection).in_file(input)?;
    let names = Names::new(&tree, &contents, options)?;
    let is_dropped = |entry: &Entry| databases.claim(entry) == Some(Claim::Drop);
    let files =
        choose(&tree, &contents, is_dropped, |entry| names.marker_at(&entry.name()), &options.selection, &workers)?;

    // Archives and restore records of an earlier run that this one writes anew.
    let earlier = units::earlier_archives(&tree, &files, &names, options.is_in_place(), &workers)?;
    let records = files.iter().filter_map(File::packed).map(|(_, marker)| restore::path_for(marker));
    let replaced: std::collections::HashSet<_> = earlier.iter().map(|(path, _)| path.clone()).chain(records).collect();
    let others: Vec<_> = files.iter().filter(|file| !replaced.contains(&file.entry.path)).collect();
    account(&tree, &others, options, &mut summary)?;

    if summary.already_packed > Some(0) && (!options.selection.is_everything() || options.strip_device_debug) {
        summary.warn_of(
            ARCHIVE_DIRECTORY,
            "binaries that are packed already keep all their code; `kpack slim` trims that",
        );
    }
    let record = tree.entries.iter().find(|entry| entry.name().ends_with(".dist-info/RECORD"));
    if let Some(record) = record.filter(|_| !summary.binaries.is_empty()) {
        summary.warn(record, "pack does not update RECORD files; `kpack slim` and `kpack split-wheel` do");
    }

    let filings = filings(&files, &earlier, &options.selection, Gaps::Closed(&options.listed))?;
    let targets = BTreeSet::from_iter(filings.iter().map(|(_, filing)| &filing.target));
    let unlisted: Vec<_> = targets.into_iter().filter(|target| !options.listed.contains(&target.to_string())).collect();
    if !options.listed.is_empty() && !unlisted.is_empty() {
        let message = format!("it also has code for {}, which is added to its list", gpu::list(unlisted));
        summary.warn_of(names.archive_for(""), message);
    }
    let place = |target: &Target| names.place(&target.processor, &options.listed);
    // Build systems expect a family's archive even from a tree without device code.
    let required = names.family.as_ref().map(|family| names.place(family, &options.listed));
    let packer = Packer { tree: &tree, options, output: &output, workers: &workers, place: &place, required };
    packer.write(&filings, &others, |file| write(&tree, file, options, &output, &workers), &mut summary)?;
    let archives = &summary.archives;
    for (path, _) in earlier.iter().filter(|(path, _)| !archives.iter().any(|new| Path::new(&new.path) == path)) {
        output.remove(path);
    }
    // Windows cannot replace a file that is open.
    drop((filings, earlier));
    output.publish(&workers)?;

    let archive_bytes: u64 = archives.iter().map(|archive| archive.size).sum();
    let fat = || files.iter().filter_map(File::packed).map(|(fat, _)| fat);
    let bundle_bytes = fat().map(|fat| fat.section.end - fat.section.start).sum();
    let were_compressed = fat().flat_map(|fat| &fat.bundles).any(|bundle| bundle.compressed.is_some());
    summary.outweighed_bundles = (were_compressed && archive_bytes > bundle_bytes).then_some(bundle_bytes);
    Ok(Summary { group: Some(names.group), ..summary })
}

/// Returns the size of the restore record, if it writes one.
fn write(tree: &Tree, file: &File<'_>, options: &Options, output: &Output<'_>, workers: &Workers<'_>) -> Result<u64> {
    let entry = file.entry;
    let Some(((fat, marker), plan)) = file.packed().zip(file.plan(tree)?) else {
        match file.fate {
            Fate::Drop => output.remove(&entry.path),
            _ => output.keep(entry, workers)?,
        }
        return Ok(0);
    };

    let keeps_all = !options.strips_debug()
        && fat.bundles.iter().flat_map(Bundle::device_entries).all(|(target, _)| options.selection.keeps(target));
    let record =
        || -> Result<_> { Ok(if keeps_all { invert::record(&tree.map(entry)?, fat, &plan, workers)? } else { None }) };
    let (written, record) = workers.join(|| output.rewrite(entry, &plan, workers), record);
    let path = restore::path_for(marker);
    let Some(record) = written.and(record).in_file(tree.path_of(entry))? else {
        if options.is_in_place() && tree.root.join(&path).exists() {
            output.remove(&path);
        }
        return Ok(0);
    };
    output.write(&path, &record).map(|()| record.len() as u64)
}
