//! The part of `split-wheel` that is `pack`: its markers, and where its archives go.

use std::collections::HashMap;
use std::path::Path;

use super::split::SplitOptions;
use crate::base::error::{Result, ensure};
use crate::formats::content;
use crate::formats::content::Content;
use crate::formats::kpack::archive::EXTENSION;
use crate::formats::kpack::marker::{ARCHIVE_DIRECTORY, Marker, PLACEHOLDER};
use crate::gpu::Target;
use crate::ops::job::Summary;
use crate::ops::pack::{File, Packer, Place};
use crate::ops::{job, pack};
use crate::system::files::{Destination, Entry, Output, Tree, slashed};
use crate::system::workers::Workers;

/// Writes the packed binaries and their archives below `packed`. Returns each archive's path, and one of its targets.
pub fn pack_code(
    tree: &Tree,
    package: &str,
    packed: &Path,
    options: &SplitOptions,
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<HashMap<String, Target>> {
    let root = options.root();
    let wanted = |entry: &Entry, start: &[u8]| {
        content::may_be_binary(start) && entry.path.starts_with(root) && options.owner(&entry.name()).is_none()
    };
    let contents = job::survey(tree, &wanted, workers, |entry| summary.kept_cuda(entry))?;
    let job = &options.job;
    pack::check_splittable(tree, &contents, &job.selection)?;
    ensure!(
        contents.iter().any(|(_, content)| matches!(content, Content::Fat(_))),
        NoMatch,
        "it has no fat binary under {root}"
    );
    let group = package.to_ascii_lowercase().replace('-', "_");
    let marker = |entry: &Entry| {
        Marker::for_binary(
            &slashed(entry.path.strip_prefix(root).unwrap_or(&entry.path)),
            &format!("{group}_{PLACEHOLDER}{EXTENSION}"),
        )
    };
    let files = pack::choose(tree, &contents, |_| false, marker, &job.selection, workers)?;
    pack::account(tree, &Vec::from_iter(&files), job, summary)?;

    let filings = pack::filings_to_split(&files, job, options.old_loaders, summary)?;
    let place = |target: &Target| {
        let family = if options.old_loaders { target.processor.clone() } else { target.to_string() };
        Place {
            path: format!("{root}/{ARCHIVE_DIRECTORY}/{group}_{family}{EXTENSION}"),
            group: group.clone(),
            family,
            listed: Vec::new(),
        }
    };
    let output = Output::empty(tree, &Destination::New(packed.to_owned()), false, false)?;
    let write =
        |file: &File<'_>| file.plan(tree)?.map_or(Ok(0), |plan| output.rewrite(file.entry, &plan, workers).map(|()| 0));

    let packer = Packer { tree, options: job, output: &output, workers, place: &place, required: None };
    packer.write(&filings, &Vec::from_iter(&files), write, summary)?;
    output.publish(workers)?;
    let targets = filings.iter().flat_map(|(_, filing)| [&filing.target].into_iter().chain(&filing.aliases));
    Ok(targets.map(|target| (place(target).path, target.clone())).collect())
}
