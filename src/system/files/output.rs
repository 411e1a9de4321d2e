//! The output of a command that turns a tree into another. Commands say what becomes of each entry; whether that
//! means a new tree, a change in place, new members for a container or nothing at all is settled here.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::in_place::{InPlace, Phase};
use super::new_file::{Loss, Losses};
use super::place::{self, Arrival, SharedDirectory};
use super::siblings::{FileVersion, Siblings};
use super::staging::{Move, Staging};
use super::store::{Store, Stored};
use super::{Entry, EntryKind, NewFile, Tree, os, swap};
use crate::base::error::{Error, InFile, Result};
use crate::base::plan::{Piece, Plan};
use crate::base::progress::Progress;
use crate::system::workers::Workers;

/// Where a changed tree goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Destination {
    /// A directory that is absent or empty, outside the input.
    New(PathBuf),
    /// A directory outside the input that may hold other files, which stay. Files of the same paths are replaced.
    Merge(PathBuf),
    /// The input itself.
    InPlace,
}

pub struct Output<'a> {
    tree: &'a Tree,
    mode: OutputMode<'a>,
    /// Whether the input's directories are in the output.
    mirrors: bool,
    /// The output is the tree's one file, and no directory.
    is_file: bool,
    removed: Mutex<Vec<PathBuf>>,
    siblings: Siblings,
    /// Whoever may read this may read the files that the output adds.
    audience: Mutex<Option<Metadata>>,
    losses: Losses,
}

enum OutputMode<'a> {
    New(Staging),
    InPlace(InPlace<'a>),
    /// With the place in the store of each member that has been written.
    Members(&'a Store, Mutex<BTreeMap<PathBuf, PathBuf>>),
    /// With the directory whose other files would stay, if the output goes into one.
    DryRun(Option<SharedDirectory>),
    /// A dry run of a change in place.
    DryRunInPlace,
}

/// The members that have been written, with their new content, and those that have been removed.
pub type Replaced = BTreeMap<PathBuf, Option<Stored>>;

impl OutputMode<'_> {
    /// A dry run does not mind an output that exists, so it checks the place as `--force` would.
    fn dry_run_into(path: &Path, tree: &Tree) -> Result<Self> {
        let target = place::check(path, &tree.path, true)?;
        // The output is built beside its place, or else in it.
        let is_possible =
            place::check_writable(target.parent().unwrap_or(&target)).or_else(|_| place::check_writable(&target));
        is_possible.map_err(|error| error.within("cannot create the output")).in_file(path)?;
        Ok(Self::DryRun(None))
    }

    fn inside(path: &Path, tree: &Tree, arrival: Arrival, dry_run: bool, progress: &dyn Progress) -> Result<Self> {
        if dry_run {
            place::check_writable(path).in_file(path)?;
            return Ok(Self::DryRun(Some(SharedDirectory::new(path, &tree.path, arrival)?)));
        }
        let staging = Staging::inside(path, &tree.path, arrival, progress)?;
        fs::create_dir(staging.root()).in_file(path)?;
        Ok(Self::New(staging))
    }
}

impl<'a> Output<'a> {
    fn new(tree: &'a Tree, mode: OutputMode<'a>) -> Self {
        Self {
            tree,
            mode,
            mirrors: false,
            is_file: false,
            removed: Mutex::default(),
            siblings: Siblings::default(),
            audience: Mutex::default(),
            losses: Losses::default(),
        }
    }

    /// An output that writes nothing, for working out sizes.
    pub fn dry(tree: &'a Tree) -> Self {
        Self::new(tree, OutputMode::DryRun(None))
    }

    /// The output for a container's members. It is never published: the container is rebuilt from [`Self::replaced`].
    pub fn members(tree: &'a Tree, store: &'a Store, siblings: &Siblings) -> Self {
        Self { siblings: siblings.clone(), ..Self::new(tree, OutputMode::Members(store, Mutex::default())) }
    }

    pub fn replaced(&self) -> Result<Replaced> {
        let removed = self.removed.lock().unwrap_or_else(PoisonError::into_inner);
        let mut replaced: Replaced = removed.iter().map(|path| (path.clone(), None)).collect();
        if let OutputMode::Members(_, written) = &self.mode {
            for (path, place) in written.lock().unwrap_or_else(PoisonError::into_inner).iter() {
                replaced.insert(path.clone(), Some(Stored::at(place)?));
            }
        }
        Ok(replaced)
    }

