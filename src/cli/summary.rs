//! Prints what `pack`, `slim`, `unpack` and the splitters have done.

use std::io;
use std::process::ExitCode;

use super::flags::Shared;
use super::status::Status;
use super::text::{self, Page, count, size};
use crate::gpu::list;
use crate::report::{Cause, Disposition, Share, Suggestion, Summary};

/// More warnings than this are counted, unless `-v` is given.
const MOST_WARNINGS: usize = 20;
/// More rows of files that no rule claims are folded into one, unless `-v` is given.
const MOST_PATTERNS: usize = 3;

pub fn report(summary: &Summary, verbs: [&str; 2], shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    status.clear();
    // `slim`'s table has these files anyway.
    let shows_usual = shared.verbose || summary.shares.is_empty();
    for remark in summary.left_alone.iter().filter(|remark| shows_usual || !remark.is_usual) {
        text::warning(format_args!("{}: left unchanged: {}", remark.path, remark.message));
    }
    for detail in summary.details.iter().filter(|_| shared.verbose) {
        text::note(format_args!("{}: {}", detail.path, detail.message));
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
    if !shared.quiet {
        summary.notes.iter().filter(|note| !status.has_warned(note)).for_each(text::note);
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
        let change = |b: &crate::report::BinarySummary| text::change(b.bytes_before, b.bytes_after);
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
    if summary.shares.is_empty() {
        page.line(format_args!("Unchanged: {}{among}", count(summary.other_files, "other file")))?;
    }
    if !summary.records.is_empty() {
        let updated = summary.record_counts.iter().map(|(noun, number)| count(*number, noun));
        page.line(format_args!("Updated:   {}", list(updated)))?;
    }
    if !summary.dropped.is_empty() && (summary.shares.is_empty() || verbose) {
        let objects = count(summary.dropped.values().map(|dropped| dropped.code_objects).sum::<u64>(), "code object");
        let bytes = size(summary.dropped.values().map(|dropped| dropped.size).sum());
        let which = match &summary.profiles[..] {
            _ if !summary.profiles_cover_code => format!("for {}", list(summary.dropped.keys())),
            names => format!("that {} did not use", list(names)),
        };
        page.line(format_args!("Dropped:   {objects} ({bytes} uncompressed) {which}"))?;
    }
    let strips_host = summary.shares.iter().any(|share| share.cause == Cause::HostStripping);
    if let Some(bytes) = summary.device_debug_removed.filter(|&bytes| bytes > 0 || !strips_host) {
        page.line(format_args!("Stripped:  {} of device debug information, uncompressed", size(bytes)))?;
    }
    if let files @ [_, ..] = &summary.dropped_files[..]
        && (summary.shares.is_empty() || lists(files.len()))
    {
        let bytes = size(files.iter().map(|file| file.size).sum());
        let is_listed = lists(files.len());
        page.line(format_args!(
            "Removed:   {} ({bytes}){}",
            count(files.len(), "file"),
            if is_listed { "" } else { "; -v lists them" }
        ))?;
        page.table("lr", files.iter().filter(|_| is_listed).map(|file| vec![file.path.clone(), size(file.size)]))?;
    }
    if let stubs @ [_, ..] = &summary.stubs[..] {
        let is_listed = lists(stubs.len());
        let more = if is_listed { "" } else { "; -v lists them" };
        page.line(format_args!(
            "Stubs:     {} replaced by stubs, which stop any program that uses them{more}",
            count(stubs.len(), "binary")
        ))?;
        page.table("lr", stubs.iter().filter(|_| is_listed).map(|file| vec![file.path.clone(), size(file.size)]))?;
    }
    if !summary.emptied_files.is_empty() {
        let tables = count(summary.emptied_files.len(), "unused table");
        page.line(format_args!("Emptied:   {tables} of Tensile, because a missing table would crash it"))?;
    }
    if !summary.outputs.is_empty() {
        page.line("Outputs:")?;
        page.table("l", summary.outputs.iter().map(|name| vec![name.clone()]))?;
    }
    print_shares(&mut page, summary, verbose)?;
    let label = if summary.download_bytes.is_some() { "Unpacked:" } else { "Size:" };
    page.line(format_args!("{label:11}{}", text::change(summary.bytes_before, summary.bytes_after)))?;
    if let Some((before, after)) = summary.download_bytes {
        page.line(format_args!("Download:  {}", text::change(before, after)))?;
    }
    if let Some(layers) = &summary.layers {
        let others = if layers.rewritten < layers.total { "; the others keep their digests" } else { "" };
        page.line(format_args!("Layers:    {} of {} rewritten{others}", layers.rewritten, layers.total))?;
    }
    if !summary.archives.is_empty() {
        page.line("Needs:     a HIP runtime that loads .kpack archives, built with ROCM_KPACK_ENABLED")?;
    }
    if let Some(release) = summary.oldest_hip {
        page.line(format_args!("Needs:     HIP {release} or later, to read the compressed code"))?;
    }
    if let Some(driver) = summary.oldest_driver {
        page.line(format_args!("Needs:     {driver} or later, to read the compressed code"))?;
    }
    if let Some(linked) = summary.bytes_still_linked {
        print_freed(&mut page, summary, linked)?;
    }
    if let Some((before, after)) = summary.wheel_bytes {
        let which = if summary.outputs.is_empty() { "" } else { ", for the host wheel alone" };
        page.line(format_args!("Zipped:    {}{which}", text::change(before, after)))?;
    }
    print_suggestions(&mut page, &summary.suggestions)?;
    page.finish()
}

pub fn print_suggestions(page: &mut Page, suggestions: &[Suggestion]) -> io::Result<()> {
    if suggestions.is_empty() {
        return Ok(());
    }
    page.line("")?;
    page.line("These flags would remove more:")?;
    page.table("lrl", suggestions.iter().map(|it| vec![it.flag.to_owned(), size(it.bytes), it.subject.to_owned()]))
}

/// `slim`'s table. Its rows add up to the size of the input.
fn print_shares(page: &mut Page, summary: &Summary, verbose: bool) -> io::Result<()> {
    if summary.shares.is_empty() {
        return Ok(());
    }
    // The rows without a rule come last.
    let with_rule = summary.shares.iter().filter(|share| share.cause != Cause::NoRule).count();
    let shown = if verbose { usize::MAX } else { with_rule + MOST_PATTERNS };
    let (shown, folded) = summary.shares.split_at(shown.min(summary.shares.len()));
    let label = |outcome| match outcome {
        Disposition::Removed => "removed".to_owned(),
        Disposition::Kept => "kept".to_owned(),
        Disposition::NotRemoved => "could not remove".to_owned(),
    };
    let mut rows = Vec::new();
    for share in shown {
        rows.push(vec![label(share.outcome), size(share.bytes), describe(share, summary)]);
        for (bytes, path) in share.paths.iter().filter(|_| verbose) {
            rows.push(vec![String::new(), size(*bytes), format!("  {path}")]);
        }
    }
    if !folded.is_empty() {
        let files = count(folded.iter().map(|share| share.files).sum::<u64>(), "more file");
        let bytes = size(folded.iter().map(|share| share.bytes).sum());
        rows.push(vec![label(Disposition::NotRemoved), bytes, format!("{files} named for other GPUs; -v lists them")]);
    }
    page.line("")?;
    page.table("lrl", rows)?;
    page.line("")
}

fn describe(share: &Share, summary: &Summary) -> String {
    let files = count(share.files, "file");
    let largest = share.paths.first().map_or("", |(_, path)| path.rsplit('/').next().unwrap_or(path));
    let named = if share.files > 1 { format!("{largest} and {} more", share.files - 1) } else { largest.to_owned() };
    let debug = if summary.device_debug_removed > Some(0) { " and debug information" } else { "" };
    let profiles = if let [only] = &summary.profiles[..] { only } else { "the profiles" };
    let vendors = summary.dropped_vendors.join("'s and ");
    match share.cause {
        Cause::UnneededCode if summary.gpus.is_empty() && !vendors.is_empty() => {
            format!("{vendors}'s code{debug}, from {files}")
        }
        Cause::UnneededFiles if summary.gpus.is_empty() => format!("{files} for {vendors}'s GPUs only"),
        Cause::HostStripping => format!("by stripping host code, in {files}"),
        Cause::HiddenFiles => format!("{files} that later layers hide"),
        Cause::NeededCode if summary.gpus.is_empty() && !vendors.is_empty() => "the other vendor's code".to_owned(),
        Cause::UnneededCode if summary.gpus.is_empty() => format!("device debug information, from {files}"),
        Cause::UnneededCode => format!("other GPUs' code{debug}, from {files}"),
        Cause::UnneededFiles => format!("{files} for other GPUs only"),
        Cause::UnusedCode => format!("code that {profiles} did not use, from {files}"),
        Cause::UnusedFiles => format!("{files} that {profiles} did not use"),
        Cause::UnusedBinaries => format!("{} that {profiles} did not use", count(share.files, "host binary")),
        Cause::UnusedKept => format!(
            "{} that {profiles} did not use, but that a library expects to find",
            count(share.files, "database file")
        ),
        Cause::Compression => format!("by compressing the kept code, in {files}"),
        Cause::NeededCode if summary.gpus.is_empty() => "code for all GPUs".to_owned(),
        Cause::NeededCode => format!("code and kernel databases for {}", summary.gpus),
        Cause::OtherVendor if summary.gpus.is_empty() => "the other vendor's code".to_owned(),
        Cause::OtherVendor => "the other vendor's code, since --arch names none of its GPUs".to_owned(),
        Cause::Kept(why) => why.describe(&files, &summary.gpus).unwrap_or_default(),
        Cause::WouldNotShrink => {
            format!("other GPUs' code in {named}: the file would be no smaller without it")
        }
        Cause::Other => "host code and all other data".to_owned(),
        Cause::UnsafeToRewrite if summary.profiles_cover_code => {
            format!("unused and other GPUs' code in {named}: cutting it out is not safe")
        }
        Cause::UnsafeToRewrite => format!("other GPUs' code in {named}: cutting it out is not safe"),
        Cause::Embedded => format!("other GPUs' code in the data of {named}, where moving it could break the library"),
        Cause::Unreadable => format!("{named}, whose device code cannot be read"),
        Cause::NotUnderstood => format!("code of an unknown kind in {named}"),
        Cause::NoRule => format!(
            "{files} named for other GPUs; to remove them, add --drop '{}'",
            share.pattern.as_deref().unwrap_or_default()
        ),
    }
}

/// In place, a file that has hard links elsewhere goes on taking its room.
fn print_freed(page: &mut Page, summary: &Summary, linked: u64) -> io::Result<()> {
    let in_use = summary.bytes_after + linked;
    let amount = size(in_use.abs_diff(summary.bytes_before));
    let change = if in_use > summary.bytes_before { "more is in use" } else { "is freed" };
    page.line(format_args!(
        "On disk:   {amount} {change} for now, since {} of the old files have hard links elsewhere",
        size(linked)
    ))?;
    let commands: Vec<_> = summary.cache_commands.iter().map(|command| format!("`{command}`")).collect();
    if commands.is_empty() {
        page.line("           Their space is freed once those other links are removed or slimmed too")
    } else {
        page.line(format_args!(
            "           {} frees them, unless another environment has them too",
            commands.join(" with ")
        ))
    }
}
