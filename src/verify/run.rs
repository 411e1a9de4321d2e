//! Runs `verify` on any kind of input. The input is checked as it will be once it is installed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::finding::{Findings, Severity};
use super::report::VerifyReport;
use super::tree::{self, CheckScope, Install};
use super::{artifacts, profiles, receipt};
use crate::base::error::{Result, error};
use crate::containers::{Contents, Input, Part, ReadOptions, Role, loader_for};
use crate::gpu::Selection;
use crate::job::Patterns;
use crate::system::files::Tree;
use crate::system::workers::Workers;
use crate::workload::Profiles;

#[derive(Default)]
pub struct VerifyRequest {
    pub selection: Selection,
    pub profiles: Profiles,
    pub patterns: Patterns,
    /// Whether to treat each subdirectory of the input as an artifact.
    pub as_artifacts: bool,
    pub nested: bool,
}

/// Verifies the inputs at `paths`. If there are several, all must be packages, and they are checked as if they were
/// installed together.
pub fn verify(paths: &[PathBuf], request: &VerifyRequest, workers: &Workers<'_>) -> Result<VerifyReport> {
    let mut inputs = Vec::new();
    for path in paths {
        if request.as_artifacts && !path.is_dir() && paths.len() == 1 {
            return Err(error!(InvalidArgument, "not a directory of artifacts").in_file(path));
        }
        let input = Input::piped_or(path, Input::open_allowed, workers)?;
        if paths.len() > 1 && !input.is_container() {
            return Err(error!(InvalidArgument, "not a wheel or another package; only those can be verified together")
                .in_file(path));
        }
        if paths.len() == 1 && (request.as_artifacts || input.holds_artifacts()) {
            return artifacts::verify(&input.tree, &request.selection, &request.patterns, workers);
        }
        inputs.push(input);
    }
    let mut contents = Contents::default();
    let excludes = &|name: &str| request.patterns.excludes(name);
    for (number, input) in inputs.iter().enumerate() {
        contents.add(
            input,
            number,
            ReadOptions { nested: request.nested, as_installed: true, excludes, ..ReadOptions::READ_ONLY },
            workers,
        )?;
    }

    let records = profiles::records_of(&contents);
    let may_lack = &profiles::may_lack(&records, &request.profiles);
    let scope = CheckScope { selection: &request.selection, patterns: &request.patterns, may_lack };
    let mut report = verify_contents(&contents, scope, request.nested, workers)?;
    profiles::check(&contents, &records, &request.profiles, &mut report, workers)?;
    for failure in &contents.failures {
        let mut findings = Findings::about(failure.file().unwrap_or("".as_ref()).display().to_string());
        findings.not_checked(failure.cause());
        report.add(findings);
    }
    if let Some(note) = contents.unopened.note() {
        let mut findings = Findings::about(inputs[0].name.display().to_string());
        findings.add(Severity::Note, "not-opened", note);
        report.add(findings);
    }
    if inputs[0].is_container() || !inputs[0].wheels().is_empty() {
        let is_all_wheels = contents.containers.iter().all(|container| container.is_wheel);
        for finding in report.findings.iter_mut().filter(|finding| is_all_wheels && finding.code == "missing-archive") {
            finding.hint("its device wheel is not among those named");
        }
        return Ok(report);
    }
    receipt::check_receipt(&paths[0], &request.patterns, report, workers)
}

fn verify_contents(
    contents: &Contents<'_>,
    scope: CheckScope<'_>,
    nested: bool,
    workers: &Workers<'_>,
) -> Result<VerifyReport> {
    // Packages are checked together if the user named them together, or if they are in the same directory. That lets a
    // host wheel find the archives in its device wheel.
    let mut packages = BTreeMap::<_, Vec<&Part<'_>>>::new();
    let mut alone = Vec::new();
    for part in &contents.parts {
        match (part.role, part.container.map(|container| &contents.containers[container])) {
            (Role::Hidden, _) => {}
            (Role::Package, Some(container)) => {
                let directory = container.parent.and(container.entry.as_ref()).and_then(|entry| entry.path.parent());
                packages.entry((container.parent, directory)).or_default().push(part);
            }
            _ => alone.push(part),
        }
    }
    let mut united = Vec::new();
    for ((parent, _), parts) in packages {
        match install_together(&parts, contents) {
            Ok(tree) => united.push(tree),
            // A package cache may hold several versions of one package. Their paths clash, so each is checked alone.
            Err(_) if nested && parent.is_some() => alone.extend(parts),
            Err(clash) => return Err(clash),
        }
    }

    let alone = alone.into_iter().map(|part| (&*part.tree, &part.environment[..]));
    let trees: Vec<_> = alone.chain(united.iter().map(|tree| (tree, &[][..]))).collect();
    let loaders: Vec<_> = trees.iter().map(|(tree, _)| loader_for(tree)).collect();
    let mut installs = Vec::<Install<'_>>::new();
    // The wheels in a directory form one install with the files beside them.
    let is_one_install = !nested && contents.parts.iter().all(|part| part.role != Role::Image);
    for ((tree, environment), loader) in trees.into_iter().zip(&loaders) {
        match installs.last_mut().filter(|_| is_one_install) {
            Some(install) => install.trees.push((tree, loader)),
            None => installs.push(Install { trees: vec![(tree, loader)], environment }),
        }
    }
    tree::verify_installs(&installs, scope, workers)
}

/// Returns the tree that installing all these packages would give. Fails if two packages install the same file.
fn install_together(parts: &[&Part<'_>], contents: &Contents<'_>) -> Result<Tree> {
    let mut wheels = HashSet::new();
    let mut entries = Vec::new();
    for Part { tree, container, .. } in parts {
        // A variant wheel is a copy of its host wheel, so only the first wheel with each `.dist-info` is taken.
        let is_wheel = container.is_some_and(|container| contents.containers[container].is_wheel);
        let wheel = tree.entries.iter().find(|entry| is_wheel && entry.name().ends_with(".dist-info/WHEEL"));
        if wheel.is_none_or(|wheel| wheels.insert(&wheel.path)) {
            entries.extend(tree.entries.iter().cloned());
        }
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    // Every Debian or conda package has one of these directories. They are not installed, so they cannot clash.
    let is_installed = |path: &Path| !path.starts_with("DEBIAN") && !path.starts_with("info");
    for [first, second] in entries.array_windows() {
        if first.path == second.path && is_installed(&first.path) && (first.has_content() || second.has_content()) {
            return Err(error!(Malformed, "another package has this path too").in_file(&parts[0].tree.path_of(second)));
        }
    }
    entries.dedup_by(|a, b| a.path == b.path);
    Ok(parts[0].tree.with_entries(entries))
}
