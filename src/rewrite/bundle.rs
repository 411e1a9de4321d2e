//! Edits one bundle: leaves out its dropped entries, and edits or compresses the others. The new bundle has the same
//! form and alignment as the old one.

use super::code_object;
use super::edited::{Edited, Savings};
use crate::base::error::Result;
use crate::base::plan::Piece;
use crate::decide::{BundleDecision, FileDecision};
use crate::formats::bundle::{BundleEntry, Framing};
use crate::formats::clang::write;
use crate::formats::cuda::{self, Coding};
use crate::job::Options;

/// Whether a bundle may change. Only a look at its code shows whether an edit to code objects changes it.
pub fn may_change(decided: &BundleDecision<'_>, options: &Options) -> bool {
    let may_edit = options.edits_code() && decided.bundle.framing == Framing::Clang && !decided.bundle.is_pinned;
    decided.drops_any() || decided.is_to_compress() || may_edit
}

/// Whether the new bundle, or a part of it, must be compressed.
pub fn ends_compressed(decided: &BundleDecision<'_>) -> bool {
    decided.bundle.compressed.is_some() || decided.is_to_compress() || decided.splits_a_group()
}

/// The file's bundles that must be compressed before it can be planned.
pub fn to_compress<'a>(
    decision: &'a FileDecision<'_>,
    options: &Options,
) -> impl Iterator<Item = &'a BundleDecision<'a>> {
    let is_planned = decision.is_to_rewrite();
    decision
        .code
        .bundles()
        .filter(move |decided| is_planned && ends_compressed(decided) && may_change(decided, options))
}

/// Plans an uncompressed HIP bundle of the kept entries. The old bundle is at `base` in `source`. Returns `None` if
/// nothing changes.
pub fn plan_bundle(
    decided: &BundleDecision<'_>,
    source: &[u8],
    base: u64,
    options: &Options,
) -> Result<Option<Edited>> {
    let mut savings = Savings::default();
    let mut entries = Vec::new();
    for entry in decided.kept() {
        let range = base + entry.range.start..base + entry.range.end;
        let code = &source[range.start as usize..range.end as usize];
        let plan = match code_object::plan(code, options) {
            Some(edited) => {
                savings += edited.savings;
                edited.plan.shifted(range.start)
            }
            None => Piece::Copy(range).into(),
        };
        let is_renamed = decided.is_to_compress();
        let id = if is_renamed { write::id_when_compressed(&entry.id, entry.target()) } else { entry.id.clone() };
        entries.push((id, plan));
    }
    if savings.code_edits == 0 && !decided.drops_any() && !decided.is_to_compress() {
        return Ok(None);
    }
    let filled = decided.bundle.entries.iter().filter(|entry| entry.size() > 0);
    let (ids, plans): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    let entries = ids.iter().map(String::as_str).zip(plans).collect();
    let plan = write::aligned(entries, write::alignment_of(filled.map(|entry| entry.range.start)))?;
    Ok(Some(Edited { plan, savings }))
}

/// Plans a CUDA fatbin of the kept entries. They are copied from `file`, unless they are to be compressed or are groups
/// that lose a member. `step` is called before each entry is compressed, so that the job can be cancelled.
pub fn plan_fatbin(
    decided: &BundleDecision<'_>,
    file: &[u8],
    options: &Options,
    step: &dyn Fn() -> Result<()>,
) -> Result<Edited> {
    let base = decided.bundle.range.start;
    let all: Vec<_> = decided.entries().collect();
    let mut compression_saved = 0;
    let mut entries = Vec::new();
    // The members of a group have one range.
    for members in all.chunk_by(|(a, _), (b, _)| a.range == b.range) {
        let kept: Vec<&BundleEntry> =
            members.iter().filter(|(_, action)| action.stays()).map(|(entry, _)| *entry).collect();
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
    Ok(Edited {
        plan: cuda::write::fatbin(&entries),
        savings: Savings { compression: compression_saved, ..Savings::default() },
    })
}
