//! `kpack extract`

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Arch, Nesting, Shared};
use super::status::Status;
use super::text::{self, Page, count, size};
use crate::commands::extract::{ExtractOptions, Extraction, extract};
use crate::system::workers::Workers;

#[derive(clap::Args)]
#[command(mut_arg("arch", |arch| arch.help("Write only the code that these GPUs can load: names such as sm_89 or gfx1100, or native")))]
pub struct ExtractArguments {
    /// A binary, a file of GPU code, a directory, a package or an image; - for stdin
    path: PathBuf,
    /// A new or empty directory for the files
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    nesting: Nesting,
    /// Also write the device code that libraries keep among their own data
    #[arg(long)]
    deep: bool,
    /// Write only the code of one unit, such as lib/libx.so#2. Without a number, #0 is meant
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Replace DIR if it exists
    #[arg(long)]
    force: bool,
    /// List the files, but write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: ExtractArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let ExtractArguments { path, output, arch, nesting, deep, key, force, dry_run } = arguments;
    let options =
        ExtractOptions { output, selection: arch.selection()?, key, nested: nesting.nested, deep, force, dry_run };
    let Extraction { files, warnings, unopened } = extract(&path, &options, &Workers::new(shared.jobs(), status)?)?;
    status.clear();
    warnings.iter().for_each(text::warning);
    if shared.json {
        text::json(
            &serde_json::json!({ "output": options.output.to_string_lossy(), "dry_run": dry_run, "files": files }),
        )?;
    } else if !shared.quiet {
        let mut page = Page::new();
        let verb = if dry_run { "Would write" } else { "Wrote" };
        let total = size(files.iter().map(|file| file.size).sum());
        page.line(format_args!(
            "{verb} {} ({total}) to {}",
            count(files.len(), "code object"),
            options.output.display()
        ))?;
        if shared.verbose || dry_run || files.len() <= 10 {
            page.table("lr", files.iter().map(|file| vec![file.path.clone(), size(file.size)]))?;
        }
        page.finish()?;
    }
    unopened.note().into_iter().filter(|_| !shared.quiet).for_each(text::note);
    Ok(ExitCode::SUCCESS)
}
