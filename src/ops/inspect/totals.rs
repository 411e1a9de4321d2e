//! Where the bytes of the inputs go. The parts add up to `size`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::gpu::{Target, members_of};
use crate::ops::listing::CodeListing;

#[derive(Default, Serialize)]
pub struct Totals {
    pub files: u64,
    pub size: u64,
    /// Host binaries, less their device sections and their padding.
    pub host: u64,
    /// Padding between code objects and between segments, and the headers and indexes of bundles and archives.
    pub framing: u64,
    /// Files of no other row, in bytes like the rest.
    pub other: u64,
    /// Kernel databases, by the target or family that they are for.
    pub databases: BTreeMap<String, u64>,
    pub targets: BTreeMap<String, TargetTotal>,
    /// What stripping would take from the selected code, uncompressed.
    pub device_debug: u64,
    /// The code objects that `device_debug` leaves out, because they are compressed.
    pub unsearched_code_objects: u64,
    /// The selected code that `--compress` would take, as it is now: AMD's, then NVIDIA's.
    #[serde(skip)]
    pub compressible: [u64; 2],
}

#[derive(Default, Serialize)]
pub struct TargetTotal {
    pub code_objects: u64,
    /// The code's size on the disk.
    pub stored: u64,
    /// The code's size, uncompressed.
    pub size: u64,
    /// Whether the requested GPUs can load it.
    pub selected: bool,
}

impl Totals {
    pub(super) fn add_other(&mut self, size: u64) {
        self.files += 1;
        self.size += size;
        self.other += size;
    }

    pub(super) fn add_database(&mut self, owner: String, size: u64) {
        self.files += 1;
        self.size += size;
        *self.databases.entry(owner).or_default() += size;
    }

    pub(super) fn add(&mut self, size: u64, listing: &CodeListing<'_>) {
        self.files += 1;
        self.size += size;
        self.host += size - listing.device_size - listing.padding;
        self.framing += listing.padding;
        self.framing += listing.device_size.saturating_sub(listing.shares.iter().map(|share| share.stored).sum());
        for share in &listing.shares {
            let total = self.targets.entry(share.arch.clone()).or_default();
            total.stored += share.stored;
            total.size += share.expanded.unwrap_or(0);
            total.code_objects += u64::from(share.expanded.is_some());
        }
        // A packed binary's code is in other files, which need not be among the inputs.
        for object in &listing.objects {
            self.targets.entry(object.arch.clone()).or_default().selected |= object.is_selected;
        }
    }

    pub fn present(&self) -> Vec<Target> {
        self.targets
            .keys()
            .chain(self.databases.keys().filter(|owner| members_of(owner).is_none()))
            .filter_map(|arch| Target::parse(arch))
            .collect()
    }
}
