//! Bundles without other GPUs' entries, in the form and with the alignments that they had.

use std::ops::Range;

use super::File;
use crate::base::error::{InFile, Result};
use crate::base::plan::{Piece, Plan};
use crate::formats::amdgpu::debug;
use crate::formats::bundle::{Bundle, BundleEntry as Entry};
use crate::formats::clang::{Compressed, write};
use crate::formats::content::Fat;
use crate::formats::host::Edit;
use crate::formats::{cuda, host};
use crate::gpu::Vendor;
use crate::ops::job::Options;
use crate::system::files;
use crate::system::files::Tree;
use crate::system::workers::Workers;

/// Learns of ranges of the file that are not needed again.
type DoneWith<'a> = &'a dyn Fn(Range<u64>);

/// A bundle or a file that has lost something.
pub struct Slimmed {
    pub plan: Plan,
    pub debug_removed: u64,
}

fn kept<'a>(bundle: &'a Bundle, options: &'a Options) -> impl Iterator<Item = &'a Entry> {
    let keeps = bundle.keeper(&options.selection);
    bundle.entries.iter().filter(move |entry| keeps(entry))
}

/// Only a look at its code shows whether it has debug information.
pub fn may_change(bundle: &Bundle, options: &Options) -> bool {
    (options.strips_debug() && bundle.vendor == Vendor::Amd) || kept(bundle, options).count() < bundle.entries.len()
}

pub fn to_compress<'a>(file: &'a File<'_>, options: &Options) -> impl Iterator<Item = (&'a Bundle, &'a Compressed)> {
    let compressed = file.content.bundles().iter().filter_map(|bundle| Some((bundle, bundle.compressed.as_ref()?)));
    compressed.filter(|(bundle, _)| may_change(bundle, options))
}

/// The plain bundle of what stays, copied from a `source` that has the old one at `base`. `None` if all of it stays.
fn slimmed(bundle: &Bundle, source: &[u8], base: u64, options: &Options) -> Result<Option<Slimmed>> {
    let mut debug_removed = 0;
    let mut content = |entry: &Entry| {
        let range = base + entry.range.start..base + entry.range.end;
        let code = &source[range.start as usize..range.end as usize];
        let stripped = options.strips_debug().then(|| debug::stripped(code)).flatten();
        let plan = stripped.map_or(Piece::Copy(range.clone()).into(), |plan| plan.shifted(range.start));
        debug_removed += entry.size() - plan.size();
        plan
    };
    let (ids, contents): (Vec<_>, Vec<_>) = kept(bundle, options).map(|entry| (&*entry.id, content(entry))).unzip();
    if debug_removed == 0 && contents.len() == bundle.entries.len() {
        return Ok(None);
    }
    let starts = bundle.entries.iter().filter(|entry| entry.size() > 0).map(|entry| entry.range.start);
    let plan = match bundle.vendor == Vendor::Nvidia {
        true => cuda::container(&contents),
        false => write::aligned(ids.into_iter().zip(contents).collect(), write::alignment_of(starts))?,
    };
    Ok(Some(Slimmed { plan, debug_removed }))
}

