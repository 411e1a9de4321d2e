//! The guards and remarks of a job with profiles. Such a job removes code that the GPU could run, so it says more.

use std::collections::{BTreeMap, BTreeSet};

use super::decision::{Decisions, FileAction, WhyKept};
use crate::base::error::{Result, error};
use crate::gpu::{self, Vendor};
use crate::job::{Guard, some_of};
use crate::ops::summary::Summary;
use crate::workload::WhyUnusedIsKept;

const RISK: &str = "other shapes, data types or options may need kernels that are gone. Such a call returns an error, \
    such as \"invalid device function\", aborts with \"Module not initialized\", or on HIP 7.2 crashes. Record that use \
    too, on the original, and give both profiles";

const OTHER_CAUSES: &str = "An earlier --profile does that too, and so do other GPU features in --arch";

impl Decisions<'_> {
    /// Stops if a profile has nothing to do with the input. All code would look unused.
    pub fn check_profiles_match(&self) -> Result<()> {
        let Some(evidence) = &self.evidence else { return Ok(()) };
        let Some(named) = self.options.profiles.iter().find(|named| !evidence.inventory.has_any_of(named)) else {
            return Ok(());
        };
        let name = &named.name.name;
        let lacks = evidence.inventory.missing_files_of(named);
        let hint = match lacks.iter().find(|lack| lack.has_other_build).or(lacks.first()) {
            Some(lack) if lack.has_other_build => format!("{} is another build here; record this one", lack.path),
            Some(lack) => format!("it was recorded on files such as {}; record this install", lack.path),
            None => "it was recorded on another install or another build; record this one".to_owned(),
        };
        Err(error!(NoMatch, "the profile {name} matches nothing here").with_hint(hint))
    }

    /// The guards of a job that writes.
    pub fn check_profiles(&self) -> Result<()> {
        self.check_profiles_match()?;
        let options = self.options;
        for named in options.profiles.iter() {
            let Some(reason) = &named.profile.incomplete else { continue };
            let refusal = error!(Refused, "{} is incomplete ({reason})", named.name.name);
            if options.is_in_place() {
                return Err(refusal
                    .with_hint("record the workload again, or write a copy with -o and --allow incomplete-profile"));
            }
            Guard::IncompleteProfile.check(&options.allow, refusal.with_hint("record the workload again"))?;
        }
        if !options.profiles.is_empty() && options.is_in_place() && !options.force {
            let refused =
                error!(Refused, "--profile removes code that the GPU can run, which cannot be undone in place");
            return Err(refused.with_hint("write a copy with -o, or confirm with --force"));
        }
        Ok(())
    }

    /// Says where a profile cannot be trusted, and what stays for that reason.
    pub fn add_doubts(&self, summary: &mut Summary) {
        let Some(evidence) = &self.evidence else { return };
        for named in self.options.profiles.iter() {
            let name = &named.name.name;
            if let Some(reason) = &named.profile.incomplete {
                summary.warn(name, format!("it is incomplete ({reason}), so the workload may need code that is gone"));
            }
            let lacks = evidence.inventory.missing_files_of(named);
            let paths = |of_other_build: bool| -> BTreeSet<_> {
                lacks.iter().filter(|lack| lack.has_other_build == of_other_build).map(|lack| lack.path).collect()
            };
            let found = evidence.inventory.count_code_of(named);
            let total = named.profile.code.len();
            if !paths(true).is_empty() {
                let what = format!("the input lacks what it has used of {}. {OTHER_CAUSES}", some_of(&paths(true)));
                summary.warn(name, format!("it looks as if it came from another build: {what}"));
            } else if named.profile.root.is_none() && 2 * found < total {
                let what = format!("the input has only {found} of its {total} code objects");
                summary.warn(name, format!("it looks as if it came from another build: {what}"));
            }
            if !paths(false).is_empty() {
                summary
                    .notes
                    .push(format!("{name} also used {}, which the input does not have", some_of(&paths(false))));
            }
        }

        let mut held = BTreeMap::<_, BTreeSet<_>>::new();
        for decision in self.files.iter().filter(|decision| !decision.file.is_hidden) {
            let usage =
                decision.usage.iter().filter(|_| !matches!(decision.fate, FileAction::Stays(WhyKept::Excluded)));
            for (doubt, subject) in usage.flat_map(|usage| &usage.doubts) {
                held.entry(doubt).or_default().insert(subject.as_str());
            }
        }
        for (doubt, subjects) in held {
            let cause = match doubt {
                WhyUnusedIsKept::OtherBuild => "it is not the build that was recorded",
                WhyUnusedIsKept::NotWatched => {
                    "it was not below the root that was recorded, or lay behind a symlink, or the run changed it"
                }
                WhyUnusedIsKept::NoFileListed => "its code was loaded, but from no file that a profile lists",
            };
            summary.notes.push(format!("unused code stays in {}, since {cause}", some_of(&subjects)));
        }
        let left_out = self.options.profiles.gpus_left_out_of(&self.options.selection);
        if !left_out.is_empty() {
            summary.notes.push(format!("the recorded run also used {}, which --arch leaves out", gpu::list(left_out)));
        }
        if let gpus @ [_, ..] = &self.options.profiles.unrecorded_gpus(&self.options.selection)[..] {
            summary.notes.push(format!("all code for {} stays, since no profile was recorded there", gpu::list(gpus)));
        }
    }

    pub(super) fn add_profile_remarks(&self, summary: &mut Summary) {
        if self.evidence.is_none() {
            return;
        }
        self.add_doubts(summary);
        let has_cuda_code = self.files.iter().any(|decision| decision.file.content.has_code_of(Vendor::Nvidia));
        if has_cuda_code && self.options.selection.names_vendor(Vendor::Nvidia) {
            summary.notes.push("profiles do not cover CUDA's code, so --arch alone decides on that".to_owned());
        }
        summary.notes.push(RISK.to_owned());
    }
}
