//! What becomes of each byte of `slim`'s input: the rows of its table.

use std::collections::BTreeMap;

use super::decision::{Decisions, FileAction, FileDecision, OwnerSource, WhyKept};
use super::verdict::{BundleDecision, CodeAction};
use crate::formats::region::RegionPlace;
use crate::gpu::{Selection, Vendor};
use crate::ops::summary::{Cause, Disposition, Share};

impl Decisions<'_> {
    /// The rows add up to the size of the input. All files must have been planned.
    pub fn shares(&self) -> Vec<Share> {
        let mut rows = BTreeMap::new();
        for decision in self.files.iter().filter(|decision| decision.size_before() > 0) {
            let mut rest = decision.size_before();
            for (cause, bytes) in decision.shares(&self.options.selection).into_iter().chain([(Cause::Other, u64::MAX)])
            {
                let bytes = bytes.min(rest);
                if bytes == 0 {
                    continue;
                }
                rest -= bytes;
                let pattern = decision.suggested_drop().filter(|_| cause == Cause::NoRule).map(str::to_owned);
                let empty = Share {
                    outcome: cause.outcome(),
                    cause,
                    bytes: 0,
                    files: 0,
                    pattern: pattern.clone(),
                    paths: Vec::new(),
                };
                let row = rows.entry((cause, pattern)).or_insert(empty);
                row.bytes += bytes;
                row.files += 1;
                if row.outcome == Disposition::NotRemoved {
                    row.paths.push((bytes, decision.file.name()));
                }
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| (row.cause, std::cmp::Reverse(row.bytes)));
        for row in &mut rows {
            row.paths.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
        }
        rows
    }
}

