//! The steps from one receipt to the next, given what is really in the prefix.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::journal::{New, Step};
use super::options::InstallOutcome;
use super::parents;
use crate::base::error::{Result, error};
use crate::containers::receipt::{FileState, Receipt};
use crate::system::files::FileSnapshot;
use crate::system::workers::Workers;

fn in_the_way(root: &Path, path: &str, why: &str) -> crate::Error {
    error!(Refused, "{why}").with_hint("move it away, or replace it with --force").in_file(&root.join(path))
}

/// Works out the steps without changing the prefix, and records in `new` the directories that will be ours. `staged`
/// says where, in the work directory, each new file is.
pub fn steps(
    root: &Path,
    old: &Receipt,
    new: &mut Receipt,
    staged: &HashMap<String, PathBuf>,
    force: bool,
    outcome: &mut InstallOutcome,
    workers: &Workers<'_>,
) -> Result<Vec<Step>> {
    let installed = old.files();
    let mut wanted = new.files();
    let directories = take_directories(&mut wanted)?;
    let paths = affected_paths(&installed, &wanted, staged);
    let hidden = parents::behind_symlinks(root, paths.iter().copied());
    let states = workers
        .map(&paths, |path| if hidden.contains_key(path) { Ok(None) } else { FileState::seen_at(&root.join(path)) })?;

    let mut planner = StepPlanner::new(root, old, force);
    for (path, found) in paths.into_iter().zip(states) {
        let installed = installed.get(path).copied();
        match wanted.get(path) {
            Some(wanted) => planner.plan_write(path, installed, wanted, found)?,
            None => planner.plan_removal(path, installed, found),
        }
    }
    outcome.written = planner.writes.len();
    outcome.removed = planner.removals.len();
    planner.plan_new_directories(&directories)?;
    planner.plan_emptied_directories(&directories);
    planner.check_replaced_directories()?;

    outcome.kept = planner.kept.iter().cloned().collect();
    let our_directories = planner.our_directories();
    let steps = planner.into_steps(staged);
    new.directories = our_directories;
    Ok(steps)
}

/// Takes the directories out of `wanted`, and returns them together with the parents of all its paths.
fn take_directories<'a>(wanted: &mut BTreeMap<&'a str, &FileState>) -> Result<BTreeSet<&'a str>> {
    let mut directories = parents::all_of(wanted.keys().copied());
    for (&path, &state) in wanted.iter() {
        if *state == FileState::Directory {
            directories.insert(path);
        }
    }
    wanted.retain(|_, state| **state != FileState::Directory);
    if let Some(path) = directories.iter().find(|path| wanted.contains_key(*path)) {
        return Err(error!(Refused, "one source has a file or a symlink at {path}, and another has files below it"));
    }
    Ok(directories)
}

/// The files and symlinks that differ between the receipts or have been staged, in order.
fn affected_paths<'a>(
    installed: &BTreeMap<&'a str, &FileState>,
    wanted: &BTreeMap<&'a str, &FileState>,
    staged: &HashMap<String, PathBuf>,
) -> Vec<&'a str> {
    let mut paths: BTreeSet<_> = wanted.keys().copied().collect();
    for (&path, &state) in installed {
        if *state != FileState::Directory {
            paths.insert(path);
        }
    }
    paths.retain(|path| installed.get(path) != wanted.get(path) || staged.contains_key(*path));
    paths.into_iter().collect()
}

/// What is on the disk at a path.
type OnDisk = (FileState, FileSnapshot);

/// Collects the changes to a prefix. Paths are relative to `root`.
///
/// Three states decide what happens at a path: `installed` is what the old receipt has there, `wanted` what the new one
/// has, and `found` what is on the disk.
struct StepPlanner<'a> {
    root: &'a Path,
    old: &'a Receipt,
    force: bool,
    /// The files to remove, each with its state now.
    removals: BTreeMap<&'a str, OnDisk>,
    /// The files to write, each with the state of what it replaces.
    writes: Vec<(&'a str, Option<OnDisk>)>,
    /// The directories to make, in order.
    new_directories: Vec<&'a str>,
    /// The directories of ours that will be empty, and so are removed.
    emptied_directories: BTreeSet<&'a str>,
    /// The paths that are left alone because the user added or changed them.
    kept: BTreeSet<String>,
}

impl<'a> StepPlanner<'a> {
    fn new(root: &'a Path, old: &'a Receipt, force: bool) -> Self {
        Self {
            root,
            old,
            force,
            removals: BTreeMap::new(),
            writes: Vec::new(),
            new_directories: Vec::new(),
            emptied_directories: BTreeSet::new(),
            kept: BTreeSet::new(),
        }
    }

