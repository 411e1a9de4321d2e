//! Checks that HIP bundles and CUDA fatbins decode, whether they are a section of a binary or a file of their own.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use rayon::prelude::*;

use super::binary::Binary;
use super::finding::Findings;
use crate::base::error::{ErrorKind, Obstacle, Result, error};
use crate::formats::bundle::{self, Bundle};
use crate::gpu::Target;
use crate::system::budget;
use crate::system::files::{self, Mapped};

/// The device sections of one name, whose bundles all decode.
#[derive(Default)]
pub struct DecodedSections {
    pub bundles: Vec<Bundle>,
    /// The position of the bundle that starts at each address.
    positions: HashMap<u64, usize>,
}

impl DecodedSections {
    /// Returns `None`, with a warning, if a section holds something other than bundles.
    pub fn check(binary: &Binary, all: &[Range<u64>], data: &Mapped, findings: &mut Findings) -> Result<Option<Self>> {
        let mut sections = Self::default();
        for addresses in all {
            let size = addresses.end - addresses.start;
            let offset = match binary.offsets_at(addresses.start) {
                Some(mapped) if mapped.end - mapped.start >= size => mapped.start,
                _ => return Err(error!(Malformed, "no segment maps its device code")),
            };
            let bundles = match Obstacle::catch(check(data, offset..offset + size))? {
                Ok(bundles) => bundles,
                Err(obstacle) => {
                    findings.not_checked(obstacle);
                    return Ok(None);
                }
            };
            for bundle in bundles {
                sections.positions.insert(addresses.start + (bundle.range.start - offset), sections.bundles.len());
                sections.bundles.push(bundle);
            }
        }
        Ok(Some(sections))
    }

    /// Which of the bundles starts at this address.
    pub fn position_of(&self, pointer: u64) -> Option<usize> {
        self.positions.get(&pointer).copied()
    }
}

/// Reads the bundles in a range of the file, and decodes all that is compressed in them.
pub fn check(data: &Mapped, range: Range<u64>) -> Result<Vec<Bundle>> {
    let bundles = bundle::read_all(data, range, &|range| data.release(range))?;
    for compressed in bundles.iter().filter_map(|bundle| bundle.compressed.as_ref()) {
        let _admission = budget::admit(compressed.expanded_size);
        let mut expanded = files::scratch(compressed.expanded_size)?;
        compressed.expand_and_check(data, &mut expanded)?;
        data.release(compressed.stream.clone());
    }
    decode_cuda_entries(data, &bundles)?;
    Ok(bundles)
}

/// CUDA compresses each entry alone, where HIP compresses a whole bundle.
fn decode_cuda_entries(data: &Mapped, bundles: &[Bundle]) -> Result<()> {
    let mut coded = Vec::new();
    for bundle in bundles {
        for entry in &bundle.entries {
            if let Some(coding) = &entry.coding {
                let start = bundle.range.start + entry.range.start;
                coded.push((start..bundle.range.start + entry.range.end, coding));
            }
        }
    }
    // The members of a group are decoded together.
    coded.dedup_by(|(a, _), (b, _)| a == b);
    let failure = coded.par_iter().find_map_first(|(range, coding)| {
        let _admission = budget::admit(coding.expanded_size());
        let failure = coding.decode(&data[range.start as usize..range.end as usize]).err();
        data.release(range.clone());
        match failure {
            // The driver knows codecs that we do not.
            Some(error) if error.kind() == ErrorKind::Unsupported => None,
            Some(error) => Some(error.within(format!("at offset {:#x}", range.start))),
            None => None,
        }
    });
    match failure {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

pub fn targets(bundles: &[Bundle]) -> BTreeSet<Target> {
    bundles.iter().flat_map(Bundle::device_entries).map(|(target, _)| target.clone()).collect()
}
