//! Binaries that have no code for the chosen GPUs.
//!
//! Most installs have a few. vLLM, for example, builds one extension module for sm_90 alone, and imports it only on that
//! GPU. A copy empties such optional modules. In place that could not be undone, so they stay as they are. But if they
//! hold most of the device code, the install was not built for the chosen GPUs, and a job in place stops.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::decision::{Decisions, FileAction, FileDecision, RegionDecision, WhyKept};
use super::guards::{BinaryCode, check_gpus_are_supported, is_most};
use super::verdict::{BundleDecision, CodeAction};
use crate::base::error::Result;
use crate::base::limits;
use crate::formats::bundle::Bundle;
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::kpack::marker;
use crate::gpu::{self, Target, Vendor};
use crate::ops::summary::Summary;
use crate::runtime::loader::ArchiveFile;
use crate::scan::{OwnArchive, ScannedFile};

/// One binary's entries in one archive. The string is the binary's kernel name.
type ArchivePart<'a> = (*const ArchiveFile, &'a str);

fn share_of<'a>(archive: &OwnArchive, entry: &'a IndexEntry) -> ArchivePart<'a> {
    (Arc::as_ptr(&archive.file), marker::split_key(&entry.key).0)
}

/// A binary whose code is in the input's archives.
struct ArchivedBinary<'a> {
    /// The position of the binary among the files, or of one of its archives if the input does not have the binary.
    position: usize,
    code: BinaryCode,
    shares: Vec<ArchivePart<'a>>,
}

/// Whether these regions have code, and all of it is for other GPUs.
fn are_for_other_gpus<'d, 'a: 'd>(regions: impl Iterator<Item = &'d RegionDecision<'a>> + Clone) -> bool {
    // If we cannot follow a library's wrappers, we do not know what it loads. cuFFT has its real code in its data.
    if regions.clone().any(|decided| decided.region.obstacle.is_some()) {
        return false;
    }
    let mut has_code = false;
    for (entry, verdict) in regions.flat_map(|decided| &decided.bundles).flat_map(BundleDecision::entries) {
        match verdict {
            CodeAction::Unneeded | CodeAction::Pinned => has_code = true,
            CodeAction::Host => {}
            CodeAction::NotUnderstood if entry.target().is_none() => {}
            _ => return false,
        }
    }
    has_code
}

/// Keeps the archived code of each packed binary that has none for the chosen GPUs. Archives must not have fates yet.
pub fn spare_archived_code(decisions: &mut [FileDecision<'_>]) {
    let lacking = archived_binaries(decisions).into_iter().filter(|binary| binary.code.is_for_other_gpus);
    let shares: HashSet<_> = lacking.flat_map(|binary| binary.shares).collect();
    for decision in decisions {
        let Some(archive) = &decision.file.archive else { continue };
        for (entry, verdict) in &mut decision.archived {
            if shares.contains(&share_of(archive, entry)) {
                *verdict = CodeAction::Optional;
            }
        }
    }
}

impl FileDecision<'_> {
    pub(super) fn spare_if_optional(&mut self) {
        let may_change = matches!(
            self.fate,
            FileAction::ToPlan | FileAction::LeftAlone(_) | FileAction::Stays(WhyKept::NothingToDrop)
        );
        if may_change
            && !self.file.is_hidden
            && are_for_other_gpus(self.regions.iter().filter(|decided| decided.is_concerned))
        {
            self.fate = FileAction::Stays(WhyKept::OptionalModule);
        }
    }

    /// This vendor's code in the file, if the file is a binary that has some.
    fn code_of(&self, vendor: Vendor) -> Option<BinaryCode> {
        let regions = self.regions.iter().filter(|decided| decided.is_concerned && decided.region.vendor == vendor);
        let is_binary = self.file.content.host().is_some() && self.file.database.is_none();
        (is_binary && regions.clone().next().is_some()).then(|| BinaryCode {
            name: self.file.name(),
            bytes: regions.clone().map(|decided| decided.region.size_as_built()).sum(),
            is_for_other_gpus: are_for_other_gpus(regions),
        })
    }

    /// Whether the file is a part of the install that the user asks about.
    fn tells_of_support(&self) -> bool {
        !self.file.is_hidden && self.is_counted && !matches!(self.fate, FileAction::Stays(WhyKept::Excluded))
    }
}

