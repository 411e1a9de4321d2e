//! Enters the outcome of each file in the summary.

use std::collections::{BTreeMap, BTreeSet};

use super::summary::{DroppedFile, Summary};
use crate::base::limits;
use crate::containers::ManifestKind;
use crate::decide::{FileCode, FileDecision, Method, WhyKept};
use crate::formats::bundle::Bundle;
use crate::gpu::{self, Target, Vendor};
use crate::job::Options;
use crate::rewrite::{FileOutcome, FileResult, Outcomes};

pub fn account_for(outcomes: &Outcomes<'_>, summary: &mut Summary) {
    let options = outcomes.decisions.options;
    let gpus = gpu::list(options.selection.gpus_of(Vendor::Amd));
    let consequence = if options.spares_optional_modules() { ", so its archived code stays" } else { "" };
    for name in outcomes.decisions.packed_optional_modules().filter(|_| !options.selection.drops(Vendor::Amd)) {
        summary.warn(name, format!("has no code for {gpus}{consequence}"));
    }
    outcomes.files.iter().for_each(|result| account_for_file(result, options, summary));
    summary.bytes_after += outcomes.added_bytes;
    if summary.not_stripped > 0 {
        let (files, verb) =
            if summary.not_stripped == 1 { ("binary", "it needs its") } else { ("binaries", "they need their") };
        summary.notes.push(format!(
            "{} {files} left unstripped, because {verb} symbols or exact bytes; -v says more",
            summary.not_stripped
        ));
    }
}

pub fn account_for_file(result: &FileResult<'_>, options: &Options, summary: &mut Summary) {
    let FileResult { file, decision, outcome } = result;
    let (tree, entry) = (file.tree, file.entry);
    let of_code = result.outcome_of_code();
    match &*of_code {
        FileOutcome::LeftAlone(obstacle) => summary.note_left_alone(tree, entry, obstacle),
        FileOutcome::Kept(WhyKept::OptionalModules) => {
            let has_code = |gpu: &&Target| file.content.has_code_of(gpu.vendor());
            let gpus = gpu::list(options.selection.gpus().iter().filter(has_code));
            summary.warn(
                file.name(),
                format!(
                    "has no code for {gpus}, so {} as it is",
                    if result.is_changed() { "its device code stays" } else { "it stays" }
                ),
            );
        }
        _ => {}
    }
    if let Some(reason) = options.strip.filter(|_| !result.is_unused_binary()).and_then(|_| file.why_not_stripped()) {
        summary.add_detail(file.name(), format!("not stripped: {reason}"));
        summary.not_stripped += 1;
    }
    match outcome {
        FileOutcome::Kept(_) | FileOutcome::WouldNotShrink | FileOutcome::LeftAlone(_) => {
            summary.add_unchanged(tree, entry, options)
        }
        FileOutcome::Removed if decision.is_dropped_as_hidden || result.is_unused_binary() => {
            summary.add_removed(tree, entry)
        }
        FileOutcome::Rewritten(_) if result.is_unused_binary() => {
            summary.bytes_after += result.size_after();
            summary.stubs.push(DroppedFile { path: file.name(), size: entry.size() });
        }
        FileOutcome::Removed => {
            count_dropped_records(&decision.code, summary);
            summary.add_removed(tree, entry);
        }
        FileOutcome::Rewritten(_) if file.is_tensile_library => {
            summary.bytes_after += result.size_after();
            summary.emptied_files.push(file.name());
        }
        FileOutcome::Rewritten(new) if result.is_relinked() => {
            if new.archive.is_none() {
                summary.add_link(tree, entry, new.size, None);
            }
        }
        FileOutcome::Rewritten(new) => {
            summary.add_stripped(new.savings.debug_information);
            if let Some(archive) = &new.archive {
                count_dropped_records(&decision.code, summary);
                summary.bytes_after += new.size;
                summary.archives.push(archive.clone());
            } else if !result.has_lost_code() {
                summary.add_binary(tree, entry, new.size, None, false);
            } else {
                count_code(&decision.code, summary);
                if decision.why_all_code_is_kept.is_none() && decision.method != Method::Compress && !file.is_hidden {
                    warn_of_lacking_gpus(decision, options, summary);
                }
                let was_signed = file.content.host().is_some_and(|host| host.is_signed);
                summary.add_binary(tree, entry, new.size, None, was_signed);
            }
        }
        FileOutcome::Updated(size) => {
            summary.bytes_after += size;
            if let Some(kind) = ManifestKind::of(entry) {
                *summary.record_counts.entry(kind.noun()).or_default() += 1;
                summary.records.push(file.name());
            }
        }
    }
}

/// Counts each record that an archive loses once. The copies that are there for old loaders do not count.
fn count_dropped_records(code: &FileCode<'_>, summary: &mut Summary) {
    let mut seen = BTreeSet::new();
    for (entry, action) in &code.archived {
        if !action.stays() && entry.alias_of.is_none() && seen.insert(entry.ordinal) {
            summary.add_dropped_code(entry.arch.clone(), entry.size.unwrap_or(0).min(limits::CODE_OBJECT_BYTES));
        }
    }
}

fn count_code(code: &FileCode<'_>, summary: &mut Summary) {
    for bundle in code.bundles() {
        summary.code_objects += bundle.kept_code().count() as u64;
        for entry in bundle.dropped() {
            summary.add_dropped_code(entry.arch().expect("the host's entry stays"), entry.code_size());
        }
    }
}

fn warn_of_lacking_gpus(decision: &FileDecision<'_>, options: &Options, summary: &mut Summary) {
    // HIP never asks an archive for SPIR-V.
    let serves = if decision.method == Method::Slim { Bundle::serves } else { Bundle::has_machine_code_for };
    let bases: Vec<_> = options.selection.with_bases().collect();
    let mut gpus_by_counts = BTreeMap::<(usize, usize, bool), Vec<&Target>>::new();
    for gpu in options.selection.gpus() {
        let mut lacking = 0;
        let mut total = 0;
        for decided in decision.code.bundles() {
            let bundle = decided.bundle;
            // nvcc leaves empty fatbins of its own.
            let is_placeholder = bundle.vendor == Vendor::Nvidia && bundle.entries.is_empty();
            if bundle.vendor == gpu.vendor() && !is_placeholder && !bundle.is_pinned {
                total += 1;
                // A note on the whole input says where a related GPU's code stands in.
                let has_fallback = bases.iter().any(|(own, base)| *own == gpu && bundle.has_machine_code_for(base));
                let has_lto =
                    decided.entries().any(|(entry, action)| entry.target().is_none() && action.is_for_chosen_gpus());
                lacking += usize::from(!serves(bundle, gpu) && !has_fallback && !has_lto);
            }
        }
        if lacking > 0 {
            gpus_by_counts.entry((lacking, total, gpu.is_nvidia())).or_default().push(gpu);
        }
    }
    for ((lacking, total, is_nvidia), gpus) in gpus_by_counts {
        let which = if lacking == total { "has".to_owned() } else { format!("{lacking} of its {total} bundles have") };
        let message =
            format!("{which} no code for {} in the input, so those kernels cannot run there", gpu::list(gpus));
        // CUDA libraries build some units for certain GPUs only, and choose among them as they run.
        if is_nvidia && lacking < total {
            summary.add_detail(decision.file.name(), message);
        } else {
            summary.warn(decision.file.name(), message);
        }
    }
}
