//! Decides which of the kept code `--compress` compresses.
//!
//! HIP finds its entry in a compressed bundle by another route than in a plain one, and that route finds fewer kinds of
//! code. So a bundle stays plain if a GPU might find its code only in a plain bundle.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::code::{CodeAction, RegionDecision, Storage, WhyUncompressed};
use super::databases::DatabaseOwners;
use super::decision::{FileAction, FileDecision};
use super::method::Method;
use super::reasons::WhyKept;
use crate::base::error::Obstacle;
use crate::formats::bundle::{Bundle, Framing, Purpose};
use crate::formats::content::ContentKind;
use crate::formats::cuda::Coding;
use crate::formats::hip::Release;
use crate::formats::region::Region;
use crate::gpu::{Selection, Target, Vendor, database};
use crate::job::Options;
use crate::system::files;

/// Decides how to store a HIP bundle that has code for these targets. `hip_major` is the release of HIP that its
/// binary is linked to.
pub fn storage_of(targets: &[&Target], hip_major: Option<u32>, options: &Options) -> Storage {
    if targets.is_empty() {
        return Storage::AsItWas;
    }
    let has_code_for = |gpu: &Target| targets.iter().any(|code| code.may_run_on(gpu));
    if gpus_in_use(options).with_bases().any(|(gpu, base)| !has_code_for(gpu) && has_code_for(&base)) {
        return Storage::Plain(WhyUncompressed::StandsIn);
    }
    let is_portable = |code: &Target| code.is_generic() || code.is_spirv();
    let has_own = |gpu: &Target| targets.iter().any(|code| !is_portable(code) && code.may_run_on(gpu));
    let selection = &options.selection;
    let is_depended_on = |code: &&Target| {
        selection.is_everything() || selection.gpus().iter().any(|gpu| code.serves(gpu) && !has_own(gpu))
    };
    if !targets.iter().any(|code| is_portable(code) && is_depended_on(code)) {
        Storage::Compressed(Release::COMPRESSED)
    } else if hip_major.is_some_and(|major| major < Release::COMPRESSED_PORTABLE.major) {
        Storage::Plain(WhyUncompressed::Portable)
    } else {
        Storage::Compressed(Release::COMPRESSED_PORTABLE)
    }
}

/// The named GPUs. If none is named, this machine's are all that we know of.
fn gpus_in_use(options: &Options) -> Selection {
    let mut gpus = options.selection.clone();
    if gpus.is_everything() {
        gpus.add(options.visible_gpus.iter().cloned());
    }
    gpus
}

/// Chooses how each bundle is stored, and turns the action of a file with something to compress into a rewrite. Takes the
/// files of one tree, with the actions that they would have without `--compress`.
pub fn choose_storage(decisions: &mut [FileDecision<'_>], options: &Options) {
    if options.compresses() {
        choose_hip_storage(decisions, options);
    }
    for decision in decisions.iter_mut().filter(|decision| options.compress && decision.method == Method::Slim) {
        decision.choose_for_fatbins();
    }
}

fn choose_hip_storage(decisions: &mut [FileDecision<'_>], options: &Options) {
    let stand_ins = stand_ins(decisions, options);
    for decision in decisions {
        match decision.action {
            FileAction::Rewrite | FileAction::Keep(WhyKept::NothingToDrop) if decision.file.database.is_none() => {}
            FileAction::Keep(reason @ (WhyKept::NeededWhole | WhyKept::KeepDatabases))
                if decision.is_loaded_by_hip() =>
            {
                if decision.file.damage_for(&options.selection).is_some() {
                    decision.action = FileAction::Keep(WhyKept::Damaged);
                    continue;
                }
                if let ContentKind::BrokenHost(error) = &decision.file.content.kind {
                    decision.action = FileAction::LeaveAlone(Obstacle::new(error.cause()));
                    continue;
                }
                decision.keep_all_code(reason);
            }
            _ => continue,
        }
        let stands_in = stand_ins.contains(decision.file.entry.path.as_path());
        decision.choose_for_hip_bundles(stands_in, options);
    }
}

/// The files that may be loaded by another GPU than the one that they were built for.
fn stand_ins<'a>(decisions: &[FileDecision<'a>], options: &Options) -> HashSet<&'a Path> {
    let mut databases = HashMap::<&str, DatabaseOwners<'_>>::new();
    // For each path that a symlink leads through, the GPU that the symlink is named for.
    let mut linked = HashMap::<&Path, Vec<String>>::new();
    for FileDecision { file, action, .. } in decisions {
        if let Some(database) = &file.database {
            databases.entry(&database.directory).or_default().add(&database.owner, file.link.is_none());
        }
        if let Some(link) = file.link.as_ref().filter(|_| !matches!(action, FileAction::Remove))
            && let Some(processor) = database::named_processor(&files::name_of(&file.entry.path))
        {
            for path in &link.chain {
                linked.entry(path).or_default().push(processor.clone());
            }
        }
    }
    let mut fallbacks = HashSet::new();
    for (gpu, _) in gpus_in_use(options).with_bases() {
        for (directory, owners) in &databases {
            let actions = owners.actions(&Selection::of(gpu.clone())).into_iter();
            fallbacks
                .extend(actions.filter(|(_, action)| *action == CodeAction::Fallback).map(|(o, _)| (*directory, o)));
        }
    }

    let mut paths = HashSet::new();
    for FileDecision { file, .. } in decisions {
        let path = file.entry.path.as_path();
        let bundles = || file.content.bundles().chain(file.content.wrapped.iter().flat_map(|region| &region.bundles));
        if bundles().next().is_none() {
            continue;
        }
        let has_code_for = |processor: &String| {
            let gpu = Target::bare(processor);
            bundles().any(|bundle| bundle.serves(&gpu))
        };
        // People link or copy a related GPU's files to their own GPU's name.
        let own_name = file.database.as_ref().and_then(|database| database::named_processor(&database.owner));
        let mut names = path.ancestors().filter_map(|path| linked.get(path)).flatten().chain(&own_name);
        let is_fallback = file.database.as_ref().is_some_and(|db| fallbacks.contains(&(&db.directory, &db.owner)));
        if is_fallback || !names.all(has_code_for) {
            paths.insert(path);
        }
    }
    paths
}

