//! A stretch of a file that holds one vendor's device code.

#![cfg(feature = "tools")]

use std::ops::Range;

use super::bundle::{self, Bundle};
use super::clang::{table::Row, write};
use super::host::{Device, Links, Span};
use crate::base::error::{Obstacle, Result, ensure, error};
use crate::gpu::{Target, Vendor};

/// Learns of ranges of the file that have been read, and are not needed again.
pub type DoneWith<'a> = &'a dyn Fn(Range<u64>);

pub struct Region {
    pub vendor: Vendor,
    pub place: Place,
    /// Where the region lies in the file.
    pub range: Range<u64>,
    pub bundles: Vec<Bundle>,
    /// The bundle that each wrapper points at. Where wrappers are absent or cannot be followed, this counts the bundles.
    pub wrappers: Vec<usize>,
    /// Why the region cannot be rewritten.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A section of a host binary.
    Section(Device),
    /// A bare `.co`, `.hsaco` or `.fatbin` file.
    WholeFile,
    /// The file shows signs of device code that we cannot list. The region is empty, and its obstacle says why.
    Unknown,
}

impl Region {
    pub fn unknown(vendor: Vendor, obstacle: Obstacle) -> Self {
        let obstacle = Some(obstacle);
        Self { vendor, place: Place::Unknown, range: 0..0, bundles: Vec::new(), wrappers: Vec::new(), obstacle }
    }

    pub fn whole_file(data: &[u8], vendor: Vendor, done_with: DoneWith<'_>) -> Result<Self> {
        let range = 0..data.len() as u64;
        let bundles = read_bundles(data, range.clone(), vendor, done_with)?;
        let wrappers = (0..bundles.len()).collect();
        Ok(Self { vendor, place: Place::WholeFile, range, bundles, wrappers, obstacle: None })
    }

    /// A bare code object of this size, seen as the one entry of a bundle.
    pub fn wrapping(target: &Target, size: u64) -> Self {
        let rows =
            [Row { id: write::HOST_ID.to_owned(), range: 0..0 }, Row { id: write::entry_id(target), range: 0..size }];
        let vendor = Vendor::Amd;
        let bundles = vec![Bundle { range: 0..size, compressed: None, entries: rows.map(Into::into).into(), vendor }];
        Self { vendor, place: Place::WholeFile, range: 0..size, bundles, wrappers: vec![0], obstacle: None }
    }

    pub fn section(
        data: &[u8],
        device: Device,
        span: Span,
        links: Result<Links>,
        done_with: DoneWith<'_>,
    ) -> Result<Self> {
        let vendor = device.vendor();
        let bundles = read_bundles(data, span.range(), vendor, done_with)?;
        let mut wrappers = (0..bundles.len()).collect();
        let followed = links.and_then(|links| {
            wrappers = follow(&links, span, &bundles)?;
            links.check_only_wrappers_point_at_code()
        });
        let obstacle = Obstacle::catch(followed)?.err();
        Ok(Self { vendor, place: Place::Section(device), range: span.range(), bundles, wrappers, obstacle })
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

/// The bundle that each wrapper points at. Linkers reorder bundles, and wrappers may share one.
fn follow(links: &Links, section: Span, bundles: &[Bundle]) -> Result<Vec<usize>> {
    let mut is_used = vec![false; bundles.len()];
    let mut wrappers = Vec::new();
    for (number, wrapper) in links.wrappers.iter().enumerate() {
        let offset = section.offset_of(wrapper.target).filter(|_| !wrapper.packed);
        let found = offset.and_then(|offset| bundles.binary_search_by_key(&offset, |bundle| bundle.range.start).ok());
        let Some(bundle) = found else {
            return Err(error!(Obstacle, "wrapper {number} does not point at the start of a bundle"));
        };
        is_used[bundle] = true;
        wrappers.push(bundle);
    }
    if let Some(bundle) = is_used.iter().position(|is_used| !is_used) {
        return Err(error!(
            Obstacle,
            "it may read some of its device code by itself, so moving that could break it (bundle {bundle} has no wrapper)"
        ));
    }
    Ok(wrappers)
}
