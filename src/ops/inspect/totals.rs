//! Where the bytes of the inputs go. The parts add up to `size`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::listing::Listing;
use crate::formats::bundle::Bundle;
use crate::gpu::{Selection, Target, Vendor, database, members_of};

#[derive(Default, Serialize)]
pub struct Totals {
    pub files: u64,
    pub size: u64,
    /// Host binaries, less their device sections.
    pub host: u64,
    /// Padding between code objects, and the headers and indexes of bundles and archives.
    pub framing: u64,
    /// Files of no other row, in bytes like the rest.
    pub other: u64,
    /// Kernel databases, by the target or family that they are for.
    pub databases: BTreeMap<String, u64>,
    pub targets: BTreeMap<String, TargetTotal>,
    /// What stripping would take from the selected code, uncompressed.
    pub device_debug: u64,
    /// Those that `device_debug` leaves out, because they are compressed.
    pub unsearched_code_objects: u64,
    /// For each list of entries that a CUDA container has: one such container, and all their bytes for each entry.
    #[serde(skip)]
    containers: BTreeMap<Vec<String>, (Bundle, Vec<u64>)>,
}

#[derive(Default, Serialize)]
pub struct TargetTotal {
    pub code_objects: u64,
    /// On the disk.
    pub stored: u64,
    /// Uncompressed.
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

    pub(super) fn add(&mut self, size: u64, listing: &Listing<'_>) {
        self.files += 1;
        self.size += size;
        self.host += size - listing.device_size;
        self.framing += listing.device_size - listing.shares.iter().map(|share| share.stored).sum::<u64>();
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
        for &container in &listing.containers {
            let shape = container.entries.iter().map(|entry| entry.id.clone()).collect();
            let (_, sizes) =
                self.containers.entry(shape).or_insert_with(|| (container.clone(), vec![0; container.entries.len()]));
            sizes.iter_mut().zip(&container.entries).for_each(|(size, entry)| *size += entry.size());
        }
    }

    pub fn present(&self) -> Vec<Target> {
        self.targets
            .keys()
            .chain(self.databases.keys().filter(|owner| members_of(owner).is_none()))
            .filter_map(|arch| Target::parse(arch))
            .collect()
    }

    /// The bytes of code and databases that these GPUs cannot load.
    pub fn unused_by(&self, selection: &Selection) -> u64 {
        let is_dropped =
            |arch: &str| Target::parse(arch).is_some_and(|target| !target.is_nvidia() && selection.drops(&target));
        let code = self.targets.iter().filter(|(arch, _)| is_dropped(arch)).map(|(_, total)| total.stored);
        let is_spare = |owner: &str| selection.names_vendor(Vendor::Amd) && !database::is_needed(owner, selection);
        let databases = self.databases.iter().filter(|(owner, _)| is_spare(owner)).map(|(_, size)| *size);
        let cuda = self.containers.values().flat_map(|(container, sizes)| {
            let keeps = container.keeper(selection);
            container.entries.iter().zip(sizes).filter(move |(entry, _)| !keeps(entry)).map(|(_, size)| *size)
        });
        code.chain(databases).chain(cuda).sum()
    }

    /// The least and the most that keeping one of the processors would save.
    pub fn saving_for_one_gpu(&self) -> Option<(u64, u64)> {
        let processors: BTreeSet<_> = self
            .present()
            .into_iter()
            .filter(|t| !t.is_spirv() && !t.capability().is_some_and(|code| code.is_ptx))
            .map(|t| t.processor)
            .collect();
        let saving = |processor: &String| {
            let mut selection = Selection::default();
            selection.add([Target::bare(processor)]);
            self.unused_by(&selection)
        };
        let savings: Vec<_> = processors.iter().take(256).map(saving).collect();
        Some((*savings.iter().min()?, *savings.iter().max()?)).filter(|(_, most)| *most > 0)
    }
}
