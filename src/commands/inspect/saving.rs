//! Estimates what `--arch` and `--compress` would save, for a user who has not given them.

use std::collections::BTreeSet;

use crate::base::error::Result;
use crate::decide::{BundleDecision, Decisions, Method, decide};
use crate::formats::bundle::BundleEntry;
use crate::formats::content::ContentKind;
use crate::formats::cuda::Coding;
use crate::gpu::{Selection, Target, Vendor};
use crate::job::Options;
use crate::rewrite::Outcomes;
use crate::scan::ScannedFile;
use crate::system::workers::Workers;

/// A damaged file can name any number of targets, so no more than these are tried.
const MOST_GPUS: usize = 256;

/// The files that the job could change, or whose presence could change that. Most files of an install are neither, and
/// the estimates here decide many times over.
pub fn files_that_matter<'a>(decisions: &Decisions<'a>) -> Vec<&'a ScannedFile<'a>> {
    let may_matter = |file: &&ScannedFile<'_>| {
        !matches!(file.content.kind, ContentKind::Other)
            || file.database.is_some()
            || file.link.is_some()
            || file.entry.inode().is_some()
            || !decisions.options.patterns.is_empty()
    };
    decisions.scanned_files().filter(may_matter).collect()
}

/// The least and the most that keeping one of the `present` GPUs would save. No file is planned for this, so the figures are rough.
pub fn range_for_one_gpu(
    files: &[&ScannedFile<'_>],
    present: &[Target],
    options: &Options,
    workers: &Workers<'_>,
) -> Result<Option<(u64, u64)>> {
    let is_gpu = |target: &&Target| !target.is_spirv() && !target.capability().is_some_and(|code| code.is_ptx);
    let processors: BTreeSet<_> = present.iter().filter(is_gpu).map(|target| &target.processor).collect();
    let savings = workers.map(&Vec::from_iter(processors.into_iter().take(MOST_GPUS)), |processor| {
        let selection = Selection::of(Target::bare(processor));
        let options = Options { selection, ..options.clone() };
        Ok(Outcomes::guess(&decide(files.iter().copied(), Method::Slim, &options)).saving())
    })?;
    let least = savings.iter().copied().min().unwrap_or(0);
    let most = savings.iter().copied().max().unwrap_or(0);
    Ok((most > 0).then_some((least, most)))
}

/// For each of [`Vendor::BOTH`], the size of the kept code that `--compress` would take.
pub fn compressible(files: &[&ScannedFile<'_>], options: &Options) -> [u64; 2] {
    let options = Options { compress: true, ..options.clone() }.for_slim();
    let decisions = decide(files.iter().copied(), Method::Slim, &options);
    Vendor::BOTH.map(|vendor| {
        let bundles = decisions
            .files
            .iter()
            .filter(|decision| decision.is_to_change())
            .flat_map(|decision| decision.code.bundles());
        let taken = bundles.filter(|decided| decided.is_to_compress() && decided.bundle.vendor == vendor);
        let kept = taken.flat_map(BundleDecision::kept);
        kept.filter(|entry| entry.coding.as_ref().is_none_or(Coding::is_compressible)).map(BundleEntry::size).sum()
    })
}