impl Decisions<'_> {
    /// Stops a job in place if the input was built for other GPUs.
    pub fn check_gpus_are_supported(&self) -> Result<()> {
        if !self.options.spares_optional_modules() {
            return Ok(());
        }
        for vendor in Vendor::BOTH {
            let files = self.files.iter().filter(|decision| decision.tells_of_support());
            let mut binaries: Vec<_> = files.filter_map(|decision| decision.code_of(vendor)).collect();
            if vendor == Vendor::Amd {
                let archived = archived_binaries(&self.files).into_iter();
                let telling = archived.filter(|binary| self.files[binary.position].tells_of_support());
                binaries.extend(telling.map(|binary| binary.code));
            }
            check_gpus_are_supported(&binaries, vendor, self.options)?;
        }
        Ok(())
    }

    /// One GPU's code is enough for a job to go on. Returns the other chosen GPUs, which most of the code is not for.
    pub(super) fn unsupported_gpus(&self) -> impl Iterator<Item = &Target> {
        self.options.selection.gpus().iter().filter(|gpu| {
            let (mut lacking, mut total) = (0, 0);
            for decision in self.files.iter().filter(|decision| decision.tells_of_support()) {
                let bytes = decision.code_of(gpu.vendor()).map_or(0, |code| code.bytes);
                let is_served =
                    decision.file.content.bundles().flat_map(Bundle::device_entries).any(|(code, _)| code.serves(gpu));
                total += bytes;
                lacking += if is_served { 0 } else { bytes };
            }
            is_most(lacking, total)
        })
    }

    /// Names each packed binary that has no code for the chosen GPUs.
    pub(super) fn warn_of_archived_modules(&self, summary: &mut Summary) {
        let gpus = gpu::list(self.options.selection.gpus_of(Vendor::Amd));
        let outcome = if self.options.spares_optional_modules() { ", so its archived code stays" } else { "" };
        for binary in archived_binaries(&self.files) {
            if binary.code.is_for_other_gpus && !self.files[binary.position].file.is_hidden {
                summary.warn(binary.code.name, format!("has no code for {gpus}{outcome}"));
            }
        }
    }
}

fn archived_binaries<'a>(decisions: &[FileDecision<'a>]) -> Vec<ArchivedBinary<'a>> {
    // For each share: the size of its code, and whether all of that is for other GPUs.
    let mut facts = HashMap::<ArchivePart<'a>, (u64, bool)>::new();
    // The shares by their archives' group and their kernel name, each with the position of its archive.
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (position, decision) in decisions.iter().enumerate() {
        let Some(archive) = &decision.file.archive else { continue };
        for (entry, verdict) in decision.archived.iter().filter(|(entry, _)| entry.alias_of.is_none()) {
            let share = share_of(archive, entry);
            let (bytes, is_for_other_gpus) = facts.entry(share).or_insert_with(|| {
                by_name.entry((&archive.file.group, share.1)).or_default().push((position, share));
                (0, true)
            });
            *bytes += entry.size.unwrap_or(0).min(limits::CODE_OBJECT_BYTES);
            *is_for_other_gpus &= matches!(verdict, CodeAction::Unneeded | CodeAction::Optional);
        }
    }
    let describe = |position: usize, name: String, bytes_cut: u64, shares: Vec<ArchivePart<'a>>| {
        let bytes: u64 = shares.iter().filter_map(|share| facts.get(share)).map(|(bytes, _)| bytes).sum();
        // An archive outside the input keeps all that it has.
        let is_for_other_gpus =
            !shares.is_empty() && shares.iter().all(|share| facts.get(share).is_some_and(|(_, is_so)| *is_so));
        ArchivedBinary { position, code: BinaryCode { name, bytes: bytes.max(bytes_cut), is_for_other_gpus }, shares }
    };

    let mut binaries = Vec::new();
    for (position, FileDecision { file, .. }) in decisions.iter().enumerate() {
        if let Some(packed) = file.content.packed() {
            binaries.push(describe(position, file.name(), packed.bytes_cut, shares_of_packed_binary(file)));
        }
    }
    // The other binaries are elsewhere, or will find their archives only once wheels or artifacts are installed.
    let reached: HashSet<_> = binaries.iter().flat_map(|binary| binary.shares.iter().copied()).collect();
    for ((_, name), mut shares) in by_name {
        shares.retain(|(_, share)| !reached.contains(share));
        if let Some(&(position, _)) = shares.first() {
            binaries.push(describe(position, name.to_owned(), 0, shares.into_iter().map(|(_, share)| share).collect()));
        }
    }
    binaries
}

/// The shares that the binary's marker leads to. A binary that is not packed has none.
fn shares_of_packed_binary<'a>(file: &'a ScannedFile<'_>) -> Vec<ArchivePart<'a>> {
    let Some(packed) = file.content.packed() else { return Vec::new() };
    let name = packed.marker.kernel_name.as_str();
    let prefix = format!("{name}#");
    let archives = file.marker_archives.iter().filter_map(|(_, archive)| archive.as_ref().ok());
    let with_code = archives.filter(|archive| archive.entries_from(&prefix).next().is_some());
    with_code.map(|archive| (Arc::as_ptr(archive), name)).collect()
}
