//! A stretch of a file that holds one vendor's device code.

#![cfg(feature = "tools")]

use std::ops::Range;
use std::sync::Arc;

use super::bundle::{self, Bundle, Framing};
use super::clang::{table::TableEntry, write};
use super::host::{DeviceSection, Pointers, Span};
use super::pins;
use crate::base::error::{Obstacle, Result, ensure, error};
use crate::gpu::{Target, Vendor};

/// Learns of ranges of the file that have been read, and are not needed again.
pub type DoneWith<'a> = &'a dyn Fn(Range<u64>);

pub struct Region {
    pub vendor: Vendor,
    pub place: RegionPlace,
    /// Where the region lies in the file.
    pub range: Range<u64>,
    pub bundles: Vec<Bundle>,
    /// The bundle that each wrapper points at. Where wrappers are absent or cannot be followed, this counts the bundles.
    pub wrappers: Vec<usize>,
    /// Why the region cannot be rewritten.
    pub obstacle: Option<Obstacle>,
    /// Why the first of its pinned bundles is so.
    pub why_pinned: Option<Obstacle>,
    /// The bytes that earlier edits have cut from behind the region.
    pub bytes_cut: u64,
    /// Set if the region lies in code that has not been linked.
    pub object: Option<Arc<ObjectFile>>,
}

/// An object file, or a member of a static library.
pub struct ObjectFile {
    pub range: Range<u64>,
    /// Its name in the library.
    pub member: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionPlace {
    /// A section of a host binary or an object file, at this address.
    Section(DeviceSection, u64),
    /// Sections of an object file that only a linker reads, or a part of one.
    ForLinker,
    /// A bare `.co`, `.hsaco` or `.fatbin` file.
    WholeFile,
    /// The file shows signs of device code that we cannot list. The region is empty, and its obstacle says why.
    Unknown,
}

impl Region {
    pub fn new(vendor: Vendor, place: RegionPlace, range: Range<u64>, bundles: Vec<Bundle>) -> Self {
        let wrappers = (0..bundles.len()).collect();
        Self { vendor, place, range, bundles, wrappers, obstacle: None, why_pinned: None, bytes_cut: 0, object: None }
    }

    pub fn unknown(vendor: Vendor, obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), ..Self::new(vendor, RegionPlace::Unknown, 0..0, Vec::new()) }
    }

    pub fn whole_file(data: &[u8], vendor: Vendor, done_with: DoneWith<'_>) -> Result<Self> {
        let range = 0..data.len() as u64;
        let mut bundles = read_bundles(data, range.clone(), vendor, done_with)?;
        // `nvcc -fatbin -rdc=true` writes code for a linker.
        for bundle in &mut bundles {
            let smallest = bundle.entries.iter().filter_map(|entry| Some((entry.coding.as_ref()?, &entry.range)));
            let Some((coding, entry)) = smallest.min_by_key(|(coding, _)| coding.expanded_size()) else { continue };
            if coding.is_relocatable(
                &data[(bundle.range.start + entry.start) as usize..(bundle.range.start + entry.end) as usize],
            ) {
                bundle.mark_unlinked();
            }
        }
        Ok(Self::new(vendor, RegionPlace::WholeFile, range, bundles))
    }

    /// A bare code object of this size, seen as the one entry of a bundle.
    pub fn wrapping(target: &Target, size: u64) -> Self {
        let rows = [
            TableEntry { id: write::HOST_ID.to_owned(), range: 0..0 },
            TableEntry { id: write::entry_id(target), range: 0..size },
        ];
        let bundle = Bundle::new(0..size, rows.map(Into::into).into(), Vendor::Amd, Framing::Clang);
        Self::new(Vendor::Amd, RegionPlace::WholeFile, 0..size, vec![bundle])
    }

    pub fn section(
        data: &[u8],
        device: DeviceSection,
        span: Span,
        pointers: Result<Pointers>,
        done_with: DoneWith<'_>,
    ) -> Result<Self> {
        let vendor = device.vendor();
        let mut bundles = read_bundles(data, span.range(), vendor, done_with)?;
        bundles.iter_mut().for_each(|bundle| bundle.is_relocatable = device == DeviceSection::CudaRelocatable);
        let mut region = Self::new(vendor, RegionPlace::Section(device, span.address), span.range(), bundles);
        let followed = pointers.and_then(|pointers| region.follow(&pointers, span));
        region.obstacle = Obstacle::catch(followed)?.err();
        Ok(region)
    }

    /// Finds the bundle of each wrapper, and the pinned ones. Linkers reorder bundles, and wrappers may share one.
    fn follow(&mut self, pointers: &Pointers, section: Span) -> Result<()> {
        let mut wrappers = Vec::new();
        for (number, target) in pointers.wrappers.iter().enumerate() {
            let offset = target.and_then(|target| section.offset_of(target));
            let found = offset.and_then(|at| self.bundles.binary_search_by_key(&at, |bundle| bundle.range.start).ok());
            wrappers.push(
                found.ok_or_else(|| error!(Obstacle, "wrapper {number} does not point at the start of a bundle"))?,
            );
        }
        let unwrapped = if pointers.are_all { None } else { pins::pin_unwrapped(&mut self.bundles, &wrappers) };
        self.why_pinned = unwrapped.or(pins::pin_referenced(&mut self.bundles, section, &pointers.references));
        self.wrappers = wrappers;
        Ok(())
    }

    /// The position of each unit's bundle: one for each wrapper, or if some bundle has none, one for each bundle.
    pub fn units(&self) -> Vec<usize> {
        let wrapped = std::collections::HashSet::<&usize>::from_iter(&self.wrappers);
        if wrapped.len() == self.bundles.len() { self.wrappers.clone() } else { (0..self.bundles.len()).collect() }
    }

    /// Whether the device code itself is still to be linked.
    pub fn is_relocatable(&self) -> bool {
        matches!(self.place, RegionPlace::Section(DeviceSection::CudaRelocatable, _) | RegionPlace::ForLinker)
    }

    /// About the size that the linker gave the region.
    pub fn size_as_built(&self) -> u64 {
        self.size() + self.bytes_cut
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

fn read_bundles(data: &[u8], range: Range<u64>, vendor: Vendor, done_with: DoneWith<'_>) -> Result<Vec<Bundle>> {
    let bundles = bundle::read_all(data, range, done_with)?;
    let is_one_vendor = bundles.iter().all(|bundle| bundle.vendor == vendor);
    ensure!(is_one_vendor, Obstacle, "its device section holds another vendor's code");
    Ok(bundles)
}
