//! The decision as data.

use std::collections::BTreeSet;

use super::verdict::{BundleDecision, Verdict};
use crate::base::error::Obstacle;
use crate::formats::content::Kind;
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::region::Region;
use crate::gpu::{Selection, Target, Vendor};
use crate::ops::job::{ArchiveSummary, Options};
use crate::ops::scan::Scanned;

pub struct Keep<'a> {
    pub options: &'a Options,
    /// One decision for each scanned file, in the same order.
    pub files: Vec<Decision<'a>>,
}

/// Where the kept code goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The code stays in its file.
    Slim,
    /// HIP code moves into archives.
    Pack,
}

pub struct Decision<'a> {
    pub file: &'a Scanned<'a>,
    pub method: Method,
    pub fate: Fate,
    /// The verdicts take effect only if the file is rewritten or removed.
    pub regions: Vec<RegionDecision<'a>>,
    /// For an archive, each of its entries.
    pub archived: Vec<(&'a IndexEntry, Verdict)>,
}

pub struct RegionDecision<'a> {
    pub region: &'a Region,
    pub bundles: Vec<BundleDecision<'a>>,
    /// The job is about this vendor's code.
    pub is_concerned: bool,
}

#[derive(Clone)]
pub enum Fate {
    Stays(Reason),
    /// The file has something to lose, but rewriting it might break it.
    LeftAlone(Obstacle),
    Removed,
    /// The file has something to lose. Planning it gives one of the other fates.
    ToPlan,
    Rewritten(Rewrite),
    /// A ledger whose rows were updated, with its new size.
    Updated(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    NothingToDrop,
    /// A kernel database that the GPUs need, or that the options spare.
    Database,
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
    /// Set if the file is an archive.
    pub archive: Option<Box<ArchiveSummary>>,
}

impl<'a> RegionDecision<'a> {
    pub fn new(region: &'a Region, selection: &Selection) -> Self {
        let bundles = region.bundles.iter().map(|bundle| BundleDecision::new(bundle, selection)).collect();
        Self { region, bundles, is_concerned: selection.covers(region.vendor) }
    }
}

impl<'a> Decision<'a> {
    /// The bundles of the vendors that the job is about.
    pub fn bundles(&self) -> impl Iterator<Item = &BundleDecision<'a>> {
        self.regions.iter().filter(|region| region.is_concerned).flat_map(|region| &region.bundles)
    }

    /// Whether the verdicts on the file's code take effect, as far as is known yet.
    pub fn is_changed(&self) -> bool {
        matches!(self.fate, Fate::Removed | Fate::ToPlan | Fate::Rewritten(_))
    }

    /// Whether a planned file is worth writing: it is smaller, or it is without what the user asked to strip.
    pub fn gains_from(&self, rewrite: &Rewrite) -> bool {
        rewrite.size < self.file.entry.size() || rewrite.debug_removed > 0
    }

    /// The file's size afterwards. Before planning, this leaves out only the dropped code's own bytes.
    pub fn size_after(&self) -> u64 {
        let before = self.file.entry.size();
        match &self.fate {
            Fate::Stays(_) | Fate::LeftAlone(_) => before,
            Fate::Removed => 0,
            Fate::ToPlan => before.saturating_sub(self.dropped_bytes()),
            Fate::Rewritten(Rewrite { size, .. }) | Fate::Updated(size) => *size,
        }
    }

    /// Each record that an archive loses, by one of its entries. Copies for old loaders do not count.
    pub fn dropped_records(&self) -> impl Iterator<Item = &'a IndexEntry> {
        let mut seen = BTreeSet::new();
        let dropped = self.archived.iter().filter(|(_, verdict)| !verdict.stays()).map(|(entry, _)| *entry);
        dropped.filter(move |entry| entry.alias_of.is_none() && seen.insert(entry.ordinal))
    }

    fn dropped_bytes(&self) -> u64 {
        let mut total = 0u64;
        for decided in self.bundles() {
            total += decided.dropped().map(|entry| decided.bundle.stored_size(entry)).sum::<u64>();
        }
        if let Some(archive) = &self.file.archive {
            for record in self.dropped_records().filter_map(|entry| archive.file.record(entry).ok()) {
                total = total.saturating_add(record.end - record.start);
            }
        }
        total
    }
}

impl Keep<'_> {
    /// Every target that the input has code for, outside kernel databases.
    pub fn targets(&self) -> BTreeSet<Target> {
        let mut targets = BTreeSet::new();
        for file in self.files.iter().map(|decision| decision.file).filter(|file| file.database.is_none()) {
            for (target, _) in file.content.bundles().flat_map(|bundle| bundle.device_entries()) {
                if !targets.contains(target) {
                    targets.insert(target.clone());
                }
            }
            if let Kind::CodeObject(target) = &file.content.kind {
                targets.insert(target.clone());
            }
            if let Some(archive) = &file.archive {
                targets.extend(archive.file.arches.iter().filter_map(|arch| Target::parse(arch)));
            }
        }
        targets
    }

    /// Whether some kernel database is for the chosen GPUs, or is kept all the same.
    pub fn keeps_a_database(&self) -> bool {
        let is_kept_database = |decision: &Decision<'_>| matches!(decision.fate, Fate::Stays(Reason::Database));
        self.options.selection.covers(Vendor::Amd) && self.files.iter().any(is_kept_database)
    }

    /// By how many bytes the input shrinks. It is exact once every file is planned.
    pub fn saving(&self) -> u64 {
        let before: u64 = self.files.iter().map(|decision| decision.file.entry.size()).sum();
        before.saturating_sub(self.files.iter().map(Decision::size_after).sum())
    }
}
