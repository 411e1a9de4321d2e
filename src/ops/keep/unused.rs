//! Of the chosen GPUs' code and files, which go because no profile has used them.

use std::collections::{BTreeSet, HashMap};

use super::decision::{FileAction, FileDecision, ProfileUse, WhyKept};
use super::verdict::CodeAction;
use crate::base::digest::CodeDigests;
use crate::formats::bundle::BundleEntry;
use crate::formats::content::ContentKind;
use crate::formats::kpack::marker;
use crate::formats::tensile;
use crate::gpu::{Selection, Target, database};
use crate::job::Options;
use crate::scan::{LoadableCode, Location, ScannedFile};
use crate::system::files;
use crate::workload::{Evidence, WhyUnusedIsKept};

pub struct Judge<'a> {
    evidence: &'a Evidence,
    options: &'a Options,
    /// The chosen GPUs that no profile was recorded on. They keep all their code.
    unrecorded: Option<Selection>,
    /// The GPUs that were used beside another kind in one run.
    together: BTreeSet<&'a Target>,
}

impl<'a> Judge<'a> {
    pub fn new(evidence: &'a Evidence, options: &'a Options) -> Self {
        let mut unrecorded = Selection::default();
        unrecorded.add(options.profiles.unrecorded_gpus(&options.selection));
        let of_several = options.profiles.iter().filter(|profile| profile.gpus.len() > 1);
        Self {
            evidence,
            options,
            unrecorded: Some(unrecorded).filter(|gpus| !gpus.is_everything()),
            together: of_several.flat_map(|profile| &profile.gpus).collect(),
        }
    }

