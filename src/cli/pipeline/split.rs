//! `kpack split`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args};

use super::flags::{Archiving, SPLIT, Splitting};
use crate::base::error::{ErrorKind, Result, error};
use crate::cli::flags::Shared;
use crate::cli::status::Status;
use crate::cli::summary::report;
use crate::cli::text::{self, Page};
use crate::containers::artifact::{GENERIC, MANIFEST};
use crate::gpu::{Selection, database, list};
use crate::packaging::artifact::{self, ArtifactSplitOptions};
use crate::report::Summary;
use crate::system::files;
use crate::system::workers::Workers;

#[derive(Args)]
#[command(group = ArgGroup::new("input").required(true))]
pub struct SplitArguments {
    /// The artifact to split: a directory with an artifact_manifest.txt
    #[arg(long, value_name = "DIR", group = "input")]
    artifact_dir: Option<PathBuf>,
    /// Split each artifact in this directory
    #[arg(long, value_name = "DIR", group = "input")]
    batch_artifact_parent_dir: Option<PathBuf>,
    /// With --artifact-dir, the start of each output's name, such as blas_lib
    #[arg(long, value_name = "NAME")]
    artifact_prefix: Option<String>,
    /// Kernel databases to move into their GPUs' artifacts
    #[arg(long, value_name = "DATABASE", num_args = 0.., value_parser = PossibleValuesParser::new(database::handlers()))]
    split_databases: Vec<String>,
    /// Keep only what these GPUs can load
    #[arg(long, visible_alias = "arch", value_name = "GPU", num_args = 0..)]
    gpu_targets: Vec<String>,
    #[command(flatten)]
    archiving: Archiving,
    #[command(flatten)]
    splitting: Splitting,
}

pub fn run(arguments: SplitArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let SplitArguments {
        artifact_dir,
        batch_artifact_parent_dir,
        artifact_prefix,
        split_databases,
        gpu_targets,
        archiving,
        splitting,
    } = arguments;
    let selection = if gpu_targets.is_empty() {
        Selection::default()
    } else {
        Selection::parse(&gpu_targets.join(","))?.amd()?.without_features()
    };
    let job = splitting.job(selection);
    let options = ArtifactSplitOptions {
        output: splitting.output_dir,
        handlers: split_databases,
        old_loaders: splitting.old_loaders,
        job,
    };
    let workers = Workers::new(shared.jobs(), status)?;
    let splitter = Splitter { options, archiving, workers };
    match (artifact_dir, artifact_prefix, batch_artifact_parent_dir) {
        (Some(input), Some(name), _) => report(&splitter.split(&input, &name)?, SPLIT, shared, status),
        (_, None, Some(parent)) => split_batch(&splitter, &parent, shared, status),
        // AMD's tool gives these two mistakes status 1.
        (Some(_), None, _) => Err(error!(Refused, "--artifact-dir needs --artifact-prefix").into()),
        _ => Err(error!(Refused, "--artifact-prefix does not go with --batch-artifact-parent-dir").into()),
    }
}

struct Splitter<'a> {
    options: ArtifactSplitOptions,
    archiving: Archiving,
    workers: Workers<'a>,
}

impl Splitter<'_> {
    /// Splits one artifact, and writes the tarballs of the results. `name` starts the name of each result.
    fn split(&self, input: &Path, name: &str) -> Result<Summary> {
        let summary = artifact::split(input, name, &self.options, &self.workers)?;
        let mut written = Vec::new();
        for output in &summary.outputs {
            let target = &output[name.len() + 1..];
            let targets = if target == GENERIC { Vec::new() } else { vec![target.to_owned()] };
            written.push((output.clone(), targets));
        }
        self.archiving.publish(&self.options.output, &written, &self.workers)?;
        Ok(summary)
    }
}

/// Splits each artifact in `parent`, and goes on after one that fails.
fn split_batch(splitter: &Splitter<'_>, parent: &Path, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let mut done = Vec::new();
    let mut failed = Vec::new();
    let mut skipped = Vec::new();
    for name in subdirectories(parent)? {
        let input = parent.join(&name);
        let component = match name.rsplit_once('_') {
            Some((component, target)) if target != GENERIC && input.join(MANIFEST).exists() => component,
            _ => {
                skipped.push(name);
                continue;
            }
        };
        match splitter.split(&input, component) {
            Ok(summary) => {
                if !shared.json {
                    report(&summary, SPLIT, shared, status)?;
                }
                done.push(summary);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error.into()),
            Err(error) => {
                status.clear();
                text::error(&error);
                failed.push(name);
            }
        }
    }
    if shared.json {
        text::json(&serde_json::json!({ "split": done, "skipped": skipped, "failed": failed }))?;
    } else if !shared.quiet {
        let mut page = Page::new();
        page.line(format_args!(
            "Artifacts: {} split, skipped {}, failed {}",
            done.len(),
            count_and_list(&skipped),
            count_and_list(&failed)
        ))?;
        page.finish()?;
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Gives "0", or "2 (a, b)".
fn count_and_list(names: &[String]) -> String {
    if names.is_empty() { "0".to_owned() } else { format!("{} ({})", names.len(), list(names)) }
}

fn subdirectories(parent: &Path) -> Result<Vec<String>> {
    let names: Vec<_> =
        files::children(parent)?.iter().filter(|path| path.is_dir()).map(|path| files::name_of(path)).collect();
    if names.is_empty() {
        return Err(error!(NoMatch, "it holds no artifact").in_file(parent));
    }
    Ok(names)
}
