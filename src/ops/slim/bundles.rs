//! Plans bundles without other GPUs' entries, in the form and with the alignments that they had, and files of those.

use std::ops::Range;

use crate::base::error::Result;
use crate::base::plan::{Piece, Plan};
use crate::formats::amdgpu::debug;
use crate::formats::clang::write;
use crate::formats::cuda;
use crate::formats::host::{self, Edit};
use crate::formats::region::{DoneWith, Place};
use crate::gpu::Vendor;
use crate::ops::job::Options;
use crate::ops::keep::{BundleDecision, Decision, Fate, RegionDecision};

/// A bundle or a file that has lost something.
#[derive(Default)]
pub struct Slimmed {
    pub plan: Plan,
    pub debug_removed: u64,
    pub compression_saved: u64,
}

impl Slimmed {
    fn count_in(&mut self, part: &Self) {
        self.debug_removed += part.debug_removed;
        self.compression_saved += part.compression_saved;
    }
}

/// A region's new bundles, one after the other.
#[derive(Default)]
struct Payload {
    bundles: Slimmed,
    /// Where each bundle is in the plan.
    places: Vec<Range<u64>>,
}

/// Only a look at its code shows whether a bundle has debug information.
fn may_change(decided: &BundleDecision<'_>, options: &Options) -> bool {
    decided.drops_any() || decided.is_to_compress() || (options.strips_debug() && decided.bundle.vendor == Vendor::Amd)
}

fn ends_compressed(decided: &BundleDecision<'_>) -> bool {
    decided.bundle.compressed.is_some() || decided.is_to_compress()
}

/// The file's bundles that must be compressed before it can be planned.
pub fn to_compress<'a>(decision: &'a Decision<'_>, options: &Options) -> impl Iterator<Item = &'a BundleDecision<'a>> {
    let is_planned = matches!(decision.fate, Fate::ToPlan);
    decision.bundles().filter(move |decided| is_planned && ends_compressed(decided) && may_change(decided, options))
}

/// The plain bundle of what stays, copied from a `source` that has the old one at `base`. `None` if nothing changes.
pub fn plan_bundle(
    decided: &BundleDecision<'_>,
    source: &[u8],
    base: u64,
    options: &Options,
) -> Result<Option<Slimmed>> {
    let mut debug_removed = 0;
    let mut entries = Vec::new();
    for entry in decided.kept() {
        let range = base + entry.range.start..base + entry.range.end;
        let code = &source[range.start as usize..range.end as usize];
        let stripped = if options.strips_debug() { debug::stripped(code) } else { None };
        let plan = match stripped {
            Some(plan) => plan.shifted(range.start),
            None => Piece::Copy(range).into(),
        };
        debug_removed += entry.size() - plan.size();
        let is_renamed = decided.is_to_compress();
        let id = if is_renamed { write::id_when_compressed(&entry.id, entry.target()) } else { entry.id.clone() };
        entries.push((id, plan));
    }
    if debug_removed == 0 && !decided.drops_any() && !decided.is_to_compress() {
        return Ok(None);
    }
    let plan = match decided.bundle.vendor {
        Vendor::Nvidia => cuda::container(&Vec::from_iter(entries.into_iter().map(|(_, plan)| plan))),
        Vendor::Amd => {
            let filled = decided.bundle.entries.iter().filter(|entry| entry.size() > 0);
            let (ids, plans): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
            let entries = ids.iter().map(String::as_str).zip(plans).collect();
            write::aligned(entries, write::alignment_of(filled.map(|entry| entry.range.start)))?
        }
    };
    Ok(Some(Slimmed { plan, debug_removed, compression_saved: 0 }))
}

/// `None` if no bundle changes. `compressed` gives what became of the bundles [`to_compress`].
fn plan_region(
    data: &[u8],
    done_with: DoneWith<'_>,
    decided: &RegionDecision<'_>,
    options: &Options,
    compressed: &mut impl Iterator<Item = Option<Slimmed>>,
) -> Result<Option<Payload>> {
    let mut payload = Payload::default();
    let mut has_changed = false;
    for decided_bundle in &decided.bundles {
        let old = decided_bundle.bundle;
        let new = if !may_change(decided_bundle, options) {
            None
        } else if ends_compressed(decided_bundle) {
            compressed.next().expect("each was compressed")
        } else {
            let new = plan_bundle(decided_bundle, data, old.range.start, options)?;
            done_with(old.range.clone());
            new
        };
        let plan = &mut payload.bundles.plan;
        plan.align(match old.vendor {
            Vendor::Nvidia => cuda::ALIGNMENT,
            Vendor::Amd if options.compress && ends_compressed(decided_bundle) => write::COMPRESSED_ALIGNMENT,
            Vendor::Amd => write::alignment_of([old.range.start - decided.region.range.start]),
        });
        let start = plan.size();
        match new {
            Some(new) => {
                plan.append(&new.plan);
                payload.bundles.count_in(&new);
                has_changed = true;
            }
            None => plan.copy(old.range.clone()),
        }
        payload.places.push(start..payload.bundles.plan.size());
    }
    Ok(has_changed.then_some(payload))
}

/// Plans the whole file, unless it has nothing to lose. `compressed` is what became of the bundles [`to_compress`].
pub fn plan_file(
    data: &[u8],
    done_with: DoneWith<'_>,
    regions: &[RegionDecision<'_>],
    options: &Options,
    compressed: Vec<Option<Slimmed>>,
) -> Result<Option<Slimmed>> {
    let mut compressed = compressed.into_iter();
    let mut edits = Vec::new();
    let mut file = Slimmed::default();
    for decided in regions.iter().filter(|decided| decided.is_concerned) {
        let Some(payload) = plan_region(data, done_with, decided, options, &mut compressed)? else { continue };
        if let Some(obstacle) = &decided.region.obstacle {
            return Err(obstacle.clone().into());
        }
        file.count_in(&payload.bundles);
        let Place::Section(device) = decided.region.place else {
            return Ok(Some(payload.bundles));
        };
        let targets = decided.region.wrappers.iter().map(|&bundle| payload.places[bundle].clone()).collect();
        edits.push((device, Edit { payload: payload.bundles.plan, targets, is_marker: false }));
    }
    Ok(host::rewrite_all(data, edits)?.map(|plan| Slimmed { plan, ..file }))
}
