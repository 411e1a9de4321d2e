//! The steps from one receipt to the next, given what is really in the prefix.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::options::Outcome;
use super::receipt::{RECEIPT, Receipt, State};
use super::transaction::{New, Prefix, Step, recoverable};
use crate::base::error::{InFile, Result, error};
use crate::system::workers::Workers;

fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

fn in_the_way(root: &Path, path: &str, why: &str) -> crate::Error {
    error!(Refused, "{why}").with_hint("move it away, or replace it with --force").in_file(&root.join(path))
}

/// Through a symlink, a path would name something that may lie outside the prefix.
fn is_behind_symlink(root: &Path, path: &str) -> bool {
    parents(path).any(|parent| root.join(parent).is_symlink())
}

/// Works out the steps without changing the prefix, and records in `new` the directories that will be ours. `staged`
/// says where, in the work directory, each new file is.
pub fn steps(
    root: &Path,
    old: &Receipt,
    new: &mut Receipt,
    staged: &HashMap<String, PathBuf>,
    force: bool,
    outcome: &mut Outcome,
    workers: &Workers<'_>,
) -> Result<Vec<Step>> {
    let installed = old.files();
    let mut wanted = new.files();
    let directories = take_directories(&mut wanted)?;
    let paths = affected_paths(&installed, &wanted, staged);
    let states = workers
        .map(&paths, |path| if is_behind_symlink(root, path) { Ok(None) } else { State::at(&root.join(path)) })?;

    let mut planner = Planner::new(root, old, force);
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
fn take_directories<'a>(wanted: &mut BTreeMap<&'a str, &State>) -> Result<BTreeSet<&'a str>> {
    let mut directories = BTreeSet::new();
    for (&path, &state) in wanted.iter() {
        directories.extend(parents(path));
        if *state == State::Directory {
            directories.insert(path);
        }
    }
    wanted.retain(|_, state| **state != State::Directory);
    if let Some(path) = directories.iter().find(|path| wanted.contains_key(*path)) {
        return Err(error!(Refused, "one source has a file or a symlink at {path}, and another has files below it"));
    }
    Ok(directories)
}

/// The files and symlinks that differ between the receipts or have been staged, in order.
fn affected_paths<'a>(
    installed: &BTreeMap<&'a str, &State>,
    wanted: &BTreeMap<&'a str, &State>,
    staged: &HashMap<String, PathBuf>,
) -> Vec<&'a str> {
    let mut paths: BTreeSet<_> = wanted.keys().copied().collect();
    for (&path, &state) in installed {
        if *state != State::Directory {
            paths.insert(path);
        }
    }
    paths.retain(|path| installed.get(path) != wanted.get(path) || staged.contains_key(*path));
    paths.into_iter().collect()
}

/// Collects the changes to a prefix. Paths are relative to `root`.
///
/// Three states decide what happens at a path: `installed` is what the old receipt has there, `wanted` what the new one
/// has, and `found` what is on the disk.
struct Planner<'a> {
    root: &'a Path,
    old: &'a Receipt,
    force: bool,
    /// The files to remove, each with its state now.
    removals: BTreeMap<&'a str, State>,
    /// The files to write, each with the state of what it replaces.
    writes: Vec<(&'a str, Option<State>)>,
    /// The directories to make, in order.
    new_directories: Vec<&'a str>,
    /// The directories of ours that will be empty, and so are removed.
    emptied_directories: BTreeSet<&'a str>,
    /// The paths that are left alone because the user added or changed them.
    kept: BTreeSet<String>,
}

impl<'a> Planner<'a> {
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

    fn plan_removal(&mut self, path: &'a str, installed: Option<&State>, found: Option<State>) {
        let Some(found) = found else { return };
        if Some(&found) == installed {
            self.removals.insert(path, found);
        } else {
            self.kept.insert(path.to_owned());
        }
    }

    fn plan_write(
        &mut self,
        path: &'a str,
        installed: Option<&State>,
        wanted: &State,
        found: Option<State>,
    ) -> Result<()> {
        if installed.is_some() && found.as_ref() == Some(wanted) {
            return Ok(());
        }
        let is_the_users = found.is_some() && found.as_ref() != installed;
        let must_stay = is_the_users && !self.force;
        if must_stay && installed == Some(wanted) {
            self.kept.insert(path.to_owned());
            return Ok(());
        }
        if found == Some(State::Directory) {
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
            let has_new_parent = parents(directory).any(|parent| self.new_directories.binary_search(&parent).is_ok());
            let will_be_free = has_new_parent || self.removals.contains_key(directory);
            if !will_be_free && let Some(found) = State::at(&self.root.join(directory))? {
                if found == State::Directory {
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
        // In reverse order, a directory comes after all that it holds.
        for directory in self.old.directories.iter().rev() {
            if wanted.contains(directory.as_str()) || is_behind_symlink(self.root, directory) {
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
        for (path, state) in self.removals {
            steps.push(Step { path: path.to_owned(), old: Some(state), new: New::Nothing });
        }
        for path in self.emptied_directories.into_iter().rev() {
            steps.push(Step { path: path.to_owned(), old: Some(State::Directory), new: New::Nothing });
        }
        for path in self.new_directories {
            steps.push(Step { path: path.to_owned(), old: None, new: New::Directory });
        }
        for (path, found) in self.writes {
            steps.push(Step { path: path.to_owned(), old: found, new: New::Staged(staged[path].clone()) });
        }
        steps
    }
}

/// Takes the steps. The receipt changes in the same transaction as the files, and last.
pub fn commit(
    prefix: &Prefix,
    mut steps: Vec<Step>,
    old: &Receipt,
    new: &Receipt,
    workers: &Workers<'_>,
) -> Result<()> {
    if steps.is_empty() && old == new {
        return Ok(());
    }
    let staged = PathBuf::from("receipt.json");
    stage_receipt(new, &prefix.work(), &staged).in_file(prefix.root.join(RECEIPT)).map_err(recoverable)?;
    let receipt = if new.parts.is_empty() { New::Nothing } else { New::Staged(staged) };
    steps.push(Step { path: RECEIPT.to_owned(), old: State::at(&prefix.root.join(RECEIPT))?, new: receipt });
    prefix.commit(steps, workers)
}

fn stage_receipt(receipt: &Receipt, work: &Path, name: &Path) -> std::io::Result<()> {
    let text = serde_json::to_vec_pretty(receipt).expect("strings and numbers always encode");
    fs::create_dir_all(work)?;
    fs::write(work.join(name), text)
}
