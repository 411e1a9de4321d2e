//! What flags that the user has not given would save.

use std::collections::BTreeSet;

use crate::base::error::Result;
use crate::formats::bundle::BundleEntry;
use crate::formats::cuda::Coding;
use crate::gpu::{Selection, Target, Vendor};
use crate::job::Options;
use crate::ops::keep::{BundleDecision, Decisions, FileDecision, Method};
use crate::scan::ScannedFile;
use crate::system::workers::Workers;

/// A damaged file can name any number of targets.
const MOST_GPUS: usize = 256;

/// The least and the most among the GPUs that have code. No file is planned for this, so the figures are rough.
pub fn range_for_one_gpu(
    files: &[ScannedFile<'_>],
    present: &[Target],
    options: &Options,
    workers: &Workers<'_>,
) -> Result<Option<(u64, u64)>> {
    let is_gpu = |target: &&Target| !target.is_spirv() && !target.capability().is_some_and(|code| code.is_ptx);
    let processors: BTreeSet<_> = present.iter().filter(is_gpu).map(|target| &target.processor).collect();
    let savings = workers.map(&Vec::from_iter(processors.into_iter().take(MOST_GPUS)), |processor| {
        let selection = Selection::of(Target::bare(processor));
        Ok(Decisions::decide(files, Method::Slim, &Options { selection, ..options.clone() }).saving())
    })?;
    let least = savings.iter().copied().min().unwrap_or(0);
    let most = savings.iter().copied().max().unwrap_or(0);
    Ok((most > 0).then_some((least, most)))
}

/// For each of [`Vendor::BOTH`], the size of the kept code that `--compress` would take.
pub fn compressible(files: &[ScannedFile<'_>], options: &Options) -> [u64; 2] {
    let options = Options { compress: true, ..options.clone() }.for_slim();
    let keep = Decisions::decide(files, Method::Slim, &options);
    Vendor::BOTH.map(|vendor| {
        let bundles = keep.files.iter().filter(|decision| decision.is_changed()).flat_map(FileDecision::bundles);
        let taken = bundles.filter(|decided| decided.is_to_compress() && decided.bundle.vendor == vendor);
        let kept = taken.flat_map(BundleDecision::kept);
        kept.filter(|entry| entry.coding.as_ref().is_none_or(Coding::is_compressible)).map(BundleEntry::size).sum()
    })
}
