//! `kpack install` and `uninstall`

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::flags::{Allow, Arch, Shared};
use super::status::Status;
use super::text::{self, Page, count, size};
use crate::base::error::InFile;
use crate::containers::receipt::{Fat, Receipt};
use crate::gpu::{Selection, list};
use crate::packaging::install;
use crate::packaging::install::{InstallOptions, InstallOutcome, Repair};
use crate::system::workers::Workers;

#[derive(clap::Args)]
#[command(mut_arg("arch", |arch| arch.help("The GPUs to install code for: names such as gfx1100, or a family such as gfx110X-all [default: native]")))]
pub struct InstallArguments {
    /// What to install: artifacts, tarballs, directories, or the URLs of tarballs or repositories
    #[arg(value_name = "SOURCE", required_unless_present_any = ["list", "repair"], conflicts_with_all = ["list", "repair"])]
    sources: Vec<String>,
    /// The directory to install into
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    #[command(flatten)]
    arch: Arch,
    /// Install ordinary fat binaries with these GPUs' code, for a HIP runtime that cannot load archives
    #[arg(long, conflicts_with_all = ["list", "repair"])]
    fat: bool,
    /// With --fat, store that code compressed, which HIP reads from 6.2 on
    #[arg(long, requires = "fat")]
    compress: bool,
    /// Accept a download that has no checksum
    #[arg(long)]
    allow_unchecked: bool,
    /// Replace files that kpack did not install. If two sources have the same file, take the later one
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    allow: Allow,
    /// List what would be installed and its size, but download and change nothing
    #[arg(long, conflicts_with = "repair")]
    dry_run: bool,
    /// Show what is installed
    #[arg(long)]
    list: bool,
    /// Undo an unfinished or failed install. With --force, accept the prefix as it is
    #[arg(long)]
    repair: bool,
}

#[derive(clap::Args)]
#[command(mut_arg("arch", |arch| arch.help("Remove only these GPUs' archives and kernel databases")))]
pub struct UninstallArguments {
    /// Artifacts or components, as `install --list` shows them [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The directory that they were installed into
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    #[command(flatten)]
    arch: Arch,
    /// Show what would be removed, but change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn install(arguments: InstallArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let InstallArguments {
        sources, prefix, arch, fat, compress, allow_unchecked, force, allow, dry_run, repair, ..
    } = arguments;
    if sources.is_empty() {
        let mut outcome = InstallOutcome::default();
        let receipt = if repair {
            let repair = if force { Repair::AcceptAsItIs } else { Repair::RestoreAgain };
            install::open(&prefix, repair, &mut outcome, status)?.1
        } else {
            std::fs::metadata(&prefix).in_file(&prefix)?;
            install::look(&prefix, &mut outcome)?
        };
        for warning in &outcome.warnings {
            text::warning(warning);
        }
        print_receipt(&receipt, shared)?;
        return Ok(ExitCode::SUCCESS);
    }
    let named = arch.amd()?;
    let selection = if named.is_everything() { Selection::parse("native")? } else { named };
    let selection = selection.amd()?;
    let fat = fat.then_some(if compress { Fat::Compressed } else { Fat::Plain });
    let options = InstallOptions {
        prefix,
        selection,
        fat,
        allows_unchecked: allow_unchecked,
        force,
        allow: allow.guards,
        dry_run,
    };
    let workers = Workers::new(shared.jobs(), status)?;
    let outcome = install::install(&sources, &options, &workers)?;
    report(&outcome, &options, shared, status)
}

pub fn uninstall(arguments: UninstallArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let UninstallArguments { names, prefix, arch, dry_run } = arguments;
    let options = InstallOptions { prefix, selection: arch.selection()?, dry_run, ..InstallOptions::default() };
    let workers = Workers::new(shared.jobs(), status)?;
    let outcome = install::uninstall(&names, &options, &workers)?;
    report(&outcome, &options, shared, status)
}

fn report(
    outcome: &InstallOutcome,
    options: &InstallOptions,
    shared: &Shared,
    status: &Status,
) -> anyhow::Result<ExitCode> {
    status.clear();
    for warning in &outcome.warnings {
        text::warning(warning);
    }
    for path in &outcome.kept {
        text::warning(format_args!("{path}: kept, because you added or changed it"));
    }
    if shared.json {
        text::json(outcome)?;
    } else if !shared.quiet {
        let mut page = Page::new();
        let mut rows = Vec::new();
        for part in &outcome.parts {
            rows.push(vec![part.action.to_owned(), part.name.clone(), part.size.map(size).unwrap_or_default()]);
        }
        page.table("llr", rows)?;
        if !outcome.skipped.is_empty() {
            page.line(format_args!("Skipped {} for other GPUs", count(outcome.skipped.len(), "artifact")))?;
        }
        let prefix = options.prefix.display();
        if options.dry_run {
            page.line(format_args!("Dry run: {prefix} is unchanged"))?;
        } else if outcome.written == 0 && outcome.removed == 0 {
            page.line(format_args!("Nothing to do in {prefix}"))?;
        } else {
            let written = count(outcome.written, "file");
            page.line(format_args!("Wrote {written} and removed {} in {prefix}", outcome.removed))?;
        }
        if let Some(release) = outcome.oldest_hip {
            page.line(format_args!("The compressed code needs HIP {release} or later"))?;
        }
        page.finish()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_receipt(receipt: &Receipt, shared: &Shared) -> std::io::Result<()> {
    let mut parts = Vec::new();
    for (name, part) in &receipt.parts {
        let bytes: u64 = part.files.values().map(|state| state.size()).sum();
        parts.push((name, part, bytes));
    }
    if shared.json {
        let mut described = Vec::new();
        for (name, part, bytes) in parts {
            described.push(json!({
                "name": name,
                "component": part.component,
                "gpus": part.gpus,
                "size": bytes,
                "source": part.source,
            }));
        }
        return text::json(&json!({ "parts": described }));
    }
    let mut page = Page::new();
    if parts.is_empty() {
        page.line("Nothing is installed")?;
    }
    let mut rows = Vec::new();
    for (name, part, bytes) in parts {
        rows.push(vec![name.clone(), size(bytes), list(&part.gpus), part.source.clone()]);
    }
    page.table("lrll", rows)?;
    page.finish()
}
