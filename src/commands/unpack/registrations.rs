//! Finds out from a host binary's machine code which kernels each wrapper registers.
//!
//! The constructor that clang generates takes the wrapper's address, and then passes each kernel's name to
//! `__hipRegisterFunction`. In optimised code, all of that is one function. In unoptimised code, the names are in a
//! separate function just before the constructor. Either way, a wrapper's names lie between the `lea` of that wrapper
//! and the `lea` of its neighbour, and on the same side for every wrapper.

use std::collections::{HashMap, HashSet};

use crate::base::error::Result;
use crate::formats::host::{DeviceSection, HostImage};
use crate::formats::instructions::{AddressLoad, Addressing};

/// The names of kernels.
pub type KernelNames = HashSet<Vec<u8>>;

/// The length in bytes of the longest kernel name that is searched for.
const LONGEST_NAME: usize = 1 << 16;

enum RegistrationTarget<'a> {
    Wrapper(usize),
    Kernel(&'a [u8]),
}

/// Returns which of `kernels` each wrapper registers. Returns `None` if the machine code is not x86-64, or does not
/// follow the pattern that the top of this file describes.
pub fn kernels_by_wrapper(data: &[u8], kernels: &KernelNames) -> Result<Option<Vec<KernelNames>>> {
    let image = HostImage::parse_again(data, DeviceSection::Hip)?;
    let wrappers: HashMap<_, _> = image.links()?.wrappers.iter().map(|wrapper| wrapper.address()).zip(0..).collect();
    let mapped = image.mapped();
    let longest = kernels.iter().map(Vec::len).max().unwrap_or(0).min(LONGEST_NAME);
    let kernel_at = |address| {
        let rest = &data[mapped.iter().find_map(|(span, _)| span.offset_of(address))? as usize..];
        let name = &rest[..memchr::memchr(0, &rest[..rest.len().min(longest + 1)])?];
        kernels.contains(name).then_some(name)
    };
    let mut references = Vec::new();
    for (span, _) in mapped.iter().filter(|(_, is_code)| *is_code) {
        Addressing::X86.each_load(span.bytes(data), span.address, |AddressLoad { target, only_reads, .. }| {
            if only_reads {
                return;
            }
            let wrapper = wrappers.get(&target).map(|&number| RegistrationTarget::Wrapper(number));
            references.extend(wrapper.or_else(|| kernel_at(target).map(RegistrationTarget::Kernel)));
        });
    }

    let is_wrapper = |reference: &RegistrationTarget<'_>| matches!(reference, RegistrationTarget::Wrapper(_));
    if !references.first().is_some_and(is_wrapper) {
        references.reverse();
    }
    let mut names = vec![None::<KernelNames>; wrappers.len()];
    let mut current = None;
    for reference in references {
        match (reference, current) {
            (RegistrationTarget::Wrapper(number), _) => {
                names[number].get_or_insert_default();
                current = Some(number);
            }
            (RegistrationTarget::Kernel(name), Some(number)) => {
                names[number].get_or_insert_default().insert(name.to_vec());
            }
            (RegistrationTarget::Kernel(_), None) => return Ok(None),
        }
    }
    Ok(names.into_iter().collect())
}