fn is_plain_and_free(bundle: &Bundle) -> bool {
    bundle.framing == Framing::Clang && bundle.compressed.is_none() && !bundle.is_pinned
}

impl<'a> FileDecision<'a> {
    /// The driver decodes each entry by its own header, so any that it chooses among may get zstd.
    fn choose_for_fatbins(&mut self) {
        if !matches!(self.action, FileAction::Rewrite | FileAction::Keep(WhyKept::NothingToDrop)) {
            return;
        }
        for decided_region in self.code.regions.iter_mut().filter(|decided| decided.is_concerned) {
            let mut has_work = false;
            for decided in &mut decided_region.bundles {
                let is_free = decided.bundle.framing == Framing::Cuda
                    && !decided.bundle.is_pinned
                    && decided.entries().all(|(_, action)| action != CodeAction::NotUnderstood);
                if is_free && decided.kept().any(|entry| entry.coding.as_ref().is_some_and(Coding::is_compressible)) {
                    decided.storage = Storage::Zstd;
                    has_work = true;
                }
            }
            if has_work && !matches!(self.action, FileAction::LeaveAlone(_)) {
                self.action =
                    decided_region.region.obstacle.clone().map_or(FileAction::Rewrite, FileAction::LeaveAlone);
            }
        }
    }

    /// Whether a file that is kept whole is handed to HIP as it is. Any other reader may understand only plain ELF.
    fn is_loaded_by_hip(&self) -> bool {
        match (&self.file.content.kind, &self.file.database) {
            (ContentKind::Host(_), _) => self.file.content.hip_section().is_some(),
            (_, Some(database)) => database.is_loaded_as_module,
            (ContentKind::Bundles, None) => matches!(self.action, FileAction::Keep(WhyKept::KeepDatabases)),
            _ => false,
        }
    }

    /// Marks every entry as needed, for a file that is kept as a whole and rewritten only to compress it.
    fn keep_all_code(&mut self, reason: WhyKept) {
        let content = &self.file.content;
        let keeping_all = |region: &'a Region| RegionDecision::new(region, &Selection::default());
        self.code.regions = content.regions.iter().chain(content.wrapped.as_deref()).map(keeping_all).collect();
        self.why_all_code_is_kept = Some(reason);
    }

    fn choose_for_hip_bundles(&mut self, stands_in: bool, options: &Options) {
        let hip_major = self.file.content.host().and_then(|host| host.hip_major);
        // The other files of a database decide which GPUs load this one, so it must suit any GPU.
        let for_any_gpu = Options::default();
        let judged_for = if self.why_all_code_is_kept.is_some() { &for_any_gpu } else { options };
        for decided_region in self.code.regions.iter_mut().filter(|decided| decided.region.vendor == Vendor::Amd) {
            let mut has_work = self.why_all_code_is_kept.is_some() && options.edits_code();
            for decided in decided_region.bundles.iter_mut().filter(|decided| is_plain_and_free(decided.bundle)) {
                let is_hips = decided.kept().all(|entry| entry.purpose == Purpose::Host || entry.is_for_hip());
                let targets: Vec<_> = decided.kept_code().map(|(target, _)| target).collect();
                decided.storage = if !is_hips {
                    Storage::Plain(WhyUncompressed::NotHips)
                } else if stands_in {
                    Storage::Plain(WhyUncompressed::StandsIn)
                } else {
                    storage_of(&targets, hip_major, judged_for)
                };
                has_work |= decided.is_to_compress();
            }
            // A bare code object that is not compressed is not wrapped either.
            let is_bare = matches!(self.file.content.kind, ContentKind::CodeObject(_));
            if !has_work || (is_bare && !decided_region.bundles[0].is_to_compress()) {
                continue;
            }
            self.action = decided_region.region.obstacle.clone().map_or(FileAction::Rewrite, FileAction::LeaveAlone);
        }
    }
}
