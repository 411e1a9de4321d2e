//! `kpack inspect`

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Arch, Licensing, Nesting, Rules, Shared, Workload};
use super::status::Status;
use super::text::{self, Page, count, percent, size};
use crate::commands::inspect::{
    DebugSearch, FileKind, FileReport, InspectReport, InspectRequest, LayerReport, MarkerReport, inspect,
};
use crate::gpu::{Selection, list, nvidia};
use crate::job::Slimming;
use crate::report::{Sizes, Totals};
use crate::system::workers::Workers;

/// Rows beyond these are folded into one, unless `-v` is given, so that the answer fits a screen.
const MOST_TARGETS: usize = 12;
const MOST_FILES: usize = 8;
/// Less plain code than this, or than a tenth of what stays, is not worth a hint at `--compress`.
const LEAST_TO_HINT: u64 = 1_000_000;

#[derive(clap::Args)]
#[command(mut_arg("keep_proprietary", |keep| keep.help("With --arch, give the saving of `slim --keep-proprietary`")))]
#[command(mut_arg("profile", |profile| profile.help("Give the saving of `slim --profile`; repeat it for more")))]
pub struct InspectArguments {
    /// Fat or packed binaries, bundles, code objects, archives, trees, packages or images; - for stdin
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
    /// With --arch, give the saving of `slim --keep-databases`
    #[arg(long)]
    keep_databases: bool,
    #[command(flatten)]
    licensing: Licensing,
    /// Estimate the saving of `slim --compress`
    #[arg(long)]
    compress: bool,
    /// Read all data of each binary, to find the device code that libraries keep there
    #[arg(long)]
    deep: bool,
    /// List each kernel with its registers and memory
    #[arg(long)]
    kernels: bool,
    /// Look for debug information in compressed bundles and archives too, which means expanding them
    #[arg(long)]
    device_debug: bool,
}