impl FileDecision<'_> {
    /// The `--drop` that would take this file, if it is only named for another GPU.
    fn suggested_drop(&self) -> Option<&str> {
        let claim = self.claim.as_ref().filter(|claim| !claim.verdict.stays())?;
        if let OwnerSource::Name(pattern) = &claim.basis { Some(pattern) } else { None }
    }

    /// The file's bytes by cause. What these leave over is host code or other data.
    fn shares(&self, selection: &Selection) -> Vec<(Cause, u64)> {
        let size = self.size_before();
        if self.is_unused_file() {
            return vec![(Cause::UnusedFiles, size - self.size_after())];
        }
        if let Some(cause) = self.cause_of_all() {
            return vec![(cause, size)];
        }
        let unneeded = self.bytes_with(|verdict| !verdict.stays());
        let mut needed = self.bytes_with(CodeAction::is_for_chosen_gpus);
        let mut unsafe_bytes = self.bytes_with(|verdict| verdict == CodeAction::Pinned);
        let has_pins = self.bundles().any(|decided| decided.bundle.is_pinned);
        let mut shares = Vec::new();
        match &self.fate {
            FileAction::Rewritten(rewrite) => {
                let removed = size.saturating_sub(rewrite.size);
                let loses_code = rewrite.debug_removed > 0
                    || self.bundles().any(|decided| decided.drops_any())
                    || self.archived.iter().any(|(_, verdict)| !verdict.stays());
                let by_compression = if loses_code { rewrite.compression_saved.min(removed) } else { removed };
                let unused = self.bytes_with(|verdict| verdict == CodeAction::Unused).min(removed - by_compression);
                shares.push((Cause::UnneededCode, removed - by_compression - unused));
                shares.push((Cause::UnusedCode, unused));
                shares.push((Cause::Compression, by_compression));
                // Room before a pinned bundle may stay in the file, as zeros.
                if has_pins {
                    unsafe_bytes += unneeded.saturating_sub(removed - by_compression);
                }
                // Compressed bundles lose the padding between entries too.
                let padding = if rewrite.compression_saved > 0 { self.hip_padding() } else { 0 };
                // Kept code shrinks by its debug information, and grows when it is compressed without the rest.
                let is_compressed =
                    self.bundles().any(|decided| decided.bundle.compressed.is_some() || decided.splits_a_group());
                if is_compressed || rewrite.debug_removed > 0 || rewrite.compression_saved > 0 {
                    let left = (needed + padding + unneeded).saturating_sub(removed);
                    // More than plain code was is padding, such as that of emptied bundles.
                    needed = if is_compressed { left } else { left.min(needed) };
                }
            }
            FileAction::Stays(WhyKept::WouldNotShrink) if !has_pins => shares.push((Cause::WouldNotShrink, unneeded)),
            FileAction::Stays(WhyKept::OptionalModule) => {
                shares.push((Cause::OptionalModules, unneeded + std::mem::take(&mut unsafe_bytes)));
            }
            _ => unsafe_bytes += unneeded,
        }
        shares.push((Cause::UnsafeToRewrite, unsafe_bytes));
        shares.push((Cause::OptionalModules, self.bytes_with(|verdict| verdict == CodeAction::Optional)));
        let embedded: Vec<_> =
            self.file.content.embedded.iter().map(|bundle| BundleDecision::new(bundle, selection)).collect();
        let embedded_with =
            |is_meant: fn(CodeAction) -> bool| embedded.iter().map(|decided| decided.bytes_with(is_meant)).sum::<u64>();
        needed += embedded_with(CodeAction::is_for_chosen_gpus);
        shares.push((
            Cause::Embedded,
            embedded_with(|verdict| matches!(verdict, CodeAction::Pinned | CodeAction::NotUnderstood)),
        ));
        let other_vendors = |verdict| verdict == CodeAction::OtherVendor;
        let is_spared = self.held_whole == Some(WhyKept::Spared);
        shares.push((if is_spared { Cause::KeepDatabases } else { Cause::NeededCode }, needed));
        shares.push((Cause::OtherVendor, self.bytes_with(other_vendors) + embedded_with(other_vendors)));
        let is_ours = self.file.archive.is_some() || self.regions.iter().any(|region| region.is_concerned);
        let not_understood = self.bytes_with(|verdict| verdict == CodeAction::NotUnderstood);
        shares.push((if is_ours { Cause::NotUnderstood } else { Cause::OtherVendor }, not_understood));
        shares
    }

    /// The bytes of the file's HIP regions that are no entry's.
    fn hip_padding(&self) -> u64 {
        let mut padding = 0;
        for decided in self.regions.iter().filter(|decided| decided.region.vendor == Vendor::Amd) {
            padding += decided.region.size();
            for bundle in &decided.region.bundles {
                padding -= bundle.entries.iter().map(|entry| bundle.stored_size(entry)).sum::<u64>();
            }
        }
        padding
    }

    /// `None` if parts of the file fare differently.
    fn cause_of_all(&self) -> Option<Cause> {
        let is_unreadable =
            self.regions.is_empty() || self.regions.iter().any(|decided| decided.region.place == RegionPlace::Unknown);
        let claimed =
            self.claim.as_ref().filter(|claim| !matches!(claim.basis, OwnerSource::Name(_))).map(|claim| claim.verdict);
        let is_unused_archive = self.archived.iter().any(|(_, verdict)| *verdict == CodeAction::Unused);
        match (&self.fate, claimed) {
            (FileAction::Removed, _) if is_unused_archive => Some(Cause::UnusedFiles),
            (FileAction::Removed, _) => Some(Cause::UnneededFiles),
            (FileAction::Stays(WhyKept::Excluded), _) => Some(Cause::Excluded),
            (FileAction::Stays(WhyKept::Proprietary), _) => Some(Cause::KeepProprietary),
            (FileAction::Stays(WhyKept::Spared), _) => Some(Cause::KeepDatabases),
            (FileAction::Stays(_), Some(CodeAction::OtherVendor)) => Some(Cause::OtherVendor),
            (FileAction::Stays(_), Some(CodeAction::NotUnderstood)) => Some(Cause::NotUnderstood),
            (FileAction::Stays(WhyKept::Database), _)
            | (FileAction::Stays(_), Some(CodeAction::Needed | CodeAction::Fallback)) => Some(Cause::NeededCode),
            (FileAction::Stays(_) | FileAction::LeftAlone(_), _) if self.suggested_drop().is_some() => {
                Some(Cause::NoRule)
            }
            (FileAction::LeftAlone(_), _) if is_unreadable => Some(Cause::Unreadable),
            _ => None,
        }
    }
}
