//! The decision as data.

use std::collections::BTreeSet;

use super::verdict::{BundleDecision, CodeAction};
use crate::base::digest::Digests;
use crate::base::error::Obstacle;
use crate::base::plan::{Piece, Plan};
use crate::formats::bundle::{Bundle, BundleEntry};
use crate::formats::content::ContentKind;
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::region::Region;
use crate::formats::tensile;
use crate::gpu::{Selection, Target, Vendor};
use crate::job::Options;
use crate::ops::summary::ArchiveSummary;
use crate::scan::ScannedFile;
use crate::workload::{CodeByFile, Evidence, ProfileRecord, WhyUnusedIsKept};

pub struct Decisions<'a> {
    pub options: &'a Options,
    /// One decision for each scanned file, in the same order.
    pub files: Vec<FileDecision<'a>>,
    /// For each file that stays under several names, the positions of those. The first stands for all.
    pub links: Vec<Vec<usize>>,
    /// The size of the records that the job adds.
    pub added_bytes: u64,
    /// Set if the job has profiles.
    pub(super) evidence: Option<Evidence>,
}

/// Where the kept code goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The code stays in its file.
    Slim,
    /// HIP code moves into archives.
    Pack,
    /// HIP code moves into archives, and files into several packages. Only databases go whole, and each name of a binary
    /// is packed by itself.
    Split,
    /// Nothing is dropped, and the code stays in its file.
    Compress,
}

pub struct FileDecision<'a> {
    pub file: &'a ScannedFile<'a>,
    pub method: Method,
    pub fate: FileAction,
    /// What marks the whole file as one GPU's, if anything does.
    pub claim: Option<Box<FileOwner>>,
    /// Why the file keeps all its code, if it would stay as it is but for `--compress`.
    pub held_whole: Option<WhyKept>,
    /// Sizes count under only one of a file's names.
    pub is_counted: bool,
    /// The verdicts take effect only if the file is rewritten or removed.
    pub regions: Vec<RegionDecision<'a>>,
    /// For an archive, each of its entries.
    pub archived: Vec<(&'a IndexEntry, CodeAction)>,
    /// What profiles say about the file, if it is of a kind that they speak of.
    pub usage: Option<Box<ProfileUse>>,
}

#[derive(Default)]
pub struct ProfileUse {
    /// The used code in the file, by the binary that it belongs to.
    pub code: CodeByFile,
    pub is_opened: bool,
    /// The binaries that lose unused code here.
    pub thinned: BTreeSet<String>,
    /// The file goes whole, or is emptied, because it was not used.
    pub is_unused_file: bool,
    /// Why unused code stays, and in which binary or database.
    pub doubts: BTreeSet<(WhyUnusedIsKept, String)>,
}

pub struct FileOwner {
    pub basis: OwnerSource,
    /// The target or family that the file is for.
    pub owner: String,
    pub verdict: CodeAction,
}

#[derive(Clone, PartialEq, Eq)]
pub enum OwnerSource {
    /// One of our rules for kernel databases.
    Rule,
    /// A `--drop`.
    UserRule,
    /// The file is a bare code object.
    Content,
    /// The path has a GPU's name in it, which is not enough to remove the file. This `--drop` would.
    Name(String),
}

pub struct RegionDecision<'a> {
    pub region: &'a Region,
    pub bundles: Vec<BundleDecision<'a>>,
    /// The job is about this vendor's code.
    pub is_concerned: bool,
}

