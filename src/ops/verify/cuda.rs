//! Checks CUDA code: each wrapper leads to a container, each entry decodes, and the GPUs have something to load.

use std::collections::BTreeSet;
use std::ops::Range;

use super::binary::Binary;
use super::bundles::{self, Sections};
use super::driver::{self, DriverNeeds};
use super::finding::{self, Findings};
use super::unit_names;
use crate::base::error::Result;
use crate::formats::bundle::{Bundle, BundleEntry, Purpose};
use crate::formats::cuda;
use crate::gpu::{Selection, Target, Vendor, nvidia};
use crate::system::files::Mapped;

/// The containers of one section, and the wrappers that point at them.
#[derive(Default)]
struct Containers {
    containers: Vec<Bundle>,
    /// Each wrapper's number, and the position of its container.
    wrappers: Vec<(usize, usize)>,
}

/// Returns the targets that the binary has code for, and what the named GPUs need of the driver.
pub fn check(
    binary: &Binary,
    data: &Mapped,
    selection: &Selection,
    findings: &mut Findings,
) -> Result<(BTreeSet<Target>, DriverNeeds)> {
    let linked = Containers::read(binary, &binary.device_sections, data, findings)?;
    let relocatable = Containers::read(binary, &binary.relocatable_sections, data, findings)?;
    check_wrappers_outside_sections(binary, data, findings);

    let wrapper_count = linked.wrappers.len() + relocatable.wrappers.len();
    for gpu in selection.gpus_of(Vendor::Nvidia) {
        let lacking_linked = linked.wrappers_lacking(gpu);
        let lacking_relocatable = relocatable.wrappers_lacking(gpu);
        // Relocatable code matters only where the linked code will not do.
        let can_link = !relocatable.wrappers.is_empty() && lacking_relocatable.is_empty();
        let example = || unit_names::example(binary, data, &lacking_linked).map(|example| format!("; {example}"));
        if wrapper_count > 0 && lacking_linked.len() + lacking_relocatable.len() == wrapper_count {
            let message = format!("no code for {gpu}{}", example().unwrap_or_default());
            findings.fault("no-code", message).lacks_code_for([gpu]).in_whole_binary(true);
        } else if !lacking_linked.is_empty() && !can_link {
            // Libraries build some translation units for certain GPUs only, and choose among them as they run.
            let numbers: Vec<_> = lacking_linked.iter().map(|(number, _)| *number).collect();
            let which = finding::wrappers(&numbers, binary.wrappers.len());
            findings.warning("no-code", format!("no code for {gpu} in {which}{}", example().unwrap_or_default()));
        } else if !lacking_relocatable.is_empty() {
            // nvlink leaves out a unit that has nothing for the GPU, so the linked code lacks its kernels.
            let numbers: Vec<_> = lacking_relocatable.iter().map(|(number, _)| *number).collect();
            let which = finding::wrappers(&numbers, binary.wrappers.len());
            let example = unit_names::example(binary, data, &lacking_relocatable).map(|example| format!("; {example}"));
            let message =
                format!("no code for {gpu} in the relocatable code of {which}{}", example.unwrap_or_default());
            findings.warning("no-code", message);
        }
    }
    // A container without a wrapper may never be loaded.
    let wrapped: BTreeSet<_> = linked.wrappers.iter().map(|(_, position)| *position).collect();
    let needs =
        check_loading(&Vec::from_iter(wrapped.into_iter().map(|at| &linked.containers[at])), selection, findings);
    let mut targets = bundles::targets(&linked.containers);
    targets.extend(bundles::targets(&relocatable.containers));
    Ok((targets, needs))
}

/// Says what the named GPUs depend on when they load these containers.
pub fn check_loading(containers: &[&Bundle], selection: &Selection, findings: &mut Findings) -> DriverNeeds {
    check_promised(containers, selection, findings);
    driver::check(containers, selection, findings)
}

/// Warns if a Tegra GPU has, in some container, only the machine code of a neighbour.
fn check_promised(containers: &[&Bundle], selection: &Selection, findings: &mut Findings) {
    for gpu in selection.gpus() {
        let Some(capability) = gpu.capability() else { continue };
        let is_promised =
            |target: &Target| target.capability().is_some_and(|code| nvidia::is_promised(code, capability));
        let is_doubtful = |container: &&Bundle| {
            container.serves(gpu) && !container.device_entries().any(|(target, _)| is_promised(target))
        };
        if containers.iter().any(is_doubtful) {
            let message = format!(
                "{gpu} has only another GPU's cubin and no PTX, which NVIDIA does not promise to run on a Tegra"
            );
            findings
                .warning("not-promised", message)
                .hint(format!("use a build for {gpu}, or try this one on the device"));
        }
    }
}

impl Containers {
    /// A section that is absent, or that holds something else, has no containers.
    fn read(binary: &Binary, addresses: &[Range<u64>], data: &Mapped, findings: &mut Findings) -> Result<Self> {
        let Some(section) = Sections::check(binary, addresses, data, findings)? else {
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
        Ok(Self { containers: section.bundles, wrappers })
    }

    /// The number and the container of each wrapper that has nothing for this GPU.
    fn wrappers_lacking(&self, gpu: &Target) -> Vec<(usize, &Bundle)> {
        // Many wrappers may share a container, so each container is searched only once.
        let serves: Vec<_> = self.containers.iter().map(|container| may_serve(container, gpu)).collect();
        self.wrappers
            .iter()
            .filter(|(_, position)| !serves[*position])
            .map(|&(number, position)| (number, &self.containers[position]))
            .collect()
    }
}

pub fn may_serve(container: &Bundle, gpu: &Target) -> bool {
    let may_serve = |entry: &BundleEntry| match entry.lto_target() {
        // What a driver does with LTO-IR is not known.
        Some(code) => !container.is_unlinked || code.serves(gpu),
        None => matches!(entry.purpose, Purpose::Unknown | Purpose::TileIr),
    };
    container.serves(gpu) || container.entries.iter().any(may_serve)
}

/// A wrapper may point outside both sections, but only at a container. The first that does not is reported.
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
    findings.fault("wrapper", format!("wrapper {number} will not point at a container"));
}
