//! `kpack smoke`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::flags::Shared;
use super::status::Status;
use super::text::{self, Page, count};
use crate::smoke;
use crate::smoke::{Mode, SmokeOptions, SmokeReport, Verdict, vendor};

const MODE_VARIABLE: &str = "KPACK_GEMM_MODE";

#[derive(clap::Args)]
pub struct SmokeArguments {
    /// A directory that has rocBLAS, hipBLAS or cuBLAS, or that library itself. Its code is run
    path: PathBuf,
    /// The slimmed or packed copy of PATH, which must give the same results bit for bit
    changed: Option<PathBuf>,
    /// The library to load [default: the first of these that is there]
    #[arg(long, value_name = "L", value_parser = vendor::VENDORS.each_ref().map(|vendor| vendor.name), ignore_case = true)]
    library: Option<String>,
    /// The modes to try: deterministic, fast or pedantic. Separate several with commas [default: KPACK_GEMM_MODE, else
    /// all]
    #[arg(long, value_name = "M")]
    mode: Vec<String>,
    /// Stop a library that has not finished after this many seconds
    #[arg(long, value_name = "S", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(clap::Args)]
pub struct SideArguments {
    vendor: String,
    library: PathBuf,
    record: PathBuf,
    modes: Vec<String>,
}

fn modes(lists: &[String]) -> crate::Result<Vec<Mode>> {
    let mut modes = Vec::new();
    for name in lists.iter().flat_map(|list| list.split(',')) {
        let mode = Mode::parse(name)?;
        if !modes.contains(&mode) {
            modes.push(mode);
        }
    }
    Ok(modes)
}

pub fn run_side(SideArguments { vendor, library, record, modes: names }: SideArguments) -> anyhow::Result<ExitCode> {
    smoke::side::run(&library, vendor::named(&vendor)?, &modes(&names)?, &record)?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(arguments: SmokeArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let from_environment = std::env::var_os(MODE_VARIABLE).unwrap_or_default();
    let modes = if arguments.mode.is_empty() && !from_environment.is_empty() {
        modes(&[from_environment.to_string_lossy().into_owned()]).map_err(|error| error.within(MODE_VARIABLE))?
    } else {
        modes(&arguments.mode)?
    };
    let vendor = arguments.library.as_deref().map(vendor::named).transpose()?;
    let options = SmokeOptions { vendor, modes, timeout: Duration::from_secs(arguments.timeout.into()) };
    let mut inputs = vec![arguments.path];
    inputs.extend(arguments.changed);
    let report = smoke::smoke(&inputs, &options, status)?;
    let printed = if shared.json { text::json(&report) } else { print(&report, shared) };
    // A closed pipe must not hide a failure.
    if report.verdict != Verdict::Passed {
        return Ok(ExitCode::FAILURE);
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn print(report: &SmokeReport, shared: &Shared) -> std::io::Result<()> {
    let mut page = Page::new();
    if !shared.quiet {
        print_details(&mut page, report, shared.verbose)?;
        for note in &report.notes {
            page.line(format_args!("note: {note}"))?;
        }
    }
    for fault in &report.faults {
        page.line(format_args!("fault: {fault}"))?;
    }
    for why in &report.not_run {
        page.line(format_args!("not run: {why}"))?;
    }
    if !shared.quiet {
        match report.verdict {
            Verdict::Passed => page.line("PASSED")?,
            Verdict::Failed => page.line(format_args!("FAILED: {}", count(report.faults.len(), "fault")))?,
            Verdict::NotRun => page.line("NOT RUN")?,
        }
    }
    page.finish()
}

fn print_details(page: &mut Page, report: &SmokeReport, verbose: bool) -> std::io::Result<()> {
    for side in &report.sides {
        let device = side.record.device.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        page.line(format_args!("{}: {}{device}", side.input, report.library))?;
        let matters = |file: &Path| verbose || file.starts_with(&side.root) || smoke::companion(file).is_some();
        let mut rows = Vec::new();
        for file in &side.record.mapped {
            if matters(file.as_ref()) {
                rows.push(vec!["mapped".to_owned(), file.clone()]);
            }
        }
        let has_failed = side.accident.is_some() || side.record.failure.is_some();
        if verbose || has_failed {
            for line in &side.printed {
                rows.push(vec!["printed".to_owned(), line.clone()]);
            }
        }
        page.table("ll", rows)?;
    }
    for (name, value) in &report.environment {
        page.line(format_args!("With {name}={value}"))?;
    }
    if report.results.is_empty() {
        return Ok(());
    }
    // With one side there are no bits to compare.
    let columns = if report.sides.len() > 1 { 5 } else { 4 };
    let rows = report.results.iter().map(|result| {
        let error = match result.error {
            Some(0.0) => "0".to_owned(),
            Some(error) => format!("{error:.1e}"),
            None => "not finite".to_owned(),
        };
        let bits = match result.same_bits {
            Some(true) => "same",
            Some(false) => "DIFFERENT",
            None => "not compared",
        };
        let bound = if result.within_bound { "within" } else { "BEYOND" };
        [result.mode.to_string(), result.case.clone(), error, bound.to_owned(), bits.to_owned()]
    });
    let rows = [["mode", "case", "error", "bound", "bits"].map(str::to_owned)].into_iter().chain(rows);
    page.line("")?;
    page.table("llrll", rows.map(|row| row[..columns].to_vec()))?;
    page.line("")
}
