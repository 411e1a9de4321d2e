//! Writes the trees of one job: first their files, then the further names of those, and last what lists them. With dry
//! outputs, that is the forecast.

use std::collections::HashMap;

use super::bookkeeping::{self, Bookkeeper};
use super::compress::Estimates;
use super::files::FileWriter;
use super::tree_job::TreeJob;
use crate::base::digest::Wanted;
use crate::base::error::Result;
use crate::containers::{Changes, Part};
use crate::ops::keep::{Decisions, FileAction, FileDecision};
use crate::ops::summary::Summary;
use crate::system::files::{Entry, Output};
use crate::system::workers::Workers;

/// Plans the files of these parts as `slim` would. Returns whether the sizes of some compressed bundles are estimates.
pub fn forecast(keep: &mut Decisions<'_>, parts: &[Part<'_>], workers: &Workers<'_>) -> Result<bool> {
    let outputs: Vec<_> = parts.iter().map(|part| Output::dry(&part.tree)).collect();
    let mut jobs = Vec::new();
    for (part, output) in parts.iter().zip(&outputs) {
        // A manifest that cannot be read stops `slim`, but says nothing about device code.
        jobs.push(TreeJob { part, output, manifests: part.manifests().unwrap_or_default() });
    }
    let estimates = Estimates::sample(&keep.files, keep.options, workers)?;
    write(keep, &jobs, estimates.as_ref(), &|_, _| Ok(Changes::new()), &mut Summary::default(), workers)?;
    Ok(estimates.is_some())
}

/// Rebuilds the containers that lie in the tree of the job at a position, and gives the changes to their files.
pub type RebuildInside<'a> = &'a dyn Fn(usize, &mut Summary) -> Result<Changes>;

/// Settles every fate. `keep` has the files of the jobs' trees, in their order.
pub fn write(
    keep: &mut Decisions<'_>,
    jobs: &[TreeJob<'_>],
    estimates: Option<&Estimates>,
    rebuild_inside: RebuildInside<'_>,
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<()> {
    let options = keep.options;
    // A manifest may list a file under another name than the one that it is written by.
    let mut wanted_by_inode = HashMap::<_, Wanted>::new();
    for TreeJob { part, manifests, .. } in jobs {
        for entry in part.tree.entries.iter().filter(|entry| entry.has_content()) {
            if let Some(inode) = entry.inode() {
                wanted_by_inode.entry(inode).or_default().add(manifests.wanted_for(entry));
            }
        }
    }
    for (job, decisions) in by_tree(jobs, &mut keep.files) {
        let wanted_for = |entry: &Entry| match entry.inode().and_then(|inode| wanted_by_inode.get(&inode)) {
            Some(wanted) => *wanted,
            None => job.manifests.wanted_for(entry),
        };
        let now = decisions
            .iter_mut()
            .filter(|decision| !matches!(decision.fate, FileAction::ToLink) && !bookkeeping::concerns(decision));
        FileWriter { options, output: job.output, wanted_for: &wanted_for }.write(now.collect(), estimates, workers)?;
    }

    let job_of: Vec<_> = jobs.iter().flat_map(|job| job.part.tree.entries.iter().map(move |_| job)).collect();
    write_links(keep, |position| job_of[position].output, workers)?;

    // A manifest may list a container, so the innermost come first.
    let mut trees: Vec<_> = by_tree(jobs, &mut keep.files).enumerate().collect();
    trees.sort_by_key(|(_, (job, _))| std::cmp::Reverse(job.part.depth));
    for (position, (job, decisions)) in trees {
        let changes = rebuild_inside(position, summary)?;
        keep.added_bytes += Bookkeeper::new(job, options, decisions, changes, summary).write(workers)?;
    }
    Ok(())
}

/// Writes only the files that have something to lose, and their further names. No manifest is kept true.
pub fn rewrite_files(keep: &mut Decisions<'_>, output: &Output<'_>, workers: &Workers<'_>) -> Result<()> {
    let planned = keep
        .files
        .iter_mut()
        .filter(|decision| matches!(decision.fate, FileAction::ToPlan | FileAction::LeftAlone(_)))
        .collect();
    FileWriter { options: keep.options, output, wanted_for: &|_| Wanted::NONE }.write(planned, None, workers)?;
    write_links(keep, |_| output, workers)
}

/// `output_of` gives the output for the file at a position.
fn write_links<'a>(
    keep: &mut Decisions<'_>,
    output_of: impl Fn(usize) -> &'a Output<'a>,
    workers: &Workers<'_>,
) -> Result<()> {
    for position in keep.settle_links() {
        let FileDecision { file, fate, .. } = &keep.files[position];
        match fate {
            FileAction::Linked(_) => output_of(position).relink(file.entry)?,
            _ => output_of(position).keep(file.entry, workers)?,
        }
    }
    Ok(())
}

fn by_tree<'a, 'j, 'd>(
    jobs: &'a [TreeJob<'j>],
    mut rest: &'a mut [FileDecision<'d>],
) -> impl Iterator<Item = (&'a TreeJob<'j>, &'a mut [FileDecision<'d>])> {
    jobs.iter()
        .map(move |job| (job, rest.split_off_mut(..job.part.tree.entries.len()).expect("each entry has its decision")))
}
