//! Enters decisions in the summary.

use std::collections::BTreeMap;

use super::decision::{Decisions, FileAction, FileDecision, Method, WhyKept};
use crate::base::limits;
use crate::containers::ManifestKind;
use crate::formats::bundle::Bundle;
use crate::gpu::{self, Target, Vendor};
use crate::job::Options;
use crate::ops::summary::Summary;

impl Decisions<'_> {
    /// Enters every file. All must have been planned.
    pub fn account(&self, summary: &mut Summary) {
        self.warn_of_archived_modules(summary);
        for decision in &self.files {
            decision.account(self.options, summary);
        }
        summary.bytes_after += self.added_bytes;
    }
}

impl FileDecision<'_> {
    pub fn account(&self, options: &Options, summary: &mut Summary) {
        let tree = self.file.tree;
        let entry = self.file.entry;
        match &self.fate {
            FileAction::Stays(WhyKept::OptionalModule) => {
                let has_code = |gpu: &&Target| self.file.content.has_code_of(gpu.vendor());
                let gpus = gpu::list(options.selection.gpus().iter().filter(has_code));
                summary.warn(self.file.name(), format!("has no code for {gpus}, so it stays as it is"));
                summary.add_unchanged(tree, entry, options);
            }
            FileAction::Stays(_) => summary.add_unchanged(tree, entry, options),
            FileAction::LeftAlone(obstacle) => summary.add_left_alone(tree, entry, obstacle, options),
            FileAction::Removed => {
                self.count_dropped_records(summary);
                summary.add_removed(tree, entry);
            }
            FileAction::Rewritten(rewrite) if self.file.is_tensile_library => {
                summary.bytes_after += rewrite.size;
                summary.emptied_files.push(self.file.name());
            }
            FileAction::Linked(_) if self.file.is_tensile_library => summary.emptied_files.push(self.file.name()),
            FileAction::Rewritten(rewrite) => {
                summary.add_stripped(rewrite.debug_removed);
                if let Some(archive) = &rewrite.archive {
                    self.count_dropped_records(summary);
                    summary.bytes_after += rewrite.size;
                    summary.archives.push(archive.clone());
                } else {
                    self.count_code(summary);
                    if self.held_whole.is_none() && self.method != Method::Compress && !self.file.is_hidden {
                        self.warn_of_lacking_gpus(options, summary);
                    }
                    let was_signed = self.file.content.host().is_some_and(|host| host.is_signed);
                    summary.add_binary(tree, entry, rewrite.size, None, was_signed);
                }
            }
            FileAction::Linked(rewrite) if rewrite.archive.is_some() => {}
            FileAction::Linked(rewrite) => summary.add_link(tree, entry, rewrite.size, None),
            FileAction::Updated(size) => {
                summary.bytes_after += size;
                if let Some(kind) = ManifestKind::of(entry) {
                    *summary.record_counts.entry(kind.noun()).or_default() += 1;
                    summary.records.push(self.file.name());
                }
            }
            FileAction::ToPlan | FileAction::ToLink => unreachable!("every file is planned before it is counted"),
        }
    }

    fn count_dropped_records(&self, summary: &mut Summary) {
        for entry in self.dropped_records() {
            summary.add_dropped_code(entry.arch.clone(), entry.size.unwrap_or(0).min(limits::CODE_OBJECT_BYTES));
        }
    }

    fn count_code(&self, summary: &mut Summary) {
        for bundle in self.bundles() {
            summary.code_objects += bundle.kept_code().count() as u64;
            for entry in bundle.dropped() {
                summary.add_dropped_code(entry.arch().expect("the host's entry stays"), entry.code_size());
            }
        }
    }

    fn warn_of_lacking_gpus(&self, options: &Options, summary: &mut Summary) {
        // HIP never asks an archive for SPIR-V.
        let serves = if self.method == Method::Slim { Bundle::serves } else { Bundle::has_machine_code_for };
        let bases: Vec<_> = options.selection.with_bases().collect();
        let mut gpus_by_counts = BTreeMap::<(usize, usize, bool), Vec<&Target>>::new();
        for gpu in options.selection.gpus() {
            let mut lacking = 0;
            let mut total = 0;
            for decided in self.bundles() {
                let bundle = decided.bundle;
                // nvcc leaves empty fatbins of its own.
                let is_placeholder = bundle.vendor == Vendor::Nvidia && bundle.entries.is_empty();
                if bundle.vendor == gpu.vendor() && !is_placeholder && !bundle.is_pinned {
                    total += 1;
                    // A note on the whole input says where a relative's code stands in.
                    let has_fallback = bases.iter().any(|(own, base)| *own == gpu && bundle.has_machine_code_for(base));
                    let has_lto = decided
                        .entries()
                        .any(|(entry, verdict)| entry.target().is_none() && verdict.is_for_chosen_gpus());
                    lacking += usize::from(!serves(bundle, gpu) && !has_fallback && !has_lto);
                }
            }
            if lacking > 0 {
                gpus_by_counts.entry((lacking, total, gpu.is_nvidia())).or_default().push(gpu);
            }
        }
        for ((lacking, total, is_nvidia), gpus) in gpus_by_counts {
            let which =
                if lacking == total { "has".to_owned() } else { format!("{lacking} of its {total} bundles have") };
            let message = format!("{which} no code for {}", gpu::list(gpus));
            // CUDA libraries build some units for certain GPUs only, and choose among them as they run.
            if is_nvidia && lacking < total {
                summary.add_detail(self.file.name(), message);
            } else {
                summary.warn(self.file.name(), message);
            }
        }
    }
}
