//! The rules for `--profile`: which of the chosen GPUs' code and files are removed because no profile has used them.

use std::collections::{BTreeSet, HashMap};

use super::code::{CodeAction, FileCode, ProfileUse};
use super::decision::{FileAction, FileDecision};
use super::reasons::WhyKept;
use crate::base::digest::CodeDigests;
use crate::formats::bundle::BundleEntry;
use crate::formats::content::ContentKind;
use crate::formats::kpack::marker;
use crate::formats::tensile;
use crate::gpu::{Selection, Target, database};
use crate::job::Options;
use crate::scan::{LoadableCode, Location, OwnArchive, ScannedFile};
use crate::system::files::EntryKind;
use crate::workload::{Evidence, WhyUnusedIsKept};

/// What happens to a code object if no profile has used it.
#[derive(Clone, Copy)]
enum IfUnused {
    Drop,
    /// The code is needed whether it was used or not.
    Keep,
    /// The profile cannot say whether the code is used, and the user is told why.
    KeepAndSay(WhyUnusedIsKept),
}

impl From<Option<WhyUnusedIsKept>> for IfUnused {
    fn from(why_kept: Option<WhyUnusedIsKept>) -> Self {
        why_kept.map_or(Self::Drop, Self::KeepAndSay)
    }
}

pub struct ProfileRules<'a> {
    evidence: &'a Evidence,
    options: &'a Options,
    /// The chosen GPUs that no profile was recorded on. They keep all their code.
    unrecorded: Option<Selection>,
    /// The GPUs that were used together with a GPU of another kind in one recorded run.
    together: BTreeSet<&'a Target>,
}

impl<'a> ProfileRules<'a> {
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

