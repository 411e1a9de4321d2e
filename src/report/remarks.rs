//! The warnings and notes about a job as a whole.

use std::collections::BTreeSet;

use super::profile_remarks;
use super::summary::Summary;
use crate::decide::{BundleDecision, CodeAction, Decisions, FileDecision, OwnerSource, WhyKept};
use crate::gpu::{self, Target, database};
use crate::job::{Remarks, some_of};
use crate::rewrite::{FileOutcome, FileResult, Outcomes};
use crate::system::files::name_of;

/// Warns of each `--exclude` and `--drop` that matches nothing.
pub fn unmatched_patterns(decisions: &Decisions<'_>) -> Remarks {
    let mut remarks = Remarks::default();
    for flag in decisions.options.patterns.unmatched(decisions.scanned_files().map(|file| file.entry.name())) {
        remarks.warn(flag, crate::job::Patterns::UNMATCHED);
    }
    remarks
}

/// What the user must know if NVIDIA's closed libraries are among the files that a job changes.
pub fn licence_note<'d, 'a: 'd>(changed: impl Iterator<Item = &'d FileDecision<'a>>) -> Option<String> {
    let changed = changed.filter(|decision| !decision.is_dropped_as_hidden && decision.file.is_proprietary());
    let names: Vec<_> = changed.map(|decision| name_of(&decision.file.entry.path)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "this changes NVIDIA's closed libraries ({}). Their licence does not allow modifying them, or passing on \
             modified copies; --keep-proprietary leaves them as they are",
            some_of(&names.iter().map(String::as_str).collect())
        )
    })
}

pub fn add_remarks(outcomes: &Outcomes<'_>, summary: &mut Summary) {
    let decisions = outcomes.decisions;
    let options = decisions.options;
    let mut remarks = unmatched_patterns(decisions);
    warn_of_visible_gpus(outcomes, &mut remarks);
    note_absent_gpus(decisions, &mut remarks);
    note_sources(outcomes, &mut remarks);
    note_fallbacks(decisions, &mut remarks);
    note_relocatable_code(outcomes, &mut remarks);
    summary.add_remarks(remarks);
    summary.add_remarks(profile_remarks::for_summary(decisions));
    if options.compress {
        summary.add_requirements(&outcomes.runtime_requirements(), decisions.scanned_files(), options);
    }
    if options.is_in_place() {
        summary.bytes_still_linked = Some(outcomes.bytes_still_linked()).filter(|bytes| *bytes > 0);
    }
}

/// HIP resolves a bundle for all visible GPUs at once, and until July 2026 gave up at one that had no code.
fn warn_of_visible_gpus(outcomes: &Outcomes<'_>, remarks: &mut Remarks) {
    let options = outcomes.decisions.options;
    for gpu in
        BTreeSet::from_iter(&options.visible_gpus).into_iter().filter(|gpu| !options.selection.drops(gpu.vendor()))
    {
        let is_chosen = options.selection.all_gpus().any(|chosen| chosen.processor == gpu.processor);
        if !is_chosen && outcomes.files.iter().any(|result| has_lost_code_of(result, gpu)) {
            let message = "this GPU of your machine loses its code, and then HIP may fail on the kept GPU too. Keep both \
                with --arch native, or hide this one from programs with HIP_VISIBLE_DEVICES";
            remarks.warn(gpu.to_string(), message);
        }
    }
}

fn has_lost_code_of(result: &FileResult<'_>, gpu: &Target) -> bool {
    let base = gpu::base_of(&gpu.processor).map(Target::bare);
    let could_use = |owner: &String| {
        database::is_needed_by(owner, gpu) || base.as_ref().is_some_and(|base| database::is_needed_by(owner, base))
    };
    let code = &result.decision.code;
    let is_still_served = code.bundles().next().is_some()
        && code.bundles().all(|bundle| bundle.kept_code().any(|(target, _)| target.serves(gpu)));
    !is_still_served && result.lost_targets().iter().any(could_use)
}