    pub fn is_dry(&self) -> bool {
        matches!(self.mode, OutputMode::DryRun(_) | OutputMode::DryRunInPlace)
    }

    /// An output that starts with the directories of `tree`.
    pub fn like(
        tree: &'a Tree,
        destination: &Destination,
        force: bool,
        dry_run: bool,
        siblings: &Siblings,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut output = Self::start(tree, destination, force, dry_run, siblings, progress)?;
        output.mirrors = true;
        output.share_like(&tree.metadata);
        if let OutputMode::New(staging) = &output.mode {
            for entry in output.directories() {
                fs::create_dir(staging.root().join(&entry.path)).in_file(staging.shown.join(&entry.path))?;
            }
        }
        Ok(output)
    }

    pub fn empty(tree: &'a Tree, destination: &Destination, force: bool, dry_run: bool) -> Result<Self> {
        Self::start(tree, destination, force, dry_run, &Siblings::default(), &())
    }

    fn start(
        tree: &'a Tree,
        destination: &Destination,
        force: bool,
        dry_run: bool,
        siblings: &Siblings,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mode = match destination {
            Destination::New(path) if dry_run => OutputMode::dry_run_into(path, tree)?,
            Destination::New(path) => {
                let staging = Staging::new(path, &tree.path, force)?;
                fs::create_dir(staging.root()).in_file(path)?;
                OutputMode::New(staging)
            }
            Destination::Merge(path) => OutputMode::inside(path, tree, Arrival::Merging, dry_run, progress)?,
            Destination::InPlace if dry_run => OutputMode::DryRunInPlace,
            Destination::InPlace => OutputMode::InPlace(InPlace::new(tree, siblings, progress)?),
        };
        Ok(Self { siblings: siblings.clone(), ..Self::new(tree, mode) })
    }

    /// Each file that is written replaces that of the same path below the directory `path`.
    pub fn merged(tree: &'a Tree, path: &Path, progress: &dyn Progress) -> Result<Self> {
        Ok(Self::new(tree, OutputMode::inside(path, tree, Arrival::Merging, false, progress)?))
    }

    /// Each top-level entry that is written replaces that of the same name in the directory `path`.
    pub fn among(tree: &'a Tree, path: &Path, dry_run: bool) -> Result<Self> {
        Ok(Self::new(tree, OutputMode::inside(path, tree, Arrival::Among, dry_run, &())?))
    }

    /// The output for a tree of one file, whose new form is the file `path`.
    pub fn file(tree: &'a Tree, path: &Path, force: bool, dry_run: bool, siblings: &Siblings) -> Result<Self> {
        let mode = if dry_run {
            OutputMode::dry_run_into(path, tree)?
        } else {
            OutputMode::New(Staging::new(path, &tree.path, force)?)
        };
        Ok(Self { is_file: true, siblings: siblings.clone(), ..Self::new(tree, mode) })
    }

    /// Whoever may read the file with this metadata may read the files that are added from now on.
    pub fn share_like(&self, model: &Metadata) {
        *self.audience.lock().unwrap_or_else(PoisonError::into_inner) = Some(model.clone());
    }

    fn share(&self, file: &File) {
        if let Some(model) = &*self.audience.lock().unwrap_or_else(PoisonError::into_inner) {
            os::share_like(file, model);
        }
    }

    fn share_directory(&self, path: &Path) {
        if let Ok(directory) = os::open_directory(path) {
            self.share(&directory);
        }
    }

    /// The directory whose files stay beside those of the output, if there is one.
    pub fn shared_directory(&self) -> Option<&Path> {
        match &self.mode {
            OutputMode::New(staging) if staging.is_shared() => Some(&staging.shown),
            OutputMode::DryRun(Some(shared)) => Some(&shared.target),
            _ => None,
        }
    }

    /// The file at `path` in the shared directory is about to be read, and is replaced only if it stays as it is now.
    pub fn take_in(&self, path: &Path) -> Result<()> {
        if let OutputMode::New(staging) = &self.mode { staging.take_in(path) } else { Ok(()) }
    }

