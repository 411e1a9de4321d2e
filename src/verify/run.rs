//! Runs `verify` on any kind of input. The input is checked as it will be once it is installed.

use std::path::PathBuf;

use super::against::{self, Comparison};
use super::finding::{Finding, Findings, Severity};
use super::installed::InstalledTree;
use super::report::VerifyReport;
use super::tree::{self, CheckScope, Install};
use super::{artifacts, cuda, profiles, receipt};
use crate::base::error::{Result, error};
use crate::containers::{Contents, Input, ReadOptions, Role};
use crate::gpu::Selection;
use crate::job::Patterns;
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
    /// The input that this one was made from, which must have the same code.
    pub original: Option<PathBuf>,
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
        if paths.len() == 1 && request.original.is_none() && (request.as_artifacts || input.holds_artifacts()) {
            return artifacts::verify(&input.tree, &request.selection, &request.patterns, workers);
        }
        inputs.push(input);
    }
    let is_comparing = request.original.is_some();
    let read = ReadOptions {
        nested: request.nested,
        as_installed: true,
        excludes: &|name: &str| request.patterns.excludes(name),
        stores_host_binary: &|_| is_comparing,
        hashes_members: is_comparing,
        ..ReadOptions::READ_ONLY
    };
    let original = request.original.as_ref().map(|path| Input::piped_or(path, Input::open, workers)).transpose()?;
    let mut contents = Contents::default();
    for (number, input) in inputs.iter().enumerate() {
        contents.add(input, number, read, workers)?;
    }
    let trees = InstalledTree::all_of(&contents, request.nested)?;

    let records = profiles::records_of(&contents);
    let may_lack = &profiles::may_lack(&records, &request.profiles);
    let scope = CheckScope { selection: &request.selection, patterns: &request.patterns, may_lack };
    let mut report = verify_contents(&contents, &trees, scope, request.nested, workers)?;
    profiles::check(&contents, &records, &request.profiles, &mut report, workers)?;
    if let Some(original) = &original {
        let contents = Contents::of(original, read, workers)?;
        let originals = InstalledTree::all_of(&contents, request.nested)?;
        let question =
            Comparison { selection: &request.selection, profiles: &request.profiles, patterns: &request.patterns };
        against::compare(&originals, &trees, question, &mut report, workers)?;
    }
    for failure in &contents.failures {
        let mut findings = Findings::about(failure.file().unwrap_or("".as_ref()).display().to_string());
        findings.not_checked(failure.cause());
        report.add(findings);
    }
    if let Some(note) = contents.unopened.note() {
        let mut findings = Findings::about(inputs[0].name.display().to_string());
        // If all device code may be in those packages, success would say nothing.
        let severity = if report.has_checked_nothing() { Severity::Fault } else { Severity::Note };
        findings.add(severity, "not-opened", note);
        report.add(findings);
    }
    fit_hints_to_slimming(&mut report, request);
    if inputs[0].is_container() || !inputs[0].wheels().is_empty() {
        let is_all_wheels = contents.containers.iter().all(|container| container.is_wheel);
        for finding in report.findings.iter_mut().filter(|finding| is_all_wheels && finding.code == "missing-archive") {
            finding.hint("its device wheel is not among those named");
        }
        return Ok(report);
    }
    receipt::check_receipt(&paths[0], &request.patterns, report, workers)
}

/// If slimming has removed a GPU's code, gaps in that code are not the usual ones.
fn fit_hints_to_slimming(report: &mut VerifyReport, request: &VerifyRequest) {
    let slimmed = || report.findings.iter().filter(|finding| finding.code == "slimmed");
    let (was_slimmed, has_lost_code) = (slimmed().next().is_some(), slimmed().any(Finding::is_fault));
    let compares_all_gpus =
        request.original.is_some() && request.selection.is_everything() && request.profiles.is_empty();
    let first_difference = report.findings.iter_mut().find(|finding| finding.code == "differs");
    if let Some(finding) = first_difference.filter(|_| was_slimmed && compares_all_gpus) {
        finding.hint("all of the original's GPUs are compared; to compare only those that you kept, add --arch");
    }
    for finding in report.findings.iter_mut().filter(|_| has_lost_code) {
        finding.hint.take_if(|hint| hint == cuda::USUAL_GAPS);
    }
}

fn verify_contents(
    contents: &Contents<'_>,
    trees: &[InstalledTree<'_>],
    scope: CheckScope<'_>,
    nested: bool,
    workers: &Workers<'_>,
) -> Result<VerifyReport> {
    let mut installs = Vec::<Install<'_>>::new();
    // The wheels in a directory form one install with the files beside them.
    let is_one_install = !nested && contents.parts.iter().all(|part| part.role != Role::Image);
    for InstalledTree { tree, loader, environment, .. } in trees {
        match installs.last_mut().filter(|_| is_one_install) {
            Some(install) => install.trees.push((tree, loader)),
            None => installs.push(Install { trees: vec![(tree, loader)], environment }),
        }
    }
    tree::verify_installs(&installs, scope, workers)
}
