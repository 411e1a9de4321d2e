//! Checks CUDA code: each wrapper must point at a fatbin, each entry must decode, and each GPU that the user named must
//! have code to load.

use std::collections::BTreeSet;
use std::ops::Range;

use super::binary::Binary;
use super::bundles::{self, DecodedSections};
use super::driver::{self, DriverNeeds};
use super::finding::{self, Findings};
use super::{choice, unit_names};
use crate::base::error::Result;
use crate::formats::bundle::{Bundle, BundleEntry, Purpose};
use crate::formats::cuda;
use crate::gpu::{Selection, Target, Vendor};
use crate::system::files::Mapped;

pub const USUAL_GAPS: &str =
    "gaps like these are normal, because CUDA libraries build some kernels only for certain GPUs";

/// The fatbins in the sections of one name, and the wrappers that point at them.
#[derive(Default)]
struct Fatbins {
    fatbins: Vec<Bundle>,
    /// Each wrapper's number, and the index of its fatbin in `fatbins`.
    wrappers: Vec<(usize, usize)>,
}

/// Checks a binary's CUDA code. Returns the targets that the binary has code for, and the oldest driver with which the
/// named GPUs can load that code.
pub fn check(
    binary: &Binary,
    data: &Mapped,
    selection: &Selection,
    findings: &mut Findings,
) -> Result<(BTreeSet<Target>, DriverNeeds)> {
    let linked = Fatbins::read(binary, &binary.device_sections, data, findings)?;
    let relocatable = Fatbins::read(binary, &binary.relocatable_sections, data, findings)?;
    check_wrappers_outside_sections(binary, data, findings);

    let wrapper_count = linked.wrappers.len() + relocatable.wrappers.len();
    for gpu in selection.gpus_of(Vendor::Nvidia) {
        let lacking_linked = linked.wrappers_lacking(gpu);
        let lacking_relocatable = relocatable.wrappers_lacking(gpu);
        // Relocatable code can stand in for missing linked code, but only if all of it has code for this GPU.
        let can_link = !relocatable.wrappers.is_empty() && lacking_relocatable.is_empty();
        let example = || unit_names::example(binary, data, &lacking_linked).map(|example| format!("; {example}"));
        if wrapper_count > 0 && lacking_linked.len() + lacking_relocatable.len() == wrapper_count {
            let message = format!("no code for {gpu}{}", example().unwrap_or_default());
            findings.fault("no-code", message).lacks_code_for([gpu]).in_whole_binary(true);
        } else if !lacking_linked.is_empty() && !can_link {
            let numbers: Vec<_> = lacking_linked.iter().map(|(number, _)| *number).collect();
            let which = finding::wrappers(&numbers, binary.wrappers.len());
            findings
                .warning("no-code", format!("no code for {gpu} in {which}{}", example().unwrap_or_default()))
                .hint(USUAL_GAPS);
        } else if !lacking_relocatable.is_empty() {
            // nvlink leaves out a unit that has no code for the GPU, so the linked code lacks that unit's kernels.
            let numbers: Vec<_> = lacking_relocatable.iter().map(|(number, _)| *number).collect();
            let which = finding::wrappers(&numbers, binary.wrappers.len());
            let example = unit_names::example(binary, data, &lacking_relocatable).map(|example| format!("; {example}"));
            let message =
                format!("no code for {gpu} in the relocatable code of {which}{}", example.unwrap_or_default());
            findings.warning("no-code", message);
        }
    }
    // A fatbin without a wrapper may never be loaded, so its requirements are not checked.
    let wrapped: BTreeSet<_> = linked.wrappers.iter().map(|(_, position)| *position).collect();
    let needs = check_loading(&Vec::from_iter(wrapped.into_iter().map(|at| &linked.fatbins[at])), selection, findings);
    let mut targets = bundles::targets(&linked.fatbins);
    targets.extend(bundles::targets(&relocatable.fatbins));
    Ok((targets, needs))
}

