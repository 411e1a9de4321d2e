//! `kpack verify`

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Arch, Nesting, Shared, Workload};
use super::status::Status;
use super::text::{self, Page, count};
use crate::gpu::list;
use crate::job::Patterns;
use crate::system::workers::Workers;
use crate::verify::{Severity, VerifyReport};
use crate::verify::{VerifyRequest, verify};

#[derive(clap::Args)]
#[command(mut_arg("profile", |profile| profile.conflicts_with("artifacts").help("Require only what the run in this profile used. Repeat the flag for several profiles")))]
#[command(mut_arg("arch", |arch| arch.help("The GPUs that must find their code: names such as sm_89 or gfx1100, or native for the GPUs of this machine")))]
pub struct VerifyArguments {
    /// What to check: a directory, an image, a binary, an archive, a directory of artifacts, or packages that are
    /// installed together; - for stdin
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Compare PATH with the original that it was made from. Each GPU must get the same code from both, and the host
    /// code must be the same. Without --arch, all of the original's GPUs are checked
    #[arg(long, value_name = "ORIGINAL", conflicts_with = "artifacts")]
    against: Option<PathBuf>,
    /// Treat each subdirectory as an artifact, even if none has a manifest
    #[arg(long)]
    artifacts: bool,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    workload: Workload,
    /// Do not check the paths that match this glob. Globs work as in .gitignore. Repeat the flag for several
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    #[command(flatten)]
    nesting: Nesting,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub fn run(arguments: VerifyArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    super::pipe::check_inputs(&arguments.paths)?;
    let (profiles, selection) = arguments.workload.read(arguments.arch.selection()?)?;
    let patterns = Patterns::parse(&super::flags::words(&arguments.exclude), &[])?;
    let request = VerifyRequest {
        selection,
        profiles,
        patterns,
        as_artifacts: arguments.artifacts,
        nested: arguments.nesting.nested,
        original: arguments.against,
    };
    let workers = Workers::new(shared.jobs(), status)?;
    let mut report = verify(&arguments.paths, &request, &workers)?;
    if arguments.strict {
        report.fail_on_warnings();
    }
    status.clear();
    let printed = if shared.json { text::json(&report) } else { print(&report, shared.quiet) };
    // A closed pipe must not turn a fault into success.
    if !report.ok {
        return Ok(ExitCode::FAILURE);
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn print(report: &VerifyReport, quiet: bool) -> std::io::Result<()> {
    let mut page = Page::new();
    let shown = Vec::from_iter(report.findings.iter().filter(|finding| !quiet || finding.severity != Severity::Note));
    // Many warnings share one hint, which is printed after the last of them.
    let last_with: HashMap<_, _> = shown.iter().enumerate().map(|(place, finding)| (&finding.hint, place)).collect();
    for (place, finding) in shown.iter().enumerate() {
        let label = match finding.severity {
            Severity::Fault => "fault",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        page.line(format_args!("{label}: {}: {}", finding.path, finding.message))?;
        finding.tried.iter().try_for_each(|path| page.line(format_args!("  tried: {path}")))?;
        if finding.severity != Severity::Warning || last_with[&finding.hint] == place {
            finding.hint.iter().try_for_each(|hint| page.line(format_args!("  hint: {hint}")))?;
        }
    }
    if !quiet {
        let of = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count();
        let parts = [
            (report.packed_binaries, "packed binary"),
            (report.fat_binaries, "fat binary"),
            (report.unlinked, "unlinked binary"),
            (report.wrappers, "wrapper"),
            (report.bundles, "GPU code file"),
            (report.archives, "archive"),
            (report.code_objects, "archived code object"),
        ];
        let checked =
            list(parts.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)));
        if !checked.is_empty() {
            page.line(format_args!("Checked {checked}"))?;
        }
        if !report.gpus.is_empty() {
            page.line(format_args!("GPUs: {}", list(&report.gpus)))?;
        }
        if let Some(compared) = &report.compared {
            let (files, code) = (count(compared.files, "file"), count(compared.code_objects, "code object"));
            let gpus = if compared.gpus.is_empty() { String::new() } else { format!(", for {}", list(&compared.gpus)) };
            page.line(format_args!(
                "Compared with the original: {files}, and {code} in those that have changed{gpus}"
            ))?;
        }
        let needs = report.oldest_driver;
        for (driver, cause) in [(needs.for_ptx, "compile the PTX"), (needs.for_compression, "read the compressed code")]
        {
            driver.iter().try_for_each(|driver| page.line(format_args!("Needs: {driver} or later, to {cause}")))?;
        }
        page.line(match (of(Severity::Fault), of(Severity::Warning)) {
            (0, 0) if report.has_checked_nothing() => "OK: there is no device code to check".to_owned(),
            (0, 0) => "OK".to_owned(),
            (0, warnings) if !report.ok => format!("FAILED: {}, with --strict", count(warnings, "warning")),
            (0, warnings) => format!("OK, with {}", count(warnings, "warning")),
            (faults, _) => format!("FAILED: {}", count(faults, "fault")),
        })?;
    }
    page.finish()
}
