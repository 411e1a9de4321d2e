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
pub struct Slimmed {
    pub plan: Plan,
    pub debug_removed: u64,
}

/// A region's new bundles, one after the other.
#[derive(Default)]
struct Payload {
    plan: Plan,
    /// Where each bundle is in the plan.
    places: Vec<Range<u64>>,
    debug_removed: u64,
}

/// Only a look at its code shows whether a bundle has debug information.
fn may_change(decided: &BundleDecision<'_>, options: &Options) -> bool {
    decided.drops_any() || (options.strips_debug() && decided.bundle.vendor == Vendor::Amd)
}

/// The file's bundles that must be expanded and compressed again before it can be planned.
pub fn to_compress<'a>(decision: &'a Decision<'_>, options: &Options) -> impl Iterator<Item = &'a BundleDecision<'a>> {
    let is_planned = matches!(decision.fate, Fate::ToPlan);
    decision
        .bundles()
        .filter(move |decided| is_planned && decided.bundle.compressed.is_some() && may_change(decided, options))
}

/// The plain bundle of what stays, copied from a `source` that has the old one at `base`. `None` if all of it stays.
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
        entries.push((entry.id.as_str(), plan));
    }
    if debug_removed == 0 && !decided.drops_any() {
        return Ok(None);
    }
    let plan = match decided.bundle.vendor {
        Vendor::Nvidia => cuda::container(&Vec::from_iter(entries.into_iter().map(|(_, plan)| plan))),
        Vendor::Amd => {
            let filled = decided.bundle.entries.iter().filter(|entry| entry.size() > 0);
            write::aligned(entries, write::alignment_of(filled.map(|entry| entry.range.start)))?
        }
    };
    Ok(Some(Slimmed { plan, debug_removed }))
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
        } else if old.compressed.is_some() {
            compressed.next().expect("each was compressed again")
        } else {
            let new = plan_bundle(decided_bundle, data, old.range.start, options)?;
            done_with(old.range.clone());
            new
        };
        payload.plan.align(match old.vendor {
            Vendor::Nvidia => cuda::ALIGNMENT,
            Vendor::Amd => write::alignment_of([old.range.start - decided.region.range.start]),
        });
        let start = payload.plan.size();
        match new {
            Some(new) => {
                payload.plan.append(&new.plan);
                payload.debug_removed += new.debug_removed;
                has_changed = true;
            }
            None => payload.plan.copy(old.range.clone()),
        }
        payload.places.push(start..payload.plan.size());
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
    let mut debug_removed = 0;
    for decided in regions.iter().filter(|decided| decided.is_concerned) {
        let Some(payload) = plan_region(data, done_with, decided, options, &mut compressed)? else { continue };
        if let Some(obstacle) = &decided.region.obstacle {
            return Err(obstacle.clone().into());
        }
        debug_removed += payload.debug_removed;
        let Place::Section(device) = decided.region.place else {
            return Ok(Some(Slimmed { plan: payload.plan, debug_removed }));
        };
        let targets = decided.region.wrappers.iter().map(|&bundle| payload.places[bundle].clone()).collect();
        edits.push((device, Edit { payload: payload.plan, targets, is_marker: false }));
    }
    Ok(host::rewrite_all(data, edits)?.map(|plan| Slimmed { plan, debug_removed }))
}