#[derive(Clone)]
pub enum FileAction {
    Stays(WhyKept),
    /// The file has something to lose, but rewriting it might break it.
    LeftAlone(Obstacle),
    Removed,
    /// The file has something to lose. Planning it gives one of the other fates.
    ToPlan,
    Rewritten(Box<Rewrite>),
    /// A further name of a file that is to be planned. It gets that file's fate, and stays a hard link to it.
    ToLink,
    Linked(Box<Rewrite>),
    /// A manifest or a record of an earlier run that was updated, with its new size.
    Updated(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhyKept {
    NothingToDrop,
    /// The file is whole for a chosen GPU, or for all GPUs, or is a database of a vendor that was not named.
    Database,
    /// The file is for other GPUs, but `--keep-databases` spares it.
    Spared,
    Excluded,
    /// The file is one of NVIDIA's closed libraries, and `--keep-proprietary` spares it.
    Proprietary,
    /// The binary has code only for other GPUs, and the job is in place.
    OptionalModule,
    /// Code leaves a binary in whole pages, and the edit itself costs a few bytes.
    WouldNotShrink,
    /// The file cannot be read. Only commands that write nothing get past that.
    Damaged,
}

#[derive(Clone, Default)]
pub struct Rewrite {
    pub size: u64,
    /// Bytes of debug information that the kept code loses, uncompressed.
    pub debug_removed: u64,
    /// The bytes that plain bundles lose by being compressed.
    pub compression_saved: u64,
    /// Set if the file is an archive.
    pub archive: Option<ArchiveSummary>,
    /// Those that manifests want.
    pub digests: Digests,
}

impl<'a> RegionDecision<'a> {
    pub fn new(region: &'a Region, selection: &Selection) -> Self {
        let bundles = region.bundles.iter().map(|bundle| BundleDecision::new(bundle, selection)).collect();
        Self { region, bundles, is_concerned: selection.covers(region.vendor) }
    }
}

impl<'a> FileDecision<'a> {
    /// The bundles of the vendors that the job is about.
    pub fn bundles(&self) -> impl Iterator<Item = &BundleDecision<'a>> {
        self.regions.iter().filter(|region| region.is_concerned).flat_map(|region| &region.bundles)
    }

    /// Whether the verdicts on the file's code take effect, as far as is known yet.
    pub fn is_changed(&self) -> bool {
        matches!(self.fate, FileAction::Removed | FileAction::ToPlan | FileAction::Rewritten(_))
    }

    /// Whether a planned file is worth writing: it is smaller, or it is without what the user asked to strip.
    pub fn gains_from(&self, rewrite: &Rewrite) -> bool {
        rewrite.size < self.file.entry.size() || rewrite.debug_removed > 0
    }

    pub fn size_before(&self) -> u64 {
        if self.is_counted { self.file.entry.size() } else { 0 }
    }

    /// The file's size afterwards. Before planning, this leaves out only the dropped code's own bytes.
    pub fn size_after(&self) -> u64 {
        let before = self.size_before();
        match &self.fate {
            FileAction::Stays(_) | FileAction::LeftAlone(_) => before,
            FileAction::Removed | FileAction::ToLink | FileAction::Linked(_) => 0,
            FileAction::ToPlan => before.saturating_sub(self.bytes_with(|verdict| !verdict.stays())),
            FileAction::Rewritten(rewrite) => rewrite.size,
            FileAction::Updated(size) => *size,
        }
    }

    /// Each record that an archive loses, by one of its entries. Copies for old loaders do not count.
    pub fn dropped_records(&self) -> impl Iterator<Item = &'a IndexEntry> {
        let mut seen = BTreeSet::new();
        let dropped = self.archived.iter().filter(|(_, verdict)| !verdict.stays()).map(|(entry, _)| *entry);
        dropped.filter(move |entry| entry.alias_of.is_none() && seen.insert(entry.ordinal))
    }

    /// The bytes that the file's code with this verdict takes now.
    pub fn bytes_with(&self, is_meant: impl Fn(CodeAction) -> bool) -> u64 {
        let bundles = self.regions.iter().flat_map(|region| &region.bundles);
        let mut total: u64 = bundles.map(|decided| decided.bytes_with(&is_meant)).sum();
        if let Some(archive) = &self.file.archive {
            let mut seen = BTreeSet::new();
            for (entry, _) in
                self.archived.iter().filter(|(entry, verdict)| is_meant(*verdict) && seen.insert(entry.ordinal))
            {
                total = total.saturating_add(archive.file.record(entry).map_or(0, |record| record.end - record.start));
            }
        }
        total.min(self.file.entry.size())
    }

    pub fn is_unused_file(&self) -> bool {
        self.is_changed() && self.usage.as_ref().is_some_and(|usage| usage.is_unused_file)
    }

    /// For an unused file that its library cannot do without, what takes the place of its content.
    pub fn stand_in(&self) -> Option<Plan> {
        let is_emptied =
            self.file.is_tensile_library && self.is_unused_file() && !matches!(self.fate, FileAction::Removed);
        is_emptied.then(|| Piece::from(tensile::EMPTY_LIBRARY.to_vec()).into())
    }

    /// Enters what the file keeps and loses by profiles. It must have been planned.
    pub fn add_usage_to(&self, record: &mut ProfileRecord) {
        let Some(usage) = &self.usage else { return };
        for (binary, code) in &usage.code {
            record.code.entry(binary.clone()).or_default().extend(code);
        }
        if usage.is_opened {
            record.files.insert(self.file.entry.name());
        }
        if self.is_changed() || matches!(self.fate, FileAction::Linked(_)) {
            record.thinned.extend(usage.thinned.iter().cloned());
        }
    }

