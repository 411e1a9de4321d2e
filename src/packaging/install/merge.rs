//! Merges the staged offers into the old receipt, which gives the new one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use super::choose::Choice;
use super::gpus::{needs_any, owner_of};
use super::options::{InstallOutcome, PartOutcome};
use super::sources::OfferKind;
use super::stage::StagedFile;
use super::{fetch, http};
use crate::base::error::{Result, error};
use crate::containers::receipt::{FileState, InstalledPart, Receipt};
use crate::gpu;

/// The files that were staged for one part.
struct StagedPart {
    name: String,
    /// The part's directory, relative to the work directory.
    directory: PathBuf,
    files: Vec<StagedFile>,
}

/// Returns the new receipt, and where in the work directory each staged file is. `lists` has the files of each choice.
pub fn merge(
    old: &Receipt,
    choices: Vec<Choice>,
    lists: Vec<Vec<StagedFile>>,
    force: bool,
    outcome: &mut InstallOutcome,
) -> Result<(Receipt, HashMap<String, PathBuf>)> {
    let mut new = old.clone();
    let mut has_device_code = false;
    let mut upgraded = BTreeMap::new();
    let mut staged = Vec::new();
    for (number, (mut choice, files)) in choices.into_iter().zip(lists).enumerate() {
        let has_unknown_targets = choice.offer.shape == OfferKind::Device(Vec::new());
        if has_unknown_targets && !choice.is_current {
            keep_gpus_that_need(&files, &mut choice.gpus);
            if choice.gpus.is_empty() {
                outcome.skipped.push(choice.offer.name);
                continue;
            }
        }
        let offer = &choice.offer;
        let (part, action) = new_part(&choice, &files, old.parts.get(&offer.name));
        if offer.shape != OfferKind::Generic {
            has_device_code = true;
        } else if action == "update" {
            upgraded.insert(offer.component.clone(), offer.is_listed);
        }
        new.parts.insert(offer.name.clone(), part);
        outcome.parts.push(PartOutcome { name: offer.name.clone(), size: offer.size, action });
        staged.push(StagedPart { name: offer.name.clone(), directory: fetch::directory_of(number), files });
    }
    if !has_device_code && !outcome.skipped.is_empty() {
        let hint = format!("those for other GPUs are {}", gpu::list(&outcome.skipped));
        return Err(error!(NoMatch, "no artifact has code for these GPUs").with_hint(hint));
    }
    remove_outdated_device_parts(old, &upgraded, &mut new, outcome);
    settle_shared_paths(&mut new, &staged, force)?;
    Ok((new, staged_locations(&staged)))
}

/// When neither an artifact's name nor an index gives its targets, the names of its files may.
fn keep_gpus_that_need(files: &[StagedFile], gpus: &mut BTreeSet<String>) {
    let owners: BTreeSet<_> = files.iter().filter_map(|file| owner_of(&file.path)).collect();
    if !owners.is_empty() {
        gpus.retain(|gpu| needs_any(gpu, &owners));
    }
}

/// Returns the receipt's entry for a choice, and the action to report for it.
fn new_part(choice: &Choice, staged: &[StagedFile], earlier: Option<&InstalledPart>) -> (InstalledPart, &'static str) {
    let offer = &choice.offer;
    let files = match earlier {
        Some(earlier) if choice.is_current => earlier.files.clone(),
        _ => staged.iter().map(|file| (file.path.clone(), file.state.clone())).collect(),
    };
    let (action, source) = match earlier {
        Some(earlier) if earlier.files == files => ("unchanged", earlier.source.clone()),
        Some(_) => ("update", http::public(&offer.location)),
        None => ("install", http::public(&offer.location)),
    };
    // An artifact that was never split is named for its GPUs too, and holds host code.
    let is_device = matches!(offer.shape, OfferKind::Device(_)) && !has_host_file(&files);
    let part = InstalledPart {
        component: offer.component.clone(),
        is_device,
        source,
        sha256: offer.sha256.clone(),
        gpus: choice.gpus.clone(),
        fat: choice.fat,
        files,
    };
    (part, action)
}

fn has_host_file(files: &BTreeMap<String, FileState>) -> bool {
    files.iter().any(|(path, state)| {
        matches!(state, FileState::File { .. }) && !path.contains("gfx") && owner_of(path).is_none()
    })
}

/// Device code of the version before would not fit new host code. `upgraded` has each component whose host code has
/// changed, and whether that came from a listing. Only a listing shows that a part has no new version.
fn remove_outdated_device_parts(
    old: &Receipt,
    upgraded: &BTreeMap<String, bool>,
    new: &mut Receipt,
    outcome: &mut InstallOutcome,
) {
    let chosen: HashSet<_> = outcome.parts.iter().map(|part| part.name.clone()).collect();
    for (name, part) in &old.parts {
        let Some(&is_listed) = upgraded.get(&part.component) else { continue };
        if !part.is_device || chosen.contains(name) {
            continue;
        }
        if is_listed {
            new.parts.remove(name);
            outcome.parts.push(PartOutcome { name: name.clone(), size: None, action: "remove" });
        } else {
            outcome.warnings.push(format!("{name} is from the version before; install its new version too"));
        }
    }
}

/// Parts that share a path must agree on what is there. With `force` the later part wins, and the other loses the path.
fn settle_shared_paths(new: &mut Receipt, staged: &[StagedPart], force: bool) -> Result<()> {
    // For each path, the last part that has it, and what that part puts there.
    let mut winners = HashMap::new();
    let with_files: HashSet<_> = staged.iter().filter(|part| !part.files.is_empty()).map(|part| &part.name).collect();
    for (name, part) in &new.parts {
        if !with_files.contains(name) {
            for (path, state) in &part.files {
                winners.insert(path.clone(), (name.clone(), state.clone()));
            }
        }
    }
    for StagedPart { name, files, .. } in staged {
        for StagedFile { path, state, .. } in files {
            let earlier = winners.insert(path.clone(), (name.clone(), state.clone()));
            if let Some((other, other_state)) = earlier
                && other_state != *state
                && !force
            {
                let conflict = error!(Refused, "{other} and {name} disagree on {path}");
                return Err(conflict.with_hint("with --force, the later one wins"));
            }
        }
    }
    for part in new.parts.values_mut() {
        part.files.retain(|path, state| winners.get(path).is_some_and(|(_, winner)| winner == state));
    }
    Ok(())
}

/// Maps each path in the prefix to the staged file that goes there, relative to the work directory.
fn staged_locations(staged: &[StagedPart]) -> HashMap<String, PathBuf> {
    let mut locations = HashMap::new();
    for part in staged {
        for file in &part.files {
            locations.insert(file.path.clone(), part.directory.join(&file.staged_path));
        }
    }
    locations
}
