//! `kpack pack`, `slim` and `unpack`, which share their flags and their summary.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Arch, Compressing, Level, Shared, Stripping, Writing};
use super::status::Status;
use super::text::{self, Page, count, size};
use crate::gpu::list;
use crate::ops::job::{Options, Summary};
use crate::system::files::Destination;

/// More warnings than this are counted, unless `-v` is given.
const MOST_WARNINGS: usize = 20;

#[derive(clap::Args)]
pub struct Pack {
    /// A tree, or a single binary
    path: PathBuf,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    writing: Writing,
    /// Starts the name of each archive [default: the tree's name and a digest of its fat binaries' paths]
    #[arg(long, value_name = "G")]
    group: Option<String>,
    /// Write the one archive .kpack/G-F.kpack, instead of one for each processor
    #[arg(long, value_name = "F")]
    family: Option<String>,
    /// With --family, targets that the archive lists even if it has no code for them
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "family")]
    list_arches: Vec<String>,
    /// OUT may hold other files, which stay; files of the same paths are replaced
    #[arg(long, requires = "output")]
    merge: bool,
    #[command(flatten)]
    compressing: Compressing,
    #[command(flatten)]
    stripping: Stripping,
    /// With --arch, keep other GPUs' kernel databases (rocBLAS, hipBLASLt, MIOpen, AOTriton and so on)
    #[arg(long)]
    keep_databases: bool,
}

#[derive(clap::Args)]
#[command(mut_arg("arch", |arch| arch.required_unless_present("strip_device_debug")))]
#[command(mut_arg("output", |output| output.help("A new or empty directory for a tree, or a name for a file [default: beside the input]")))]
pub struct Slim {
    /// A tree, a virtual environment, a wheel, a directory of wheels, a binary or a bundle
    path: PathBuf,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    writing: Writing,
    /// Keep other GPUs' kernel databases (rocBLAS, hipBLASLt, MIOpen, AOTriton and so on)
    #[arg(long)]
    keep_databases: bool,
    #[command(flatten)]
    stripping: Stripping,
    #[command(flatten)]
    level: Level,
}

#[derive(clap::Args)]
pub struct Unpack {
    /// A packed tree, or a single packed binary
    path: PathBuf,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    level: Level,
}

pub fn pack(arguments: Pack, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let Pack { path, arch, writing, group, family, list_arches, merge, compressing, stripping, keep_databases } =
        arguments;
    let listed = list_arches.iter().map(|arch| arch.trim().to_owned()).filter(|arch| !arch.is_empty()).collect();
    let mut options = Options {
        group,
        family,
        listed,
        compression: compressing.compression(),
        strip_device_debug: stripping.strip_device_debug,
        keep_databases,
        ..writing.options(&arch, shared)?
    };
    if merge && let Some(Destination::New(path)) = &options.destination {
        options.destination = Some(Destination::Merge(path.clone()));
    }
    status.catch_signals()?;
    report(&crate::pack(&path, &options, status)?, ["Packed", "Would pack"], shared, status)
}

pub fn slim(arguments: Slim, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let Slim { path, arch, writing, keep_databases, stripping: Stripping { strip_device_debug }, level } = arguments;
    let options =
        Options { compression: level.zstd(), keep_databases, strip_device_debug, ..writing.options(&arch, shared)? };
    status.catch_signals()?;
    report(&crate::slim(&path, &options, status)?, ["Slimmed", "Would slim"], shared, status)
}

pub fn unpack(arguments: Unpack, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let Unpack { path, arch, writing, level } = arguments;
    let options = Options { compression: level.zstd(), ..writing.options(&arch, shared)? };
    status.catch_signals()?;
    report(&crate::ops::unpack::unpack(&path, &options, status)?, ["Unpacked", "Would unpack"], shared, status)
}

