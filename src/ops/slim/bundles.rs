//! Plans bundles without other GPUs' entries, in the form and with the alignments that they had.

use crate::base::error::Result;
use crate::base::plan::{Piece, Plan};
use crate::formats::amdgpu::debug;
use crate::formats::bundle::{BundleEntry, Framing};
use crate::formats::clang::write;
use crate::formats::cuda::{self, Coding};
use crate::job::Options;
use crate::ops::keep::{BundleDecision, FileAction, FileDecision};

/// A bundle or a file that has lost something.
#[derive(Default)]
pub struct Slimmed {
    pub plan: Plan,
    pub debug_removed: u64,
    pub compression_saved: u64,
}

impl Slimmed {
    pub fn count_in(&mut self, part: &Self) {
        self.debug_removed += part.debug_removed;
        self.compression_saved += part.compression_saved;
    }
}

/// Only a look at its code shows whether a bundle has debug information.
pub fn may_change(decided: &BundleDecision<'_>, options: &Options) -> bool {
    let may_strip = options.strips_debug() && decided.bundle.framing == Framing::Clang && !decided.bundle.is_pinned;
    decided.drops_any() || decided.is_to_compress() || may_strip
}

/// Whether a change to the bundle takes a compressor.
pub fn ends_compressed(decided: &BundleDecision<'_>) -> bool {
    decided.bundle.compressed.is_some() || decided.is_to_compress() || decided.splits_a_group()
}

/// The file's bundles that must be compressed before it can be planned.
pub fn to_compress<'a>(
    decision: &'a FileDecision<'_>,
    options: &Options,
) -> impl Iterator<Item = &'a BundleDecision<'a>> {
    let is_planned = matches!(decision.fate, FileAction::ToPlan);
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
    let filled = decided.bundle.entries.iter().filter(|entry| entry.size() > 0);
    let (ids, plans): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    let entries = ids.iter().map(String::as_str).zip(plans).collect();
    let plan = write::aligned(entries, write::alignment_of(filled.map(|entry| entry.range.start)))?;
    Ok(Some(Slimmed { plan, debug_removed, compression_saved: 0 }))
}

/// The CUDA fatbin of what stays. Entries are copied from `file`, unless they are to be compressed, or are groups
/// that lose a member. `step` is called before each of those.
pub fn plan_fatbin(
    decided: &BundleDecision<'_>,
    file: &[u8],
    options: &Options,
    step: &dyn Fn() -> Result<()>,
) -> Result<Slimmed> {
    let base = decided.bundle.range.start;
    let all: Vec<_> = decided.entries().collect();
    let mut compression_saved = 0;
    let mut entries = Vec::new();
    // The members of a group have one range.
    for members in all.chunk_by(|(a, _), (b, _)| a.range == b.range) {
        let kept: Vec<&BundleEntry> =
            members.iter().filter(|(_, verdict)| verdict.stays()).map(|(entry, _)| *entry).collect();
        let Some(first) = kept.first() else { continue };
        let range = base + first.range.start..base + first.range.end;
        let stored = &file[range.start as usize..range.end as usize];
        let codings: Vec<_> = kept.iter().filter_map(|entry| entry.coding.as_ref()).collect();
        let is_whole = kept.len() == members.len();
        let mut piece = Piece::Copy(range);
        if !is_whole || (decided.is_to_compress() && codings.iter().copied().any(Coding::is_compressible)) {
            step()?;
            let new = cuda::write::compressed_entry(stored, &codings, options.level_for_cuda())?;
            if is_whole {
                compression_saved += stored.len().saturating_sub(new.len()) as u64;
            }
            if !is_whole || new.len() < stored.len() {
                piece = new.into();
            }
        }
        entries.push(piece.into());
    }
    Ok(Slimmed { plan: cuda::write::fatbin(&entries), debug_removed: 0, compression_saved })
}
