//! An ELF or PE file as HIP will see it once it is loaded.

use std::ops::Range;

use super::finding::{self, Findings};
use crate::base::error::{Error, Result, error};
use crate::formats::kpack::marker::{Marker, WrapperRecord};

pub struct Binary {
    pub wrappers: Vec<Wrapper>,
    /// Address, and the bytes of the file that are mapped there.
    pub mapped: Vec<(u64, Range<u64>)>,
    /// Addresses, by the section headers.
    pub marker_section: Option<Range<u64>>,
    pub device_section: Option<Range<u64>>,
    pub relocatable_section: Option<Range<u64>>,
    pub build_id: Option<String>,
}

/// Of the device section, of the relocatable code and of the wrappers.
pub fn section_names(is_cuda: bool) -> [Option<&'static str>; 3] {
    if is_cuda {
        [".nv_fatbin", "__nv_relfatbin", ".nvFatBinSegment"].map(Some)
    } else {
        [Some(".hip_fatbin"), None, Some(".hipFatBinSegment")]
    }
}

pub struct Wrapper {
    /// The address of its pointer.
    pub slot: u64,
    pub packed: bool,
    pub index: u32,
    pub pointer: u64,
}

pub fn unreadable(cause: goblin::error::Error) -> Error {
    error!(Malformed, "its headers are truncated or damaged ({cause})")
}

impl Binary {
    /// The file's bytes from this address to the end of its segment.
    pub fn offsets_at(&self, address: u64) -> Option<Range<u64>> {
        let inside =
            |(start, file): &(u64, Range<u64>)| Some(file.start.checked_add(address.checked_sub(*start)?)?..file.end);
        self.mapped.iter().filter_map(inside).find(|range| !range.is_empty())
    }

    pub fn bytes_at<'data>(&self, data: &'data [u8], address: u64) -> &'data [u8] {
        self.offsets_at(address)
            .and_then(|range| data.get(range.start as usize..range.end as usize))
            .unwrap_or_default()
    }

    pub fn read_wrappers(&mut self, data: &[u8], table: Range<u64>, is_cuda: bool) -> Result<()> {
        let bytes = self.bytes_at(data, table.start).get(..(table.end - table.start) as usize);
        let bytes = bytes.ok_or_else(|| error!(Malformed, "no segment maps its wrappers"))?;
        let wrapper = |(offset, record): (u64, WrapperRecord)| Wrapper {
            slot: table.start.wrapping_add(offset + WrapperRecord::POINTER_OFFSET),
            packed: record.magic.get() == WrapperRecord::PACKED,
            index: record.index.get() as u32,
            pointer: record.pointer.get(),
        };
        self.wrappers = WrapperRecord::read_all(bytes, is_cuda)?.into_iter().map(wrapper).collect();
        Ok(())
    }

    pub fn wrapper_at(&self, slot: u64) -> Option<usize> {
        self.wrappers.binary_search_by_key(&slot, |wrapper| wrapper.slot).ok()
    }

    /// Reads the marker where the program will, once all wrappers are known to point there.
    pub fn marker(&self, data: &[u8], findings: &mut Findings) -> Result<Option<Marker>> {
        let Some(section) = &self.marker_section else {
            findings.fault("wrapper", "its wrappers are packed, but it has no marker section");
            return Ok(None);
        };
        let astray: Vec<_> = (0..self.wrappers.len())
            .filter(|&n| !self.wrappers[n].packed || self.wrappers[n].pointer != section.start)
            .collect();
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