pub fn report(summary: &Summary, verbs: [&str; 2], shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    status.clear();
    for (path, reason) in summary.left_alone() {
        text::warning(format_args!("{path}: left unchanged: {reason}"));
    }
    let shown = if shared.verbose { usize::MAX } else { MOST_WARNINGS };
    summary.warnings().take(shown).for_each(|(path, message)| text::warning(format_args!("{path}: {message}")));
    if summary.warnings.len() > shown {
        text::warning(format_args!("{} more; -v shows them", summary.warnings.len() - shown));
    }
    if shared.json {
        text::json(summary)?;
    } else if !shared.quiet {
        print(summary, verbs[usize::from(summary.dry_run)], shared.verbose)?;
    }
    if let Some(bundles) = summary.outweighed_bundles.filter(|_| !shared.quiet) {
        let archives = size(summary.archives.iter().map(|archive| archive.size).sum());
        text::note(format_args!(
            "the archives ({archives}) outweigh the compressed bundles that they replace ({}), which compress all \
             GPUs' code together; the saving comes from installing only some of them, or from --arch",
            size(bundles)
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn print(summary: &Summary, verb: &str, verbose: bool) -> io::Result<()> {
    let mut page = Page::new();
    let binaries = count(summary.binaries.len(), "binary");
    let objects = count(summary.code_objects, "code object");
    page.line(format_args!("{verb} {binaries} ({objects}) into {}", summary.output))?;
    // A dry run is there to show what would go.
    let lists = |length: usize| verbose || (summary.dry_run && length <= 40);
    if lists(summary.binaries.len()) {
        let change = |b: &crate::ops::job::BinarySummary| text::change(b.bytes_before, b.bytes_after);
        page.table(
            "lll",
            summary.binaries.iter().map(|b| vec![b.path.clone(), change(b), b.fidelity.unwrap_or_default().to_owned()]),
        )?;
    }
    page.table(
        "lrrl",
        summary.archives.iter().map(|archive| {
            let aliases =
                (archive.aliases > 0).then(|| format!("and {} for old loaders", count(archive.aliases, "entry")));
            vec![
                archive.path.clone(),
                size(archive.size),
                count(archive.code_objects, "code object"),
                aliases.unwrap_or_default(),
            ]
        }),
    )?;
    for (fidelity, meaning) in [
        ("identical", "identical to the original, by its digest"),
        ("recompressed", "identical but for the bytes of compressed bundles, whose code objects are the same"),
        ("rebuilt", "rebuilt from the archives present; working, but not the original's bytes"),
    ] {
        let number = summary.binaries.iter().filter(|binary| binary.fidelity == Some(fidelity)).count();
        if number > 0 {
            page.line(format_args!("  {} {meaning}", count(number, "binary")))?;
        }
    }

    let mut among = Vec::new();
    among.extend(summary.already_packed.filter(|number| *number > 0).map(|number| format!("{number} already packed")));
    among.extend(
        (!summary.left_alone.is_empty()).then(|| format!("{} that cannot be rewritten", summary.left_alone.len())),
    );
    let among = if among.is_empty() { String::new() } else { format!(" ({})", list(among)) };
    page.line(format_args!("Unchanged: {}{among}", count(summary.other_files, "other file")))?;
    if !summary.records.is_empty() {
        page.line(format_args!("Updated:   {}", count(summary.records.len(), "RECORD file")))?;
    }
    if !summary.dropped.is_empty() {
        let objects = count(summary.dropped.values().map(|dropped| dropped.code_objects).sum::<u64>(), "code object");
        let bytes = size(summary.dropped.values().map(|dropped| dropped.size).sum());
        page.line(format_args!("Dropped:   {objects} ({bytes} uncompressed) for {}", list(summary.dropped.keys())))?;
    }
    if let Some(bytes) = summary.device_debug_removed {
        page.line(format_args!("Stripped:  {} of device debug information, uncompressed", size(bytes)))?;
    }
    if let files @ [_, ..] = &summary.dropped_files[..] {
        let bytes = size(files.iter().map(|file| file.size).sum());
        let is_listed = lists(files.len());
        page.line(format_args!(
            "Removed:   {} ({bytes}){}",
            count(files.len(), "file"),
            if is_listed { "" } else { "; -v lists them" }
        ))?;
        page.table("lr", files.iter().filter(|_| is_listed).map(|file| vec![file.path.clone(), size(file.size)]))?;
    }
    if !summary.outputs.is_empty() {
        page.line("Outputs:")?;
        page.table("l", summary.outputs.iter().map(|name| vec![name.clone()]))?;
    }
    page.line(format_args!("Size:      {}", text::change(summary.bytes_before, summary.bytes_after)))?;
    if let Some((before, after)) = summary.wheel_bytes {
        let which = if summary.outputs.is_empty() { "" } else { ", for the host wheel alone" };
        page.line(format_args!("Zipped:    {}{which}", text::change(before, after)))?;
    }
    page.finish()
}
