//! The device code of an object file, or of each member of a static library.

#![cfg(feature = "tools")]

use std::ops::Range;
use std::sync::Arc;

use super::bundle::{self, Bundle};
use super::clang::offloading;
use super::host::{DeviceSection, Object};
use super::loose;
use super::region::{DoneWith, ObjectFile, Region, RegionPlace};
use super::static_library::StaticLibrary;
use crate::base::error::{Obstacle, Result, ensure, error};
use crate::base::host_facts::HostFacts;
use crate::base::limits;
use crate::gpu::Vendor;

#[derive(Default)]
pub struct Unlinked {
    /// The result of reading each region.
    pub regions: Vec<(Vendor, Result<Region>)>,
    /// The ranges of the file in which the code keeps data of its own.
    pub data_ranges: Vec<Range<u64>>,
    /// For a static library, the sums over its members.
    pub facts: HostFacts,
}

impl Unlinked {
    pub fn of_object(data: &[u8], done_with: DoneWith<'_>) -> Result<Self> {
        let mut unlinked = Self::default();
        unlinked.add_object(data, ObjectFile { range: 0..data.len() as u64, member: None }, done_with)?;
        Ok(unlinked)
    }

    pub fn of_library(data: &[u8], library: &StaticLibrary<'_>, done_with: DoneWith<'_>) -> Result<Self> {
        let mut unlinked = Self::default();
        for member in library.members() {
            let name = String::from_utf8_lossy(member.name).into_owned();
            let content = &data[member.content.start as usize..member.content.end as usize];
            let before = unlinked.regions.len();
            if let Some(bundle) = loose::of_member(data, member.content.clone()) {
                let object = Some(Arc::new(ObjectFile { range: member.content.clone(), member: Some(name.clone()) }));
                unlinked.regions.push((bundle.vendor, Ok(Region { object, ..for_linker(bundle) })));
            } else if Object::starts(content) {
                let object = ObjectFile { range: member.content.clone(), member: Some(name.clone()) };
                unlinked.add_object(data, object, done_with).map_err(|error| error.within(&name))?;
            } else {
                for vendor in Vendor::BOTH.into_iter().filter(|&vendor| bundle::seems_present(content, vendor, &|_| {}))
                {
                    unlinked
                        .regions
                        .push((vendor, Err(error!(Obstacle, "this member is not a 64-bit ELF object file"))));
                }
            }
            for (_, read) in &mut unlinked.regions[before..] {
                match read {
                    Ok(region) => {
                        region.obstacle =
                            region.obstacle.take().map(|reason| Obstacle::new(format!("{name}: {reason}")))
                    }
                    Err(error) => *error = error.clone().within(&name),
                }
            }
            done_with(member.content.clone());
        }
        if let Err(obstacle) = Obstacle::catch(library.check_editable())? {
            unlinked
                .regions
                .iter_mut()
                .flat_map(|(_, read)| read)
                .for_each(|region| region.obstacle = Some(obstacle.clone()));
        }
        Ok(unlinked)
    }

    fn add_object(&mut self, data: &[u8], file: ObjectFile, done_with: DoneWith<'_>) -> Result<()> {
        let object = Object::parse(data, file.range.clone())?;
        let mut regions = Vec::new();
        let mut entries = Vec::new();
        let mut device_sections = 0;
        for (name, span) in object.filled_sections() {
            self.facts.add_section(name, span.size);
            if let Some(device) = DeviceSection::ALL.into_iter().find(|device| device.section_names()[0] == name) {
                device_sections += 1;
                let most = limits::DEVICE_SECTIONS;
                ensure!(device_sections <= most, Malformed, "it has more than {most} device sections");
                regions.push((
                    device.vendor(),
                    Region::section(data, device, span, object.pointers(device, span), done_with),
                ));
            } else if name == offloading::SECTION {
                match loose::of_offloading(data, span.range()) {
                    Ok(bundles) => {
                        regions.extend(bundles.into_iter().map(|bundle| (bundle.vendor, Ok(for_linker(bundle)))))
                    }
                    Err(error) => regions.extend(Vendor::BOTH.map(|vendor| (vendor, Err(error.clone())))),
                }
            } else if let Some(id) = loose::entry_id(name) {
                entries.push((id, span.range()));
            }
        }
        regions.extend(loose::of_sections(data, &entries).transpose().map(|read| (Vendor::Amd, read.map(for_linker))));

        let file = Arc::new(file);
        for region in regions.iter_mut().flat_map(|(_, read)| read) {
            region.object = Some(file.clone());
            let is_relocatable = region.is_relocatable();
            region.bundles.iter_mut().filter(|_| is_relocatable).for_each(Bundle::mark_unlinked);
        }
        self.regions.append(&mut regions);
        self.data_ranges.extend(object.data_ranges());
        Ok(())
    }
}

fn for_linker(bundle: Bundle) -> Region {
    Region::new(bundle.vendor, RegionPlace::ForLinker, bundle.range.clone(), vec![bundle])
}