    /// The targets and families whose code the file loses because they were not chosen.
    pub fn lost_targets(&self) -> BTreeSet<String> {
        if !self.is_changed() && !matches!(self.fate, FileAction::Linked(_)) {
            return BTreeSet::new();
        }
        if let Some(claim) = self.claim.as_ref().filter(|_| matches!(self.fate, FileAction::Removed)) {
            return BTreeSet::from_iter((!claim.verdict.stays()).then(|| claim.owner.clone()));
        }
        let entries = self.bundles().flat_map(BundleDecision::entries);
        let in_bundles: BTreeSet<_> = entries
            .filter(|(_, verdict)| *verdict == CodeAction::Unneeded)
            .filter_map(|(entry, _)| entry.target())
            .collect();
        let archived = self
            .archived
            .iter()
            .filter(|(entry, verdict)| *verdict == CodeAction::Unneeded && entry.alias_of.is_none());
        in_bundles.into_iter().map(Target::to_string).chain(archived.map(|(entry, _)| entry.arch.clone())).collect()
    }
}

/// The targets that the changed files among these had code for.
pub fn targets_of_changed<'d, 'a: 'd>(decisions: impl Iterator<Item = &'d FileDecision<'a>>) -> BTreeSet<String> {
    let bundles =
        decisions.filter(|decision| decision.is_changed()).flat_map(|decision| decision.file.content.bundles());
    let targets: BTreeSet<_> = bundles.flat_map(Bundle::device_entries).map(|(target, _)| target).collect();
    targets.into_iter().map(Target::to_string).collect()
}

impl Decisions<'_> {
    /// The files that show what the input is for. Hidden ones count only if no other has device code.
    fn telling_files(&self) -> impl Iterator<Item = &FileDecision<'_>> {
        let has_code = |file: &ScannedFile<'_>| {
            file.database.is_some()
                || file.archive.is_some()
                || matches!(file.content.kind, ContentKind::CodeObject(_))
                || !file.content.regions.is_empty()
        };
        let has_visible_code = self.files.iter().any(|decision| !decision.file.is_hidden && has_code(decision.file));
        self.files.iter().filter(move |decision| !(has_visible_code && decision.file.is_hidden))
    }

    /// Every target that the input has code for, outside kernel databases.
    pub fn targets(&self) -> BTreeSet<Target> {
        let mut targets = BTreeSet::new();
        for file in self.telling_files().map(|decision| decision.file).filter(|file| file.database.is_none()) {
            for (target, _) in file.content.bundles().flat_map(|bundle| bundle.device_entries()) {
                if !targets.contains(target) {
                    targets.insert(target.clone());
                }
            }
            targets
                .extend(file.content.bundles().flat_map(|bundle| &bundle.entries).filter_map(BundleEntry::lto_target));
            if let ContentKind::CodeObject(target) = &file.content.kind {
                targets.insert(target.clone());
            }
            if let Some(archive) = &file.archive {
                targets.extend(archive.file.arches.iter().filter_map(|arch| Target::parse(arch)));
            }
        }
        // Embedded code never changes, so it must not hide that a GPU has none of the code that does.
        if targets.is_empty() {
            let embedded = self.telling_files().flat_map(|decision| &decision.file.content.embedded);
            targets.extend(embedded.flat_map(Bundle::device_entries).map(|(target, _)| target.clone()));
        }
        targets
    }

    /// Whether the input has anything for the chosen GPUs, or a kernel database that is kept all the same.
    pub fn matches_gpus(&self) -> bool {
        let selection = &self.options.selection;
        let has_kept_database = self.telling_files().any(|decision| {
            decision.claim.as_ref().is_some_and(|claim| match claim.basis {
                OwnerSource::Rule => {
                    selection.covers(Vendor::Amd) && (claim.verdict.stays() || self.options.keep_databases)
                }
                OwnerSource::UserRule => claim.verdict.is_for_chosen_gpus(),
                OwnerSource::Content | OwnerSource::Name(_) => false,
            })
        });
        has_kept_database || self.targets().iter().any(|target| selection.may_use(target))
    }

    /// By how many bytes the input shrinks. It is exact once every file is planned.
    pub fn saving(&self) -> u64 {
        let before: u64 = self.files.iter().map(FileDecision::size_before).sum();
        let after: u64 = self.files.iter().map(FileDecision::size_after).sum();
        before.saturating_sub(after + self.added_bytes)
    }
}
