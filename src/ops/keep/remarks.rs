//! What a user should know about the decision as a whole.

use std::collections::BTreeSet;

use super::decision::{Decisions, FileAction, FileDecision, OwnerSource, WhyKept};
use super::verdict::CodeAction;
use crate::gpu::{self, Target, database};
use crate::job::{Options, Patterns, some_of};
use crate::ops::summary::Summary;
use crate::scan::ScannedFile;
use crate::system::files;

/// Each `--exclude` and `--drop` that matches nothing, with the warning about it.
pub fn unmatched_patterns<'a>(
    files: impl Iterator<Item = &'a ScannedFile<'a>> + Clone,
    options: &Options,
) -> Vec<(String, &'static str)> {
    let unmatched = options.patterns.unmatched(files.map(|file| file.entry.name()));
    unmatched.into_iter().map(|flag| (flag, Patterns::UNMATCHED)).collect()
}

impl Decisions<'_> {
    /// All files must have been planned.
    pub fn add_remarks(&self, summary: &mut Summary) {
        for (flag, message) in unmatched_patterns(self.files.iter().map(|decision| decision.file), self.options) {
            summary.warn(flag, message);
        }
        self.warn_of_visible_gpus(summary);
        self.note_absent_gpus(summary);
        self.note_sources(summary);
        self.note_fallbacks(summary);
        self.note_relocatable_code(summary);
        self.add_profile_remarks(summary);
        if self.options.is_in_place() {
            summary.bytes_still_linked = Some(self.bytes_still_linked()).filter(|bytes| *bytes > 0);
        }
    }

    /// HIP resolves a bundle for all visible GPUs at once, and until July 2026 gave up at one that had no code.
    fn warn_of_visible_gpus(&self, summary: &mut Summary) {
        for gpu in BTreeSet::from_iter(&self.options.visible_gpus) {
            let is_chosen = self.options.selection.all_gpus().any(|chosen| chosen.processor == gpu.processor);
            if !is_chosen && self.files.iter().any(|decision| decision.loses_code_of(gpu)) {
                let message = "this GPU of your machine loses its code, and then HIP may fail on the kept GPU too. Keep both \
                    with --arch native, or hide this one from programs with HIP_VISIBLE_DEVICES";
                summary.warn(gpu.to_string(), message);
            }
        }
    }

    /// One GPU's code is enough for the job to go on, and that must not look as if the others had theirs.
    fn note_absent_gpus(&self, summary: &mut Summary) {
        let selection = &self.options.selection;
        if selection.gpus().len() < 2 {
            return;
        }
        let mut present: BTreeSet<_> = self.targets().iter().map(Target::to_string).collect();
        present.extend(self.files.iter().filter_map(|decision| Some(decision.claim.as_ref()?.owner.clone())));
        let is_present = |gpu: &Target| present.iter().any(|code| database::is_needed_by(code, gpu));
        let has_base = |gpu: &Target| selection.with_bases().any(|(other, base)| other == gpu && is_present(&base));
        let absent: Vec<_> = selection.gpus().iter().filter(|gpu| !is_present(gpu) && !has_base(gpu)).collect();
        if !absent.is_empty() && !present.is_empty() {
            summary.notes.push(format!("the input has no code for {}", gpu::list(&absent)));
        }
        for gpu in self.unsupported_gpus().filter(|gpu| !absent.contains(gpu) && !has_base(gpu)) {
            summary
                .warn(gpu.to_string(), "the input does not support this GPU: most of its binaries' code is for others");
        }
    }

    fn note_sources(&self, summary: &mut Summary) {
        let is_spared_source = |decision: &&FileDecision<'_>| {
            matches!(decision.fate, FileAction::Stays(WhyKept::NothingToDrop))
                && decision
                    .claim
                    .as_ref()
                    .is_some_and(|claim| claim.basis == OwnerSource::UserRule && !claim.verdict.stays())
        };
        if let Some(source) = self.files.iter().find(is_spared_source) {
            summary
                .notes
                .push(format!("--drop takes no headers or sources, so those such as {} stay", source.file.name()));
        }
    }

    fn note_fallbacks(&self, summary: &mut Summary) {
        for (gpu, base) in self.options.selection.with_bases() {
            let count = self.files.iter().filter(|decision| decision.falls_back_to(&base)).count();
            if count > 0 {
                let files = if count == 1 { "1 file".to_owned() } else { format!("{count} files") };
                summary.notes.push(format!(
                    "{base}'s code stays in {files}, where {gpu} has none of its own. The ROCm of Debian, Gentoo and Nix falls \
                     back to it; any other needs HSA_OVERRIDE_GFX_VERSION"
                ));
            }
        }
    }

    fn note_relocatable_code(&self, summary: &mut Summary) {
        let loses_some = |decision: &&FileDecision<'_>| {
            decision.is_changed() && decision.bundles().any(|decided| decided.bundle.is_unlinked && decided.drops_any())
        };
        if let Some(first) = self.files.iter().find(loses_some) {
            summary.notes.push(format!(
                "link relocatable code, as in {}, only for {}: for another GPU, its kernels may be left out in silence",
                first.file.name(),
                gpu::list(self.options.selection.gpus())
            ));
        }
    }

    /// What the user must know before NVIDIA's closed libraries are changed, if the job is about to change any.
    pub fn licence_note(&self) -> Option<String> {
        let changed = self.files.iter().filter(|decision| decision.is_changed() && decision.file.is_proprietary());
        let names: Vec<_> = changed.map(|decision| files::name_of(&decision.file.entry.path)).collect();
        (!names.is_empty()).then(|| {
            format!(
                "this changes NVIDIA's closed libraries ({}). Their licence does not allow modifying them, or passing on \
                 modified copies; --keep-proprietary leaves them as they are",
                some_of(&names.iter().map(String::as_str).collect())
            )
        })
    }
}

impl FileDecision<'_> {
    fn loses_code_of(&self, gpu: &Target) -> bool {
        let base = gpu::base_of(&gpu.processor).map(Target::bare);
        let could_use = |owner: &String| {
            database::is_needed_by(owner, gpu) || base.as_ref().is_some_and(|base| database::is_needed_by(owner, base))
        };
        let is_still_served = self.bundles().next().is_some()
            && self.bundles().all(|bundle| bundle.kept_code().any(|(code, _)| code.serves(gpu)));
        !is_still_served && self.lost_targets().iter().any(could_use)
    }

    fn falls_back_to(&self, base: &Target) -> bool {
        let is_base = |name: &str| database::is_needed_by(name, base);
        let mut entries = self.bundles().flat_map(|bundle| bundle.entries());
        match &self.claim {
            Some(claim) if !matches!(claim.basis, OwnerSource::Name(_)) => {
                claim.verdict == CodeAction::Fallback && is_base(&claim.owner)
            }
            _ => {
                entries.any(|(entry, verdict)| {
                    verdict == CodeAction::Fallback && entry.target().is_some_and(|code| code.may_run_on(base))
                }) || self
                    .archived
                    .iter()
                    .any(|(entry, verdict)| *verdict == CodeAction::Fallback && is_base(&entry.arch))
            }
        }
    }
}