    fn plan_removal(&mut self, path: &'a str, installed: Option<&FileState>, found: Option<OnDisk>) {
        let Some(found) = found else { return };
        if Some(&found.0) == installed {
            self.removals.insert(path, found);
        } else {
            self.kept.insert(path.to_owned());
        }
    }

    fn plan_write(
        &mut self,
        path: &'a str,
        installed: Option<&FileState>,
        wanted: &FileState,
        found: Option<OnDisk>,
    ) -> Result<()> {
        let state = found.as_ref().map(|(state, _)| state);
        if installed.is_some() && state == Some(wanted) {
            return Ok(());
        }
        let is_the_users = state.is_some() && state != installed;
        let must_stay = is_the_users && !self.force;
        if must_stay && installed == Some(wanted) {
            self.kept.insert(path.to_owned());
            return Ok(());
        }
        if state == Some(&FileState::Directory) {
            if !self.old.directories.contains(path) {
                return Err(error!(Refused, "a directory is where a file should go").in_file(&self.root.join(path)));
            }
            // A step of its own removes the directory first; `check_replaced_directories` makes sure of that.
            self.writes.push((path, None));
            return Ok(());
        }
        if must_stay {
            let why = match installed {
                Some(_) => "it has been changed since it was installed",
                None => "it is there already, and kpack did not put it there",
            };
            return Err(in_the_way(self.root, path, why));
        }
        self.writes.push((path, found));
        Ok(())
    }

    fn plan_new_directories(&mut self, wanted: &BTreeSet<&'a str>) -> Result<()> {
        for &directory in wanted {
            let has_new_parent =
                parents::parent(directory).is_some_and(|parent| self.new_directories.binary_search(&parent).is_ok());
            let will_be_free = has_new_parent || self.removals.contains_key(directory);
            if !will_be_free && let Some(found) = FileState::seen_at(&self.root.join(directory))? {
                if found.0 == FileState::Directory {
                    continue;
                }
                if !self.force {
                    return Err(in_the_way(self.root, directory, "a file or a symlink is where a directory should go"));
                }
                self.removals.insert(directory, found);
            }
            self.new_directories.push(directory);
        }
        Ok(())
    }

    fn plan_emptied_directories(&mut self, wanted: &BTreeSet<&str>) {
        let hidden = parents::behind_symlinks(self.root, self.old.directories.iter().map(String::as_str));
        // In reverse order, a directory comes after all that it holds.
        for directory in self.old.directories.iter().rev() {
            if wanted.contains(directory.as_str()) || hidden.contains_key(directory.as_str()) {
                continue;
            }
            let Ok(entries) = fs::read_dir(self.root.join(directory)) else { continue };
            let mut will_be_empty = true;
            for entry in entries.flatten() {
                let path = format!("{directory}/{}", entry.file_name().display());
                if self.removals.contains_key(path.as_str()) || self.emptied_directories.contains(path.as_str()) {
                    continue;
                }
                will_be_empty = false;
                if !self.old.directories.contains(&path) {
                    self.kept.insert(path);
                }
            }
            if will_be_empty && !self.root.join(directory).is_symlink() {
                self.emptied_directories.insert(directory);
            }
        }
    }

    /// A file can take the place of one of our directories only if that is emptied.
    fn check_replaced_directories(&self) -> Result<()> {
        for &(path, _) in &self.writes {
            let place = self.root.join(path);
            if self.old.directories.contains(path) && place.is_dir() && !self.emptied_directories.contains(path) {
                let occupied = error!(Refused, "a file should go here, but this directory holds files of yours");
                return Err(occupied.in_file(&place));
            }
        }
        Ok(())
    }

    /// The directories that we will have made, once the steps are taken.
    fn our_directories(&self) -> BTreeSet<String> {
        let mut directories = self.old.directories.clone();
        directories.retain(|path| !self.emptied_directories.contains(path.as_str()));
        directories.extend(self.new_directories.iter().map(|&path| path.to_owned()));
        directories
    }

    fn into_steps(self, staged: &HashMap<String, PathBuf>) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut add = |path: &str, old, seen, new| steps.push(Step { path: path.to_owned(), old, seen, new });
        for (path, (state, seen)) in self.removals {
            add(path, Some(state), Some(seen), New::Nothing);
        }
        for path in self.emptied_directories.into_iter().rev() {
            add(path, Some(FileState::Directory), None, New::Nothing);
        }
        for path in self.new_directories {
            add(path, None, None, New::Directory);
        }
        for (path, found) in self.writes {
            let (state, seen) = found.unzip();
            add(path, state, seen, New::Staged(staged[path].clone()));
        }
        steps
    }
}
