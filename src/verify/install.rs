//! Runs the checks that need a whole install: those of its kernel databases, and of its records of slimming.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Finding, Findings, Severity};
use crate::gpu::{Selection, Target, Vendor, base_of, database, list};
use crate::job::Slimming;
use crate::system::files::{Entry, EntryKind, Tree};

/// Warns about each kernel database that has files only for other GPUs. If `holds_artifacts` is set, the entries belong
/// to several artifacts, and are checked as if all of those were installed into one directory.
pub fn check_databases(entries: &[&Entry], holds_artifacts: bool, selection: &Selection) -> Vec<Finding> {
    let mut owners = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in entries.iter().filter(|entry| entry.kind != EntryKind::Directory) {
        let name = entry.name();
        let installed = name.split_once('/').filter(|_| holds_artifacts).map_or(&*name, |(_, below)| below);
        // A symlink may stand for a GPU's whole directory in a database.
        let as_directory = || database::of(&format!("{installed}/")).filter(|_| entry.kind == EntryKind::Symlink);
        if let Some(found) = database::of(installed).or_else(as_directory) {
            owners.entry(found.directory).or_default().insert(database::base_name(&found.owner));
        }
    }
    let mut all = Vec::new();
    for (directory, owners) in owners {
        let mut findings = Findings::about(directory);
        for gpu in selection.gpus_of(Vendor::Amd) {
            let processor = Target::bare(&gpu.processor);
            if !owners.iter().any(|owner| database::is_needed_by(owner, &processor)) {
                let message = format!("this kernel database has nothing for {gpu}, only files for {}", list(&owners));
                let hint = match base_of(&gpu.processor).filter(|base| owners.contains(*base)) {
                    Some(base) => fallback_hint(base),
                    None => "rocBLAS aborts without its files; other libraries lose features or speed".to_owned(),
                };
                findings.warning("no-database", message).hint(hint);
            }
        }
        all.extend(findings.list);
    }
    all
}

pub fn fallback_hint(base: &str) -> String {
    format!(
        "it has {base}'s code, which the ROCm of Debian, Gentoo and Nix falls back to; any other needs HSA_OVERRIDE_GFX_VERSION"
    )
}

/// Reports that the install was slimmed, so that a user with a different GPU learns why its code is missing.
///
/// This is a fault only if `lacks_code` is set. If no code is lacking, the files have been reinstalled since they were
/// slimmed.
pub fn check_slimming(trees: &[&Tree], selection: &Selection, lacks_code: bool) -> Vec<Finding> {
    let (all, errors) = Slimming::all_of(trees.iter().copied());
    let mut findings = Findings::about(trees[0].path.display().to_string());
    for slimming in all {
        let severity = if lacks_code && slimming.has_cost(selection) { Severity::Fault } else { Severity::Note };
        if severity == Severity::Fault || selection.is_everything() {
            findings.add(severity, "slimmed", slimming.what_happened()).hint(slimming.how_to_undo());
        }
    }
    for error in errors {
        findings.not_checked(error);
    }
    findings.list
}
