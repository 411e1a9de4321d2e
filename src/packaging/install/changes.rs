//! The steps from one receipt to the next, given what is really in the prefix.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::Outcome;
use super::receipt::{RECEIPT, Receipt, State};
use super::transaction::{New, Prefix, Step};
use crate::base::error::{InFile, Result, error};
use crate::system::workers::Workers;

fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

fn in_the_way(root: &Path, path: &str, why: &str) -> crate::Error {
    error!(Refused, "{why}").with_hint("move it away, or replace it with --force").in_file(&root.join(path))
}

/// `staged` says where, in the work directory, each new file is. This changes nothing.
pub fn steps(
    root: &Path,
    old: &Receipt,
    new: &mut Receipt,
    staged: &HashMap<String, PathBuf>,
    force: bool,
    outcome: &mut Outcome,
    workers: &Workers<'_>,
) -> Result<Vec<Step>> {
    let had = old.files();
    let mut wanted = new.files();
    let mut directories: BTreeSet<_> = wanted.keys().flat_map(|path| parents(path)).collect();
    directories.extend(wanted.extract_if(.., |_, state| **state == State::Directory).map(|(path, _)| path));
    if let Some(path) = directories.iter().find(|path| wanted.contains_key(*path)) {
        return Err(error!(Refused, "one source has a file or a symlink at {path}, and another has files below it"));
    }
    let is_file = |state: &&&State| ***state != State::Directory;
    let paths: BTreeSet<_> =
        had.iter().filter(|(_, state)| is_file(state)).chain(&wanted).map(|(path, _)| *path).collect();
    let paths: Vec<_> =
        paths.into_iter().filter(|path| had.get(path) != wanted.get(path) || staged.contains_key(*path)).collect();
    // Through a symlink, a path would name something that may lie outside the prefix.
    let is_reachable = |path: &str| !parents(path).any(|parent| root.join(parent).is_symlink());
    let found = workers.map(&paths, |path| if is_reachable(path) { State::at(&root.join(path)) } else { Ok(None) })?;

    let mut removals = BTreeMap::new();
    let mut additions = Vec::new();
    for (path, found) in paths.into_iter().zip(found) {
        let had = had.get(path).copied();
        let wanted = wanted.get(path).copied();
        let is_untouched = found.is_none() || found.as_ref() == had;
        match wanted {
            None if !is_untouched => outcome.kept.push(path.to_owned()),
            None => removals.extend(found.map(|state| (path, state))),
            Some(_) if found.as_ref() == wanted && had.is_some() => {}
            Some(_) if had == wanted && !is_untouched && !force => outcome.kept.push(path.to_owned()),
            Some(_) if found == Some(State::Directory) && old.directories.contains(path) => {
                additions.push((path, None))
            }
            Some(_) if found == Some(State::Directory) => {
                return Err(error!(Refused, "a directory is where a file should go").in_file(&root.join(path)));
            }
            Some(_) if !is_untouched && !force => {
                return Err(in_the_way(
                    root,
                    path,
                    if had.is_some() {
                        "it has been changed since it was installed"
                    } else {
                        "it is there already, and kpack did not put it there"
                    },
                ));
            }
            Some(_) => additions.push((path, found)),
        }
    }
    (outcome.written, outcome.removed) = (additions.len(), removals.len());

    let mut made = Vec::new();
    for &directory in &directories {
        let is_new = parents(directory).any(|parent| made.binary_search(&parent).is_ok());
        match if is_new || removals.contains_key(directory) { None } else { State::at(&root.join(directory))? } {
            Some(State::Directory) => continue,
            Some(state) if force => _ = removals.insert(directory, state),
            Some(_) => return Err(in_the_way(root, directory, "a file or a symlink is where a directory should go")),
            None => {}
        }
        made.push(directory);
    }
    let mut emptied = BTreeSet::new();
    for directory in old
        .directories
        .iter()
        .rev()
        .map(String::as_str)
        .filter(|path| !directories.contains(path) && is_reachable(path))
    {
        let Ok(entries) = fs::read_dir(root.join(directory)) else { continue };
        let paths = entries.flatten().map(|entry| format!("{directory}/{}", entry.file_name().display()));
        let staying: Vec<_> =
            paths.filter(|path| !removals.contains_key(&**path) && !emptied.contains(&**path)).collect();
        if staying.is_empty() && !root.join(directory).is_symlink() {
            emptied.insert(directory);
        }
        outcome.kept.extend(staying.into_iter().filter(|path| !old.directories.contains(path)));
    }
    outcome.kept.sort();
    outcome.kept.dedup();
    if let Some((path, _)) = additions
        .iter()
        .find(|(path, _)| old.directories.contains(*path) && root.join(path).is_dir() && !emptied.contains(path))
    {
        return Err(
            error!(Refused, "a file should go here, but this directory holds files of yours").in_file(&root.join(path))
        );
    }

    let step = |path: &str, old, new| Step { path: path.to_owned(), old, new };
    let mut steps: Vec<_> = removals.into_iter().map(|(path, state)| step(path, Some(state), New::Nothing)).collect();
    steps.extend(emptied.iter().rev().map(|path| step(path, Some(State::Directory), New::Nothing)));
    steps.extend(made.iter().map(|path| step(path, None, New::Directory)));
    steps.extend(additions.into_iter().map(|(path, found)| step(path, found, New::Staged(staged[path].clone()))));
    let ours = old.directories.iter().map(String::as_str).filter(|path| !emptied.contains(path)).chain(made);
    new.directories = ours.map(str::to_owned).collect();
    Ok(steps)
}

/// The receipt changes in the same transaction as the files, and last.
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
    let text = serde_json::to_vec_pretty(new).expect("strings and numbers always encode");
    let written = fs::create_dir_all(prefix.work()).and_then(|()| fs::write(prefix.work().join(&staged), text));
    written.in_file(prefix.root.join(RECEIPT)).map_err(super::transaction::recoverable)?;
    let receipt = if new.parts.is_empty() { New::Nothing } else { New::Staged(staged) };
    steps.push(Step { path: RECEIPT.to_owned(), old: State::at(&prefix.root.join(RECEIPT))?, new: receipt });
    prefix.commit(steps, workers)
}
