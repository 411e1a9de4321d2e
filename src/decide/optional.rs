//! Binaries that have no code for the chosen GPUs.
//!
//! Most installs have a few. vLLM, for example, builds one extension module for sm_90 alone, and imports it only on that
//! GPU. A copy empties such optional modules. In place that could not be undone, so they stay as they are. But if they
//! hold most of the device code, the install was not built for the chosen GPUs, and a job in place stops.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::archived::{ArchivePart, part_of, parts_of_packed_binary};
use super::code::{BundleDecision, CodeAction, FileCode, RegionDecision};
use super::decision::{Decisions, FileDecision};
use super::reasons::WhyKept;
use crate::base::limits;
use crate::gpu::{Target, Vendor};

/// One vendor's device code in one binary.
pub struct BinaryCode {
    pub name: String,
    /// The size that the code had before any earlier job cut it down, so that a second run weighs it as the first did.
    pub bytes: u64,
    /// The binary has code, but none for the chosen GPUs.
    pub is_for_other_gpus: bool,
}

/// A binary whose code is in the input's archives.
struct ArchivedBinary<'a> {
    /// The position of the binary among the files, or of one of its archives if the input does not have the binary.
    position: usize,
    code: BinaryCode,
    parts: Vec<ArchivePart<'a>>,
}

/// Whether these regions have code, and all of it is for other GPUs.
pub fn are_for_other_gpus<'d, 'a: 'd>(regions: impl Iterator<Item = &'d RegionDecision<'a>> + Clone) -> bool {
    // If we cannot follow a library's wrappers, we do not know what it loads. cuFFT has its real code in its data.
    if regions.clone().any(|decided| decided.region.obstacle.is_some()) {
        return false;
    }
    // NVIDIA's libraries start with a small pinned fatbin for all GPUs, which says nothing about their kernels.
    let bundles = regions.flat_map(|decided| &decided.bundles);
    let is_movable = |decided: &&BundleDecision<'_>| !decided.bundle.is_pinned;
    let has_movable_code =
        bundles.clone().filter(is_movable).any(|decided| decided.bundle.device_entries().next().is_some());
    let mut has_code = false;
    for (entry, action) in
        bundles.filter(|decided| is_movable(decided) || !has_movable_code).flat_map(BundleDecision::entries)
    {
        match action {
            CodeAction::Unneeded | CodeAction::Pinned => has_code = true,
            CodeAction::Host => {}
            CodeAction::NotUnderstood if entry.target().is_none() => {}
            _ => return false,
        }
    }
    has_code
}

