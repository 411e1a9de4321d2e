//! Works out which releases of HIP and of NVIDIA's driver can read a job's compressed code, and finds the runtimes in
//! the input that cannot.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::code::{BundleDecision, Storage, WhyUncompressed};
use super::decision::{Decisions, FileAction, FileDecision};
use crate::base::error::{Result, error};
use crate::formats::clang::CompressionForm;
use crate::formats::cuda::Driver;
use crate::formats::hip::{FAULTY_COMGR, Release};
use crate::job::{Guard, Options, Remarks};
use crate::scan::ScannedFile;

#[derive(Default)]
pub struct RuntimeRequirements<'a> {
    /// The oldest release of HIP that reads the code which this job compresses.
    by_this_job: Option<Release>,
    /// The oldest release of HIP that reads the code which was compressed already.
    from_before: Option<Release>,
    /// The oldest driver that reads the CUDA code that stays.
    pub oldest_driver: Option<Driver>,
    /// The binaries that are compressed, though they are linked to a HIP that is too old.
    linked_to_old: Vec<(&'a ScannedFile<'a>, u32)>,
    /// The files in which some code stays uncompressed, by the reason.
    uncompressed: BTreeMap<WhyUncompressed, Vec<&'a ScannedFile<'a>>>,
}

fn is_last(list: Option<&ScannedFile<'_>>, file: &ScannedFile<'_>) -> bool {
    list.is_some_and(|last| std::ptr::eq(last.entry, file.entry))
}

/// The oldest driver that reads a fatbin's kept entries. An entry that is the last of its group to be kept is compressed
/// anew, with plain zstd.
fn oldest_driver(decided: &BundleDecision<'_>, is_rewritten: bool) -> Option<Driver> {
    let kept: Vec<_> = decided.kept().collect();
    let drivers = kept.chunk_by(|a, b| a.range == b.range).filter_map(|together| match together {
        [only] if only.is_in_group() && is_rewritten && decided.splits_a_group() => Some(Driver::ZSTD),
        _ => together[0].coding.as_ref()?.oldest_driver(),
    });
    drivers.max()
}

impl<'a> RuntimeRequirements<'a> {
    /// What the result will require if every file can be rewritten as decided.
    pub fn intended_by(decisions: &Decisions<'a>) -> Self {
        Self::of(decisions.files.iter().map(|decision| (decision, decision.is_to_change())))
    }

    /// Takes each file with whether it is rewritten. Before planning that is the intention, and afterwards the outcome.
    pub fn of<'d>(files: impl Iterator<Item = (&'d FileDecision<'a>, bool)>) -> Self
    where
        'a: 'd,
    {
        let mut requirements = Self::default();
        for (decision, is_rewritten) in files.filter(|(decision, _)| !matches!(decision.action, FileAction::Remove)) {
            for decided in decision.code.bundles() {
                requirements.oldest_driver = requirements.oldest_driver.max(oldest_driver(decided, is_rewritten));
                if let Some(compressed) = &decided.bundle.compressed {
                    requirements.add_compressed(compressed.form);
                } else if is_rewritten || !decided.is_to_compress() {
                    requirements.add(decision.file, decided.storage);
                }
            }
        }
        requirements
    }

    /// Enters a bundle that was compressed before this job.
    pub fn add_compressed(&mut self, form: CompressionForm) {
        self.from_before = self.from_before.max(Some(Release::for_form(form)));
    }

    /// Enters one bundle. A file's bundles come one after the other.
    pub fn add(&mut self, file: &'a ScannedFile<'a>, storage: Storage) {
        match storage {
            Storage::AsItWas => {}
            Storage::Zstd => self.oldest_driver = self.oldest_driver.max(Some(Driver::ZSTD)),
            Storage::Compressed(release) => {
                self.by_this_job = self.by_this_job.max(Some(release));
                let major = file
                    .content
                    .host()
                    .and_then(|host| host.hip_major)
                    .filter(|major| *major < release.major && !file.is_hidden);
                if !is_last(self.linked_to_old.last().map(|(last, _)| *last), file) {
                    self.linked_to_old.extend(major.map(|major| (file, major)));
                }
            }
            Storage::Plain(reason) => {
                let files = self.uncompressed.entry(reason).or_default();
                if !is_last(files.last().copied(), file) {
                    files.push(file);
                }
            }
        }
    }

