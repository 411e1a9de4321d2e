//! `slim`: drops other GPUs' code, and leaves ordinary fat binaries that any HIP runtime loads.

mod archives;
mod bundles;

use std::collections::BTreeSet;
use std::path::Path;

use bundles::Slimmed;
pub use bundles::plan_file;

use crate::base::error::{Error, ErrorKind, InFile, Result, ensure};
use crate::containers::changes::{Change, Changes, Fingerprint};
use crate::containers::record::{self, Installed};
use crate::formats::bundle::Bundle;
use crate::formats::content;
use crate::formats::content::{Content, Fat};
use crate::gpu::{Selection, Target, Vendor};
use crate::ops::job::{ArchiveSummary, Claim, Databases, Options, Summary};
use crate::ops::scan::Scanned;
use crate::ops::{job, scan};
use crate::runtime::loader::Loader;
use crate::system::files::{Destination, Entry, Output, Tree};
use crate::system::workers::Workers;

/// What became of a file.
enum Outcome {
    Kept,
    Refused(Error),
    Removed,
    /// With its digest if a `RECORD` wants that.
    Rewritten {
        size: u64,
        digest: Option<crate::base::digest::Sha256Sum>,
        debug_removed: u64,
    },
    Archive {
        archive: ArchiveSummary,
        debug_removed: u64,
    },
}

struct File<'a> {
    entry: &'a Entry,
    content: Content,
    /// Empty unless an NVIDIA GPU is named.
    cuda: Vec<Fat>,
}

impl<'a> File<'a> {
    fn new(Scanned { entry, content, cuda }: Scanned<'a>, selection: &Selection) -> Result<Self> {
        match if selection.names_vendor(Vendor::Nvidia) { cuda } else { Ok(Vec::new()) } {
            Err(reason) if reason.kind() == ErrorKind::Refused => {
                Ok(Self { entry, content: Content::Opaque(reason), cuda: Vec::new() })
            }
            cuda => Ok(Self { entry, content: content?, cuda: cuda? }),
        }
    }

    fn sections(&self) -> Vec<&Fat> {
        if let Content::Fat(fat) = &self.content { Some(&**fat) } else { None }.into_iter().chain(&self.cuda).collect()
    }

    /// Those of a vendor that is named. With no GPU named, the job is only to strip AMD's.
    fn bundles(&self, selection: &Selection) -> Vec<&Bundle> {
        let all = self.content.bundles().iter().chain(self.cuda.iter().flat_map(|fat| &fat.bundles));
        all.filter(|bundle| {
            if bundle.vendor == Vendor::Nvidia {
                selection.names_vendor(Vendor::Nvidia)
            } else {
                selection.covers(Vendor::Amd)
            }
        })
        .collect()
    }
}

struct Slimmer<'a> {
    tree: &'a Tree,
    options: &'a Options,
    output: &'a Output<'a>,
    workers: &'a Workers<'a>,
    databases: Databases,
    installed: Installed,
    loader: Loader,
}

/// A tree of one file goes to a file, or into a directory that exists, when the caller names a place.
pub fn start<'a>(tree: &'a Tree, options: &Options) -> Result<(Output<'a>, Summary)> {
    let Some(Destination::New(path)) = options.destination.as_ref().filter(|_| !tree.is_directory()) else {
        return options.start(tree, "-slim");
    };
    let is_directory = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let path = if is_directory { path.join(tree.name()) } else { path.clone() };
    Ok((Output::file(tree, &path, options.force, options.dry_run)?, Summary::new(tree, &path, options)))
}

