//! Distinguishes an install that has a few optional modules for other GPUs from an install that does not support a GPU.
//!
//! A binary with no code at all for a GPU is first reported as a fault. If such binaries hold at most half of their
//! vendor's device code, the rest of the install serves that GPU, and the fault becomes a warning.

use std::collections::HashMap;

use super::finding::{Finding, Findings, Severity};
use crate::gpu::{Selection, Target};

/// The size of each binary's device code as it was built, by vendor and then by the binary's path. Slimming does not
/// change these sizes, so an install gets the same verdict before and after it is slimmed.
#[derive(Default)]
pub struct DeviceSizes([HashMap<String, u64>; 2]);

impl DeviceSizes {
    /// Records the size of a binary's code. `sizes` has one number for each of
    /// [`Vendor::BOTH`](crate::gpu::Vendor::BOTH).
    pub fn add(&mut self, path: &str, sizes: [u64; 2]) {
        for (by_path, bytes) in self.0.iter_mut().zip(sizes).filter(|(_, bytes)| *bytes > 0) {
            by_path.insert(path.to_owned(), bytes);
        }
    }

    /// Decides for each named GPU whether the install called `name` supports it, and updates the install's `findings`.
    /// The faults of optional modules become warnings, and an unsupported GPU may get a fault for the whole install.
    pub fn judge(&self, name: String, selection: &Selection, findings: &mut Vec<Finding>) {
        let mut about_install = Findings::about(name);
        let mut unsupported = Vec::new();
        for gpu in selection.gpus() {
            let sizes = &self.0[gpu.vendor() as usize];
            let lacking = findings.iter().filter(|finding| finding.absent_gpus().contains(gpu));
            let lacking: Vec<_> = lacking.filter_map(|finding| sizes.get(&finding.path)).collect();
            let count = lacking.len();
            let percent = 100.0 * lacking.into_iter().sum::<u64>() as f64 / sizes.values().sum::<u64>().max(1) as f64;
            if sizes.is_empty() || percent.round() > 50.0 {
                unsupported.push(gpu);
            }
            if percent.round() > 50.0 && count < sizes.len() {
                let message = format!(
                    "it does not support {gpu}: there is no code for that in {count} of its {} binaries, with \
                     {percent:.0}% of the device code",
                    sizes.len()
                );
                about_install.fault("no-code", message);
            }
        }
        for finding in findings.iter_mut() {
            let gpus: &[Target] = finding.absent_gpus();
            if !gpus.is_empty() && !gpus.iter().any(|gpu| unsupported.contains(&gpu)) {
                finding.severity = Severity::Warning;
                finding.hint.get_or_insert_with(|| {
                    "it seems to be an optional module for other GPUs, which matters only if your program loads it"
                        .to_owned()
                });
            }
        }
        findings.extend(about_install.list);
    }
}
