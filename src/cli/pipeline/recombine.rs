//! `kpack recombine`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::flags::Archiving;
use crate::base::error::error;
use crate::cli::flags::Shared;
use crate::cli::status::Status;
use crate::cli::text;
use crate::cli::text::{Page, count, size};
use crate::gpu::list;
use crate::packaging::artifact;
use crate::packaging::artifact::{Config, RecombineOptions, Recombined};
use crate::system::workers::Workers;

#[derive(Args)]
pub struct RecombineArguments {
    /// The directory that holds one directory of split artifacts for each shard
    #[arg(long, value_name = "DIR")]
    input_shards_dir: PathBuf,
    /// A JSON file that names the primary shard and the groups of GPUs
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where the artifacts go
    #[arg(long, short, value_name = "DIR")]
    output_dir: PathBuf,
    /// Recombine only this component, such as blas_lib
    #[arg(long, value_name = "NAME")]
    component: Option<String>,
    /// Replace generic artifacts that the output already has
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    archiving: Archiving,
    /// Show what would happen, but write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: RecombineArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let RecombineArguments { input_shards_dir, config, output_dir, component, force, archiving, dry_run } = arguments;
    let config = Config::read(&config)?;
    let options = RecombineOptions { output: output_dir, component, force, dry_run };
    let workers = Workers::new(shared.jobs(), status)?;
    let result = artifact::recombine(&input_shards_dir, &config, &options, &workers)?;
    let written: Vec<_> =
        result.artifacts.iter().map(|artifact| (artifact.name.clone(), artifact.architectures.clone())).collect();
    archiving.publish(&options.output, &written, &workers)?;
    status.clear();
    for warning in &result.warnings {
        text::warning(warning);
    }
    for failure in &result.failures {
        text::error(&error!(Refused, "{failure}"));
    }
    let printed = if shared.json { text::json(&result) } else { print_recombined(&result, &options, shared) };
    // A failed artifact decides the status, even if the reader of our output has gone.
    if !result.failures.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn print_recombined(result: &Recombined, options: &RecombineOptions, shared: &Shared) -> std::io::Result<()> {
    if shared.quiet {
        return Ok(());
    }
    let mut page = Page::new();
    let verb = if options.dry_run { "Would write" } else { "Wrote" };
    page.line(format_args!(
        "{verb} {} to {}; {} failed",
        count(result.artifacts.len(), "artifact"),
        options.output.display(),
        result.failures.len()
    ))?;
    let mut rows = Vec::new();
    for artifact in &result.artifacts {
        let files = count(artifact.files.len(), "file");
        let sources = format!("from {}", list(&artifact.sources));
        rows.push(vec![artifact.name.clone(), size(artifact.size), files, sources]);
    }
    page.table("lrrl", rows)?;
    if shared.verbose {
        for artifact in &result.artifacts {
            for file in &artifact.files {
                page.line(format_args!("{}/{file}", artifact.name))?;
            }
        }
    }
    page.finish()
}
