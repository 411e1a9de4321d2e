//! Reads the inputs into one report.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Serialize;

use super::file_report::{CodeObjectReport, FileReport, KernelReport};
use super::layers::{LayerCodeSizes, LayerReport};
use super::saving;
use super::totals::Totals;
use crate::base::error::{Error, ErrorKind, Result};
use crate::containers::{Contents, Input, Part, ReadOptions, Unopened};
use crate::formats::amdgpu::debug;
use crate::formats::bare;
use crate::formats::content::{DataSearch, SearchOptions};
use crate::formats::cuda::Driver;
use crate::formats::hip::Release;
use crate::gpu::Selection;
use crate::job::{Options, Patterns, Slimming};
use crate::ops::keep::{self, Decisions, FileDecision, Method, RuntimeRequirements};
use crate::ops::listing::CodeListing;
use crate::ops::slim;
use crate::ops::summary::Summary;
use crate::scan::{self, CodeUse, Location};
use crate::system::files::EntryKind;
use crate::system::workers::Workers;
use crate::workload::Profiles;

#[derive(Default, Serialize)]
pub struct InspectReport {
    pub files: Vec<FileReport>,
    pub totals: Totals,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerReport>,
    #[serde(skip_serializing_if = "Unopened::is_empty")]
    pub unopened: Unopened,
    /// The bytes that `slim` would remove for the requested GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving: Option<u64>,
    /// The new sizes of some compressed bundles were scaled from a sample.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub saving_is_estimate: bool,
    /// With `--compress`: the oldest HIP that would read the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_hip: Option<Release>,
    /// The same for NVIDIA's driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_driver: Option<Driver>,
    /// What records in the inputs say about earlier runs of `slim`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slimmed: Vec<Slimming>,
    /// Whether the inputs have anything for the requested GPUs.
    #[serde(skip)]
    pub matches_gpus: bool,
    #[serde(skip)]
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub notes: Vec<String>,
    /// With no GPU requested: about the least and the most that keeping one would save.
    #[serde(skip)]
    pub saving_range: Option<(u64, u64)>,
    /// The sizes are partly those of containers' members.
    #[serde(skip)]
    pub has_containers: bool,
    /// What could not be read. Such files count as other files.
    #[serde(skip)]
    pub errors: Vec<Error>,
}

/// What to report.
#[derive(Default)]
pub struct InspectRequest {
    pub selection: Selection,
    pub patterns: Patterns,
    pub profiles: Profiles,
    pub keep_databases: bool,
    pub keep_proprietary: bool,
    pub compress: bool,
    pub nested: bool,
    pub deep: bool,
    pub kernels: bool,
    pub debug: DebugSearch,
}

/// Which code is searched for debug information.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum DebugSearch {
    #[default]
    None,
    /// Only code that can be read where it lies.
    Plain,
    All,
}

/// An input that cannot be read is among the report's errors, and the others are reported all the same.
pub fn inspect(paths: &[PathBuf], request: &InspectRequest, workers: &Workers<'_>) -> Result<InspectReport> {
    let mut report = InspectReport::default();
    let mut inputs = Vec::new();
    for path in paths {
        inputs.extend(report.carry_on(Input::piped_or(path, Input::open_allowed, workers))?);
    }
    let data_search = if request.deep { DataSearch::All } else { DataSearch::Sample };
    let is_forecast = !request.selection.is_everything() || request.compress;
    let read = ReadOptions {
        nested: request.nested,
        excludes: &|name| request.patterns.excludes(name),
        reads_tables: !request.profiles.is_empty(),
        search: SearchOptions { instructions: is_forecast, data: data_search },
        ..ReadOptions::EVERYTHING
    };
    let mut contents = Contents::default();
    for (number, input) in inputs.iter().enumerate() {
        let unreadable = input.tree.unreadable_names();
        report.warnings.extend(unreadable.map(|name| format!("{name}: not counted: we may not read this directory")));
        report.carry_on(contents.add(input, number, read, workers))?;
    }
    report.warnings.extend(contents.failures.iter().map(|failure| failure.clone().within("not opened").to_string()));
    report.unopened = contents.unopened.clone();
    report.has_containers = !contents.containers.is_empty();
    let parts = &contents.parts;
    let mut all_files = scan::scan_parts(parts, read, workers)?;
    let options = Options {
        selection: request.selection.clone(),
        patterns: request.patterns.clone(),
        profiles: request.profiles.clone(),
        keep_databases: request.keep_databases,
        keep_proprietary: request.keep_proprietary,
        compress: request.compress,
        ..Options::default()
    }
    .for_slim();
    report.carry_on(options.profiles.add_digests(&mut all_files, &options.selection, workers))?;
    let mut keep = Decisions::decide(&all_files, Method::Slim, &options);
    if report.errors.is_empty() {
        keep.check_profiles_match().map_err(|error| report.unopened.explain(error).in_file(&paths[0]))?;
    }
    let mut doubts = Summary::default();
    keep.add_doubts(&mut doubts);
    report.warnings.extend(doubts.warnings().map(|(path, message)| format!("{path}: {message}")));
    report.notes = doubts.notes;
    if is_forecast {
        let forecast = slim::forecast(&mut keep, parts, workers);
        report.saving_is_estimate = report.carry_on(forecast)?.unwrap_or(true);
        report.saving = (!parts.is_empty()).then(|| keep.saving());
        report.matches_gpus = keep.matches_gpus();
        let needs = RuntimeRequirements::of(&keep);
        report.oldest_hip = needs.oldest_hip().filter(|_| request.compress);
        report.oldest_driver = needs.oldest_driver.filter(|_| request.compress);
    }
    let mut rest = &keep.files[..];
    let mut device_sizes = LayerCodeSizes::default();
    for part in parts {
        let decisions = rest.split_off(..part.tree.entries.len()).expect("each entry has its decision");
        let added = report.add(part, decisions, request, &mut device_sizes, workers);
        report.carry_on(added)?;
    }
    report.layers = device_sizes.of_layers(&contents.containers);
    let unmatched = keep::unmatched_patterns(all_files.iter(), &options);
    report.warnings.extend(unmatched.into_iter().map(|(flag, message)| format!("{flag}: {message}")));
    let (slimmed, unreadable) = Slimming::all_of(contents.visible_trees());
    report.slimmed = slimmed;
    report.warnings.extend(unreadable.into_iter().map(|error| error.to_string()));
    report.totals.compressible = saving::compressible(&all_files, &options);
    if report.saving.is_none() {
        // A GPU that has only embedded code is not one that the input is for.
        let ordinary = keep.targets();
        let mut present = report.totals.present();
        present.retain(|target| !target.is_nvidia() || ordinary.contains(target));
        report.saving_range = saving::range_for_one_gpu(&all_files, &present, &options, workers)?;
    }
    Ok(report)
}

