//! Checks a directory of artifacts as if they had been installed, which merges them into one tree.

use super::finding::Findings;
use super::report::VerifyReport;
use super::tree::verify_tree;
use crate::base::error::{Result, error};
use crate::containers::artifact::{GENERIC, MANIFEST, read_manifest, split_name};
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::gpu::{Selection, Target, database, known_processors, members_of};
use crate::job::Patterns;
use crate::runtime::loader::Loader;
use crate::system::files::{self, Entry, EntryKind, Tree};
use crate::system::workers::Workers;

pub fn verify(tree: &Tree, selection: &Selection, patterns: &Patterns, workers: &Workers<'_>) -> Result<VerifyReport> {
    let artifacts: Vec<_> = tree
        .entries
        .iter()
        .filter(|entry| entry.kind == EntryKind::Directory && entry.path.iter().count() == 1)
        .collect();
    if artifacts.is_empty() {
        return Err(error!(NoMatch, "it holds no artifact").in_file(&tree.path));
    }
    let archives = tree
        .entries
        .iter()
        .filter(|entry| entry.path.parent().is_some_and(|parent| parent.ends_with(ARCHIVE_DIRECTORY)));
    let mut report = verify_tree(
        tree,
        &Loader::overlaying(archives.map(|entry| tree.path_of(entry))),
        selection,
        patterns,
        workers,
    )?;
    for finding in report.findings.iter_mut().filter(|finding| finding.code == "missing-archive") {
        finding.hint("no artifact here has an archive of that name");
    }
    for artifact in artifacts {
        let name = artifact.name();
        let mut findings = Findings::about(artifact.name());
        if let Err(error) = read_manifest(&tree.path_of(artifact)) {
            findings.fault("manifest", format!("{MANIFEST}: {}", error.cause()));
        }
        match split_name(&name) {
            Some((_, GENERIC)) => {
                for path in report.fat.iter().filter_map(|path| path.strip_prefix(&format!("{name}/"))) {
                    findings.fault("not-split", format!("{path} still holds device code"));
                }
            }
            Some((_, target)) => check_separation(target, tree.below(&artifact.path), &mut findings),
            None => {}
        }
        report.add(findings);
    }
    Ok(report)
}

/// Checks that no file in an artifact is named for a GPU other than those of the artifact's `target`. A target that is
/// neither a known family nor a known processor is not checked, because such a group could contain any GPU.
fn check_separation(target: &str, entries: &[Entry], findings: &mut Findings) {
    let family = |name: &str| members_of(name).or_else(|| members_of(&format!("{name}-all")));
    let own: Vec<_> = match (family(target), Target::parse(target)) {
        (Some(members), _) => members.into_iter().map(Target::bare).collect(),
        (None, Some(target)) if known_processors().any(|known| known == target.processor) => {
            vec![Target::bare(&target.processor)]
        }
        _ => return,
    };
    let mut selection = Selection::default();
    selection.add(own);
    for entry in entries.iter().filter(|entry| entry.kind == EntryKind::File) {
        let name = entry.name();
        let file_name = files::name_of(&entry.path);
        let path = name.split_once('/').map_or(&*name, |(_, path)| path);
        // In MIOpen's file names, the processor runs straight into a count of compute units. The rules for kernel
        // databases know that, so they are tried first.
        let owner = database::owner(path).or_else(|| database::named_processor(&file_name));
        if let Some(owner) = owner.filter(|owner| !database::is_needed(owner, &selection)) {
            findings.fault("misplaced", format!("{path} is for {owner}"));
        }
    }
}