    /// Marks the code in binaries and archives that no profile has used.
    pub fn mark_unused_code(&self, files: &mut [FileCode<'_>]) {
        // Hard links share their content, so a reason to keep it under one name holds for all its names.
        let mut by_inode = HashMap::new();
        for file in files.iter().map(|code| code.file).filter(|file| !file.digests.is_empty()) {
            by_inode.extend(file.entry.inode().zip(self.evidence.why_binary_is_kept(&file.entry.name())));
        }
        for code in files.iter_mut().filter(|code| code.file.database.is_none()) {
            let file = code.file;
            if let Some(archive) = &file.archive {
                self.mark_in_archive(code, archive);
            } else if matches!(file.content.kind, ContentKind::Host(_)) && !file.digests.is_empty() {
                let of_other_names = file.entry.inode().and_then(|inode| by_inode.get(&inode).copied());
                self.mark_in_binary(code, self.evidence.why_binary_is_kept(&file.entry.name()).or(of_other_names));
            }
        }
    }

    fn mark_in_binary(&self, code: &mut FileCode<'_>, why_kept: Option<WhyUnusedIsKept>) {
        let file = code.file;
        let name = file.entry.name();
        let mut usage = ProfileUse::default();
        for decided in code.regions.iter_mut().flat_map(|region| &mut region.bundles) {
            let bundle = decided.bundle;
            let digests_of = |entry: &BundleEntry| file.digests_at(&Location::in_bundle(file, bundle, entry));
            let is_used = |entry: &BundleEntry| digests_of(entry).is_some_and(|code| self.evidence.is_used(&code));
            let used: Vec<_> = bundle.device_entries().filter(|(_, entry)| is_used(entry)).collect();
            // HIP resolves a bundle for all visible GPUs at once, and until July 2026 gave up at one that had no code.
            let is_unserved = |gpu: &Target| !used.is_empty() && !used.iter().any(|(code, _)| code.may_run_on(gpu));
            for (entry, action) in decided.entries_mut() {
                let Some((target, digests)) = entry.target().zip(digests_of(entry)) else { continue };
                let is_for_second_gpu = self.together.iter().any(|gpu| target.may_run_on(gpu) && is_unserved(gpu));
                let if_unused = if bundle.is_pinned || is_for_second_gpu { IfUnused::Keep } else { why_kept.into() };
                self.mark(&name, target, digests, if_unused, action, &mut usage);
            }
        }
        code.usage = Some(Box::new(usage));
    }

    fn mark_in_archive(&self, code: &mut FileCode<'_>, archive: &OwnArchive) {
        let mut usage = ProfileUse::default();
        for (entry, action) in &mut code.archived {
            let digests = code.file.digests_at(&Location::Archive(archive.file.clone(), (*entry).clone()));
            let Some((target, digests)) = Target::parse(&entry.arch).zip(digests) else { continue };
            let (binary, _) = marker::split_key(&entry.key);
            let if_unused =
                if archive.is_for_markers { self.evidence.why_binary_is_kept(binary).into() } else { IfUnused::Keep };
            self.mark(binary, &target, digests, if_unused, action, &mut usage);
        }
        code.usage = Some(Box::new(usage));
    }

    /// Marks one code object of `binary`, and notes in `usage` what became of it.
    fn mark(
        &self,
        binary: &str,
        target: &Target,
        digests: CodeDigests,
        if_unused: IfUnused,
        action: &mut CodeAction,
        usage: &mut ProfileUse,
    ) {
        if !action.is_for_chosen_gpus() {
            return;
        }
        if self.evidence.is_used(&digests) {
            usage.code.entry(binary.to_owned()).or_default().insert(digests.stripped);
            return;
        }
        match if_unused {
            _ if self.is_for_unrecorded_gpu(target) => {}
            IfUnused::Keep => {}
            IfUnused::KeepAndSay(why) => {
                usage.kept_unused.insert((why, binary.to_owned()));
            }
            IfUnused::Drop => {
                *action = CodeAction::Unused;
                usage.thinned.insert(binary.to_owned());
            }
        }
    }

    fn is_for_unrecorded_gpu(&self, code: &Target) -> bool {
        self.unrecorded.as_ref().is_some_and(|gpus| gpus.may_use(code))
    }

    /// Removes a database file or a bare code file that was not used, and keeps one that was.
    pub fn decide_whole_file(&self, decision: &mut FileDecision<'_>) {
        let file = decision.file;
        let is_whole =
            file.database.is_some() || matches!(file.content.kind, ContentKind::CodeObject(_) | ContentKind::Bundles);
        if !is_whole || file.entry.kind != EntryKind::File {
            return;
        }
        let mut usage = ProfileUse { is_opened: self.evidence.is_opened(file), ..ProfileUse::default() };
        if matches!(decision.action, FileAction::Remove) {
            // A library may read a file that is named for another GPU.
            if !usage.is_opened || self.is_for_gpu_left_out(decision) {
                return;
            }
            decision.action = FileAction::Keep(WhyKept::NeededWhole);
        }
        let all_code = file.loadable_code();
        let chosen = all_code.iter().filter(|code| self.options.selection.may_use(&code.target));
        for digests in chosen.filter_map(LoadableCode::digests).filter(|digests| self.evidence.is_used(digests)) {
            usage.code.entry(file.entry.name()).or_default().insert(digests.stripped);
        }
        if !usage.is_opened && usage.code.is_empty() && self.may_be_removed(decision) {
            let (why_kept, subject) = match &file.database {
                Some(database) => (self.evidence.why_database_is_kept(file, database), database.directory.clone()),
                None => (self.evidence.why_binary_is_kept(&file.entry.name()), file.entry.name()),
            };
            if let Some(why_kept) = why_kept {
                usage.kept_unused.insert((why_kept, subject));
            } else {
                usage.is_unused_file = true;
                if !file.is_tensile_library {
                    decision.action = FileAction::Remove;
                } else if file.entry.size() > tensile::EMPTY_LIBRARY.len() as u64 {
                    decision.action = FileAction::Rewrite;
                }
            }
        }
        decision.code.usage = Some(Box::new(usage));
    }

    fn is_for_gpu_left_out(&self, decision: &FileDecision<'_>) -> bool {
        let left_out = self.options.profiles.gpus_left_out_of(&self.options.selection);
        decision.owner.iter().any(|owner| left_out.iter().any(|gpu| database::is_needed_by(&owner.gpu, gpu)))
    }

    fn may_be_removed(&self, decision: &FileDecision<'_>) -> bool {
        let file = decision.file;
        let is_free = matches!(
            decision.action,
            FileAction::Rewrite | FileAction::Keep(WhyKept::NeededWhole | WhyKept::NothingToDrop)
        );
        if !is_free || self.options.keep_databases || !file.tree.is_directory() {
            return false;
        }
        // Another GPU's file is still kept at this point only if a chosen GPU's symlink leads to it.
        if decision.owner.as_ref().is_some_and(|owner| !owner.action.is_for_chosen_gpus()) {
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

    /// Whether the profiles would have noticed a use of any kept code object in this file of bare code.
    fn is_all_accounted_for(&self, decision: &FileDecision<'_>) -> bool {
        let file: &ScannedFile<'_> = decision.file;
        if let ContentKind::CodeObject(target) = &file.content.kind {
            return !file.digests.is_empty() && !self.is_for_unrecorded_gpu(target);
        }
        let mut bundles = decision.code.regions.iter().flat_map(|region| &region.bundles);
        !file.digests.is_empty()
            && bundles.all(|decided| {
                decided.kept().filter(|entry| entry.size() > 0).all(|entry| {
                    file.digests_at(&Location::in_bundle(file, decided.bundle, entry)).is_some()
                        && entry.target().is_some_and(|target| !self.is_for_unrecorded_gpu(target))
                })
            })
    }
}