/// Keeps the archived code of each packed binary that has none for the chosen GPUs.
pub fn keep_archived_code(files: &mut [FileCode<'_>]) {
    let lacking = archived_binaries(files.iter()).into_iter().filter(|binary| binary.code.is_for_other_gpus);
    let parts: HashSet<_> = lacking.flat_map(|binary| binary.parts).collect();
    for code in files {
        let Some(archive) = &code.file.archive else { continue };
        for (entry, action) in &mut code.archived {
            if parts.contains(&part_of(archive, entry)) {
                *action = CodeAction::Optional;
            }
        }
    }
}

/// One vendor's code in a file, if the file is a binary that has some.
fn code_of(decision: &FileDecision<'_>, vendor: Vendor) -> Option<BinaryCode> {
    let regions = decision
        .code
        .regions
        .iter()
        .filter(|decided| decided.is_concerned && !decided.is_dropped && decided.region.vendor == vendor);
    let is_binary = decision.file.content.host().is_some() && decision.file.database.is_none();
    (is_binary && regions.clone().next().is_some()).then(|| BinaryCode {
        name: decision.file.name(),
        bytes: regions.clone().map(|decided| decided.region.size_as_built()).sum(),
        is_for_other_gpus: are_for_other_gpus(regions),
    })
}

/// Whether a file counts when we judge which GPUs the install supports.
fn counts_for_support(decision: &FileDecision<'_>) -> bool {
    !decision.file.is_hidden && decision.is_counted && !decision.is_kept_because(WhyKept::Excluded)
}

/// The binaries that show whether the install supports the chosen GPUs of one vendor.
pub fn binaries_of(decisions: &Decisions<'_>, vendor: Vendor) -> Vec<BinaryCode> {
    let files = decisions.files.iter().filter(|decision| counts_for_support(decision));
    let mut binaries: Vec<_> = files.filter_map(|decision| code_of(decision, vendor)).collect();
    if vendor == Vendor::Amd {
        let archived = archived_binaries(decisions.files.iter().map(|decision| &decision.code)).into_iter();
        let counting = archived.filter(|binary| counts_for_support(&decisions.files[binary.position]));
        binaries.extend(counting.map(|binary| binary.code));
    }
    binaries
}

pub fn percent_of(part: u64, total: u64) -> f64 {
    (100.0 * part as f64 / total.max(1) as f64).round()
}

pub fn is_most(part: u64, total: u64) -> bool {
    percent_of(part, total) > 50.0
}

impl Decisions<'_> {
    /// The chosen GPUs that most of the input's code is not for. A job goes on if another chosen GPU is supported.
    pub fn unsupported_gpus(&self) -> impl Iterator<Item = &Target> {
        self.options.selection.gpus().iter().filter(|gpu| {
            let (mut lacking, mut total) = (0, 0);
            for decision in self.files.iter().filter(|decision| counts_for_support(decision)) {
                let bytes = code_of(decision, gpu.vendor()).map_or(0, |code| code.bytes);
                total += bytes;
                if !decision.file.content.bundles().any(|bundle| bundle.serves(gpu)) {
                    lacking += bytes;
                }
            }
            is_most(lacking, total)
        })
    }

    /// The name of each packed binary whose archives have no code for the chosen GPUs.
    pub fn packed_optional_modules(&self) -> impl Iterator<Item = String> {
        let binaries = archived_binaries(self.files.iter().map(|decision| &decision.code)).into_iter();
        let lacking =
            binaries.filter(|binary| binary.code.is_for_other_gpus && !self.files[binary.position].file.is_hidden);
        lacking.map(|binary| binary.code.name)
    }
}

fn archived_binaries<'c, 'a: 'c>(files: impl Iterator<Item = &'c FileCode<'a>> + Clone) -> Vec<ArchivedBinary<'a>> {
    // For each part: the size of its code, and whether all of that is for other GPUs.
    let mut facts = HashMap::<ArchivePart<'a>, (u64, bool)>::new();
    // The parts by their archives' group and their kernel name, each with the position of its archive.
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (position, code) in files.clone().enumerate() {
        let Some(archive) = &code.file.archive else { continue };
        for (entry, action) in code.archived.iter().filter(|(entry, _)| entry.alias_of.is_none()) {
            let part = part_of(archive, entry);
            let (bytes, is_for_other_gpus) = facts.entry(part).or_insert_with(|| {
                by_name.entry((&archive.file.group, part.1)).or_default().push((position, part));
                (0, true)
            });
            *bytes += entry.size.unwrap_or(0).min(limits::CODE_OBJECT_BYTES);
            *is_for_other_gpus &= matches!(action, CodeAction::Unneeded | CodeAction::Optional);
        }
    }
    let describe = |position: usize, name: String, bytes_cut: u64, parts: Vec<ArchivePart<'a>>| {
        let bytes: u64 = parts.iter().filter_map(|part| facts.get(part)).map(|(bytes, _)| bytes).sum();
        // An archive outside the input keeps all that it has.
        let is_for_other_gpus =
            !parts.is_empty() && parts.iter().all(|part| facts.get(part).is_some_and(|(_, is_so)| *is_so));
        ArchivedBinary { position, code: BinaryCode { name, bytes: bytes.max(bytes_cut), is_for_other_gpus }, parts }
    };

    let mut binaries = Vec::new();
    for (position, FileCode { file, .. }) in files.enumerate() {
        if let Some(packed) = file.content.packed() {
            binaries.push(describe(position, file.name(), packed.bytes_cut, parts_of_packed_binary(file)));
        }
    }
    // The other binaries are elsewhere, or will find their archives only once wheels or artifacts are installed.
    let reached: HashSet<_> = binaries.iter().flat_map(|binary| binary.parts.iter().copied()).collect();
    for ((_, name), mut parts) in by_name {
        parts.retain(|(_, part)| !reached.contains(part));
        if let Some(&(position, _)) = parts.first() {
            binaries.push(describe(position, name.to_owned(), 0, parts.into_iter().map(|(_, part)| part).collect()));
        }
    }
    binaries
}
