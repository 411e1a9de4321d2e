//! Which bundles of a section must stay at their addresses, and as they are.

#![cfg(feature = "tools")]

use super::bundle::{Bundle, BundleEntry};
use super::cuda::Coding;
use super::host::{Reference, Referrer, Span};
use crate::base::error::Obstacle;

/// A compiler may start a loop over a bundle up to this many bytes before it.
pub const LEAD_BYTES: u64 = 16;

/// Other bytes can look like an instruction or an address. Real code goes to a bundle's header, to the start of an entry,
/// or to the bundle's end, from where a loop runs backwards.
fn is_landmark(bundle: &Bundle, offset: u64) -> bool {
    const HEADER_BYTES: u64 = 256;
    const TAIL_BYTES: u64 = 64;
    let inside = offset.wrapping_sub(bundle.range.start);
    let starts_there = |entry: &BundleEntry| {
        let code = entry.coding.as_ref().map_or(0, Coding::offset);
        [entry.range.start, entry.range.start + code].contains(&inside)
    };
    inside < HEADER_BYTES
        || bundle.range.end.wrapping_sub(offset) <= TAIL_BYTES
        || (bundle.compressed.is_none() && bundle.entries.iter().any(starts_there))
}

/// Pins the bundles that `references` lead into, and returns the first reason. Padding belongs to the bundle before it.
pub fn pin_referenced(bundles: &mut [Bundle], section: Span, references: &[Reference]) -> Option<Obstacle> {
    let last = bundles.len().checked_sub(1)?;
    let offset_of = |address: u64| section.offset + address.saturating_sub(section.address).min(section.size);
    let holder = |offset: u64| bundles.partition_point(|bundle| bundle.range.start <= offset).saturating_sub(1);
    // For each bundle, the end of the longest run of bundles that a reference covers from there.
    let mut run_ends = vec![0; bundles.len()];
    let mut reason = None;
    let mut knows_the_end = false;
    for Reference { addresses, by } in references {
        let start = offset_of(addresses.start);
        let first = holder(start);
        if start == section.range().end {
            knows_the_end = true;
        } else if !matches!(by, Referrer::Unrelocated(_)) || is_landmark(&bundles[first], start) {
            run_ends[first] = run_ends[first].max(holder(offset_of(addresses.end - 1)) + 1);
            reason.get_or_insert_with(|| by.obstacle());
        }
        if bundles.get(first + 1).is_some_and(|next| next.range.start - start <= LEAD_BYTES) {
            run_ends[first + 1] = run_ends[first + 1].max(first + 2);
            reason.get_or_insert_with(|| by.obstacle());
        }
    }
    // Code that has the section's start and its end may walk through all of it.
    if knows_the_end && run_ends[0] > 0 && run_ends[last] == 0 {
        run_ends[0] = bundles.len();
    }
    let mut pinned_until = 0;
    for (position, (bundle, run_end)) in bundles.iter_mut().zip(run_ends).enumerate() {
        pinned_until = pinned_until.max(run_end);
        bundle.is_pinned |= position < pinned_until;
    }
    reason
}

/// Pins the bundles that no wrapper leads to: if anything uses those, we cannot see how.
pub fn pin_unwrapped(bundles: &mut [Bundle], wrappers: &[usize]) -> Option<Obstacle> {
    let mut has_wrapper = vec![false; bundles.len()];
    wrappers.iter().for_each(|&position| has_wrapper[position] = true);
    for (bundle, has_wrapper) in bundles.iter_mut().zip(&has_wrapper) {
        bundle.is_pinned |= !has_wrapper;
    }
    let first = has_wrapper.iter().position(|has_wrapper| !has_wrapper)?;
    Some(Obstacle::new(format!(
        "it may read some of its device code by itself, so moving that could break it (bundle {first} has no wrapper)"
    )))
}
