//! Takes parts, or some GPUs' share of them, out of a prefix.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use super::changes;
use super::gpus::{owner_of, selection_of};
use super::options::{InstallOptions, InstallOutcome, PartOutcome};
use super::transaction::{self, Repair};
use crate::base::error::{Error, InFile, Result, error};
use crate::containers::receipt::{FileState, InstalledPart, Receipt, has_journal};
use crate::gpu::{self, Selection, Target, database};
use crate::system::workers::Workers;

/// Each name is a part or a component. No names means all parts.
pub fn uninstall(names: &[String], options: &InstallOptions, workers: &Workers<'_>) -> Result<InstallOutcome> {
    let mut outcome = InstallOutcome { dry_run: options.dry_run, ..InstallOutcome::default() };
    let root = &options.prefix;
    let (prefix, old) = if options.dry_run {
        fs::metadata(root).in_file(root)?;
        (None, transaction::look(root, &mut outcome)?)
    } else {
        let (prefix, old) = transaction::open(root, Repair::No, &mut outcome, workers.progress())?;
        (Some(prefix), old)
    };
    for name in names {
        if !old.parts.iter().any(|(part_name, part)| part_name == name || part.component == *name) {
            return Err(not_installed(name, &old, &options.prefix));
        }
    }

    let leaving = &options.selection;
    let new = receipt_without(&old, names, leaving, &mut outcome);
    if !leaving.is_everything() {
        let gpus = gpu::list(leaving.gpus());
        if new == old {
            return Err(not_installed(&gpus, &old, &options.prefix));
        }
        let stays_fat =
            |(name, part): (&String, &InstalledPart)| part.fat.is_some() && old.parts[name].gpus != part.gpus;
        if outcome.parts.is_empty() || new.parts.iter().any(stays_fat) {
            outcome.warnings.push(format!("fat binaries keep their code for {gpus} until they are installed again"));
        }
    }
    let mut plan = || {
        let mut new = new.clone();
        let steps = changes::steps(root, &old, &mut new, &HashMap::new(), false, &mut outcome, workers);
        steps.map(|steps| (steps, new)).map_err(transaction::recoverable)
    };
    let (steps, new) = plan()?;
    let Some(prefix) = prefix else { return Ok(outcome) };
    match prefix.commit(steps, &old, &new, workers) {
        // A full disk is the most likely reason to uninstall.
        Err(failure) if failure.is_disk_full() && !has_journal(root) => {
            let (steps, new) = plan()?;
            let unfinished = |failure: Error| failure.with_hint("run the same command again to finish");
            prefix.remove_without_journal(&steps, &new).map_err(unfinished)?;
        }
        committed => committed?,
    }
    Ok(outcome)
}

fn not_installed(what: &str, receipt: &Receipt, prefix: &Path) -> Error {
    let hint = if receipt.parts.is_empty() {
        "nothing is installed there".to_owned()
    } else {
        format!("it has {}", gpu::list(receipt.parts.keys()))
    };
    error!(NoMatch, "{what} is not installed").with_hint(hint).in_file(prefix)
}

/// The receipt once the `leaving` GPUs are taken out of the named parts.
fn receipt_without(old: &Receipt, names: &[String], leaving: &Selection, outcome: &mut InstallOutcome) -> Receipt {
    let mut new = old.clone();
    for (name, old_part) in &old.parts {
        let is_named = names.is_empty() || names.contains(name) || names.contains(&old_part.component);
        if !is_named {
            continue;
        }
        let mut part = old_part.clone();
        part.gpus.retain(|gpu| !is_leaving(gpu, leaving));
        if leaving.is_everything() || (part.is_device && part.gpus.is_empty()) {
            let size = part.files.values().map(FileState::size).sum();
            outcome.parts.push(PartOutcome { name: name.clone(), size: Some(size), action: "remove" });
            new.parts.remove(name);
        } else if part.gpus != old_part.gpus {
            drop_files_of_other_gpus(&mut part);
            // Fat binaries still hold the code, which only another install takes out.
            if part.files != old_part.files || part.fat.is_some() {
                // The part no longer has all of its tarball, so installing that again is not a no-op.
                part.sha256 = None;
                outcome.parts.push(PartOutcome { name: name.clone(), size: None, action: "update" });
            }
            new.parts.insert(name.clone(), part);
        }
    }
    new
}

/// A processor that is named without features stands for all its variants.
fn is_leaving(gpu: &str, leaving: &Selection) -> bool {
    let Some(gpu) = Target::parse(gpu) else { return false };
    let processor = Target::bare(&gpu.processor);
    leaving.all_gpus().any(|named| *named == gpu || *named == processor)
}

/// Keeps the host files, and the files that the part's own GPUs need.
fn drop_files_of_other_gpus(part: &mut InstalledPart) {
    let staying = selection_of(&part.gpus);
    let mut kept = BTreeSet::new();
    for (path, state) in &part.files {
        let Some(owner) = owner_of(path) else {
            kept.insert(path.clone());
            continue;
        };
        if !part.gpus.is_empty() && database::is_needed(&owner, &staying) {
            kept.insert(path.clone());
            // A GPU that stays may link its name to the files of one that goes.
            if let Some(target) = state.link_beside(path) {
                kept.insert(target);
            }
        }
    }
    part.files.retain(|path, _| kept.contains(path));
}