    /// The file at `path` in the shared directory goes when the output arrives.
    pub fn remove_stale(&self, path: &Path) {
        if let OutputMode::New(staging) = &self.mode {
            staging.remove_stale(path);
        }
    }

    fn directories(&self) -> impl DoubleEndedIterator<Item = &'a Entry> {
        self.tree.entries.iter().filter(|entry| entry.kind == EntryKind::Directory)
    }

    /// Lets `make` create what will be at `path`, relative to the root. Gives its result and the place where it made
    /// that, unless the run is dry, and the name for messages.
    fn make<T>(
        &self,
        path: &Path,
        phase: Phase,
        make: impl Fn(&Path) -> io::Result<T>,
    ) -> Result<(Option<(T, PathBuf)>, PathBuf)> {
        let (made, shown) = match &self.mode {
            OutputMode::New(staging) if self.is_file => {
                (make(&staging.root()).map(|made| (made, staging.root())), staging.shown.clone())
            }
            OutputMode::New(staging) => {
                let staged = staging.root().join(path);
                let with_parents = |_| {
                    let parent = staged.parent().unwrap_or(&staged);
                    fs::create_dir_all(parent)?;
                    self.share_directory(parent);
                    make(&staged)
                };
                (make(&staged).or_else(with_parents).map(|made| (made, staged)), staging.shown.join(path))
            }
            OutputMode::InPlace(changes) => {
                let made = changes.create(path, phase, make, |directory| self.share_directory(directory));
                (made, self.tree.root.join(path))
            }
            OutputMode::Members(store, written) => {
                let place = store.new_path()?;
                written.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned(), place.clone());
                (make(&place).map(|made| (made, place.clone())), place)
            }
            OutputMode::DryRun(_) => {
                self.check_dry(path)?;
                return Ok((None, path.to_owned()));
            }
            OutputMode::DryRunInPlace => {
                self.check_may_change(path, "cannot create")?;
                return Ok((None, path.to_owned()));
            }
        };
        let made = made.map_err(|cause| Error::from(cause).within("cannot create")).in_file(&shown)?;
        Ok((Some(made), shown))
    }

    /// Starts the file at `path`, relative to the root.
    pub fn create(&self, path: &Path, phase: Phase) -> Result<NewFile> {
        Ok(self.create_staged(path, phase)?.0)
    }

    /// Also says where the file is until it is published.
    fn create_staged(&self, path: &Path, phase: Phase) -> Result<(NewFile, Option<PathBuf>)> {
        // Such a file takes the mode of its original once it is whole. Until then, nobody else may open it.
        let has_original = phase == Phase::Binaries;
        let create = |path: &Path| if has_original { os::create_private_file(path) } else { File::create_new(path) };
        let (made, shown) = self.make(path, phase, create)?;
        let (file, staged) = made.unzip();
        if let Some(file) = file.as_ref().filter(|_| !has_original) {
            self.share(file);
        }
        Ok((NewFile::new(file, shown, matches!(self.mode, OutputMode::InPlace(_)), self.losses.clone()), staged))
    }

    /// Gives a file that has been created its real path, which only its content could tell.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        match &self.mode {
            OutputMode::New(staging) => {
                fs::rename(staging.root().join(from), staging.root().join(to)).in_file(staging.shown.join(to))
            }
            OutputMode::InPlace(changes) => changes.rename(from, to).in_file(self.tree.root.join(to)),
            OutputMode::Members(..) => unreachable!("members are known by their names"),
            OutputMode::DryRun(_) | OutputMode::DryRunInPlace => Ok(()),
        }
    }

    /// Starts the new content of an entry. Its other names can then follow with [`Self::relink`].
    pub fn replace(&self, entry: &Entry) -> Result<NewFile> {
        let (file, staged) = self.create_staged(&entry.path, Phase::Binaries)?;
        if let Some((inode, staged)) = entry.inode().zip(staged) {
            self.siblings.written().insert((inode, FileVersion::Rewritten), staged);
        }
        Ok(file)
    }

    /// The entry stays a hard link to a file that has been replaced under another name.
    pub fn relink(&self, entry: &Entry) -> Result<()> {
        let first =
            entry.inode().and_then(|inode| self.siblings.written().get(&(inode, FileVersion::Rewritten)).cloned());
        let Some(first) = first else { return Ok(()) };
        if let OutputMode::Members(_, written) = &self.mode {
            written.lock().unwrap_or_else(PoisonError::into_inner).insert(entry.path.clone(), first);
            return Ok(());
        }
        // Some file systems have no hard links.
        let link = |path: &Path| fs::hard_link(&first, path).or_else(|_| fs::copy(&first, path).map(drop));
        self.make(&entry.path, Phase::Binaries, link)?;
        Ok(())
    }

    /// Copies a file into a new output, or links it to the copy of another of its names.
    fn copy_file(&self, entry: &Entry, path: &Path, workers: &Workers<'_>) -> Result<()> {
        let file = match entry.inode() {
            None => self.create(path, Phase::Binaries)?,
            Some(inode) => {
                // A link can be made while the first copy is still being written.
                let mut written = self.siblings.written();
                if let Some(first) = written.get(&(inode, FileVersion::Unchanged))
                    && self.make(path, Phase::Binaries, |path| fs::hard_link(first, path)).is_ok()
                {
                    return workers.step(0);
                }
                let (file, staged) = self.create_staged(path, Phase::Binaries)?;
                written.extend(staged.map(|staged| ((inode, FileVersion::Unchanged), staged)));
                file
            }
        };
        self.fill(file, entry, &Piece::Copy(0..entry.size()).into(), workers)
    }

    fn fill(&self, mut file: NewFile, entry: &Entry, plan: &Plan, workers: &Workers<'_>) -> Result<()> {
        let input = self.tree.open(entry)?;
        file.splice(plan.pieces(), &input, workers).in_file(self.tree.path_of(entry))?;
        let is_copy = matches!(plan.pieces(), [Piece::Copy(range)] if *range == (0..entry.size()));
        file.finish_from(&input, &entry.metadata, is_copy)
    }

    /// A real run meets this check when it publishes.
    fn check_dry(&self, path: &Path) -> Result<()> {
        match &self.mode {
            OutputMode::DryRun(Some(shared)) => shared.check(path),
            _ => Ok(()),
        }
    }

    /// Fails as a real run in place would, if we may not write to the directory of this file.
    fn check_may_change(&self, path: &Path, failure: &str) -> Result<()> {
        let place = self.tree.root.join(path);
        place::check_writable(swap::directory_of(&place)).map_err(|error| error.within(failure)).in_file(&place)
    }

    /// The entry stays as it is.
    pub fn keep(&self, entry: &Entry, workers: &Workers<'_>) -> Result<()> {
        if entry.kind == EntryKind::Directory { Ok(()) } else { self.copy_to(entry, &entry.path, workers) }
    }

    /// A new output gets the entry, as it is, at `path`.
    pub fn copy_to(&self, entry: &Entry, path: &Path, workers: &Workers<'_>) -> Result<()> {
        let OutputMode::New(staging) = &self.mode else {
            if entry.kind != EntryKind::Directory {
                self.check_dry(path)?;
            }
            return workers.step(entry.size());
        };
        let staged = staging.root().join(path);
        match entry.kind {
            EntryKind::File => return self.copy_file(entry, path, workers),
            EntryKind::Directory => fs::create_dir_all(staged),
            EntryKind::Symlink => fs::create_dir_all(staged.parent().unwrap_or(&staged))
                .and_then(|()| os::copy_symlink(&self.tree.path_of(entry), &staged, &entry.metadata))
                .map(|lost| self.losses.add(&staging.shown.join(path), lost)),
            EntryKind::Special => Ok(()),
        }
        .in_file(staging.shown.join(path))
    }

    /// The file gets the content that `plan` makes of it.
    pub fn rewrite(&self, entry: &Entry, plan: &Plan, workers: &Workers<'_>) -> Result<()> {
        self.fill(self.replace(entry)?, entry, plan, workers)
    }

    pub fn rewrite_to(&self, entry: &Entry, plan: &Plan, path: &Path, workers: &Workers<'_>) -> Result<()> {
        self.fill(self.create(path, Phase::Binaries)?, entry, plan, workers)
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = self.create(path, Phase::Dependencies)?;
        file.write_bytes(bytes)?;
        file.finish()
    }

    /// In place, the file at `path` has these bytes until all other changes are made. A run that is killed leaves it.
    pub fn write_journal(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let OutputMode::InPlace(changes) = &self.mode else { return Ok(()) };
        changes.remove_at_end(path);
        self.write(path, bytes)
    }

    /// The file at `path` is not in the output, and nor is a directory that this leaves empty.
    pub fn remove(&self, path: &Path) {
        self.removed.lock().unwrap_or_else(PoisonError::into_inner).push(path.to_owned());
        if let OutputMode::InPlace(changes) = &self.mode {
            changes.remove(path);
        }
    }

    /// Warns of what the new files lack through `workers`.
    pub fn publish(self, workers: &Workers<'_>) -> Result<()> {
        for (path, message) in Self::publish_all(vec![self], workers)? {
            workers.progress().warn(&format!("{}: {message}", path.display()));
        }
        Ok(())
    }

    /// Publishes none of them if something else has changed what any was made from, or would replace. Returns what the
    /// new files lack.
    pub fn publish_all(outputs: Vec<Self>, workers: &Workers<'_>) -> Result<Vec<Loss>> {
        let moves = outputs.iter().map(|output| output.prepare(workers)).collect::<Result<Vec<_>>>()?;
        workers.step(0)?;
        let losses: Vec<_> = outputs.iter().map(|output| output.losses.clone()).collect();
        outputs.into_iter().zip(moves).try_for_each(|(output, moves)| output.commit(moves))?;
        Ok(losses.iter().flat_map(Losses::sorted).collect())
    }

    /// Does all that can be done before the first change that others see.
    fn prepare(&self, workers: &Workers<'_>) -> Result<Vec<Move>> {
        match &self.mode {
            OutputMode::New(staging) => {
                let pruned = self.prune(&staging.root());
                // Last, because writing into a directory changes its time, and its mode may forbid writing.
                for entry in self.directories().rev().filter(|entry| self.mirrors && !pruned.contains(&entry.path)) {
                    let shown = staging.shown.join(&entry.path);
                    let lost = os::imitate_directory(
                        &staging.root().join(&entry.path),
                        &self.tree.path_of(entry),
                        &entry.metadata,
                    );
                    self.losses.add(&shown, lost.in_file(&shown)?);
                }
                self.tree.check_unchanged(workers)?;
                staging.plan()
            }
            OutputMode::InPlace(changes) => changes.check().map(|()| Vec::new()),
            OutputMode::DryRunInPlace => {
                let removed = self.removed.lock().unwrap_or_else(PoisonError::into_inner);
                removed.iter().try_for_each(|path| self.check_may_change(path, "cannot remove")).map(|()| Vec::new())
            }
            OutputMode::Members(..) | OutputMode::DryRun(_) => Ok(Vec::new()),
        }
    }

    fn commit(mut self, moves: Vec<Move>) -> Result<()> {
        match std::mem::replace(&mut self.mode, OutputMode::DryRun(None)) {
            OutputMode::New(staging) => {
                let is_ours = !staging.is_shared();
                let root = staging.target.clone();
                staging.publish(moves)?;
                if self.mirrors && is_ours && self.tree.is_directory() {
                    // A mount point may be somebody else's, and the output is whole without this.
                    let lost = os::imitate_directory(&root, &self.tree.root, &self.tree.metadata);
                    self.losses.add(&root, lost.unwrap_or_default());
                }
            }
            OutputMode::InPlace(changes) => {
                changes.publish()?;
                self.prune(&self.tree.root);
            }
            OutputMode::Members(..) | OutputMode::DryRun(_) | OutputMode::DryRunInPlace => {}
        }
        Ok(())
    }

    /// Removes the directories below `root` that removals have emptied, and returns their paths from there.
    fn prune(&self, root: &Path) -> BTreeSet<PathBuf> {
        let mut parents = BTreeSet::new();
        for path in self.removed.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            for parent in path.ancestors().skip(1) {
                if parent == "" || !parents.insert(parent.to_owned()) {
                    break;
                }
            }
        }
        parents.into_iter().rev().filter(|path| fs::remove_dir(root.join(path)).is_ok()).collect()
    }
}
