//! The part of `split-wheel` that is `pack`: its markers, and where its archives go.

use std::collections::HashMap;
use std::path::Path;

use super::options::WheelSplitOptions;
use crate::base::error::{Result, error};
use crate::containers::ReadOptions;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::formats::kpack::marker::Marker;
use crate::formats::kpack::{archive::EXTENSION, marker::PLACEHOLDER};
use crate::gpu::database::Database;
use crate::gpu::{Target, Vendor};
use crate::ops::new_archive::ArchiveLabel;
use crate::ops::pack::{self, PackFile, Packer};
use crate::ops::summary::Summary;
use crate::scan;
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
    let job = &options.job;
    let scope = ReadOptions {
        database_of: &|name| options.owner(name).map(Database::of_owner),
        below: Some(Path::new(root)),
        ..ReadOptions::BINARIES
    };
    let scanned = scan::scan(tree, scope, workers)?;
    let mut keep = pack::decide_to_split(&scanned, job)?;
    if scanned.iter().all(|file| file.content.hip_section().is_none()) {
        if scanned.iter().any(|file| file.content.has_code_of(Vendor::Nvidia)) {
            let only_cuda = error!(NoMatch, "it has only CUDA code under {root}, and CUDA loads no code from archives");
            return Err(only_cuda.with_hint("`kpack slim WHEEL --arch GPU` makes a smaller wheel for one GPU"));
        }
        return Err(error!(NoMatch, "it has no fat binary under {root}"));
    }
    let group = package.to_ascii_lowercase().replace('-', "_");
    let marker = |entry: &Entry| {
        Marker::for_binary(
            &slashed(entry.path.strip_prefix(root).unwrap_or(&entry.path)),
            &format!("{group}_{PLACEHOLDER}{EXTENSION}"),
        )
    };
    let files = pack::plan_hosts(&mut keep, marker, workers)?;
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
    let output = Output::empty(tree, &Destination::New(packed.to_owned()), false, false)?;
    let write = |file: &PackFile<'_>, workers: &Workers<'_>| {
        if let Some(plan) = file.plan()? {
            output.rewrite(file.entry, &plan, workers)?;
        }
        Ok(0)
    };
    let packer = Packer { options: job, output: &output, archive_of: &archive_of, required: None };
    packer.write(&items, &Vec::from_iter(&files), write, summary, workers)?;
    output.publish(workers)?;
    let targets = items.iter().flat_map(|(_, item)| [&item.target].into_iter().chain(&item.aliases));
    Ok(targets.map(|target| (archive_of(target).path, target.clone())).collect())
}
