//! Rebuilds packages and images from their changed members. Each is written to the output of the tree that it lies in.

use std::collections::HashMap;

use serde::Serialize;

use super::tree_job::TreeJob;
use crate::base::digest::Wanted;
use crate::base::error::Result;
use crate::containers::{
    Change, Changes, Contents, Fingerprint, Input, Labels, OpenContainer, RebuildTarget, Rebuilt, checksums_of,
};
use crate::gpu;
use crate::job::{Options, Remarks};
use crate::system::files::{Entry, Output, os};
use crate::system::workers::Workers;

/// The stored sizes of a job's packages and images. A pair has the size before and the size after.
#[derive(Default)]
pub struct ContainerSizes {
    pub wheels: Option<(u64, u64)>,
    /// Images, tarballs, and packages other than wheels.
    pub others: Option<(u64, u64)>,
    pub layers: Option<Layers>,
}

/// Counts the layers of the input's images. A layer that several images share counts once.
#[derive(Debug, Default, Serialize)]
pub struct Layers {
    pub total: u64,
    pub rewritten: u64,
}

pub struct Rebuilder<'a> {
    /// The sizes of the containers that have been written so far.
    pub sizes: ContainerSizes,
    contents: &'a Contents<'a>,
    /// Each input, with its output.
    outputs: &'a [(&'a Input, &'a Output<'a>)],
    /// One job for each part of the contents.
    jobs: &'a [TreeJob<'a>],
    by_parent: HashMap<Option<usize>, Vec<&'a OpenContainer>>,
    /// What has become of each container that has several hard links.
    by_inode: HashMap<os::Inode, Option<Fingerprint>>,
    options: &'a Options,
    workers: &'a Workers<'a>,
}

impl<'a> Rebuilder<'a> {
    pub fn new(
        contents: &'a Contents<'a>,
        outputs: &'a [(&'a Input, &'a Output<'a>)],
        jobs: &'a [TreeJob<'a>],
        options: &'a Options,
        workers: &'a Workers<'a>,
    ) -> Self {
        let mut by_parent = HashMap::<_, Vec<_>>::new();
        for container in &contents.containers {
            by_parent.entry(container.parent).or_default().push(container);
        }
        Self {
            contents,
            outputs,
            jobs,
            by_parent,
            by_inode: HashMap::new(),
            sizes: ContainerSizes::default(),
            options,
            workers,
        }
    }

    /// Writes the containers that lie in a part, or with `None` those that are inputs. Their members must have been staged.
    pub fn write_all_in(&mut self, part: Option<usize>, remarks: &mut Remarks) -> Result<Changes> {
        let mut changes = Changes::new();
        for container in self.by_parent.remove(&part).unwrap_or_default() {
            let written = self.write(container, remarks)?;
            let Some(entry) = &container.entry else { continue };
            self.by_inode.extend(entry.inode().map(|inode| (inode, written)));
            if let Some(fingerprint) = written {
                changes.insert(entry.name(), Change::Rewritten(fingerprint));
            }
        }
        Ok(changes)
    }

    /// Returns the new file's size and hashes, or `None` if the container stays as it is or is a directory.
    fn write(&mut self, container: &OpenContainer, remarks: &mut Remarks) -> Result<Option<Fingerprint>> {
        let parent = container.parent.map(|part| &self.jobs[part]);
        let (input, output) = self.outputs[self.contents.parts[container.parts.start].input];
        let (tree, output) = parent.map_or((&input.tree, output), |job| (&*job.part.tree, job.output));
        let entry = container.entry.as_ref();
        let inode = entry.and_then(Entry::inode);
        if let Some((entry, earlier)) = entry.zip(inode.and_then(|inode| self.by_inode.get(&inode).copied())) {
            match earlier {
                Some(_) => output.relink(entry)?,
                None => output.keep(entry, self.workers)?,
            }
            return Ok(earlier);
        }
        let replaced: Vec<_> =
            self.jobs[container.parts.clone()].iter().map(|job| job.output.replaced()).collect::<Result<_>>()?;
        let gpus = gpu::list(self.options.selection.gpus()).replace(' ', "");
        let labels = Labels { gpus: &gpus, tag: self.options.tag.as_ref().filter(|_| parent.is_none()) };
        let store = &self.contents.store;
        let rebuilt = container.rebuild(
            &replaced,
            RebuildTarget { output, entry },
            labels,
            self.options.level(),
            store,
            self.workers,
        )?;

        if !tree.holds_members {
            let sizes = if container.is_wheel { &mut self.sizes.wheels } else { &mut self.sizes.others };
            let (before, after) = sizes.get_or_insert_default();
            *before += container.size;
            *after += rebuilt.as_ref().map_or(container.size, |rebuilt| rebuilt.size);
        }
        if container.layer_count() > 0 {
            let layers = self.sizes.layers.get_or_insert_default();
            layers.total += container.layer_count();
            layers.rewritten += rebuilt.as_ref().map_or(0, |rebuilt| rebuilt.layers);
        }
        let Some(Rebuilt { file, size, warnings, notes, .. }) = rebuilt else {
            for entry in entry.map_or(&tree.entries[..], std::slice::from_ref) {
                output.keep(entry, self.workers)?;
            }
            return Ok(None);
        };
        warnings.into_iter().for_each(|warning| remarks.warn(&container.name, warning));
        remarks.notes.extend(notes.into_iter().map(|note| format!("{}: {note}", container.name)));
        let Some((file, entry)) = file.zip(entry) else { return Ok(None) };
        let stale = checksums_of(tree, entry);
        if !stale.is_empty() {
            let stale = gpu::list(stale);
            remarks.warn(
                &container.name,
                format!(
                    "it has changed, so its digest or signature in {stale} must be made again before you publish it"
                ),
            );
        }
        // If the container has hard links, other manifests may list it under those names.
        let wanted = parent.map(|job| if inode.is_some() { Wanted::ALL } else { job.manifests.wanted_for(entry) });
        let digests = file.digests(wanted.unwrap_or_default())?;
        file.finish_like(&tree.open(entry)?, &entry.metadata)?;
        Ok(Some(Fingerprint { size, digests }))
    }
}