    pub fn oldest_hip(&self) -> Option<Release> {
        self.by_this_job.max(self.from_before)
    }

    /// Why the compressed code might not run, each time with the path and the name of the file that is the cause.
    fn problems(
        &self,
        files: impl Iterator<Item = &'a ScannedFile<'a>>,
        options: &Options,
    ) -> Vec<(PathBuf, String, RuntimeProblem)> {
        let mut problems = Vec::new();
        let mut add = |file: &ScannedFile<'_>, problem| problems.push((file.path(), file.name(), problem));
        for (file, major) in &self.linked_to_old {
            add(file, RuntimeProblem::LinkedToOld(*major));
        }
        // An install looks at the runtimes of its whole prefix.
        if options.is_step || !options.compress || self.oldest_hip().is_none() {
            return problems;
        }
        for file in files {
            if let Some(needed) = self.by_this_job.filter(|needed| file.is_runtime_before(*needed)) {
                add(file, RuntimeProblem::TooOld(needed));
            } else if file.is_faulty_comgr {
                add(file, RuntimeProblem::FaultyComgr);
            }
        }
        if let Some(path) = &options.faulty_comgr {
            problems.push((path.clone(), path.display().to_string(), RuntimeProblem::FaultyComgr));
        }
        problems
    }

    /// Stops a job whose result would not run, or would run the wrong kernels.
    pub fn check(&self, files: impl Iterator<Item = &'a ScannedFile<'a>>, options: &Options) -> Result<()> {
        self.problems(files, options).iter().try_for_each(|(path, _, problem)| problem.check(path, &options.allow))
    }

    /// The warnings and notes for a job with `--compress`.
    pub fn remarks(&self, files: impl Iterator<Item = &'a ScannedFile<'a>>, options: &Options) -> Remarks {
        let mut remarks = Remarks::default();
        for (_, name, problem) in self.problems(files, options) {
            remarks.warn(name, problem.to_string());
        }
        for (reason, files) in &self.uncompressed {
            let more = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
            remarks.note(format!("code in {}{more} stays uncompressed: {}", files[0].name(), why(*reason)));
        }
        if self.oldest_hip().is_none() && self.oldest_driver.is_none() && self.uncompressed.is_empty() {
            remarks.note("nothing was compressed, so the result runs wherever the input does");
        }
        remarks
    }
}

/// Why a HIP runtime would not run what a job writes.
#[derive(Clone, Copy)]
pub enum RuntimeProblem {
    /// The runtime is older than this release, which the compressed code needs.
    TooOld(Release),
    /// A binary is linked to this major release of HIP.
    LinkedToOld(u32),
    FaultyComgr,
    NoArchives,
}

impl RuntimeProblem {
    /// Stops the job, unless the user has allowed this. `path` is the file that has the problem.
    pub fn check(self, path: &Path, allowed: &[Guard]) -> Result<()> {
        let (guard, advice) = match self {
            Self::TooOld(_) | Self::LinkedToOld(_) => (Guard::OldRuntime, "leave out --compress"),
            Self::FaultyComgr => (Guard::FaultyRuntime, "leave out --compress, or upgrade comgr"),
            Self::NoArchives => {
                (Guard::OldRuntime, "use `kpack slim` or `kpack install --fat`, whose results work with any runtime")
            }
        };
        guard.check(allowed, error!(Refused, "{self}").with_hint(advice).in_file(path))
    }
}

impl fmt::Display for RuntimeProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooOld(needed) => {
                write!(f, "this HIP runtime is too old to read the compressed code, which needs {needed} or later")
            }
            Self::LinkedToOld(major) => write!(f, "it is linked to HIP {major}, which cannot read compressed code"),
            Self::FaultyComgr => f.write_str(FAULTY_COMGR),
            Self::NoArchives => {
                f.write_str("this HIP runtime cannot load archives, so packed binaries will abort on it")
            }
        }
    }
}

fn why(reason: WhyUncompressed) -> &'static str {
    match reason {
        WhyUncompressed::StandsIn => {
            "a GPU borrows it from a related GPU, and runtimes allow that only for uncompressed code"
        }
        WhyUncompressed::Portable => "HIP 6 finds generic code and SPIR-V only in uncompressed bundles",
        WhyUncompressed::NotHips => "not all of it is code that HIP loads",
    }
}
