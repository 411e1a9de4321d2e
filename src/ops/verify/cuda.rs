//! Checks CUDA code: each wrapper leads to a container, each entry decodes, and the GPUs have something to load.

use std::collections::BTreeSet;
use std::rc::Rc;

use rayon::prelude::*;

use super::binary::{Binary, Wrapper};
use super::fat::{self, Section};
use super::finding::{self, Findings};
use crate::ErrorKind;
use crate::base::error::Result;
use crate::formats::bundle::{Bundle, Purpose};
use crate::formats::cuda;
use crate::gpu::{Selection, Target, Vendor};
use crate::system::files::Mapped;

struct Unit {
    number: usize,
    is_linked: bool,
    /// For each NVIDIA GPU that is named.
    serves: Rc<[bool]>,
}

fn may_serve(container: &Bundle, gpu: &Target) -> bool {
    container.serves(gpu) || container.entries.iter().any(|entry| entry.purpose == Purpose::Unknown)
}

/// Returns the targets that it has code for.
pub fn check(
    binary: &Binary,
    data: &Mapped,
    selection: &Selection,
    findings: &mut Findings,
) -> Result<BTreeSet<Target>> {
    let mut targets = BTreeSet::new();
    let mut units = Vec::new();
    let sections = [&binary.device_section, &binary.relocatable_section];
    for (addresses, is_linked) in sections.into_iter().zip([true, false]) {
        let Some(addresses) = addresses else { continue };
        let Some(section) = Section::check(binary, addresses.clone(), data, findings)? else { continue };
        targets.extend(fat::targets(&section.bundles));
        let serves = |container| selection.gpus_of(Vendor::Nvidia).map(|gpu| may_serve(container, gpu)).collect();
        let served: Vec<Rc<[bool]>> = section.bundles.iter().map(serves).collect();
        for (number, wrapper) in binary.wrappers.iter().enumerate().filter(|(_, w)| addresses.contains(&w.pointer)) {
            match section.position_of(wrapper.pointer) {
                Some(found) => units.push(Unit { number, is_linked, serves: served[found].clone() }),
                None => _ = findings.fault("wrapper", format!("wrapper {number} will not point at a container")),
            }
        }
    }
    let is_astray = |wrapper: &Wrapper| !binary.bytes_at(data, wrapper.pointer).starts_with(&cuda::MAGIC[..4]);
    let is_outside =
        |wrapper: &Wrapper| !sections.into_iter().flatten().any(|section| section.contains(&wrapper.pointer));
    if let Some(number) = binary.wrappers.iter().position(|wrapper| is_outside(wrapper) && is_astray(wrapper)) {
        findings.fault("wrapper", format!("wrapper {number} will not point at a container"));
    }
    for (position, gpu) in selection.gpus_of(Vendor::Nvidia).enumerate() {
        let lacking = |is_linked: bool| {
            let lacking = units.iter().filter(|unit| unit.is_linked == is_linked && !unit.serves[position]);
            Vec::from_iter(lacking.map(|unit| unit.number))
        };
        // Relocatable code matters only where the linked code will not do.
        let can_link = units.iter().any(|unit| !unit.is_linked) && lacking(false).is_empty();
        if !units.is_empty() && !units.iter().any(|unit| unit.serves[position]) {
            findings.fault("no-code", format!("no code for {gpu}"));
        } else if !lacking(true).is_empty() && !can_link {
            // Libraries build some units for certain GPUs only, and choose among them as they run.
            findings.warning(
                "no-code",
                format!("no code for {gpu} in {}", finding::wrappers(&lacking(true), binary.wrappers.len())),
            );
        }
    }
    Ok(targets)
}

pub fn decode_all(data: &Mapped, bundles: &[Bundle]) -> Result<()> {
    let entries = bundles
        .iter()
        .flat_map(|bundle| bundle.entries.iter().map(move |entry| (bundle.range.start + entry.range.start, entry)));
    let coded: Vec<_> =
        entries.filter_map(|(start, entry)| Some((start..start + entry.size(), entry.coding.as_ref()?))).collect();
    let failure = coded.par_iter().find_map_first(|(range, coding)| {
        let failure = coding.decode(&data[range.start as usize..range.end as usize]).err();
        data.release(range.clone());
        // The driver knows codecs that we do not.
        failure
            .filter(|error| error.kind() != ErrorKind::Unsupported)
            .map(|error| error.within(format!("at offset {:#x}", range.start)))
    });
    failure.map_or(Ok(()), Err)
}
