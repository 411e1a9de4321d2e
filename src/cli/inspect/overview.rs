//! The tables that `inspect` prints if the user has not chosen any keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use crate::cli::text::{Page, count, percent, size};
use crate::commands::inspect::{FileKind, FileReport, InspectReport, LayerReport, MarkerReport};
use crate::gpu::{Selection, list};
use crate::report::sizes::{Key, SizeTree};
use crate::report::{Sizes, Totals};

/// Rows beyond these are folded into one, unless `-v` is given, so that the answer fits a screen.
const MOST_TARGETS: usize = 12;
const MOST_FILES: usize = 8;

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

/// The input, if it is one binary or one file of device code.
fn single_file(report: &InspectReport) -> Option<&FileReport> {
    report.files.first().filter(|file| report.totals.files == 1 && file.path == file.input)
}

/// What the input is, and its size: "3 files (1 fat binary), 48.0 kB".
pub fn headline(report: &InspectReport) -> String {
    let totals = &report.totals;
    let mut kinds = BTreeMap::<_, u64>::new();
    for file in &report.files {
        *kinds.entry(describe(file)).or_default() += 1;
    }
    let what = match single_file(report) {
        Some(file) => describe(file).to_owned(),
        None if kinds.is_empty() => count(totals.files, "file"),
        None => format!("{} ({})", count(totals.files, "file"), list(kinds.iter().map(|(kind, n)| count(*n, kind)))),
    };
    if !report.has_containers {
        return format!("{what}, {}", size(totals.size));
    }
    let download = report.sizes.iter().flat_map(|sizes| &sizes.inputs).map(|input| input.sizes[1]).sum();
    format!("{what}, {} once installed, {} to download", size(totals.size), size(download))
}

/// `top` is the number of packages and of files to list, if the user has given one.
pub fn print(
    page: &mut Page,
    report: &InspectReport,
    selection: &Selection,
    top: Option<usize>,
    verbose: bool,
) -> io::Result<()> {
    let totals = &report.totals;
    let single = single_file(report);
    let most = top.unwrap_or(if verbose { usize::MAX } else { MOST_FILES });
    print_shares(page, totals, selection, verbose)?;

    print_layers(page, &report.layers, verbose)?;
    if single.is_none() {
        print_packages(page, report, most)?;
        print_largest(page, &report.files, most, verbose)?;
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
            "No archive is present for {}; -v shows the paths that were tried.",
            count(stranded, "packed binary")
        ))?;
    }
    Ok(())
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
    let name_of = |kind: &str| if kind == "other" { "other files" } else { kind }.to_owned();
    let mut rows: Vec<_> =
        totals.host_kinds.iter().map(|(kind, bytes)| (name_of(kind), *bytes, String::new())).collect();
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

fn print_packages(page: &mut Page, report: &InspectReport, most: usize) -> io::Result<()> {
    let Some(sizes) = &report.sizes else { return Ok(()) };
    let mut packages = SizeTree::of(&sizes.breakdown, &[Key::Package, Key::Gpu]);
    if packages.children.iter().filter(|package| !package.label.is_empty()).count() < 2 {
        return Ok(());
    }
    let folded = packages.children.split_off(most.min(packages.children.len()));
    let row = |packages: &[SizeTree], name: String| {
        let gpus = packages.iter().flat_map(|package| &package.children).filter(|gpu| !gpu.label.is_empty());
        row_with_device_share(packages.iter().map(|package| package.new).sum(), gpus.map(|gpu| gpu.new).sum(), name)
    };
    let name = |package: &SizeTree| {
        if package.label.is_empty() { Key::Package.without_label() } else { &package.label }.to_owned()
    };
    let rest = (!folded.is_empty()).then(|| row(&folded, format!("{} more", folded.len())));
    page.line("")?;
    page.line("Largest packages")?;
    page.table("rrl", packages.children.chunks(1).map(|one| row(one, name(&one[0]))).chain(rest))
}

fn row_with_device_share(bytes: u64, device: u64, name: String) -> Vec<String> {
    vec![size(bytes), if device > 0 { format!("{} device", percent(device, bytes)) } else { String::new() }, name]
}

fn print_largest(page: &mut Page, files: &[FileReport], most: usize, verbose: bool) -> io::Result<()> {
    let mut files: Vec<_> = files.iter().filter(|file| file.kind != FileKind::Host || verbose).collect();
    if files.is_empty() {
        return Ok(());
    }
    files.sort_by_key(|file| Reverse(file.size));
    let folded = files.split_off(files.len().min(most));
    page.line("")?;
    page.line(if verbose { "Files" } else { "Largest files with device code" })?;
    let rest = (!folded.is_empty()).then(|| {
        row_with_device_share(
            folded.iter().map(|f| f.size).sum(),
            folded.iter().map(|f| f.device_size).sum(),
            format!("{} more", folded.len()),
        )
    });
    let name = |file: &FileReport| {
        let packed = if file.kind == FileKind::Packed { " (packed)" } else { "" };
        format!("{}{packed}{}", file.name, if file.hidden { " (hidden, but downloaded)" } else { "" })
    };
    page.table(
        "rrl",
        files.iter().map(|file| row_with_device_share(file.size, file.device_size, name(file))).chain(rest),
    )
}

fn print_marker(page: &mut Page, file: &FileReport, marker: &MarkerReport) -> io::Result<()> {
    page.line("")?;
    page.line(format_args!("Marker of {}", file.path))?;
    let mut rows =
        vec![vec!["key".to_owned(), format!("{} ({})", marker.kernel_name, count(marker.wrappers, "wrapper"))]];
    rows.extend(marker.search_paths.iter().map(|path| vec!["looks in".to_owned(), path.clone()]));
    rows.extend(marker.archives.iter().map(|path| vec!["present".to_owned(), path.clone()]));
    if marker.archives.is_empty() {
        rows.push(vec![
            "present".to_owned(),
            "none found; check that the hidden .kpack directory was copied too".to_owned(),
        ]);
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

pub fn print_kernels(page: &mut Page, file: &FileReport) -> io::Result<()> {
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
