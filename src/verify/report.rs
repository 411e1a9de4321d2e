//! The result of `verify`: what was checked, and what is wrong.

use serde::Serialize;

use super::driver::DriverNeeds;
use super::finding::{Finding, Findings, Severity};

#[derive(Default, Serialize)]
pub struct VerifyReport {
    pub ok: bool,
    pub packed_binaries: u64,
    pub fat_binaries: u64,
    /// The number of object files and static libraries with device code.
    pub unlinked: u64,
    pub bundles: u64,
    pub archives: u64,
    pub wrappers: u64,
    /// The number of archive records that were decoded.
    pub code_objects: u64,
    pub gpus: Vec<String>,
    #[serde(skip_serializing_if = "DriverNeeds::is_empty")]
    pub oldest_driver: DriverNeeds,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compared: Option<Compared>,
    pub findings: Vec<Finding>,
    /// The paths of the binaries that hold HIP code.
    #[serde(skip)]
    pub fat: Vec<String>,
}

/// What `--against` has compared with the original.
#[derive(Serialize)]
pub struct Compared {
    pub gpus: Vec<String>,
    pub files: u64,
    /// The code objects that were compared one by one, because their files are not identical.
    pub code_objects: u64,
}

impl VerifyReport {
    pub fn has_checked_nothing(&self) -> bool {
        let counts = [self.packed_binaries, self.fat_binaries, self.unlinked, self.bundles, self.archives];
        counts == [0; 5] && self.compared.is_none()
    }

    /// Adds the findings of a further check to a finished report.
    pub fn add(&mut self, findings: Findings) {
        if findings.list.iter().any(Finding::is_fault) {
            self.ok = false;
        }
        self.findings.extend(findings.list);
        self.sort_findings();
    }

    /// Makes any warning fail the verification, as `--strict` asks.
    pub fn fail_on_warnings(&mut self) {
        self.ok &= self.findings.iter().all(|finding| finding.severity == Severity::Note);
    }

    pub(super) fn has_fault(&self) -> bool {
        self.findings.iter().any(Finding::is_fault)
    }

    /// Puts the findings in order, drops repeated ones, and sets `ok`.
    pub(super) fn finish(&mut self) {
        self.sort_findings();
        self.findings.dedup();
        self.ok = !self.has_fault();
    }

    fn sort_findings(&mut self) {
        self.findings.sort_by(|a, b| (a.severity, &a.path).cmp(&(b.severity, &b.path)));
    }
}