/// The bundles one after the other, and where each is. `compressed` gives what became of those [`to_compress`].
fn payload(
    (data, done_with): (&[u8], DoneWith<'_>),
    bundles: &[Bundle],
    section_start: u64,
    options: &Options,
    compressed: &mut impl Iterator<Item = Option<Slimmed>>,
) -> Result<Option<(Slimmed, Vec<Range<u64>>)>> {
    let mut plan = Plan::default();
    let mut places = Vec::new();
    let mut removed = Vec::new();
    for bundle in bundles {
        let alignment = write::alignment_of([bundle.range.start - section_start]);
        plan.align(if bundle.vendor == Vendor::Nvidia { cuda::ALIGNMENT } else { alignment });
        let start = plan.size();
        let new = match bundle.compressed {
            _ if !may_change(bundle, options) => None,
            Some(_) => compressed.next().expect("each was compressed again"),
            None => slimmed(bundle, data, bundle.range.start, options).inspect(|_| done_with(bundle.range.clone()))?,
        };
        match &new {
            Some(new) => plan.append(&new.plan),
            None => plan.copy(bundle.range.clone()),
        }
        removed.extend(new.map(|new| new.debug_removed));
        places.push(start..plan.size());
    }
    Ok((!removed.is_empty()).then(|| (Slimmed { plan, debug_removed: removed.iter().sum() }, places)))
}

/// Plans the whole file, unless it has nothing to lose. `compressed` is what became of the bundles [`to_compress`].
pub fn plan_file(
    input @ (data, _): (&[u8], DoneWith<'_>),
    sections: &[&Fat],
    bare: &[Bundle],
    options: &Options,
    compressed: Vec<Option<Slimmed>>,
) -> Result<Option<Slimmed>> {
    let mut compressed = compressed.into_iter();
    if sections.is_empty() {
        return Ok(payload(input, bare, 0, options, &mut compressed)?.map(|(slimmed, _)| slimmed));
    }
    let mut edits = Vec::new();
    let mut debug_removed = 0;
    for fat in sections {
        if let Some((new, places)) = payload(input, &fat.bundles, fat.section.start, options, &mut compressed)? {
            fat.obstacle.clone().map_or(Ok(()), Err)?;
            let targets = fat.units.iter().map(|&bundle| places[bundle].clone()).collect();
            edits.push((fat.device, Edit { payload: new.plan, targets, is_marker: false }));
            debug_removed += new.debug_removed;
        }
    }
    Ok(host::rewrite_all(data, edits)?.map(|plan| Slimmed { plan, debug_removed }))
}

/// How far the bundle must be expanded.
fn reach(bundle: &Bundle, options: &Options) -> u64 {
    kept(bundle, options).map(|entry| entry.range.end).max().unwrap_or(0)
}

fn recompress(data: &[u8], bundle: &Bundle, compressed: &Compressed, options: &Options) -> Result<Option<Slimmed>> {
    let mut expanded = files::scratch(compressed.expanded_size)?;
    compressed.expand(data, &mut expanded, reach(bundle, options))?;
    let Some(new) = slimmed(bundle, &expanded, 0, options)? else { return Ok(None) };
    let plain = new.plan.run(&expanded);
    drop(expanded);
    let (bytes, _) = compressed.form.compress(&plain, options.level(), bundle.size())?;
    Ok(Some(Slimmed { plan: Piece::Bytes(bytes).into(), ..new }))
}

/// Compresses the files' bundles on all workers, and calls `finish` for each file, in order, once it has them all.
pub fn compress_again<R>(
    tree: &Tree,
    files: &[&File<'_>],
    options: &Options,
    workers: &Workers<'_>,
    finish: impl Fn(&File<'_>, Vec<Option<Slimmed>>) -> Result<R>,
) -> Result<Vec<R>> {
    let tasks = files.iter().flat_map(|&file| {
        let count = to_compress(file, options).count();
        to_compress(file, options).map(move |(bundle, compressed)| {
            let size: u64 = kept(bundle, options).map(Entry::size).sum();
            Ok((reach(bundle, options) + size, (file, count, bundle, compressed)))
        })
    });
    let mut results = Vec::new();
    let mut ready = Vec::new();
    workers.in_order(
        tasks,
        |(file, count, bundle, compressed)| {
            let new = recompress(&tree.map(file.entry)?, bundle, compressed, options);
            Ok((file, count, new.in_file(tree.path_of(file.entry))?))
        },
        |(file, count, bundle)| {
            ready.push(bundle);
            if ready.len() == count {
                results.push(finish(file, std::mem::take(&mut ready))?);
            }
            Ok(())
        },
    )?;
    Ok(results)
}