/// A job goes on if the input has code for one of the chosen GPUs. The user must not think that the others have some too.
fn note_absent_gpus(decisions: &Decisions<'_>, remarks: &mut Remarks) {
    let selection = &decisions.options.selection;
    if selection.gpus().len() < 2 {
        return;
    }
    let mut present: BTreeSet<_> = decisions.targets().iter().map(Target::to_string).collect();
    present.extend(decisions.files.iter().filter_map(|decision| Some(decision.owner.as_ref()?.gpu.clone())));
    let is_present = |gpu: &Target| present.iter().any(|code| database::is_needed_by(code, gpu));
    let has_base = |gpu: &Target| selection.with_bases().any(|(other, base)| other == gpu && is_present(&base));
    let absent: Vec<_> = selection.gpus().iter().filter(|gpu| !is_present(gpu) && !has_base(gpu)).collect();
    if !absent.is_empty() && !present.is_empty() {
        remarks.note(format!("the input has no code for {}", gpu::list(&absent)));
    }
    for gpu in decisions.unsupported_gpus().filter(|gpu| !absent.contains(gpu) && !has_base(gpu)) {
        remarks.warn(gpu.to_string(), "the input does not support this GPU: most of its device code is in binaries that were built only for other GPUs");
    }
}

fn note_sources(outcomes: &Outcomes<'_>, remarks: &mut Remarks) {
    let is_kept_source = |result: &&FileResult<'_>| {
        let mut owner = result.decision.owner.iter();
        matches!(result.outcome, FileOutcome::Kept(WhyKept::NothingToDrop))
            && owner.any(|owner| owner.source == OwnerSource::UserRule && !owner.action.stays())
    };
    if let Some(source) = outcomes.files.iter().find(is_kept_source) {
        remarks.note(format!("--drop never removes headers or sources, so files such as {} stay", source.file.name()));
    }
}

fn note_fallbacks(decisions: &Decisions<'_>, remarks: &mut Remarks) {
    for (gpu, base) in decisions.options.selection.with_bases() {
        let count = decisions.files.iter().filter(|decision| falls_back_to(decision, &base)).count();
        if count > 0 {
            let files = if count == 1 { "1 file".to_owned() } else { format!("{count} files") };
            remarks.note(format!(
                "{base}'s code stays in {files}, where {gpu} has none of its own. The ROCm of Debian, Gentoo and Nix falls \
                 back to it; any other needs HSA_OVERRIDE_GFX_VERSION"
            ));
        }
    }
}

/// Whether the file keeps code for the GPU `base` because a chosen GPU has none of its own there.
fn falls_back_to(decision: &FileDecision<'_>, base: &Target) -> bool {
    let is_base = |name: &str| database::is_needed_by(name, base);
    if let Some(owner) = decision.owner.as_ref().filter(|owner| !matches!(owner.source, OwnerSource::Name(_))) {
        return owner.action == CodeAction::Fallback && is_base(&owner.gpu);
    }
    let mut entries = decision.code.bundles().flat_map(BundleDecision::entries);
    entries.any(|(entry, action)| {
        action == CodeAction::Fallback && entry.target().is_some_and(|code| code.may_run_on(base))
    }) || decision.code.archived.iter().any(|(entry, action)| *action == CodeAction::Fallback && is_base(&entry.arch))
}

fn note_relocatable_code(outcomes: &Outcomes<'_>, remarks: &mut Remarks) {
    let has_lost_some = |result: &&FileResult<'_>| {
        result.is_changed()
            && result.has_lost_code()
            && !result.is_unused_binary()
            && !outcomes.decisions.options.selection.is_everything()
            && result.decision.code.bundles().any(|decided| decided.bundle.is_unlinked && decided.drops_any())
    };
    if let Some(first) = outcomes.files.iter().find(has_lost_some) {
        remarks.note(format!(
            "this matters only if you compile CUDA code: programs that link relocatable code such as {} must be built only for {}. For another GPU, the linker may silently leave out its kernels",
            first.file.name(),
            gpu::list(outcomes.decisions.options.selection.gpus())
        ));
    }
}