    /// Gives the code in binaries and archives its verdicts, before any file has its fate.
    pub fn judge_code(&self, decisions: &mut [FileDecision<'_>]) {
        // A file has one content, so a doubt about any of its names holds all of them.
        let mut doubts = HashMap::new();
        for file in decisions.iter().map(|decision| decision.file).filter(|file| !file.digests.is_empty()) {
            doubts.extend(file.entry.inode().zip(self.evidence.why_binary_is_kept(&file.entry.name())));
        }
        for decision in decisions.iter_mut().filter(|decision| decision.file.database.is_none()) {
            let file = decision.file;
            if file.archive.is_some() {
                self.judge_archive(decision);
            } else if matches!(file.content.kind, ContentKind::Host(_)) && !file.digests.is_empty() {
                let of_links = file.entry.inode().and_then(|inode| doubts.get(&inode).copied());
                self.judge_binary(decision, self.evidence.why_binary_is_kept(&file.entry.name()).or(of_links));
            }
        }
    }

    fn judge_binary(&self, decision: &mut FileDecision<'_>, doubt: Option<WhyUnusedIsKept>) {
        let file = decision.file;
        let name = file.entry.name();
        let mut usage = ProfileUse::default();
        for decided in decision.regions.iter_mut().flat_map(|region| &mut region.bundles) {
            let bundle = decided.bundle;
            let digests_of = |entry: &BundleEntry| file.digests_at(&Location::in_bundle(file, bundle, entry));
            let is_used = |entry: &BundleEntry| digests_of(entry).is_some_and(|code| self.evidence.is_used(&code));
            let used: Vec<_> = bundle.device_entries().filter(|(_, entry)| is_used(entry)).collect();
            // HIP resolves a bundle for all visible GPUs at once, and until July 2026 gave up at one that had no code.
            let is_unserved = |gpu: &Target| !used.is_empty() && !used.iter().any(|(code, _)| code.may_run_on(gpu));
            for (entry, verdict) in decided.entries_mut() {
                let Some((target, digests)) = entry.target().zip(digests_of(entry)) else { continue };
                let is_companion = self.together.iter().any(|gpu| target.may_run_on(gpu) && is_unserved(gpu));
                let may_go = !bundle.is_pinned && !is_companion;
                self.judge(&name, target, digests, may_go.then_some(doubt), verdict, &mut usage);
            }
        }
        decision.usage = Some(Box::new(usage));
    }

    fn judge_archive(&self, decision: &mut FileDecision<'_>) {
        let file = decision.file;
        let Some(archive) = &file.archive else { return };
        let mut usage = ProfileUse::default();
        for (entry, verdict) in &mut decision.archived {
            let digests = file.digests_at(&Location::Archive(archive.file.clone(), (*entry).clone()));
            let Some((target, digests)) = Target::parse(&entry.arch).zip(digests) else { continue };
            let (binary, _) = marker::split_key(&entry.key);
            let doubt = archive.is_for_markers.then(|| self.evidence.why_binary_is_kept(binary));
            self.judge(binary, &target, digests, doubt, verdict, &mut usage);
        }
        decision.usage = Some(Box::new(usage));
    }

    /// `if_unused` is `None` for code that stays in any case, and otherwise has what speaks against removing it.
    fn judge(
        &self,
        binary: &str,
        target: &Target,
        digests: CodeDigests,
        if_unused: Option<Option<WhyUnusedIsKept>>,
        verdict: &mut CodeAction,
        usage: &mut ProfileUse,
    ) {
        if !verdict.is_for_chosen_gpus() {
            return;
        }
        if self.evidence.is_used(&digests) {
            usage.code.entry(binary.to_owned()).or_default().insert(digests.stripped);
            return;
        }
        match if_unused.filter(|_| !self.is_for_unrecorded_gpu(target)) {
            None => {}
            Some(Some(doubt)) => {
                usage.doubts.insert((doubt, binary.to_owned()));
            }
            Some(None) => {
                *verdict = CodeAction::Unused;
                usage.thinned.insert(binary.to_owned());
            }
        }
    }

    fn is_for_unrecorded_gpu(&self, code: &Target) -> bool {
        self.unrecorded.as_ref().is_some_and(|gpus| gpus.may_use(code))
    }

    /// Removes a database file or a bare code file that was not used, and keeps one that was.
    pub fn judge_whole_file(&self, decision: &mut FileDecision<'_>) {
        let file = decision.file;
        let is_whole =
            file.database.is_some() || matches!(file.content.kind, ContentKind::CodeObject(_) | ContentKind::Bundles);
        if !is_whole || file.entry.kind != files::EntryKind::File {
            return;
        }
        let mut usage = ProfileUse { is_opened: self.evidence.is_opened(file), ..ProfileUse::default() };
        if matches!(decision.fate, FileAction::Removed) {
            // A library may read a file that is named for another GPU.
            if !usage.is_opened || self.is_for_gpu_left_out(decision) {
                return;
            }
            decision.fate = FileAction::Stays(WhyKept::Database);
        }
        let all_code = file.loadable_code();
        let chosen = all_code.iter().filter(|code| self.options.selection.may_use(&code.target));
        for digests in chosen.filter_map(LoadableCode::digests).filter(|digests| self.evidence.is_used(digests)) {
            usage.code.entry(file.entry.name()).or_default().insert(digests.stripped);
        }
        if !usage.is_opened && usage.code.is_empty() && self.may_go_whole(decision) {
            let (doubt, subject) = match &file.database {
                Some(database) => (self.evidence.why_database_is_kept(file, database), database.directory.clone()),
                None => (self.evidence.why_binary_is_kept(&file.entry.name()), file.entry.name()),
            };
            if let Some(doubt) = doubt {
                usage.doubts.insert((doubt, subject));
            } else {
                usage.is_unused_file = true;
                if !file.is_tensile_library {
                    decision.fate = FileAction::Removed;
                } else if file.entry.size() > tensile::EMPTY_LIBRARY.len() as u64 {
                    decision.fate = FileAction::ToPlan;
                }
            }
        }
        decision.usage = Some(Box::new(usage));
    }

    fn is_for_gpu_left_out(&self, decision: &FileDecision<'_>) -> bool {
        let left_out = self.options.profiles.gpus_left_out_of(&self.options.selection);
        decision.claim.iter().any(|claim| left_out.iter().any(|gpu| database::is_needed_by(&claim.owner, gpu)))
    }

    fn may_go_whole(&self, decision: &FileDecision<'_>) -> bool {
        let file = decision.file;
        let is_free =
            matches!(decision.fate, FileAction::ToPlan | FileAction::Stays(WhyKept::Database | WhyKept::NothingToDrop));
        if !is_free || self.options.keep_databases || !file.tree.is_directory() {
            return false;
        }
        // A file of another GPU is here because a symlink borrows it.
        if decision.claim.as_ref().is_some_and(|claim| !claim.verdict.is_for_chosen_gpus()) {
            return false;
        }
        let Some(database) = &file.database else { return self.is_all_accounted_for(decision) };
        let serves = |gpus: &Selection| {
            database::is_needed(&database.owner, gpus)
                || gpus.with_bases().any(|(_, base)| database::is_needed_by(&database.owner, &base))
        };
        database.is_on_demand
            && !self.evidence.is_rival_of_used_table(file)
            && !self.unrecorded.as_ref().is_some_and(serves)
    }

    /// Whether a profile would show the use of any code in this bare file that would stay.
    fn is_all_accounted_for(&self, decision: &FileDecision<'_>) -> bool {
        let file: &ScannedFile<'_> = decision.file;
        if let ContentKind::CodeObject(target) = &file.content.kind {
            return !file.digests.is_empty() && !self.is_for_unrecorded_gpu(target);
        }
        let mut bundles = decision.regions.iter().flat_map(|region| &region.bundles);
        !file.digests.is_empty()
            && bundles.all(|decided| {
                decided.kept().filter(|entry| entry.size() > 0).all(|entry| {
                    file.digests_at(&Location::in_bundle(file, decided.bundle, entry)).is_some()
                        && entry.target().is_some_and(|target| !self.is_for_unrecorded_gpu(target))
                })
            })
    }
}
