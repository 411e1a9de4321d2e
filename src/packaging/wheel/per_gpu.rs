//! `slim --per-gpu`: cuts a wheel for each GPU from one fat wheel. The fat wheel is opened and scanned once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::relabel::{FatWheel, Naming};
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::plan::Piece;
use crate::commands::slim::with_read_options;
use crate::containers::variant::{self, Variants};
use crate::containers::{Contents, Input, PIPE, ReadOptions};
use crate::decide::{Decisions, Method, decide, guards};
use crate::gpu::{self, Selection, Target, names};
use crate::job::{Options, Remark};
use crate::report::{self, Summary};
use crate::rewrite;
use crate::scan::{self, ScannedFile};
use crate::system::files::{Destination, Output, Phase, Stored, name_of, slashed, sweep, temp_dir};
use crate::system::workers::Workers;

#[derive(Default, Serialize)]
pub struct PerGpuReport {
    pub output: String,
    pub dry_run: bool,
    pub wheels: Vec<WrittenWheel>,
    /// The `variants.json` of each release.
    pub indexes: Vec<String>,
    pub warnings: Vec<Remark>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct WrittenWheel {
    /// The path from the output directory.
    pub path: String,
    /// The GPUs whose code the wheel has. The list is empty for the copy of the fat wheel.
    pub gpus: Vec<String>,
    pub size: u64,
    pub fat_size: u64,
}

struct PerGpuJob<'a> {
    naming: Naming,
    options: &'a Options,
    output: &'a Output<'a>,
    directory: &'a Path,
    /// The variants of each release, by its `NAME-VERSION`.
    releases: BTreeMap<String, Variants>,
    report: PerGpuReport,
    workers: &'a Workers<'a>,
}

pub fn per_gpu(paths: &[PathBuf], naming: Naming, options: &Options, workers: &Workers<'_>) -> Result<PerGpuReport> {
    let Some(Destination::New(directory)) =
        options.destination.as_ref().filter(|_| paths.iter().all(|path| path.is_file()))
    else {
        return Err(error!(InvalidArgument, "--per-gpu needs wheel files as its inputs, and a directory as -o"));
    };
    ensure!(
        directory.as_os_str() != PIPE,
        InvalidArgument,
        "--per-gpu writes several files, so -o must name a directory"
    );
    check_gpus(&options.selection)?;
    let names: BTreeSet<_> = paths.iter().map(|path| name_of(path)).collect();
    ensure!(names.len() == paths.len(), InvalidArgument, "two of the wheels have the same name");
    let inputs: Vec<_> = paths.iter().map(|path| Input::open(path)).collect::<Result<_>>()?;
    let output = Output::empty(&inputs[0].tree, &Destination::Merge(directory.clone()), false, options.dry_run)?;
    if !options.dry_run {
        sweep(&temp_dir());
    }
    let report =
        PerGpuReport { output: directory.display().to_string(), dry_run: options.dry_run, ..PerGpuReport::default() };
    // With no GPU named yet, the wheel is read for both vendors.
    let for_any_gpu = Options { selection: Selection::default(), ..options.clone() }.for_slim();
    let mut job = PerGpuJob { naming, options, output: &output, directory, releases: BTreeMap::new(), report, workers };
    for input in &inputs {
        with_read_options(&for_any_gpu, |read| job.add_input(input, read)).in_file(&input.name)?;
        input.tree.check_unchanged(workers)?;
    }
    let PerGpuJob { releases, mut report, .. } = job;
    report.indexes =
        releases.iter().map(|(stem, variants)| variants.write_index(stem, &output)).collect::<Result<_>>()?;
    output.publish(workers)?;
    Ok(report)
}

