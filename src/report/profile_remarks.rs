//! The warnings and notes of a job with profiles. Such a job removes code that the GPU could run, so it says more.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::host_facts::StubKind;
use crate::decide::{BinaryFate, Decisions, WhyKept, WhySpared};
use crate::gpu::{self, Vendor};
use crate::job::{Remarks, some_of};
use crate::system::files::name_of;
use crate::workload::WhyUnusedIsKept;

const RISK: &str = "calls with other shapes, data types or options may need kernels that are gone. Such a call aborts with \"Cannot find Symbol\" and the kernel's name, or returns an error. To support it, record it on the original install, and give both profiles";

const OTHER_CAUSES: &str = "An earlier run with --profile, or other GPU features in --arch, can also cause this";

/// Says where a profile cannot be trusted, and what stays for that reason.
pub fn profile_caveats(decisions: &Decisions<'_>) -> Remarks {
    let mut remarks = Remarks::default();
    for named in decisions.options.profiles_in_use() {
        if let Some(reason) = &named.profile.incomplete {
            remarks.warn(
                &named.name.name,
                format!("it is incomplete ({reason}), so the workload may need code that is gone"),
            );
        }
    }
    remark_on_binaries(decisions, &mut remarks);
    let Some(evidence) = &decisions.evidence else { return remarks };
    for named in decisions.options.profiles.iter() {
        let name = &named.name.name;
        let missing = evidence.inventory.missing_files_of(named);
        let paths = |of_other_build: bool| -> BTreeSet<_> {
            missing.iter().filter(|file| file.has_other_build == of_other_build).map(|file| file.path).collect()
        };
        let found = evidence.inventory.count_code_of(named);
        let total = named.profile.code.len();
        if !paths(true).is_empty() {
            let what = format!("the input lacks what it has used of {}. {OTHER_CAUSES}", some_of(&paths(true)));
            remarks.warn(name, format!("it looks as if it came from another build: {what}"));
        } else if named.profile.root.is_none() && 2 * found < total {
            let what = format!("the input has only {found} of its {total} code objects");
            remarks.warn(name, format!("it looks as if it came from another build: {what}"));
        }
        if !paths(false).is_empty() {
            remarks.note(format!("{name} also used {}, which the input does not have", some_of(&paths(false))));
        }
    }

    let mut held = BTreeMap::<_, BTreeSet<_>>::new();
    for decision in decisions.files.iter().filter(|decision| !decision.file.is_hidden) {
        let usage = decision.code.usage.iter().filter(|_| !decision.is_kept_because(WhyKept::Excluded));
        for (why, subject) in usage.flat_map(|usage| &usage.kept_unused) {
            held.entry(why).or_default().insert(subject.as_str());
        }
    }
    for (why, subjects) in held {
        let cause = match why {
            WhyUnusedIsKept::OtherBuild => "it is not the build that was recorded",
            WhyUnusedIsKept::NotWatched => {
                "it was not below the root that was recorded, or lay behind a symlink, or the run changed it"
            }
            WhyUnusedIsKept::NoFileListed => "its code was loaded, but from no file that a profile lists",
        };
        remarks.note(format!("unused code stays in {}, since {cause}", some_of(&subjects)));
    }
    let left_out = decisions.options.profiles.gpus_left_out_of(&decisions.options.selection);
    if !left_out.is_empty() {
        remarks.note(format!("the recorded run also used {}, which --arch leaves out", gpu::list(left_out)));
    }
    if let gpus @ [_, ..] = &decisions.options.profiles.unrecorded_gpus(&decisions.options.selection)[..] {
        remarks.note(format!("all code for {} stays, since no profile was recorded there", gpu::list(gpus)));
    }
    remarks
}

/// Names the large binaries that stay although no profile shows a use of them.
fn remark_on_binaries(decisions: &Decisions<'_>, remarks: &mut Remarks) {
    let mut spared = BTreeMap::<_, Vec<_>>::new();
    let fates = || {
        decisions.files.iter().filter(|it| !it.file.is_hidden).filter_map(|it| Some((it.binary_fate?, it.file.entry)))
    };
    for (fate, entry) in fates() {
        if let BinaryFate::Spared(why) = fate {
            spared.entry(why).or_default().push(name_of(&entry.path));
        }
    }
    for (why, names) in spared {
        let cause = match why {
            WhySpared::OtherBuild => "another build of that name was recorded",
            WhySpared::NotRecorded => "at least one recording had no such file below its root",
            WhySpared::Unwatched => "the recording could not have seen a use",
            WhySpared::DataImported => "programs can read data from such a library without calling it",
            WhySpared::OfSystem => "only files of Python and conda packages, and AMD's and NVIDIA's own, are removed",
            WhySpared::Alternative => "a machine with another processor or driver may need such a file",
            WhySpared::Compiler => "a machine with an empty cache may need such a file to compile kernels",
            WhySpared::NoStub => "kpack can write no stub for such a file",
            WhySpared::HardLink => "the same file is needed under another name",
        };
        remarks.note(format!(
            "--drop-unused keeps {}, because {cause}",
            some_of(&names.iter().map(String::as_str).collect())
        ));
    }
    let is_dropped = fates().any(|(fate, _)| fate.drops_content());
    if is_dropped
        && !fates().any(|(fate, _)| matches!(fate, BinaryFate::Used | BinaryFate::Stub(StubKind::AbortsOnCall)))
    {
        remarks.warn(
            "--drop-unused",
            "the recorded runs used none of the input's large binaries; did they run with another copy?",
        );
    }
}

/// The caveats, and the notes that only a job which writes needs.
pub fn for_summary(decisions: &Decisions<'_>) -> Remarks {
    let mut remarks = profile_caveats(decisions);
    if decisions.evidence.is_some() {
        let has_cuda_code = decisions.scanned_files().any(|file| file.content.has_code_of(Vendor::Nvidia));
        if has_cuda_code && decisions.options.selection.names_vendor(Vendor::Nvidia) {
            remarks.note("a profile does not list CUDA kernels, so each library that stays keeps all its kernels for the chosen GPUs");
        }
        remarks.note(RISK);
    }
    remarks
}
