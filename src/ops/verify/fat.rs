//! Checks binaries that still hold their HIP code.

use std::collections::BTreeSet;

use super::binary::Binary;
use super::bundles::{self, Section};
use super::finding::{self, Findings};
use crate::base::error::{Result, error};
use crate::gpu::{Selection, Target, Vendor};
use crate::system::files::Mapped;

/// Returns the targets that the binary has code for.
pub fn check(
    binary: &Binary,
    data: &Mapped,
    selection: &Selection,
    findings: &mut Findings,
) -> Result<BTreeSet<Target>> {
    let Some(addresses) = binary.device_section.clone() else {
        return Err(error!(Malformed, "its wrappers want bundles, but those are gone"));
    };
    let Some(section) = Section::check(binary, addresses, data, findings)? else { return Ok(BTreeSet::new()) };

    let total = binary.wrappers.len();
    let mut with_bundle = Vec::new();
    let mut without_bundle = Vec::new();
    for (number, wrapper) in binary.wrappers.iter().enumerate() {
        match section.position_of(wrapper.pointer) {
            Some(position) => with_bundle.push((number, &section.bundles[position])),
            None => without_bundle.push(number),
        }
    }
    if !without_bundle.is_empty() {
        let which = finding::wrappers(&without_bundle, total);
        findings.fault("wrapper", format!("{which} will not point at a bundle"));
    }
    for gpu in selection.gpus_of(Vendor::Amd) {
        let lacking: Vec<_> =
            with_bundle.iter().filter(|(_, bundle)| !bundle.serves(gpu)).map(|(number, _)| *number).collect();
        if !lacking.is_empty() {
            findings.fault("no-code", format!("no code for {gpu} in {}", finding::wrappers(&lacking, total)));
        }
    }
    Ok(bundles::targets(&section.bundles))
}
