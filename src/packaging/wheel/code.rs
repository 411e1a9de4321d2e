//! The part of `split-wheel` that is `pack`: its markers, and where its archives go.

use std::collections::HashMap;
use std::path::Path;

use super::options::WheelSplitOptions;
use crate::base::error::{Result, error};
use crate::commands::pack::{self, PackFile, Packer};
use crate::commands::{AnalysisRequest, analyze};
use crate::containers::{Part, ReadOptions};
use crate::decide::{Decisions, Method};
use crate::formats::kpack::archive::EXTENSION;
use crate::formats::kpack::marker::{ARCHIVE_DIRECTORY, Marker, PLACEHOLDER};
use crate::gpu::database::Database;
use crate::gpu::{Target, Vendor};
use crate::report::Summary;
use crate::rewrite::ArchiveLabel;
use crate::system::files::{Destination, Entry, Output, Tree, slashed};
use crate::system::workers::Workers;

/// Writes the packed binaries and their archives below `packed`. Returns each archive's path, and one of its targets.
pub fn pack_code(
    tree: &Tree,
    package: &str,
    packed: &Path,
    options: &WheelSplitOptions,
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<HashMap<String, Target>> {
    let root = options.root();
    let read = ReadOptions {
        database_of: &|name| options.owner(name).map(Database::of_owner),
        below: Some(Path::new(root)),
        ..ReadOptions::BINARIES
    };
    let request = AnalysisRequest::to_write(Method::Split, &options.job, read, &tree.path);
    let output = Output::empty(tree, &Destination::New(packed.to_owned()), false, false)?;
    let archives = analyze(&[Part::loose(tree)], request, workers, |analysis| {
        write_code(analysis.decisions, package, &output, options, summary, workers)
    })?;
    output.publish(workers)?;
    Ok(archives)
}

fn write_code(
    decisions: &Decisions<'_>,
    package: &str,
    output: &Output<'_>,
    options: &WheelSplitOptions,
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<HashMap<String, Target>> {
    let root = options.root();
    let job = &options.job;
    if decisions.scanned_files().all(|file| file.content.hip_section().is_none()) {
        if decisions.scanned_files().any(|file| file.content.has_code_of(Vendor::Nvidia)) {
            let only_cuda = error!(NoMatch, "it has only CUDA code under {root}, and CUDA loads no code from archives");
            return Err(only_cuda.with_hint("`kpack slim WHEEL --arch GPU` makes a smaller wheel for one GPU"));
        }
        return Err(error!(NoMatch, "it has no fat binary under {root}").with_hint(
            "`kpack inspect WHEEL` lists the files with device code; give their top directory to --overlay-root",
        ));
    }
    let group = package.to_ascii_lowercase().replace('-', "_");
    let marker = |entry: &Entry| {
        Marker::for_binary(
            &slashed(entry.path.strip_prefix(root).unwrap_or(&entry.path)),
            &format!("{group}_{PLACEHOLDER}{EXTENSION}"),
        )
    };
    let planned = pack::plan_hosts(decisions, marker, workers)?;
    let files = planned.files();
    pack::account(&Vec::from_iter(&files), job, summary);

    let items = pack::items_to_split(&files, options.old_loaders, summary)?;
    let archive_of = |target: &Target| {
        let family = if options.old_loaders { target.processor.clone() } else { target.to_string() };
        ArchiveLabel {
            path: format!("{root}/{ARCHIVE_DIRECTORY}/{group}_{family}{EXTENSION}"),
            group: group.clone(),
            family,
            listed: Vec::new(),
        }
    };
    let write = |file: &PackFile<'_>, workers: &Workers<'_>| {
        if let Some(plan) = file.plan()? {
            output.rewrite(file.entry, &plan, workers)?;
        }
        Ok(0)
    };
    let packer = Packer { options: job, output, archive_of: &archive_of, required: None };
    packer.write(&items, &Vec::from_iter(&files), write, summary, workers)?;
    let targets = items.iter().flat_map(|(_, item)| [&item.target].into_iter().chain(&item.aliases));
    Ok(targets.map(|target| (archive_of(target).path, target.clone())).collect())
}
