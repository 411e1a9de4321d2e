//! Models an ELF or PE file as the GPU runtime will see it once the file is loaded.

use std::ops::Range;

use super::finding::{self, Findings};
use crate::base::error::{Error, Result, ensure, error};
use crate::formats::kpack::marker::{Marker, WrapperRecord};
use crate::gpu::Vendor;

/// A loaded binary. Each section is given as the range of addresses that its section header states.
pub struct Binary {
    pub wrappers: Vec<LoadedWrapper>,
    /// Each segment's address, and the range of the file that is mapped there.
    pub mapped: Vec<(u64, Range<u64>)>,
    pub marker_section: Option<Range<u64>>,
    /// The sections that hold device code. There are several if `slim` had to work around pinned bundles, which cannot
    /// be moved.
    pub device_sections: Vec<Range<u64>>,
    pub relocatable_sections: Vec<Range<u64>>,
    /// The addresses of `.text`, if the file is an x86-64 ELF file.
    pub text_section: Option<Range<u64>>,
    pub build_id: Option<String>,
    /// The approximate size that the linker gave the device sections. It can still be measured after slimming or
    /// packing, because both leave the addresses of the removed code unused.
    pub size_as_built: u64,
    /// Whether the layout shows that some device code has been cut out since the binary was linked.
    pub was_cut: bool,
}

/// The names of the sections that one vendor's compiler writes.
pub struct SectionNames {
    pub device: &'static str,
    pub relocatable: Option<&'static str>,
    /// The sections that hold tables of wrappers. CUDA has a second table, for Tile kernels.
    pub wrappers: &'static [&'static str],
}

impl SectionNames {
    pub fn of(vendor: Vendor) -> Self {
        match vendor {
            Vendor::Amd => Self { device: ".hip_fatbin", relocatable: None, wrappers: &[".hipFatBinSegment"] },
            Vendor::Nvidia => Self {
                device: ".nv_fatbin",
                relocatable: Some("__nv_relfatbin"),
                wrappers: &[".nvFatBinSegment", ".nvFatBinSegmentAlt"],
            },
        }
    }
}

/// A wrapper as it will be after relocation. A wrapper is the record through which a translation unit registers its
/// device code with the runtime. It points at a bundle, at a fatbin or, in a packed binary, at the marker.
pub struct LoadedWrapper {
    /// The address of the wrapper's pointer field.
    pub slot: u64,
    pub packed: bool,
    pub index: u32,
    pub pointer: u64,
    /// Whether the wrapper's fatbin is the result of linking relocatable device code (`-rdc`).
    is_of_linked_code: bool,
}

pub fn unreadable(cause: goblin::error::Error) -> Error {
    error!(Malformed, "its headers are truncated or damaged ({cause})")
}

fn mapped_offsets(mapped: &[(u64, Range<u64>)], address: u64) -> Option<Range<u64>> {
    mapped.iter().find_map(|(segment_address, offsets)| {
        let start = offsets.start.checked_add(address.checked_sub(*segment_address)?)?;
        (start < offsets.end).then_some(start..offsets.end)
    })
}

/// The bytes from this address to the end of its segment. `mapped` is as in [`Binary`].
pub fn mapped_bytes<'data>(mapped: &[(u64, Range<u64>)], data: &'data [u8], address: u64) -> &'data [u8] {
    let Some(range) = mapped_offsets(mapped, address) else { return &[] };
    data.get(range.start as usize..range.end as usize).unwrap_or_default()
}

impl Binary {
    pub fn is_packed(&self) -> bool {
        self.wrappers.iter().any(|wrapper| wrapper.packed)
    }

    /// Returns the range of file offsets from this address to the end of its segment.
    pub fn offsets_at(&self, address: u64) -> Option<Range<u64>> {
        mapped_offsets(&self.mapped, address)
    }

    /// Returns the range of file offsets that a section of device code is mapped from.
    pub fn range_of(&self, addresses: &Range<u64>) -> Result<Range<u64>> {
        let size = addresses.end - addresses.start;
        match self.offsets_at(addresses.start) {
            Some(mapped) if mapped.end - mapped.start >= size => Ok(mapped.start..mapped.start + size),
            _ => Err(error!(Malformed, "no segment maps its device code")),
        }
    }

    /// The bytes from this address to the end of its segment, or no bytes if nothing is mapped there.
    pub fn bytes_at<'data>(&self, data: &'data [u8], address: u64) -> &'data [u8] {
        mapped_bytes(&self.mapped, data, address)
    }

    pub fn read_wrappers(&mut self, data: &[u8], tables: Vec<Range<u64>>, vendor: Vendor) -> Result<()> {
        ensure!(
            !tables.is_empty(),
            Obstacle,
            "it has device code but no wrapper table, so it loads that code in a way of its own. kpack never changes such code"
        );
        for table in tables {
            let size = (table.end - table.start) as usize;
            let Some(bytes) = self.bytes_at(data, table.start).get(..size) else {
                return Err(error!(Malformed, "no segment maps its wrappers"));
            };
            for (offset, record) in WrapperRecord::read_all(bytes, vendor == Vendor::Nvidia)? {
                self.wrappers.push(LoadedWrapper {
                    slot: table.start.wrapping_add(offset + WrapperRecord::POINTER_OFFSET),
                    packed: record.magic.get() == WrapperRecord::PACKED,
                    index: record.index.get() as u32,
                    pointer: record.pointer.get(),
                    is_of_linked_code: record.version.get() == 2,
                });
            }
        }
        self.wrappers.sort_by_key(|wrapper| wrapper.slot);
        Ok(())
    }

    /// Returns a test for unused wrappers. A wrapper is unused if its pointer is null because objcopy has removed the
    /// `-rdc` code that it pointed to. The runtime is given the linked code instead.
    pub fn unused_wrappers(&self) -> impl Fn(&LoadedWrapper) -> bool + use<> {
        let has_linked_code = self.wrappers.iter().any(|wrapper| wrapper.is_of_linked_code);
        move |wrapper| has_linked_code && wrapper.pointer == 0 && !wrapper.is_of_linked_code
    }

    /// The number of the wrapper whose pointer field is at this address.
    pub fn wrapper_at(&self, slot: u64) -> Option<usize> {
        self.wrappers.binary_search_by_key(&slot, |wrapper| wrapper.slot).ok()
    }

    /// Checks that all wrappers point at the marker, and reads the marker from the address where the running program
    /// will read it.
    pub fn marker(&self, data: &[u8], findings: &mut Findings) -> Result<Option<Marker>> {
        let Some(section) = &self.marker_section else {
            findings.fault("wrapper", "its wrappers are packed, but it has no marker section");
            return Ok(None);
        };
        let mut astray = Vec::new();
        for (number, wrapper) in self.wrappers.iter().enumerate() {
            if !wrapper.packed || wrapper.pointer != section.start {
                astray.push(number);
            }
        }
        if let Some(&first) = astray.first() {
            let which = finding::wrappers(&astray, self.wrappers.len());
            let pointer = self.wrappers[first].pointer;
            let fault = findings.fault(
                "wrapper",
                format!("{which} will point at {pointer:#x}, not at the marker at {:#x}", section.start),
            );
            if pointer == 0 {
                fault.hint("AMD's tool does this to non-PIE programs and to files with packed relocations; pack the original with kpack");
            }
        }
        let bytes = self.bytes_at(data, section.start);
        if bytes.is_empty() {
            findings
                .fault("structure", "no segment maps its marker")
                .hint("strip or patchelf has broken it; pack the original with kpack");
            return Ok(None);
        }
        Marker::read(bytes).map(Some)
    }
}