pub fn slim(input: &Path, options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    let has_work = !options.selection.is_everything() || options.strip_device_debug;
    ensure!(has_work, InvalidArgument, "slim needs the GPUs to keep: name them with --arch");
    let tree = Tree::read_for(input, options.destination.as_ref())?;
    let (output, mut summary) = start(&tree, options)?;
    let databases =
        if options.selection.is_everything() { Databases::all_kept(&tree) } else { Databases::of(&tree, options) };
    let installed = Installed::read(&tree)?;
    let wanted = |entry: &Entry, start: &[u8]| content::may_be_known(start) && databases.claim(entry).is_none();
    let scanned = scan::scan(&tree, &wanted, workers)?;
    let loader = Loader::default();
    let present = present(&tree, &scanned, &loader)?;
    let files = scanned.into_iter().map(|file| File::new(file, &options.selection)).collect::<Result<Vec<_>>>()?;
    let slimmer = Slimmer { tree: &tree, options, output: &output, workers, databases, installed, loader };
    slimmer.check(&files, &present, &mut summary).in_file(input)?;

    // Bundles are compressed again in order and under the memory budget. Everything else only moves bytes.
    let is_slow = |file: &&File<'_>| bundles::to_compress(file, options).next().is_some();
    let (slow, quick): (Vec<_>, Vec<_>) =
        files.iter().filter(|file| !slimmer.installed.is_record(file.entry)).partition(is_slow);

    workers.expect(tree.size());
    let (quick_outcomes, slow_outcomes) = workers.beside(
        |workers| workers.map_largest_first(&quick, |file| file.entry.size(), |file| slimmer.file(file, Vec::new())),
        |workers| bundles::compress_again(&tree, &slow, options, workers, |file, new| slimmer.file(file, new)),
    )?;

    let mut outcomes: Vec<_> =
        quick.into_iter().zip(quick_outcomes).chain(slow.into_iter().zip(slow_outcomes)).collect();
    outcomes.sort_by_key(|(file, _)| &file.entry.path);
    let mut changes = Changes::new();
    for (file, outcome) in outcomes {
        changes.extend(slimmer.account(file, outcome, &mut summary)?.map(|change| (file.entry.name(), change)));
    }
    slimmer.installed.write(&tree, &changes, &output, workers, &mut summary)?;
    // Windows cannot replace a file that is open.
    drop(slimmer);
    output.publish(workers)?;
    Ok(summary)
}

