//! The flags of `inspect`, and the choice among its views.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::{overview, saving};
use crate::cli::flags::{
    Allow, Arch, Licensing, Nesting, REMOVING_MORE, RemovingMore, Rules, Shared, Stripping, Workload,
};
use crate::cli::sizes::{self, HtmlReport, SizeTable, Sizing, TextFormat, print_waste};
use crate::cli::status::Status;
use crate::cli::text::{self, Page, count};
use crate::commands::inspect::{DebugSearch, InspectReport, InspectRequest, SizeRequest, inspect};
use crate::gpu::nvidia;
use crate::job::{Options, Slimming};
use crate::report::sizes::{Key, Measure, SizeRow, SizeTree, Waste};
use crate::system::workers::Workers;

#[derive(clap::Args)]
#[command(mut_arg("keep_proprietary", |keep| keep.help("With --arch, show what `slim --keep-proprietary` would save")))]
#[command(mut_arg("profile", |profile| profile.help("Show what `slim --profile` would save. Repeat the flag for several profiles")))]
#[command(mut_arg("strip", |flag| flag.help("Show what `slim --strip` would save")))]
#[command(mut_arg("strip_device_debug", |flag| flag.help("Show what `slim --strip-device-debug` would save")))]
#[command(mut_arg("drop_hidden", |flag| flag.help("Show what `slim --drop-hidden` would save")))]
#[command(mut_arg("drop_vendor", |flag| flag.help("Show what `slim --drop-vendor` would save")))]
#[command(mut_arg("drop_unused", |flag| flag.help("With --profile, show what `slim --drop-unused` would save")))]
#[command(mut_arg("arch", |arch| arch.help("Show what keeping only these GPUs would save: names such as sm_89 or gfx1100, or native for the GPUs of this machine")))]
#[command(mut_arg("exclude", |flag| flag.help("Show what `slim --exclude` would save with this glob")))]
#[command(mut_arg("drop", |flag| flag.help("With --arch, show what `slim --drop` would save with this glob")))]
pub struct InspectArguments {
    /// What to inspect: directories, wheels, packages, images, binaries or files of GPU code; - for stdin
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    nesting: Nesting,
    /// With --arch, show what `slim --keep-databases` would save
    #[arg(long)]
    keep_databases: bool,
    #[command(flatten)]
    licensing: Licensing,
    /// Estimate what `slim --compress` would save
    #[arg(long, help_heading = REMOVING_MORE)]
    compress: bool,
    #[command(flatten)]
    more: RemovingMore,
    #[command(flatten)]
    stripping: Stripping,
    #[command(flatten)]
    allow: Allow,
    /// Also search the data of each binary for device code. This is slower
    #[arg(long)]
    deep: bool,
    /// List each kernel with its registers and memory
    #[arg(long)]
    kernels: bool,
    /// Also look for debug information in compressed bundles and archives. This is slower
    #[arg(long)]
    device_debug: bool,
    #[command(flatten)]
    sizing: Sizing,
    /// Find repeated kernels, identical files, files that later layers hide, and CUDA line information
    #[arg(long)]
    waste: bool,
}

#[derive(Serialize)]
struct InspectJson<'a> {
    #[serde(flatten)]
    report: &'a InspectReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    measure: Option<Measure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<Vec<SizeRow>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waste: Option<&'a Waste>,
}

pub fn run(arguments: InspectArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    crate::cli::pipe::check_inputs(&arguments.paths)?;
    let sizing = &arguments.sizing;
    sizing.html.as_deref().map(HtmlReport::check_place).transpose()?;
    // The overview has only unpacked sizes, and is only text.
    let needs_table = sizing.markdown || sizing.size == Some(Measure::Download);
    let (keys, html_keys) =
        (sizing.keys_or(if needs_table { &[Key::Kind, Key::Gpu] } else { &[] })?, sizing.html_keys()?);
    let overview_keys: &[_] = if keys.is_empty() && !shared.json { &[Key::Package, Key::Gpu] } else { &[] };
    let workers = Workers::new(shared.jobs(), status)?;
    let debug = if arguments.device_debug { DebugSearch::All } else { DebugSearch::Plain };
    let slim = Options {
        selection: arguments.arch.selection()?,
        allow: arguments.allow.guards.clone(),
        patterns: arguments.rules.patterns()?,
        keep_databases: arguments.keep_databases,
        keep_proprietary: arguments.licensing.keep_proprietary,
        compress: arguments.compress,
        nested: arguments.nesting.nested,
        strip_device_debug: arguments.stripping.strip_device_debug,
        ..Options::default()
    };
    let slim = arguments.workload.added_to(arguments.more.added_to(slim)?)?;
    let selection = slim.selection.clone();
    let request = InspectRequest {
        slim,
        deep: arguments.deep,
        kernels: arguments.kernels,
        debug,
        sizes: Some(SizeRequest {
            keys: [&keys, &html_keys, overview_keys].concat(),
            measure: sizing.size.unwrap_or_default(),
            waste: arguments.waste,
        }),
    };
    let mut report = inspect(&arguments.paths, &request, &workers)?;
    status.clear();

    let is_empty = !report.matches_gpus && report.files.iter().all(|file| file.code_objects.is_empty());
    let has_other_work = request.slim.removes_more() && report.totals.present().is_empty();
    if !selection.is_everything() && is_empty && !has_other_work && report.errors.is_empty() {
        let mut no_match = selection.no_match(&report.totals.present()).in_file(&arguments.paths[0]);
        if report.files.iter().any(|file| file.needs_deep) {
            no_match = no_match.with_hint("it has device code among its other data; add --deep to count that");
        }
        report.errors.push(Slimming::explain(&report.slimmed, &selection, report.unopened.explain(no_match)));
        // `slim` would refuse, so there is no saving to predict.
        report.saving = None;
    }
    let view = InspectView { arguments: &arguments, shared, request: &request, report: &report, keys: &keys };
    sizing.html.iter().try_for_each(|path| view.write_html(path, &html_keys, &workers))?;
    let printed = match shared.json {
        true => view.print_json(),
        false if !report.files.is_empty() || report.errors.is_empty() => view.print_text(),
        false => Ok(()),
    };
    for file in &report.files {
        // Every install of NVIDIA's libraries has some of these.
        let is_usual = nvidia::is_library(file.path.rsplit('/').next().unwrap_or_default());
        if let Some(note) = file.note.as_ref().filter(|_| !is_usual || shared.verbose || file.path == file.input) {
            text::warning(format_args!("{}: cannot be rewritten: {note}", file.name));
        }
    }
    report.warnings.iter().for_each(text::warning);
    report.notes.iter().chain(&report.unopened.note()).filter(|_| !shared.quiet).for_each(text::note);
    let mut seen = BTreeSet::new();
    report.errors.iter().filter(|error| seen.insert(error.to_string())).for_each(text::error);
    sizes::exit_code(&view.excesses(TextFormat::PLAIN), !report.errors.is_empty(), printed)
}

