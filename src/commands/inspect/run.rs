//! Runs `inspect`: analyses the inputs as `slim` would, and gathers the result in one report.

use crate::commands::analyze::{Analysis, AnalysisRequest, analyze};
use std::collections::HashSet;
use std::path::PathBuf;

use serde::Serialize;

use super::file_report::{CodeObjectReport, FileReport, KernelReport};
use super::layers::{LayerCodeSizes, LayerReport};
use super::saving;
use super::sizes::{SizeReport, SizeRequest};
use crate::base::error::{Error, ErrorKind, Result};
use crate::containers::{Contents, Input, Part, ReadOptions, Unopened};
use crate::decide::{Decisions, Method, guards};
use crate::formats::amdgpu::debug;
use crate::formats::bare;
use crate::formats::content::{DataSearch, SearchOptions};
use crate::formats::cuda::Driver;
use crate::formats::hip::Release;
use crate::job::{Options, Remark, Remarks, Slimming};
use crate::report::{self, ByteTable, CodeListing, Suggestion, Totals};
use crate::rewrite::{self, FileResult, Forecast, Outcomes};
use crate::scan::{self, CodeUse, Location};
use crate::system::files::EntryKind;
use crate::system::workers::Workers;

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
    /// With `--compress`: the oldest NVIDIA driver that would read the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_driver: Option<Driver>,
    /// What the flags that the user has not given would remove.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suggestions: Vec<Suggestion>,
    /// What records in the inputs say about earlier runs of `slim`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slimmed: Vec<Slimming>,
    #[serde(skip)]
    pub sizes: Option<SizeReport>,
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
    /// Some sizes are those of the members of packages or images.
    #[serde(skip)]
    pub has_containers: bool,
    /// What could not be read. Such files count as other files.
    #[serde(skip)]
    pub errors: Vec<Error>,
}

/// What to report.
#[derive(Default)]
pub struct InspectRequest {
    /// The options of the `slim` whose saving is predicted.
    pub slim: Options,
    pub deep: bool,
    pub kernels: bool,
    pub debug: DebugSearch,
    pub sizes: Option<SizeRequest>,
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
    let options = &request.slim.for_slim().for_this_machine();
    let is_forecast = options.has_work();
    let read = ReadOptions {
        nested: options.nested,
        excludes: &|name| options.patterns.excludes(name),
        stores_host_binary: &|facts| options.may_change_host_binary(facts),
        reads_tables: !options.profiles.is_empty(),
        hashes_members: request.sizes.as_ref().is_some_and(|sizes| sizes.waste),
        search: SearchOptions { instructions: is_forecast, data: data_search },
        ..ReadOptions::EVERYTHING
    };
    let mut contents = Contents::default();
    for (number, input) in inputs.iter().enumerate() {
        let unreadable = input.tree.unreadable_names();
        report.warnings.extend(
            unreadable.map(|name| format!("{name}: not counted: kpack has no permission to read this directory")),
        );
        report.carry_on(contents.add(input, number, read, workers))?;
    }
    report.warnings.extend(contents.failures.iter().map(|failure| failure.clone().within("not opened").to_string()));
    report.unopened = contents.unopened.clone();
    report.has_containers = !contents.containers.is_empty();
    let of_slim = AnalysisRequest { method: Method::Slim, options, read, input: None, is_forecast: true };
    analyze(&contents.parts, of_slim, workers, |Analysis { decisions, hashing_error }| {
        report.carry_on(hashing_error.map_or(Ok(()), Err))?;
        if report.errors.is_empty() {
            guards::check_profiles_match(decisions)
                .map_err(|error| report.unopened.explain(error).in_file(&paths[0]))?;
        }
        report.add_remarks(report::profile_caveats(decisions));
        let outcomes = if is_forecast {
            report.add_forecast(decisions, &contents.parts, workers)?
        } else {
            Outcomes::guess(decisions)
        };
        report.add_files(&outcomes, &contents, request, workers)?;
        report.suggestions = Suggestion::all_for(&outcomes);
        report.add_possible_savings(decisions, workers)
    })?;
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

    fn add_remarks(&mut self, remarks: Remarks) {
        self.warnings.extend(remarks.warnings.iter().map(|Remark { path, message, .. }| format!("{path}: {message}")));
        self.notes.extend(remarks.notes);
    }

