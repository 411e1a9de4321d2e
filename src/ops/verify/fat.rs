//! Checks binaries that still hold their code, and bare bundles.

use std::collections::BTreeSet;
use std::ops::Range;

use super::binary::Binary;
use super::finding::{self, Findings};
use crate::base::error::{Obstacle, Result, error};
use crate::formats::bundle;
use crate::formats::bundle::Bundle;
use crate::gpu::{Selection, Target, Vendor};
use crate::system::files;
use crate::system::files::Mapped;

/// Returns the targets that it has code for.
pub fn check(
    binary: &Binary,
    data: &Mapped,
    selection: &Selection,
    findings: &mut Findings,
) -> Result<BTreeSet<Target>> {
    let section = binary
        .device_section
        .clone()
        .ok_or_else(|| error!(Malformed, "its wrappers want bundles, but those are gone"))?;
    let Some(section) = Section::check(binary, section, data, findings)? else { return Ok(BTreeSet::new()) };
    let bundle_at = |pointer| Some(&section.bundles[section.position_of(pointer)?]);
    let units: Vec<_> = binary.wrappers.iter().map(|wrapper| bundle_at(wrapper.pointer)).collect();
    let such_that = |test: &dyn Fn(Option<&Bundle>) -> bool| {
        let numbers: Vec<_> = (0..units.len()).filter(|&number| test(units[number])).collect();
        (!numbers.is_empty()).then(|| finding::wrappers(&numbers, units.len()))
    };
    if let Some(which) = such_that(&|unit| unit.is_none()) {
        findings.fault("wrapper", format!("{which} will not point at a bundle"));
    }
    for gpu in selection.gpus_of(Vendor::Amd) {
        if let Some(which) = such_that(&|unit| unit.is_some_and(|bundle| !bundle.serves(gpu))) {
            findings.fault("no-code", format!("no code for {gpu} in {which}"));
        }
    }
    Ok(targets(&section.bundles))
}

/// A device section whose bundles all decode.
pub struct Section {
    address: u64,
    offset: u64,
    pub bundles: Vec<Bundle>,
}

impl Section {
    /// `None` if it holds something else.
    pub fn check(
        binary: &Binary,
        addresses: Range<u64>,
        data: &Mapped,
        findings: &mut Findings,
    ) -> Result<Option<Self>> {
        let address = addresses.start;
        let size = addresses.end - addresses.start;
        let mapped = binary.offsets_at(address).filter(|range| range.end - range.start >= size);
        let offset = mapped.ok_or_else(|| error!(Malformed, "no segment maps its device code"))?.start;
        match Obstacle::catch(check_bundles(data, offset..offset + size))? {
            Ok(bundles) => Ok(Some(Self { address, offset, bundles })),
            Err(obstacle) => {
                findings.not_checked(obstacle);
                Ok(None)
            }
        }
    }

    /// Which of the bundles starts at this address.
    pub fn position_of(&self, pointer: u64) -> Option<usize> {
        let offset = pointer.checked_sub(self.address)?.checked_add(self.offset)?;
        self.bundles.binary_search_by_key(&offset, |bundle| bundle.range.start).ok()
    }
}

pub fn check_bundles(data: &Mapped, range: Range<u64>) -> Result<Vec<Bundle>> {
    let bundles = bundle::read_all(data, range, &|range| data.release(range))?;
    for compressed in bundles.iter().filter_map(|bundle| bundle.compressed.as_ref()) {
        compressed.expand(data, &mut files::scratch(compressed.expanded_size)?, compressed.expanded_size)?;
        data.release(compressed.stream.clone());
    }
    super::cuda::decode_all(data, &bundles).map(|()| bundles)
}

pub fn targets(bundles: &[Bundle]) -> BTreeSet<Target> {
    bundles.iter().flat_map(Bundle::device_entries).map(|(target, _)| target.clone()).collect()
}