/// Every target that the tree has code for.
fn present(tree: &Tree, files: &[Scanned<'_>], loader: &Loader) -> Result<BTreeSet<Target>> {
    let mut present = BTreeSet::new();
    for Scanned { entry, content, cuda } in files {
        let bundles =
            content.iter().flat_map(Content::bundles).chain(cuda.iter().flatten().flat_map(|fat| &fat.bundles));
        present.extend(bundles.flat_map(Bundle::device_entries).map(|(target, _)| target.clone()));
        match content {
            Ok(Content::CodeObject(target)) => _ = present.insert(target.clone()),
            Ok(Content::Archive) => {
                present.extend(loader.open(&tree.path_of(entry))?.arches.iter().filter_map(|arch| Target::parse(arch)))
            }
            _ => {}
        }
    }
    Ok(present)
}

impl Slimmer<'_> {
    /// Stops before anything is written if the choice of GPUs looks like a mistake.
    fn check(&self, files: &[File<'_>], present: &BTreeSet<Target>, summary: &mut Summary) -> Result<()> {
        let selection = &self.options.selection;
        let is_plain = present.iter().all(Target::is_nvidia) && self.options.may_be_plain;
        if !is_plain && !self.databases.keeps_any() && !present.iter().any(|target| selection.keeps(target)) {
            return Err(match &files {
                [File { content: Content::Packed(_), .. }] => {
                    crate::base::error::error!(Refused, "it is packed, so its code is in archives")
                        .with_hint("slim the whole tree")
                }
                _ => selection.no_match(present),
            });
        }
        for file @ File { entry, content, .. } in files {
            let mut targets = file
                .bundles(selection)
                .into_iter()
                .flat_map(Bundle::device_entries)
                .map(|(target, _)| target)
                .peekable();
            let is_emptied = match content {
                Content::Packed(packed) => archives::loses_all_code(self, entry, packed)?,
                _ => targets.peek().is_some() && !targets.any(|target| selection.keeps(target)),
            };
            if is_emptied {
                job::check_may_empty(self.tree, entry, self.options)?;
                if let Content::Packed(_) = content {
                    summary
                        .warn(entry, format!("has no code for {}", crate::gpu::list(selection.gpus_of(Vendor::Amd))));
                }
            }
        }
        Ok(())
    }

    /// `compressed` is what became of those of its compressed bundles that might lose something.
    fn file(&self, file: &File<'_>, compressed: Vec<Option<Slimmed>>) -> Result<Outcome> {
        let File { entry, content, .. } = file;
        let options = self.options;
        let slimmed = match content {
            _ if self.databases.claim(entry) == Some(Claim::Drop) => {
                self.output.remove(&entry.path);
                return self.workers.step(entry.size()).map(|()| Outcome::Removed);
            }
            Content::Archive => return archives::slim(self, entry),
            Content::Opaque(reason) | Content::BrokenHost(reason) => Err(reason.clone()),
            _ if file.bundles(&options.selection).iter().any(|bundle| bundles::may_change(bundle, options)) => {
                let data = self.tree.map(entry)?;
                plan_file(
                    (&data, &|range| data.release(range)),
                    &file.sections(),
                    content.bundles(),
                    options,
                    compressed,
                )
            }
            _ => Ok(None),
        };
        match slimmed {
            Ok(None) => self.output.keep(entry, self.workers).map(|()| Outcome::Kept),
            Ok(Some(slimmed)) => self.rewrite(entry, &slimmed),
            Err(reason) if reason.kind() == ErrorKind::Refused || matches!(content, Content::BrokenHost(_)) => {
                self.output.keep(entry, self.workers).map(|()| Outcome::Refused(reason))
            }
            Err(error) => Err(error).in_file(self.tree.path_of(entry)),
        }
    }

    fn rewrite(&self, entry: &Entry, Slimmed { plan, debug_removed }: &Slimmed) -> Result<Outcome> {
        let digest =
            || self.installed.lists(entry).then(|| record::digest_of_plan(plan, &self.tree.map(entry)?)).transpose();
        // The digest takes longest, so it starts at once, and whoever is free writes.
        let (digest, written) = self.workers.join(digest, || self.output.rewrite(entry, plan, self.workers));
        written?;
        self.workers.step(entry.size().saturating_sub(plan.size()))?;
        Ok(Outcome::Rewritten { size: plan.size(), digest: digest?, debug_removed: *debug_removed })
    }

    fn account(&self, file: &File<'_>, outcome: Outcome, summary: &mut Summary) -> Result<Option<Change>> {
        let File { entry, content, .. } = file;
        match outcome {
            Outcome::Kept => summary.kept(entry, self.options),
            Outcome::Refused(reason) => summary.refused(self.tree, entry, &reason, self.options)?,
            Outcome::Removed => {
                archives::count_dropped(self, entry, content, summary)?;
                summary.removed(entry);
                return Ok(Some(Change::Removed));
            }
            Outcome::Rewritten { size, digest, debug_removed } => {
                summary.stripped(debug_removed);
                summary.filtered(
                    self.tree,
                    entry,
                    &file.bundles(&self.options.selection),
                    Bundle::serves,
                    self.options,
                )?;
                summary.rewrote(entry, size, None, file.sections().iter().any(|fat| fat.is_signed));
                return Ok(Some(Change::Rewritten(Fingerprint { size, sha256: digest.unwrap_or_default() })));
            }
            Outcome::Archive { archive, debug_removed } => {
                summary.stripped(debug_removed);
                archives::count_dropped(self, entry, content, summary)?;
                let size = archive.size;
                summary.bytes_after += size;
                summary.archives.push(archive);
                return Ok(Some(Change::Rewritten(Fingerprint { size, sha256: Default::default() })));
            }
        }
        Ok(None)
    }
}