/// One run's report, with what the user has asked to see of it.
struct InspectView<'a> {
    arguments: &'a InspectArguments,
    shared: &'a Shared,
    request: &'a InspectRequest,
    report: &'a InspectReport,
    /// The keys of the table. If there are none, the overview takes its place.
    keys: &'a [Key],
}

impl InspectView<'_> {
    fn measure(&self) -> Measure {
        self.arguments.sizing.size.unwrap_or_default()
    }

    fn tree(&self) -> Option<SizeTree> {
        let sizes = self.report.sizes.as_ref().filter(|_| !self.keys.is_empty())?;
        Some(SizeTree::of(&sizes.breakdown, self.keys).with_top(self.arguments.sizing.top(self.shared)))
    }

    fn waste(&self) -> Option<&Waste> {
        self.report.sizes.as_ref()?.waste.as_ref()
    }

    /// A sentence for each input that is over the budget.
    fn excesses(&self, format: TextFormat) -> Vec<String> {
        let Sizing { max_size: Some(most), size: measure, .. } = &self.arguments.sizing else { return Vec::new() };
        let inputs = self.report.sizes.iter().flat_map(|sizes| &sizes.inputs);
        inputs.filter_map(|input| most.excess_of(format.name(&input.name), input.sizes, *measure)).collect()
    }

    /// Says which size the rows show, where there are two.
    fn measure_line(&self) -> Option<String> {
        let is_needed = self.report.has_containers || self.measure() == Measure::Download;
        is_needed.then(|| match self.measure() {
            Measure::Unpacked => "These are unpacked sizes; --size download gives the compressed ones.".to_owned(),
            Measure::Download if self.report.has_containers => {
                "These are download sizes. Any savings are given in unpacked sizes.".to_owned()
            }
            Measure::Download => "These are unpacked sizes, since the input is not a package or an image.".to_owned(),
        })
    }

    fn write_html(&self, path: &std::path::Path, keys: &[Key], workers: &Workers<'_>) -> crate::Result<()> {
        let Some(sizes) = self.report.sizes.as_ref().filter(|sizes| !sizes.inputs.is_empty()) else { return Ok(()) };
        let title = crate::gpu::list(self.arguments.paths.iter().map(|path| text::last_name(path)));
        let lines = [overview::headline(self.report)].into_iter().chain(self.measure_line());
        let lines = lines.chain(self.excesses(TextFormat::PLAIN)).collect();
        HtmlReport { title, lines, breakdown: &sizes.breakdown, keys, is_diff: false }.write(path, workers)
    }

    fn print_json(&self) -> io::Result<()> {
        let rows = self.tree().map(|tree| tree.rows(self.keys.len(), false));
        let measure = (rows.is_some() || self.arguments.waste).then(|| self.measure());
        text::json(&InspectJson { report: self.report, measure, rows, waste: self.waste() })
    }

    fn print_text(&self) -> io::Result<()> {
        let Self { arguments, shared, request, report, keys } = *self;
        let mut whole = Page::new();
        let (page, format) = (&mut whole, arguments.sizing.format(shared));
        let name = match &arguments.paths[..] {
            [path] if format.is_markdown => format.name(&path.display().to_string()),
            [path] => path.display().to_string(),
            paths => count(paths.len(), "input"),
        };
        format.line(page, format_args!("{name}: {}", overview::headline(report)))?;
        format.budgets(page, &self.excesses(format))?;
        let tree = self.tree();
        if let Some(tree) = &tree {
            self.measure_line().into_iter().try_for_each(|line| format.line(page, line))?;
            format.gap(page)?;
            SizeTable { tree, keys, is_diff: false }.print(page, format)?;
        } else if !arguments.waste {
            page.line("")?;
            let top = arguments.sizing.top.map(|top| top as usize);
            overview::print(page, report, &request.slim.selection, top, shared.verbose)?;
        }
        if let Some(waste) = self.waste() {
            print_waste(
                page,
                waste,
                tree.map_or(report.totals.size, |tree| tree.new),
                arguments.sizing.top(shared),
                format,
            )?;
        }
        if !format.is_markdown {
            let lines = saving::lines(report, request);
            lines.iter().take(1).try_for_each(|_| page.line(""))?;
            lines.iter().try_for_each(|line| page.line(line))?;
            crate::cli::summary::print_suggestions(page, &report.suggestions)?;
            report.files.iter().try_for_each(|file| overview::print_kernels(page, file))?;
        }
        whole.finish()
    }
}
