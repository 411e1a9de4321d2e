//! What flags that the user has not given would save.

use std::collections::BTreeSet;

use crate::base::error::Result;
use crate::formats::bundle::BundleEntry;
use crate::gpu::{Selection, Target};
use crate::ops::job::Options;
use crate::ops::keep::{BundleDecision, Decision, Keep, Method};
use crate::ops::scan::Scanned;
use crate::system::workers::Workers;

/// A damaged file can name any number of targets.
const MOST_GPUS: usize = 256;

/// The least and the most among the GPUs that have code. No file is planned for this, so the figures are rough.
pub fn range_for_one_gpu(
    files: &[Scanned<'_>],
    present: &[Target],
    options: &Options,
    workers: &Workers<'_>,
) -> Result<Option<(u64, u64)>> {
    let is_gpu = |target: &&Target| !target.is_spirv() && !target.capability().is_some_and(|code| code.is_ptx);
    let processors: BTreeSet<_> = present.iter().filter(is_gpu).map(|target| &target.processor).collect();
    let savings = workers.map(&Vec::from_iter(processors.into_iter().take(MOST_GPUS)), |processor| {
        let selection = Selection::of(Target::bare(processor));
        Ok(Keep::decide(files, Method::Slim, &Options { selection, ..options.clone() }).saving())
    })?;
    let least = savings.iter().copied().min().unwrap_or(0);
    let most = savings.iter().copied().max().unwrap_or(0);
    Ok((most > 0).then_some((least, most)))
}

/// The size of the kept code that `--compress` would take.
pub fn compressible(files: &[Scanned<'_>], options: &Options) -> u64 {
    let options = Options { compress: true, ..options.clone() };
    let keep = Keep::decide(files, Method::Slim, &options);
    let bundles = keep.files.iter().filter(|decision| decision.is_changed()).flat_map(Decision::bundles);
    bundles.filter(|decided| decided.is_to_compress()).flat_map(BundleDecision::kept).map(BundleEntry::size).sum()
}