    /// Says what `slim` would save, and returns what would become of each file.
    fn add_forecast<'a>(
        &mut self,
        decisions: &'a Decisions<'a>,
        parts: &[Part<'_>],
        workers: &Workers<'_>,
    ) -> Result<Outcomes<'a>> {
        let Forecast { outcomes, is_estimate, error } = rewrite::forecast(decisions, parts, workers);
        self.carry_on(error.map_or(Ok(()), Err))?;
        self.saving_is_estimate = is_estimate;
        self.saving = (!parts.is_empty()).then(|| outcomes.saving());
        self.matches_gpus = decisions.matches_gpus();
        if decisions.options.compress {
            let requirements = outcomes.runtime_requirements();
            self.oldest_hip = requirements.oldest_hip();
            self.oldest_driver = requirements.oldest_driver;
        }
        Ok(outcomes)
    }

    /// Adds the totals, each file, each layer, and what the records of slimming say.
    fn add_files(
        &mut self,
        outcomes: &Outcomes<'_>,
        contents: &Contents<'_>,
        request: &InspectRequest,
        workers: &Workers<'_>,
    ) -> Result<()> {
        let table = ByteTable::of(outcomes);
        self.totals = table.totals();
        self.sizes =
            request.sizes.as_ref().map(|sizes| SizeReport::of(&table, contents, sizes, workers)).transpose()?;
        self.errors.extend(self.sizes.iter_mut().flat_map(|sizes| sizes.errors.drain(..)));
        let mut rest = &outcomes.files[..];
        let mut layer_sizes = LayerCodeSizes::default();
        for part in &contents.parts {
            let results = rest.split_off(..part.tree.entries.len()).expect("each entry has its result");
            let added = self.add_part(part, results, request, &mut layer_sizes, workers);
            self.carry_on(added)?;
        }
        self.layers = layer_sizes.of_layers(&contents.containers);
        self.add_remarks(report::unmatched_patterns(outcomes.decisions));
        let (slimmed, unreadable) = Slimming::all_of(Part::visible_trees(&contents.parts));
        self.slimmed = slimmed;
        self.warnings.extend(unreadable.into_iter().map(|error| error.to_string()));
        Ok(())
    }

    /// Estimates what the flags that the user has not given would save.
    fn add_possible_savings(&mut self, decisions: &Decisions<'_>, workers: &Workers<'_>) -> Result<()> {
        let files = &saving::files_that_matter(decisions);
        self.totals.compressible = saving::compressible(files, decisions.options);
        if self.saving.is_none() {
            // A GPU that has only embedded code is not one that the input is for.
            let ordinary = decisions.targets();
            let mut present = self.totals.present();
            present.retain(|target| !target.is_nvidia() || ordinary.contains(target));
            self.saving_range = saving::range_for_one_gpu(files, &present, decisions.options, workers)?;
        }
        Ok(())
    }

    fn add_part<'a>(
        &mut self,
        part: &Part<'_>,
        results: &[FileResult<'a>],
        request: &InspectRequest,
        layer_sizes: &mut LayerCodeSizes<'a>,
        workers: &Workers<'_>,
    ) -> Result<()> {
        // Each selected object, with the position of its file in the report and its own position there.
        let mut selected = Vec::new();
        let mut strippable = Vec::new();
        for result in results.iter().filter(|result| result.file.entry.kind == EntryKind::File) {
            let file = result.file;
            self.totals.files += 1;
            let listing = self.carry_on(CodeListing::of(result, &request.slim.selection))?;
            let listed = listing.and_then(|listing| Some((FileReport::new(result, part)?, listing)));
            let in_file = listed.as_ref().map_or(0, |(report, _)| report.device_size);
            layer_sizes.add(file.entry, if file.database.is_some() { file.entry.size() } else { in_file });
            let Some((mut report, listing)) = listed else { continue };
            let is_in_totals = result.decision.is_counted && file.database.is_none();
            // Stripping leaves databases and bare code objects alone, and a packed binary's code counts under its archives.
            let is_strippable = is_in_totals
                && (file.archive.is_some() || !result.decision.code.regions.is_empty())
                && file.content.packed().is_none();
            let mut seen = HashSet::new();
            for object in &listing.objects {
                // A packed binary's archives need not be among the inputs, so the table may lack its targets.
                if is_in_totals {
                    self.totals.targets.entry(object.code.arch()).or_default().selected |= object.is_selected;
                }
                if !object.is_selected {
                    continue;
                }
                let location = object.code.location();
                let is_ordinary = !object.is_embedded() && !object.is_bitcode();
                if is_strippable && is_ordinary && location.is_amd() && seen.insert(location.identity()) {
                    strippable.push((location.clone(), ()));
                }
                report.code_objects.push(CodeObjectReport::new(object, location.size()));
                selected.push((location, (self.files.len(), report.code_objects.len() - 1)));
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
