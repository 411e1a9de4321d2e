//! `kpack split`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args};

use super::{Archiving, SPLIT, Splitting};
use crate::base::error::{ErrorKind, Result, error};
use crate::cli::flags::Shared;
use crate::cli::job::report;
use crate::cli::status::Status;
use crate::cli::text;
use crate::cli::text::Page;
use crate::gpu::{Selection, database, list};
use crate::ops::job::Summary;
use crate::packaging::artifact;
use crate::packaging::artifact::{GENERIC, MANIFEST};
use crate::system::files;
use crate::system::workers::Workers;

#[derive(Args)]
#[command(group = ArgGroup::new("input").required(true))]
pub struct Arguments {
    /// The artifact to split: a directory with an artifact_manifest.txt
    #[arg(long, value_name = "DIR", group = "input")]
    artifact_dir: Option<PathBuf>,
    /// Split each artifact in this directory
    #[arg(long, value_name = "DIR", group = "input")]
    batch_artifact_parent_dir: Option<PathBuf>,
    /// With --artifact-dir, starts the name of each output: blas_lib
    #[arg(long, value_name = "P")]
    artifact_prefix: Option<String>,
    /// Kernel databases to move into their GPUs' artifacts
    #[arg(long, value_name = "H", num_args = 0.., value_parser = PossibleValuesParser::new(database::handlers()))]
    split_databases: Vec<String>,
    /// Keep only what these GPUs can load
    #[arg(long, visible_alias = "arch", value_name = "T", num_args = 0..)]
    gpu_targets: Vec<String>,
    #[command(flatten)]
    archiving: Archiving,
    #[command(flatten)]
    splitting: Splitting,
}

pub fn run(arguments: Arguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let Arguments {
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
    let options = artifact::SplitOptions {
        output: splitting.output_dir,
        handlers: split_databases,
        old_loaders: splitting.old_loaders,
        job,
    };
    let workers = Workers::new(shared.jobs(), status)?;
    status.catch_signals()?;
    let split = |input: &Path, name: &str| {
        let summary = artifact::split(input, name, &options, &workers)?;
        let targets = |output: &str| {
            Some(&output[name.len() + 1..]).filter(|key| *key != GENERIC).map(str::to_owned).into_iter().collect()
        };
        archiving
            .publish(
                &options.output,
                summary.outputs.iter().map(|output| (output.clone(), targets(output))).collect(),
                &workers,
            )
            .map(|()| summary)
    };
    // AMD's tool gives these two mistakes status 1.
    let parent = match (artifact_dir, artifact_prefix, batch_artifact_parent_dir) {
        (Some(input), Some(name), _) => {
            return report(&split(&input, &name)?, SPLIT, shared, status);
        }
        (_, None, Some(parent)) => parent,
        (Some(_), None, _) => return Err(error!(Refused, "--artifact-dir needs --artifact-prefix").into()),
        _ => return Err(error!(Refused, "--artifact-prefix does not go with --batch-artifact-parent-dir").into()),
    };

    let mut done = Vec::<Summary>::new();
    let mut failed = Vec::new();
    let mut skipped = Vec::new();
    for name in subdirectories(&parent)? {
        let input = parent.join(&name);
        let Some((prefix, _)) =
            name.rsplit_once('_').filter(|(_, target)| *target != GENERIC && input.join(MANIFEST).exists())
        else {
            skipped.push(name);
            continue;
        };
        match split(&input, prefix) {
            Ok(summary) if shared.json => done.push(summary),
            Ok(summary) => done.push(report(&summary, SPLIT, shared, status).map(|_| summary)?),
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
        let named = |names: &[String]| {
            if names.is_empty() { "0".to_owned() } else { format!("{} ({})", names.len(), list(names)) }
        };
        let mut page = Page::new();
        page.line(format_args!(
            "Artifacts: {} split, skipped {}, failed {}",
            done.len(),
            named(&skipped),
            named(&failed)
        ))?;
        page.finish()?;
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn subdirectories(parent: &Path) -> Result<Vec<String>> {
    let names: Vec<_> =
        files::children(parent)?.iter().filter(|path| path.is_dir()).map(|path| files::name_of(path)).collect();
    if names.is_empty() { Err(error!(NoMatch, "it holds no artifact").in_file(parent)) } else { Ok(names) }
}