/// An installer knows only a GPU's processor, and a later GPU gets the fat wheel.
fn check_gpus(selection: &Selection) -> Result<()> {
    for gpu in selection.gpus() {
        let processor = &gpu.processor;
        if gpu.features != [None; 2] {
            let refused = error!(
                InvalidArgument,
                "--per-gpu cannot take {gpu}, because a wheel's name cannot say which features a GPU has on"
            );
            return Err(refused.with_hint(format!("name {processor}; its wheel has the code for every setting")));
        }
        if selection.wants_ptx(gpu) {
            let refused =
                error!(InvalidArgument, "--per-gpu takes no +PTX, because later GPUs do not get the wheel for {gpu}");
            return Err(refused.with_hint("name the GPU alone; the fat wheel has the PTX"));
        }
        ensure!(
            !gpu.is_generic() && !gpu.is_spirv(),
            InvalidArgument,
            "--per-gpu needs GPUs, and {gpu} is code for several"
        );
    }
    Ok(())
}

impl PerGpuJob<'_> {
    fn add_input(&mut self, input: &Input, read: ReadOptions<'_>) -> Result<()> {
        let wheel = FatWheel::open(&input.tree.path)?;
        let contents = Contents::of(input, read, self.workers)?;
        let files = scan::scan_parts(&contents.parts, read, self.workers)?;
        let gpus = self.gpus_for(&files)?;
        let fat_size = input.tree.size();
        if self.naming == Naming::Variant {
            self.copy_fat_wheel(input, &wheel, &gpus)?;
        }
        if wheel.zipped.is_signed() {
            self.warn(
                name_of(&input.name),
                "its signature does not hold for the new wheels, and is left out; sign them again",
            );
        }
        for gpu in &gpus {
            let (known, future) = if self.naming == Naming::Variant {
                variant::recipients(gpu, &gpus)
            } else {
                (vec![gpu.clone()], Vec::new())
            };
            let selection = self.options.selection.with_only(known.clone(), future);
            let options = Options { selection, ..self.options.clone() }.for_slim();
            let decisions = decide(&files, Method::Slim, &options);
            guards::check(&decisions, &[])?;
            let path = wheel.path_for(gpu, self.naming);
            self.check_is_free(&path)?;
            let size = self.write_wheel(&wheel, gpu, &decisions, &contents, input)?;
            let gpus = known.iter().map(Target::to_string).collect();
            self.report.wheels.push(WrittenWheel { path: slashed(&path), gpus, size, fat_size });
            if self.naming == Naming::Variant {
                self.releases.entry(wheel.release()).or_default().0.insert(variant::label_of(gpu), vec![gpu.clone()]);
            }
        }
        Ok(())
    }

    /// The GPUs that get a wheel: those that were named, or else those that the wheel has machine code for.
    fn gpus_for(&mut self, files: &[ScannedFile<'_>]) -> Result<Vec<Target>> {
        let selection = &self.options.selection;
        let present = decide(files, Method::Slim, &Options::default()).targets();
        let mut gpus = selection.gpus().to_vec();
        if selection.is_everything() {
            let is_machine_code = |code: &&Target| {
                !code.is_generic() && !code.is_spirv() && !code.capability().is_some_and(|code| code.is_ptx)
            };
            let kept = present.iter().filter(is_machine_code).filter(|code| !selection.drops(code.vendor()));
            gpus = Vec::from_iter(BTreeSet::from_iter(kept.map(|code| Target::bare(&code.as_gpu().processor))));
            gpus.retain(names::is_known);
        }
        let lacks_code = |gpu: &Target| selection.is_of_family(gpu) && !present.iter().any(|code| code.serves(gpu));
        let skipped: Vec<_> = gpus.extract_if(.., |gpu| lacks_code(gpu)).collect();
        if gpus.is_empty() {
            return Err(selection.no_match(&present));
        }
        if !skipped.is_empty() {
            self.note(format!("there is no code for {}, so those get no wheel", gpu::list(skipped)));
        }
        gpus.sort_by_key(|gpu| (gpu.capability().map(|code| code.version), gpu.clone()));
        gpus.dedup_by_key(|gpu| variant::label_of(gpu));
        Ok(gpus)
    }

    /// Returns the size of the new wheel.
    fn write_wheel(
        &mut self,
        wheel: &FatWheel,
        gpu: &Target,
        decisions: &Decisions<'_>,
        contents: &Contents<'_>,
        input: &Input,
    ) -> Result<u64> {
        let path = wheel.path_for(gpu, self.naming);
        let (staged, slimmed) = rewrite::stage_members(decisions, contents, input, self.workers)?;
        let mut summary = Summary::default();
        summary.add_remarks(staged.remarks);
        report::account_for(&staged.outcomes, &mut summary);
        if decisions.options.compress {
            summary.add_requirements(
                &staged.outcomes.runtime_requirements(),
                decisions.scanned_files(),
                decisions.options,
            );
        }
        summary.add_remarks(report::unmatched_patterns(decisions));
        for (name, reason) in summary.left_alone() {
            self.warn(name, format!("left unchanged: {reason}"));
        }
        summary.warnings().for_each(|(name, message)| self.warn(name, message));
        let needs = summary
            .oldest_driver
            .map(|driver| driver.to_string())
            .or(summary.oldest_hip.map(|release| format!("HIP {release}")));
        let needs = needs.map(|runtime| {
            format!("the compressed code needs {runtime} or later, which no installer checks; tell your users")
        });
        let licence = report::licence_note(decisions.files.iter().filter(|decision| decision.is_to_change()));
        summary.notes.into_iter().chain(needs).chain(licence).for_each(|note| self.note(note));

        let edits = wheel.edits_for(gpu, self.naming, slimmed, &contents.store)?;
        self.workers.expect(edits.replaced.values().flatten().map(|content| content.size).sum());
        let file = self.output.create(&path, Phase::Dependencies)?;
        let file = wheel.zipped.write_edited(&edits, file, self.options.level(), self.workers)?;
        edits.replaced.into_values().flatten().for_each(Stored::remove);
        let size = file.size();
        file.finish().map(|()| size)
    }

    /// An installer gives the fat wheel to every machine that no variant suits.
    fn copy_fat_wheel(&mut self, input: &Input, wheel: &FatWheel, gpus: &[Target]) -> Result<()> {
        let entry = &input.tree.entries[0];
        let size = entry.size();
        let is_there = Stored::at(&self.directory.join(&entry.path))
            .is_ok_and(|there| Stored::at(&input.tree.path).is_ok_and(|own| own == there));
        if !is_there {
            self.check_is_free(&entry.path)?;
            self.check_none_goes_stale(wheel, gpus)?;
            let mut file = self.output.create(&entry.path, Phase::Dependencies)?;
            file.splice(&[Piece::Copy(0..size)], &input.tree.open(entry)?, self.workers)?;
            file.finish()?;
        }
        self.report.wheels.push(WrittenWheel { path: entry.name(), gpus: Vec::new(), size, fat_size: size });
        Ok(())
    }

    /// A new build of the fat wheel must replace all the variants of the old build, or some GPUs would go on getting that.
    fn check_none_goes_stale(&self, wheel: &FatWheel, gpus: &[Target]) -> Result<()> {
        let prefix = wheel.variant_prefix();
        let is_replaced = |name: &str| gpus.iter().any(|gpu| wheel.path_for(gpu, Naming::Variant) == Path::new(name));
        let mut there = self.directory.read_dir().into_iter().flatten().flatten().map(|entry| name_of(&entry.path()));
        let Some(stale) = there.find(|name| name.starts_with(&prefix) && name.ends_with(".whl") && !is_replaced(name))
        else {
            return Ok(());
        };
        Err(error!(Refused, "{stale} is in the output, but the fat wheel that it was cut from is not this one")
            .with_hint("remove that variant, or add its GPU to --arch"))
    }

    fn check_is_free(&self, path: &Path) -> Result<()> {
        let place = self.directory.join(path);
        if place.symlink_metadata().is_ok() && !self.options.force && !self.options.dry_run {
            return Err(error!(Refused, "the output already exists")
                .with_hint("replace it with --force")
                .in_file(&place));
        }
        Ok(())
    }

    /// The wheels of several GPUs often give the same warning or note, which is reported once.
    fn warn(&mut self, path: impl Into<String>, message: impl Into<String>) {
        let (path, message) = (path.into(), message.into());
        if !self.report.warnings.iter().any(|known| known.path == path && known.message == message) {
            self.report.warnings.push(Remark { path, message, is_usual: false });
        }
    }

    fn note(&mut self, note: String) {
        if !self.report.notes.contains(&note) {
            self.report.notes.push(note);
        }
    }
}
