//! Compressed bundles are expanded, slimmed and compressed again. For a forecast, a sample of them is enough.

use std::collections::HashMap;

use super::bundles::{self, Slimmed};
use crate::base::error::{InFile, Result};
use crate::base::plan::Piece;
use crate::formats::bundle::{Bundle, BundleEntry};
use crate::ops::job::Options;
use crate::ops::keep::{BundleDecision, Decision};
use crate::ops::scan::Scanned;
use crate::system::files;
use crate::system::workers::Workers;

/// How many bundles of a tree a forecast compresses again.
const SAMPLES: usize = 16;

type Task<'a> = (&'a Scanned<'a>, &'a BundleDecision<'a>);

/// How far the bundle must be expanded.
fn reach(decided: &BundleDecision<'_>) -> u64 {
    decided.kept().map(|entry| entry.range.end).max().unwrap_or(0)
}

fn recompress((file, decided): Task<'_>, options: &Options) -> Result<Option<Slimmed>> {
    let compressed = decided.bundle.compressed.as_ref().expect("only compressed bundles come here");
    let mut expanded = files::scratch(compressed.expanded_size)?;
    compressed.expand(&file.map()?, &mut expanded, reach(decided))?;
    let Some(new) = bundles::plan_bundle(decided, &expanded, 0, options)? else { return Ok(None) };
    let plain = new.plan.run(&expanded)?;
    drop(expanded);
    let (bytes, _) = compressed.form.compress(&plain, options.level(), decided.bundle.size())?;
    Ok(Some(Slimmed { plan: Piece::Bytes(bytes).into(), ..new }))
}

/// Compresses on all workers, and hands the results to `consume` in order.
fn each_bundle<'a>(
    tasks: impl Iterator<Item = Task<'a>>,
    options: &Options,
    workers: &Workers<'_>,
    consume: impl FnMut(Option<Slimmed>) -> Result<()>,
) -> Result<()> {
    let with_cost = |task: Task<'a>| Ok((reach(task.1) + task.1.kept().map(BundleEntry::size).sum::<u64>(), task));
    workers.in_order(tasks.map(with_cost), |task| recompress(task, options).in_file(task.0.path()), consume)
}

fn tasks_of<'a>(decision: &'a Decision<'_>, options: &Options) -> impl Iterator<Item = Task<'a>> {
    bundles::to_compress(decision, options).map(|decided| (decision.file, decided))
}

/// Calls `finish` for each file, in order, once all its bundles are compressed. Each file must have some.
pub fn each_file<R>(
    files: &[&Decision<'_>],
    options: &Options,
    workers: &Workers<'_>,
    finish: impl Fn(&Decision<'_>, Vec<Option<Slimmed>>) -> Result<R>,
) -> Result<Vec<R>> {
    let counts: Vec<_> = files.iter().map(|file| bundles::to_compress(file, options).count()).collect();
    let mut results = Vec::new();
    let mut ready = Vec::new();
    each_bundle(files.iter().flat_map(|file| tasks_of(file, options)), options, workers, |bundle| {
        ready.push(bundle);
        if ready.len() == counts[results.len()] {
            results.push(finish(files[results.len()], std::mem::take(&mut ready))?);
        }
        Ok(())
    })?;
    Ok(results)
}

/// New sizes of compressed bundles, scaled from a sample.
///
/// One GPU's code takes several times its share of a bundle once it is alone, since the other GPUs' code repeated it.
/// The sample measures that factor.
pub struct Estimates {
    /// The new size of each sampled bundle, by the address of the old one.
    measured: HashMap<usize, u64>,
    factor: f64,
}

fn address(bundle: &Bundle) -> usize {
    std::ptr::from_ref(bundle).addr()
}

/// The kept entries' share of the bundle as it is stored now.
fn share(decided: &BundleDecision<'_>) -> u64 {
    decided.kept().map(|entry| decided.bundle.stored_size(entry)).sum()
}

impl Estimates {
    /// `None` if there are so few bundles that all can be compressed.
    pub fn sample(decisions: &[Decision<'_>], options: &Options, workers: &Workers<'_>) -> Result<Option<Self>> {
        let tasks: Vec<_> = decisions.iter().flat_map(|decision| tasks_of(decision, options)).collect();
        if tasks.len() <= SAMPLES {
            return Ok(None);
        }
        // Evenly spaced over the kept bytes, so that large bundles are the likeliest to be measured.
        let step = tasks.iter().map(|(_, decided)| share(decided)).sum::<u64>() / SAMPLES as u64 + 1;
        let mut sample = Vec::new();
        let mut position = step / 2;
        for task in tasks {
            let end = position + share(task.1);
            if end / step > position / step {
                sample.push(task);
            }
            position = end;
        }
        let mut sizes = Vec::new();
        each_bundle(sample.iter().copied(), options, workers, |new| {
            sizes.push(new.map_or(0, |new| new.plan.size()));
            Ok(())
        })?;
        let shares: u64 = sample.iter().map(|(_, decided)| share(decided)).sum();
        let factor = sizes.iter().sum::<u64>() as f64 / shares.max(1) as f64;
        let measured = sample.iter().map(|(_, decided)| address(decided.bundle)).zip(sizes).collect();
        Ok(Some(Self { measured, factor }))
    }

    /// Stand-ins, of the right sizes, for the file's bundles [`bundles::to_compress`].
    pub fn of_file(&self, decision: &Decision<'_>, options: &Options) -> Vec<Option<Slimmed>> {
        /// About what a bundle with no code takes.
        const LEAST: u64 = 128;
        let stand_in = |decided: &BundleDecision<'_>| {
            let scaled = ((share(decided) as f64 * self.factor) as u64).max(LEAST).min(decided.bundle.size());
            let size = self.measured.get(&address(decided.bundle)).copied().unwrap_or(scaled);
            Some(Slimmed { plan: Piece::Later(size).into(), debug_removed: 0 })
        };
        bundles::to_compress(decision, options).map(stand_in).collect()
    }
}
