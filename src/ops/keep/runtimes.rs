//! What compressed code asks of HIP or of NVIDIA's driver, and whether the input's runtimes can give that.

use std::collections::BTreeMap;

use super::decision::{Fate, Keep};
use super::verdict::{BundleDecision, Hindrance, Storage};
use crate::base::error::{Error, Result, error};
use crate::formats::clang::Form;
use crate::formats::cuda::Driver;
use crate::formats::hip::{FAULTY_COMGR, Release};
use crate::ops::job::{Options, Summary};
use crate::ops::scan::Scanned;

#[derive(Default)]
pub struct Needs<'a> {
    /// The oldest release that reads what this job compresses.
    by_this_job: Option<Release>,
    /// The oldest release that reads what was compressed before.
    from_before: Option<Release>,
    /// The oldest driver that reads the CUDA code that stays.
    pub oldest_driver: Option<Driver>,
    /// The binaries that are compressed, though they are linked to a HIP that is too old.
    linked_to_old: Vec<(&'a Scanned<'a>, u32)>,
    /// The files in which code stays plain.
    hindered: BTreeMap<Hindrance, Vec<&'a Scanned<'a>>>,
}

fn is_last(list: Option<&Scanned<'_>>, file: &Scanned<'_>) -> bool {
    list.is_some_and(|last| std::ptr::eq(last.entry, file.entry))
}

/// For the entries that stay, as they are stored now. One that a rewrite leaves alone in its group gets plain zstd.
fn oldest_driver(decided: &BundleDecision<'_>, is_rewritten: bool) -> Option<Driver> {
    let kept: Vec<_> = decided.kept().collect();
    let drivers = kept.chunk_by(|a, b| a.range == b.range).filter_map(|together| match together {
        [only] if only.is_in_group() && is_rewritten && decided.splits_a_group() => Some(Driver::ZSTD),
        _ => together[0].coding.as_ref()?.oldest_driver(),
    });
    drivers.max()
}

impl<'a> Needs<'a> {
    /// Before planning, this takes every planned file to be rewritten.
    pub fn of(keep: &Keep<'a>) -> Self {
        let mut needs = Self::default();
        for decision in keep.files.iter().filter(|decision| !matches!(decision.fate, Fate::Removed)) {
            for decided in decision.bundles() {
                needs.oldest_driver = needs.oldest_driver.max(oldest_driver(decided, decision.is_changed()));
                if let Some(compressed) = &decided.bundle.compressed {
                    needs.add_compressed(compressed.form);
                } else if decision.is_changed() || !decided.is_to_compress() {
                    needs.add(decision.file, decided.storage);
                }
            }
        }
        needs
    }

    pub fn add_compressed(&mut self, form: Form) {
        self.from_before = self.from_before.max(Some(Release::for_form(form)));
    }

    /// Enters one bundle. A file's bundles come one after the other.
    pub fn add(&mut self, file: &'a Scanned<'a>, storage: Storage) {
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
            Storage::Plain(hindrance) => {
                let files = self.hindered.entry(hindrance).or_default();
                if !is_last(files.last().copied(), file) {
                    files.push(file);
                }
            }
        }
    }

    pub fn oldest_hip(&self) -> Option<Release> {
        self.by_this_job.max(self.from_before)
    }

    fn too_old<'f>(&self, files: &'f [Scanned<'f>]) -> impl Iterator<Item = (&'f Scanned<'f>, Release)> {
        let needed = self.by_this_job;
        files.iter().filter_map(move |file| Some((file, needed.filter(|needed| file.is_runtime_before(*needed))?)))
    }

    /// Stops a job whose result would not run, unless it is forced.
    pub fn check(&self, files: &[Scanned<'_>], options: &Options) -> Result<()> {
        if options.force {
            return Ok(());
        }
        if let Some((file, needed)) = self.too_old(files).next() {
            return Err(Self::refusal(needed).in_file(&file.path()));
        }
        // A copy may be meant for a newer runtime, and the original still runs.
        if let Some((file, major)) = self.linked_to_old.first().filter(|_| options.is_in_place()) {
            let refused = error!(Refused, "{}, and compressing cannot be undone in place", linked_to(*major));
            return Err(refused.with_hint(HINT).in_file(&file.path()));
        }
        Ok(())
    }

    /// The error for a runtime that is older than `needed`.
    pub fn refusal(needed: Release) -> Error {
        error!(Refused, "{}", cannot_read(needed)).with_hint(HINT)
    }

    /// All files must have been planned.
    pub fn account(&self, files: &[Scanned<'_>], options: &Options, summary: &mut Summary) {
        if !options.compress {
            return;
        }
        summary.oldest_hip = self.oldest_hip();
        summary.oldest_driver = self.oldest_driver;
        // An install looks at the runtimes of its whole prefix.
        let files = if options.is_step { &[] } else { files };
        for (file, needed) in self.too_old(files) {
            summary.warn(file.name(), cannot_read(needed));
        }
        if summary.oldest_hip.is_some() {
            let of_machine = options.faulty_comgr.iter().map(|path| path.display().to_string());
            for name in files.iter().filter(|file| file.is_faulty_comgr).map(Scanned::name).chain(of_machine) {
                summary.warn(name, FAULTY_COMGR);
            }
        }
        for (file, major) in &self.linked_to_old {
            summary.warn(file.name(), linked_to(*major) + ", so it now runs only if a newer HIP takes that one's name");
        }
        for (hindrance, files) in &self.hindered {
            let more = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
            summary.notes.push(format!("code in {}{more} stays uncompressed: {}", files[0].name(), why(*hindrance)));
        }
        if summary.oldest_hip.is_none() && summary.oldest_driver.is_none() && self.hindered.is_empty() {
            summary.notes.push("nothing was compressed, so the result runs wherever the input does".to_owned());
        }
    }
}

const HINT: &str = "leave out --compress, or go ahead with --force if a newer HIP will be used";

fn cannot_read(needed: Release) -> String {
    format!("this HIP runtime is too old to read the compressed code, which needs {needed} or later")
}

fn linked_to(major: u32) -> String {
    format!("it is linked to HIP {major}, which cannot read compressed code")
}

fn why(hindrance: Hindrance) -> &'static str {
    match hindrance {
        Hindrance::StandsIn => "a GPU borrows it from a relative, and runtimes allow that only for plain code",
        Hindrance::Portable => "HIP 6 finds generic code and SPIR-V only in plain bundles",
        Hindrance::NotHips => "not all of it is code that HIP loads",
    }
}
