//! Compares the files in an install prefix with the receipt that `install` wrote there.

use std::path::Path;

use super::finding::Findings;
use super::report::VerifyReport;
use crate::base::error::Result;
use crate::containers::receipt::{self, FileState, Receipt};
use crate::job::Patterns;
use crate::system::files;
use crate::system::workers::Workers;

/// Adds a fault to `report` for an unfinished install, and for each file that differs from the prefix's receipt. A
/// prefix without a receipt has no files to compare.
pub fn check_receipt(
    prefix: &Path,
    patterns: &Patterns,
    mut report: VerifyReport,
    workers: &Workers<'_>,
) -> Result<VerifyReport> {
    if receipt::has_journal(prefix) {
        let mut findings = Findings::about(files::slashed(receipt::DIRECTORY.as_ref()));
        findings
            .fault("unfinished", "an install is running, or was cut off")
            .hint("`kpack install --repair` undoes it");
        report.add(findings);
    }
    let receipt = Receipt::read(prefix)?;
    let installed = Vec::from_iter(receipt.files().into_iter().filter(|(path, _)| !patterns.excludes(path)));
    let states = workers.map(&installed, |(path, _)| FileState::at(&prefix.join(path)))?;
    // All files share one list of findings, because the report is sorted each time that a list is added to it.
    let mut findings = Findings::about(String::new());
    for ((path, expected), found) in installed.into_iter().zip(states) {
        if found.as_ref() != Some(expected) {
            let expected = FileState::describe(Some(expected));
            let found = FileState::describe(found.as_ref());
            findings.path = path.to_owned();
            findings
                .fault("modified", format!("it was installed as {expected}, but {found} is there"))
                .hint("install it again with --force");
        }
    }
    report.add(findings);
    Ok(report)
}