pub fn run(arguments: InspectArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    super::pipe::check_inputs(&arguments.paths)?;
    let (profiles, selection) = arguments.workload.read(arguments.arch.selection()?)?;
    let workers = Workers::new(shared.jobs(), status)?;
    let debug = if arguments.device_debug { DebugSearch::All } else { DebugSearch::Plain };
    let request = InspectRequest {
        selection: selection.clone(),
        patterns: arguments.rules.patterns()?,
        profiles,
        keep_databases: arguments.keep_databases,
        keep_proprietary: arguments.licensing.keep_proprietary,
        compress: arguments.compress,
        nested: arguments.nesting.nested,
        deep: arguments.deep,
        kernels: arguments.kernels,
        debug,
    };
    let mut report = inspect(&arguments.paths, &request, &workers)?;
    status.clear();

    let is_empty = !report.matches_gpus && report.files.iter().all(|file| file.code_objects.is_empty());
    if !selection.is_everything() && is_empty && report.errors.is_empty() {
        let mut no_match = selection.no_match(&report.totals.present()).in_file(&arguments.paths[0]);
        if report.files.iter().any(|file| file.needs_deep) {
            no_match = no_match.with_hint("it keeps device code among other data; --deep finds that");
        }
        report.errors.push(Slimming::explain(&report.slimmed, &selection, report.unopened.explain(no_match)));
        // `slim` would refuse, so there is no saving to predict.
        report.saving = None;
    }
    if shared.json {
        text::json(&report)?;
    } else if !report.files.is_empty() || report.errors.is_empty() {
        let mut page = Page::new();
        print(&mut page, &report, &arguments.paths, &request, shared.verbose)?;
        report.files.iter().try_for_each(|file| print_kernels(&mut page, file))?;
        page.finish()?;
    }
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
    Ok(if report.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(file: &FileReport) -> &'static str {
    match file.kind {
        FileKind::Fat => file.unlinked.unwrap_or("fat binary"),
        FileKind::Packed => "packed binary",
        FileKind::Bundle => "offload bundle",
        FileKind::CodeObject => "code object",
        FileKind::Archive => "archive",
        FileKind::Host => "host-only binary",
    }
}

fn print(
    page: &mut Page,
    report: &InspectReport,
    paths: &[PathBuf],
    request: &InspectRequest,
    verbose: bool,
) -> io::Result<()> {
    let totals = &report.totals;
    let selection = &request.selection;
    let single = report.files.first().filter(|file| totals.files == 1 && file.path == file.input);
    let mut kinds = BTreeMap::<_, u64>::new();
    for file in &report.files {
        *kinds.entry(describe(file)).or_default() += 1;
    }
    let what = match single {
        Some(file) => describe(file).to_owned(),
        None if kinds.is_empty() => count(totals.files, "file"),
        None => format!("{} ({})", count(totals.files, "file"), list(kinds.iter().map(|(kind, n)| count(*n, kind)))),
    };
    let name = if let [path] = paths { path.display().to_string() } else { count(paths.len(), "input") };
    let installed = if report.has_containers { " once installed" } else { "" };
    page.line(format_args!("{name}: {what}, {}{installed}", size(totals.size)))?;
    page.line("")?;
    print_shares(page, totals, selection, verbose)?;

    print_layers(page, &report.layers, verbose)?;
    if single.is_none() {
        print_largest(page, &report.files, verbose)?;
    }
    for file in report.files.iter().filter(|file| file.path == file.input || verbose) {
        file.marker.iter().try_for_each(|marker| print_marker(page, file, marker))?;
    }
    let stranded = report
        .files
        .iter()
        .filter(|file| file.marker.as_ref().is_some_and(|marker| marker.archives.is_empty()))
        .count();
    if single.is_none() && stranded > 0 {
        page.line("")?;
        page.line(format_args!(
            "No archive is present for {}; -v shows where they look.",
            count(stranded, "packed binary")
        ))?;
    }
    print_saving(page, report, request)
}

fn print_shares(page: &mut Page, totals: &Totals, selection: &Selection, verbose: bool) -> io::Result<()> {
    let mut targets: Vec<_> =
        totals.targets.iter().filter(|(_, total)| total.sizes.stored > 0 || total.sizes.code_objects > 0).collect();
    targets.sort_by_key(|(_, total)| (!total.selected, Reverse(total.sizes.stored)));
    let folded =
        targets.split_off(if verbose || targets.len() <= MOST_TARGETS + 1 { targets.len() } else { MOST_TARGETS });
    let objects = |sizes: Sizes| {
        let number = count(sizes.code_objects, "object");
        if sizes.size > sizes.stored { format!("{number}, {} uncompressed", size(sizes.size)) } else { number }
    };
    let mut rows = vec![
        ("host code".to_owned(), totals.host, String::new()),
        ("other files".to_owned(), totals.other, String::new()),
    ];
    rows.push(("padding, indexes".to_owned(), totals.framing, String::new()));
    let owners = count(totals.databases.len(), "target");
    rows.push(("kernel databases".to_owned(), totals.databases.values().sum(), format!("for {owners}")));
    rows.retain(|(_, bytes, _)| *bytes > 0);
    rows.extend(targets.iter().map(|(arch, total)| {
        let mark = if total.selected && !selection.is_everything() { " *" } else { "" };
        (format!("{arch}{mark}"), total.sizes.stored, objects(total.sizes))
    }));
    rows.sort_by_key(|(_, bytes, _)| Reverse(*bytes));
    if !folded.is_empty() {
        let mut sum = Sizes::default();
        folded.iter().for_each(|(_, total)| sum += total.sizes);
        rows.push((format!("{} more targets", folded.len()), sum.stored, objects(sum)));
    }
    let rows = rows.into_iter().map(|(label, bytes, detail)| {
        vec![label, size(bytes), percent(bytes, totals.size), bar(bytes, totals.size), detail]
    });
    page.table("lrrll", rows.chain([vec!["total".to_owned(), size(totals.size), percent(totals.size, totals.size)]]))
}

fn bar(part: u64, whole: u64) -> String {
    const WIDTH: f64 = 24.0;
    let eighths = (part as f64 / whole.max(1) as f64 * WIDTH * 8.0).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn print_layers(page: &mut Page, layers: &[LayerReport], verbose: bool) -> io::Result<()> {
    const COMMAND_WIDTH: usize = 48;
    if layers.is_empty() {
        return Ok(());
    }
    let (shown, folded): (Vec<_>, Vec<_>) = layers.iter().partition(|layer| verbose || layer.device_size > 0);
    let mut rows = vec![["", "download", "unpacked", "device code", "made by"].map(str::to_owned).to_vec()];
    for LayerReport { facts, device_size } in shown {
        // Docker's old builder starts each command so.
        let words: Vec<_> = facts.created_by.trim_start_matches("/bin/sh -c ").split_whitespace().collect();
        let mut command = words.join(" ");
        if let Some((end, _)) = command.char_indices().nth(COMMAND_WIDTH).filter(|_| !verbose) {
            command.replace_range(end.., "...");
        }
        rows.push(vec![facts.name.clone(), size(facts.size), size(facts.unpacked_size), size(*device_size), command]);
    }
    if !folded.is_empty() {
        let stored = folded.iter().map(|layer| layer.facts.size).sum();
        let unpacked = folded.iter().map(|layer| layer.facts.unpacked_size).sum();
        rows.push(vec![count(folded.len(), "other layer"), size(stored), size(unpacked), "none".to_owned()]);
    }
    page.line("")?;
    page.line("Layers")?;
    page.table("lrrrl", rows)
}

fn print_largest(page: &mut Page, files: &[FileReport], verbose: bool) -> io::Result<()> {
    let mut files: Vec<_> = files.iter().filter(|file| file.kind != FileKind::Host || verbose).collect();
    if files.is_empty() {
        return Ok(());
    }
    files.sort_by_key(|file| Reverse(file.size));
    let folded = files.split_off(if verbose { files.len() } else { files.len().min(MOST_FILES) });
    page.line("")?;
    page.line(if verbose { "Files" } else { "Largest files with device code" })?;
    let row = |bytes, device, name| {
        vec![size(bytes), if device > 0 { format!("{} device", percent(device, bytes)) } else { String::new() }, name]
    };
    let rest = (!folded.is_empty()).then(|| {
        row(
            folded.iter().map(|f| f.size).sum(),
            folded.iter().map(|f| f.device_size).sum(),
            format!("{} more", folded.len()),
        )
    });
    let name = |file: &FileReport| {
        let packed = if file.kind == FileKind::Packed { " (packed)" } else { "" };
        format!("{}{packed}{}", file.name, if file.hidden { " (hidden, but downloaded)" } else { "" })
    };
    page.table("rrl", files.iter().map(|file| row(file.size, file.device_size, name(file))).chain(rest))
}

fn print_marker(page: &mut Page, file: &FileReport, marker: &MarkerReport) -> io::Result<()> {
    page.line("")?;
    page.line(format_args!("Marker of {}", file.path))?;
    let mut rows =
        vec![vec!["key".to_owned(), format!("{} ({})", marker.kernel_name, count(marker.wrappers, "wrapper"))]];
    rows.extend(marker.search_paths.iter().map(|path| vec!["looks in".to_owned(), path.clone()]));
    rows.extend(marker.archives.iter().map(|path| vec!["present".to_owned(), path.clone()]));
    if marker.archives.is_empty() {
        rows.push(vec!["present".to_owned(), "none: was the hidden .kpack directory copied too?".to_owned()]);
    }
    let mut targets = BTreeMap::<_, (u64, u64)>::new();
    for object in &file.code_objects {
        let (number, bytes) = targets.entry(&object.arch).or_default();
        *number += 1;
        *bytes += object.size;
    }
    let code = |(arch, (number, bytes))| format!("{arch}: {}, {} uncompressed", count(number, "object"), size(bytes));
    rows.extend(targets.into_iter().map(|target| vec!["code".to_owned(), code(target)]));
    page.table("ll", rows)
}

fn print_saving(page: &mut Page, report: &InspectReport, request: &InspectRequest) -> io::Result<()> {
    let totals = &report.totals;
    let selection = &request.selection;
    let share = |bytes| format!("{} ({})", size(bytes), percent(bytes, totals.size));
    let mut lines = Vec::new();
    if let Some(saving) = report.saving {
        let about = if report.saving_is_estimate { "about " } else { "" };
        let gpus = list(selection.gpus());
        let keeping = if request.profiles.is_empty() {
            format!("Keeping only what {gpus} can load (*)")
        } else {
            format!("Keeping only what {} used of the code for {gpus} (*)", list(request.profiles.names()))
        };
        let job = match (selection.is_everything(), request.compress) {
            (true, _) => "Compressing the code".to_owned(),
            (false, true) => keeping + ", compressed,",
            (false, false) => keeping,
        };
        lines.push(format!("{job} would save {about}{}.", share(saving)));
        lines.extend(report.oldest_hip.map(|release| format!("The result would need HIP {release} or later.")));
        lines.extend(report.oldest_driver.map(|driver| format!("The result would need {driver} or later.")));
        if report.saving_is_estimate {
            lines.push(
                "That is an estimate, from compressing a sample; `kpack slim --dry-run` gives the exact figure."
                    .to_owned(),
            );
        }
    } else if let Some((least, most)) = report.saving_range.filter(|_| report.slimmed.is_empty()) {
        let range =
            if share(least) == share(most) { share(most) } else { format!("{} to {}", share(least), share(most)) };
        lines.push(format!("Keeping one GPU would save roughly {range}; name yours with --arch for its figure."));
    }
    let least = LEAST_TO_HINT.max(totals.size.saturating_sub(report.saving.unwrap_or(0)) / 10);
    for (bytes, kind) in
        totals.compressible.into_iter().zip(["AMD code is not compressed", "CUDA code is not compressed with zstd"])
    {
        if bytes >= least && !request.compress {
            let whose = if selection.is_everything() { "" } else { "kept " };
            lines.push(format!("{} of the {whose}{kind}; --compress estimates what that would save.", size(bytes)));
        }
    }
    let embedding = report.files.iter().filter(|file| file.needs_deep);
    if let Some(largest) = embedding.clone().max_by_key(|file| file.size) {
        let name = largest.name.rsplit('/').next().unwrap_or_default();
        let who = match embedding.count() - 1 {
            0 => format!("{name} keeps"),
            more => format!("{name} and {more} more keep"),
        };
        lines.push(format!("{who} device code among other data, which counts as host code here; --deep finds it."));
    }
    for slimming in &report.slimmed {
        lines.push(format!("Note: {}.", slimming.what_happened()));
        if selection.is_everything() || slimming.has_cost(selection) {
            let or_more = if slimming.profiles.is_empty() { "" } else { " or workload" };
            lines.push(format!("If you have another GPU{or_more}: {}.", slimming.how_to_undo()));
        }
    }
    if totals.device_debug > 0 {
        let bytes = size(totals.device_debug);
        let whose = if selection.is_everything() { "the device" } else { "that" };
        lines.push(format!("--strip-device-debug would take {bytes} (uncompressed) from {whose} code."));
    }
    if totals.unsearched_code_objects > 0 {
        lines.push("--device-debug looks for debug information in the compressed code.".to_owned());
    } else if totals.device_debug == 0 && request.debug == DebugSearch::All {
        lines.push("The selected AMD code has no debug information.".to_owned());
    }
    if !lines.is_empty() {
        page.line("")?;
    }
    lines.into_iter().try_for_each(|line| page.line(line))
}

fn print_kernels(page: &mut Page, file: &FileReport) -> io::Result<()> {
    for object in &file.code_objects {
        let Some(kernels) = object.kernels.as_ref().filter(|kernels| !kernels.is_empty()) else { continue };
        let key = object.key.clone().unwrap_or_else(|| crate::formats::kpack::marker::key(&file.path, object.index));
        page.line("")?;
        page.line(format_args!("{key} for {}: {}", object.arch, count(kernels.len(), "kernel")))?;
        if object.arch.starts_with("compute_") {
            kernels.iter().try_for_each(|kernel| page.line(format_args!("  {}", kernel.name)))?;
            continue;
        }
        if object.arch.starts_with("sm_") {
            page.line("  registers  shared   stack  name")?;
            kernels
                .iter()
                .try_for_each(|k| page.line(format_args!("{:11}{:8}{:8}  {}", k.vgprs, k.lds, k.scratch, k.name)))?;
            continue;
        }
        page.line("  VGPR  AGPR  SGPR     LDS  scratch  name")?;
        for k in kernels {
            page.line(format_args!("{:6}{:6}{:6}{:8}{:9}  {}", k.vgprs, k.agprs, k.sgprs, k.lds, k.scratch, k.name))?;
        }
    }
    Ok(())
}
