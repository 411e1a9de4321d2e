//! `kpack record`

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct RecordArguments {
    /// The directory to watch: the install that the program uses, such as a virtual environment or /opt/rocm
    root: PathBuf,
    /// The profile to write
    #[arg(short, long, value_name = "PROFILE")]
    output: PathBuf,
    /// Replace PROFILE if it exists
    #[arg(long)]
    force: bool,
    /// The program to run, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[cfg(not(target_os = "linux"))]
pub fn run(
    _: RecordArguments,
    _: &super::flags::Shared,
    _: &super::status::Status,
) -> anyhow::Result<std::process::ExitCode> {
    Err(crate::base::error::error!(Unsupported, "record works only on Linux; record there, and use the profile here")
        .into())
}

#[cfg(target_os = "linux")]
pub use linux::run;

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::path::Path;
    use std::process::{Command, ExitCode};

    use super::RecordArguments;
    use crate::Error;
    use crate::cli::flags::Shared;
    use crate::cli::status::Status;
    use crate::cli::text::{self, Page, count, percent, size};
    use crate::gpu::list;
    use crate::system::process;
    use crate::system::workers::Workers;
    use crate::workload::BinaryUse;
    use crate::workload::record::{Amount, LibraryUse, RecordReport, Recorded, record};

    pub fn run(arguments: RecordArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
        let RecordArguments { root, output, force, command: words } = arguments;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let workers = Workers::new(shared.jobs(), status)?;
        let recorded = record(&root, &output, force, &mut command, &workers)?;
        status.clear();
        let (ending, result) = match recorded {
            Recorded::Ran(ending, result) => (ending, result),
            Recorded::NotStarted(cause) => {
                // As a shell and `env` do.
                let code = if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                text::error(&Error::from(cause).within("cannot be run").in_file(Path::new(&words[0])));
                return Ok(ExitCode::from(code));
            }
        };
        match &result {
            // The command's status matters more than a closed pipe.
            Ok(report) => print(report, shared).unwrap_or_default(),
            Err(error) => {
                if !ending.success() {
                    text::warning(format_args!("the command failed, with {}", process::ending(ending)));
                }
                text::error(error);
                let what = if output.exists() { "is still the earlier profile" } else { "was not written" };
                text::note(format_args!("{} {what}", output.display()));
            }
        }
        Ok(if ending.success() && result.is_err() { ExitCode::FAILURE } else { process::end_like(ending) })
    }

    fn print(report: &RecordReport, shared: &Shared) -> io::Result<()> {
        report.warnings.iter().for_each(text::warning);
        if shared.json {
            text::json(report)?;
        } else if !shared.quiet {
            // Standard output is the command's.
            text::leave_stdout();
            print_table(report, shared.verbose)?;
        }
        if let Some(reason) = &report.incomplete {
            text::warning(format_args!(
                "{reason}, so {} may lack code. It is marked as incomplete, and --profile takes it only with --allow \
                 incomplete-profile",
                report.output
            ));
        }
        Ok(())
    }

    fn print_table(report: &RecordReport, verbose: bool) -> io::Result<()> {
        let mut page = Page::new();
        let place =
            if report.gpus.is_empty() { "without a GPU".to_owned() } else { format!("on {}", list(&report.gpus)) };
        page.line(format_args!("Recorded {place} into {}", report.output))?;
        if !report.libraries.is_empty() {
            print_device_code(&mut page, report, verbose)?;
        }
        if !report.host_binaries.is_empty() {
            print_host_binaries(&mut page, report)?;
        }
        page.finish()
    }

    fn print_host_binaries(page: &mut Page, report: &RecordReport) -> io::Result<()> {
        let row = |(usage, amount): (&BinaryUse, &Amount)| {
            let what = match usage {
                BinaryUse::Used => "used",
                BinaryUse::Unwatched => "will be kept, because their calls could not be watched",
                BinaryUse::DataImported => "never called, but will be kept, because programs can read their data",
                BinaryUse::Loaded => "loaded, but never called",
                BinaryUse::Unopened => "never opened",
            };
            vec![size(amount.bytes), count(amount.count, "file"), what.to_owned()]
        };
        page.line("Host binaries of 1 MB or more:")?;
        page.table("rrl", report.host_binaries.iter().rev().map(row))?;
        if report.host_binaries.keys().any(|&usage| usage <= BinaryUse::Loaded) {
            page.line(format_args!(
                "To remove the unused ones, except for compilers and the system's files, give `kpack slim` these flags: --profile {} --drop-unused{}",
 report.output, if report.gpus.is_empty() { " --allow no-gpu-profile" } else { "" }
            ))?;
        }
        Ok(())
    }

    fn print_device_code(page: &mut Page, report: &RecordReport, verbose: bool) -> io::Result<()> {
        let (shown, unused): (Vec<_>, Vec<_>) =
            report.libraries.iter().partition(|library| verbose || library.used.count > 0);
        let mut rows: Vec<_> = shown.into_iter().map(row).collect();
        if !unused.is_empty() {
            let bytes = unused.iter().map(|library| library.total.bytes).sum();
            let which = format!("{}; -v lists them", count(unused.len(), "unused library"));
            rows.push(vec![size(0), "of".to_owned(), size(bytes), String::new(), which]);
        }
        page.table("rlrrl", rows)?;
        let sum = |share: fn(&LibraryUse) -> Amount| report.libraries.iter().map(|library| share(library).bytes).sum();
        let used = sum(|library| library.used);
        let total = sum(|library| library.total);
        page.line(format_args!("Used:      {} of {} ({})", size(used), size(total), percent(used, total)))?;
        if let kept @ 1.. = sum(|library| library.kept_unused) {
            page.line(format_args!(
                "Also kept: {} of unused database files, which their libraries expect to find",
                size(kept)
            ))?;
        }
        if report.other_code_objects > 0 {
            page.line(format_args!(
                "Also:      {} came from outside the root: from HIP itself, a compiler or another library",
                count(report.other_code_objects, "code object")
            ))?;
        }
        Ok(())
    }

    fn row(library: &LibraryUse) -> Vec<String> {
        let LibraryUse { path, counts_files, used, total, .. } = library;
        let noun = if *counts_files { "file" } else { "code object" };
        let counts = format!("{} of {}", used.count, count(total.count, noun));
        let name = if *counts_files && path.is_empty() { "." } else { path };
        vec![size(used.bytes), "of".to_owned(), size(total.bytes), counts, name.to_owned()]
    }
}