/// Reports the conditions under which the named GPUs can load these fatbins, and returns the oldest driver they need.
pub fn check_loading(fatbins: &[&Bundle], selection: &Selection, findings: &mut Findings) -> DriverNeeds {
    check_promised(fatbins, selection, findings);
    driver::check(fatbins, selection, findings)
}

/// Warns if some fatbin offers a Tegra GPU only machine code that was built for a similar GPU. NVIDIA does not promise
/// that such code runs on a Tegra.
fn check_promised(fatbins: &[&Bundle], selection: &Selection, findings: &mut Findings) {
    for gpu in selection.gpus_of(Vendor::Nvidia) {
        let is_doubtful = |fatbin: &&Bundle| {
            choice::has_code(fatbin, gpu) && !fatbin.device_entries().any(|(code, _)| choice::is_promised(code, gpu))
        };
        if fatbins.iter().any(is_doubtful) {
            let message = format!(
                "{gpu} has only another GPU's cubin and no PTX, which NVIDIA does not promise to run on a Tegra"
            );
            findings
                .warning("not-promised", message)
                .hint(format!("use a build for {gpu}, or try this one on the device"));
        }
    }
}

impl Fatbins {
    /// Reads the fatbins in the sections at `addresses`. The result is empty if there is no such section, or if a
    /// section holds something other than fatbins.
    fn read(binary: &Binary, addresses: &[Range<u64>], data: &Mapped, findings: &mut Findings) -> Result<Self> {
        let Some(section) = DecodedSections::check(binary, addresses, data, findings)? else {
            return Ok(Self::default());
        };
        let mut wrappers = Vec::new();
        for (number, wrapper) in binary.wrappers.iter().enumerate() {
            if !addresses.iter().any(|section| section.contains(&wrapper.pointer)) {
                continue;
            }
            match section.position_of(wrapper.pointer) {
                Some(position) => wrappers.push((number, position)),
                None => report_bad_pointer(number, findings),
            }
        }
        Ok(Self { fatbins: section.bundles, wrappers })
    }

    /// Returns the number and the fatbin of each wrapper that has no code for this GPU.
    fn wrappers_lacking(&self, gpu: &Target) -> Vec<(usize, &Bundle)> {
        // Many wrappers may share a fatbin, so each fatbin is searched only once.
        let serves: Vec<_> = self.fatbins.iter().map(|fatbin| may_serve(fatbin, gpu)).collect();
        self.wrappers
            .iter()
            .filter(|(_, position)| !serves[*position])
            .map(|&(number, position)| (number, &self.fatbins[position]))
            .collect()
    }
}

pub fn may_serve(fatbin: &Bundle, gpu: &Target) -> bool {
    let may_serve = |entry: &BundleEntry| match entry.lto_target() {
        // We do not know what a driver does with LTO-IR, so in a linked binary we assume that it serves any GPU.
        Some(code) => !fatbin.is_unlinked || choice::runs(&code, gpu),
        None => matches!(entry.purpose, Purpose::Unknown | Purpose::TileIr),
    };
    choice::has_code(fatbin, gpu) || fatbin.entries.iter().any(may_serve)
}

/// Checks the wrappers that point outside the device sections and the relocatable sections. Such a wrapper is valid
/// only if it points at a fatbin. Only the first invalid wrapper is reported.
fn check_wrappers_outside_sections(binary: &Binary, data: &Mapped, findings: &mut Findings) {
    let sections = [&binary.device_sections, &binary.relocatable_sections];
    let is_unused = binary.unused_wrappers();
    for (number, wrapper) in binary.wrappers.iter().enumerate().filter(|(_, wrapper)| !is_unused(wrapper)) {
        let is_inside = sections.into_iter().flatten().any(|section| section.contains(&wrapper.pointer));
        if !is_inside && !binary.bytes_at(data, wrapper.pointer).starts_with(&cuda::MAGIC[..4]) {
            report_bad_pointer(number, findings);
            return;
        }
    }
}

fn report_bad_pointer(number: usize, findings: &mut Findings) {
    findings.fault("wrapper", format!("wrapper {number} will not point at a fatbin"));
}