impl InspectReport {
    /// Notes a failure, and goes on unless the user wants to stop.
    fn carry_on<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            Err(error) => {
                self.errors.push(error);
                Ok(None)
            }
        }
    }

    fn add<'a>(
        &mut self,
        part: &Part<'_>,
        decisions: &[FileDecision<'a>],
        request: &InspectRequest,
        device_sizes: &mut LayerCodeSizes<'a>,
        workers: &Workers<'_>,
    ) -> Result<()> {
        // Each selected object, with the position of its file in the report and its own position there.
        let mut selected = Vec::new();
        let mut strippable = Vec::new();
        for decision in decisions {
            let file = decision.file;
            if file.entry.kind != EntryKind::File {
                continue;
            }
            let listing = CodeListing::of(decision, &request.selection);
            let listed = self
                .carry_on(listing)?
                .and_then(|listing| Some((FileReport::new(decision, part, listing.device_size)?, listing)));
            match (&file.database, &listed) {
                _ if !decision.is_counted => self.totals.add_other(0),
                (Some(database), _) => self.totals.add_database(database.owner.clone(), file.entry.size()),
                (None, Some((_, listing))) => self.totals.add(file.entry.size(), listing),
                (None, None) => self.totals.add_other(file.entry.size()),
            }
            let in_file = listed.as_ref().map_or(0, |(_, listing)| listing.device_size);
            device_sizes.add(file.entry, if file.database.is_some() { file.entry.size() } else { in_file });
            let Some((mut report, listing)) = listed else { continue };
            // Stripping leaves databases and bare code objects alone, and a packed binary's code is its archives'.
            let is_strippable = decision.is_counted
                && file.database.is_none()
                && (file.archive.is_some() || !decision.regions.is_empty())
                && file.content.packed().is_none();
            let mut seen = HashSet::new();
            for object in listing.objects.into_iter().filter(|object| object.is_selected) {
                let is_ordinary = !object.traits.is_embedded && !object.traits.is_bitcode;
                if is_strippable && is_ordinary && object.location.is_amd() && seen.insert(object.location.identity()) {
                    strippable.push((object.location.clone(), ()));
                }
                report.code_objects.push(CodeObjectReport {
                    index: object.index,
                    arch: object.arch,
                    size: object.location.size(),
                    key: object.key.filter(|_| file.archive.is_some()),
                    relocatable: object.traits.is_relocatable,
                    embedded: object.traits.is_embedded,
                    member: object.traits.member.map(str::to_owned),
                    kernels: None,
                });
                selected.push((object.location, (self.files.len(), report.code_objects.len() - 1)));
            }
            self.errors.extend(listing.errors);
            self.files.push(report);
        }
        self.add_debug_sizes(strippable, request.debug, workers)?;
        if request.kernels {
            self.add_kernels(&selected, workers)?;
        }
        Ok(())
    }

    fn add_debug_sizes(
        &mut self,
        mut code: Vec<(Location<'_>, ())>,
        search: DebugSearch,
        workers: &Workers<'_>,
    ) -> Result<()> {
        let count = code.len();
        code.retain(|(location, ())| match search {
            DebugSearch::None => false,
            DebugSearch::Plain => location.is_plain(),
            DebugSearch::All => true,
        });
        self.totals.unsearched_code_objects += (count - code.len()) as u64;
        let debug_size =
            |code: &[u8], (): &()| Ok(debug::stripped(code).map_or(0, |plan| code.len() as u64 - plan.size()));
        scan::read_each(&code, workers, CodeUse::Examined, debug_size, |(), size| {
            self.totals.device_debug += size;
            Ok(())
        })
    }

    fn add_kernels(&mut self, code: &[(Location<'_>, (usize, usize))], workers: &Workers<'_>) -> Result<()> {
        workers.expect(code.iter().map(|(location, _)| location.size()).sum());
        let read = |code: &[u8], _: &_| Ok(bare::kernels(code)?.into_iter().map(KernelReport::new).collect());
        scan::read_each(code, workers, CodeUse::Examined, read, |&(file, object), kernels| {
            self.files[file].code_objects[object].kernels = Some(kernels);
            Ok(())
        })
    }
}
