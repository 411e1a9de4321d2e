//! `install --fat`: turns a component's staged binaries and archives into fat binaries, before anything is published.
//!
//! The archives are not installed, so a change to any part of such a component stages all its parts again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::choose::Choice;
use super::fetch::directory_of;
use super::gpus::selection_of;
use super::options::InstallOutcome;
use super::stage::StagedFile;
use crate::base::error::{InFile, Result};
use crate::commands::unpack;
use crate::containers::receipt::{Fat, FileState};
use crate::formats::hip::Release;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::job::{Guard, Options};
use crate::report::Summary;
use crate::system::files::{self, Destination};
use crate::system::workers::Workers;

/// Updates the staged files and their `lists`. Returns the oldest HIP that reads the result, if some of it is compressed.
pub fn unpack_staged(
    choices: &[Choice],
    lists: &mut [Vec<StagedFile>],
    work: &Path,
    allowed: &[Guard],
    outcome: &mut InstallOutcome,
    workers: &Workers<'_>,
) -> Result<Option<Release>> {
    let mut components = BTreeMap::<_, Vec<usize>>::new();
    for (number, choice) in choices.iter().enumerate().filter(|(_, choice)| !choice.is_current) {
        if let Some(fat) = choice.fat {
            components.entry((&choice.offer.component, fat)).or_default().push(number);
        }
    }
    let mut oldest_hip = None;
    for ((_, fat), numbers) in components {
        let gpus: BTreeSet<_> = numbers.iter().flat_map(|&number| &choices[number].gpus).collect();
        let options = Options {
            destination: Some(Destination::InPlace),
            selection: selection_of(gpus),
            compress: fat == Fat::Compressed,
            // The staged files are copies, and the install has checked its GPUs.
            allow: [allowed, &[Guard::NoCode, Guard::UnknownGpu]].concat(),
            is_step: true,
            ..Options::default()
        };
        // Markers find their archives only once the parts lie in one tree, as they will in the prefix.
        let tree = work.join("fat");
        let homes = gather(&numbers, lists, work, &tree)?;
        let summary =
            unpack::unpack_with(&tree, &options, workers).map_err(|error| error.relocated(&tree, "".as_ref()))?;
        give_back(&homes, &summary, &numbers, lists, &tree)?;
        files::remove_tree(&tree)?;

        let left_alone = summary.left_alone().map(|(path, why)| format!("{path}: left as it is: {why}"));
        outcome.warnings.extend(left_alone.chain(summary.warnings().map(|(path, why)| format!("{path}: {why}"))));
        oldest_hip = oldest_hip.max(summary.oldest_hip);
    }
    Ok(oldest_hip)
}

/// For each path in the gathered tree, the staged file that it was, and its state then.
type Homes = HashMap<String, (PathBuf, FileState)>;

/// Moves the parts' files and symlinks into `tree`. Of two at one path the later is taken, as it is by the merge.
fn gather(numbers: &[usize], lists: &[Vec<StagedFile>], work: &Path, tree: &Path) -> Result<Homes> {
    let mut homes = Homes::new();
    for &number in numbers {
        for file in lists[number].iter().filter(|file| file.state != FileState::Directory) {
            let home = work.join(directory_of(number)).join(&file.staged_path);
            homes.insert(file.path.clone(), (home, file.state.clone()));
        }
    }
    // Nothing may be moved through a symlink. The merge reports such a clash.
    let paths: HashSet<_> = homes.keys().map(PathBuf::from).collect();
    homes.retain(|path, _| !Path::new(path).ancestors().skip(1).any(|parent| paths.contains(parent)));
    fs::create_dir_all(tree).in_file(tree)?;
    for (path, (home, _)) in &homes {
        let place = tree.join(path);
        fs::create_dir_all(place.parent().unwrap_or(tree)).in_file(&place)?;
        fs::rename(home, &place).in_file(home)?;
    }
    Ok(homes)
}

fn give_back(
    homes: &Homes,
    summary: &Summary,
    numbers: &[usize],
    lists: &mut [Vec<StagedFile>],
    tree: &Path,
) -> Result<()> {
    let gone: HashSet<_> = summary.dropped_files.iter().map(|file| file.path.as_str()).collect();
    let rewritten: HashSet<_> = summary.rewritten().collect();
    let mut new_states = HashMap::new();
    for (path, (home, old_state)) in homes.iter().filter(|(path, _)| !gone.contains(path.as_str())) {
        fs::rename(tree.join(path), home).in_file(home)?;
        if rewritten.contains(path.as_str()) {
            new_states.extend(FileState::at(home)?.map(|state| (path, (old_state, state))));
        }
    }
    for &number in numbers {
        let is_unused =
            |file: &StagedFile| Path::new(&file.path).ends_with(ARCHIVE_DIRECTORY) && !tree.join(&file.path).exists();
        lists[number].retain(|file| !gone.contains(file.path.as_str()));
        lists[number].retain(|file| file.state != FileState::Directory || !is_unused(file));
        for file in &mut lists[number] {
            if let Some((_, new)) = new_states.get(&file.path).filter(|(old, _)| **old == file.state) {
                file.state = new.clone();
            }
        }
    }
    Ok(())
}
