//! Host binaries, ELF and PE: find the device section and its wrappers, and plan the one edit that every command uses.

#![cfg(feature = "tools")]

mod chain;
mod elf;
mod pe;
mod references;

use std::ops::Range;

pub use chain::rewrite_all;
pub use elf::{LinkedElf, Object, ObjectEdit};
pub use references::{Pointers, Reference, Referrer};

use super::pins::LEAD_BYTES;
use crate::base::error::{Obstacle, Result, ensure, error};
use crate::base::host_facts::{HostFacts, Strip, StubKind};
use crate::base::limits;
use crate::base::plan::Plan;
use crate::formats::instructions::{self, AddressLoad};
use crate::formats::kpack::marker::WrapperRecord;
use crate::gpu::Vendor;

/// A unit with CUDA Tile kernels has a second fatbin, whose wrapper is in this section.
const TILE_WRAPPERS: &[u8] = b".nvFatBinSegmentAlt";

/// Which section of device code is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceSection {
    Hip,
    Cuda,
    /// What `-rdc` code was linked from, which the driver links again for a GPU that has no linked code.
    CudaRelocatable,
}

impl DeviceSection {
    pub const ALL: [Self; 3] = [Self::Hip, Self::Cuda, Self::CudaRelocatable];

    pub fn vendor(self) -> Vendor {
        if self == Self::Hip { Vendor::Amd } else { Vendor::Nvidia }
    }

    /// The section's name, and that of its wrappers' section.
    pub fn section_names(self) -> [&'static [u8]; 2] {
        match self {
            Self::Hip => [b".hip_fatbin", b".hipFatBinSegment"],
            Self::Cuda => [b".nv_fatbin", b".nvFatBinSegment"],
            Self::CudaRelocatable => [b"__nv_relfatbin", b".nvFatBinSegment"],
        }
    }
}

/// A section's bytes, in the file and in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Span {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.size
    }

    pub fn bytes<'data>(&self, file: &'data [u8]) -> &'data [u8] {
        &file[self.offset as usize..][..self.size as usize]
    }

    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.holds(address).then(|| self.offset + (address - self.address))
    }
}

/// The sections of ours that have bytes in the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections {
    pub device: Option<Span>,
    pub wrappers: Option<Span>,
    pub tile_wrappers: Option<Span>,
    pub marker: Option<Span>,
}

/// What a section that is loaded holds, apart from tables.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    Instructions,
    Data,
}

#[derive(Clone, Copy)]
pub struct Wrapper {
    /// Where the record is in the file.
    offset: u64,
    /// Where the record's pointer is in memory.
    slot: u64,
    record: WrapperRecord,
    pub packed: bool,
    /// The number that the loader is given. It means something only once packed.
    pub index: u32,
    /// Where the pointer points after loading.
    pub target: u64,
}

impl Wrapper {
    /// Where the record is in memory.
    pub fn address(&self) -> u64 {
        self.slot - WrapperRecord::POINTER_OFFSET
    }

    /// Builds remove `__nv_relfatbin` from `-rdc` objects with objcopy, which leaves their wrappers null.
    fn is_unused(&self) -> bool {
        self.record.magic.get() == WrapperRecord::CUDA && self.target == 0
    }
}

/// Gives the device section a new payload, and points each wrapper into it. A packed binary has given up that
/// section's room, so there the payload goes behind everything else.
pub struct Edit {
    pub payload: Plan,
    /// What each wrapper gets, as a range of the payload.
    pub targets: Vec<Range<u64>>,
    pub is_marker: bool,
    /// The ranges of the payload that are the section's old bytes at their old addresses.
    pub pinned: Vec<Range<u64>>,
    /// The zeros before each of those, which may leave the file.
    pub holes: Vec<Range<u64>>,
}

impl Edit {
    pub fn marker(marker: Vec<u8>, wrappers: usize) -> Self {
        let targets = vec![0..marker.len() as u64; wrappers];
        Self { is_marker: true, ..Self::new(crate::base::plan::Piece::from(marker).into(), targets) }
    }

    pub fn new(payload: Plan, targets: Vec<Range<u64>>) -> Self {
        Self { payload, targets, is_marker: false, pinned: Vec::new(), holes: Vec::new() }
    }

    fn is_pinned(&self, offset: u64) -> bool {
        let next = self.pinned.partition_point(|range| range.end <= offset);
        self.pinned.get(next).is_some_and(|range| range.contains(&offset))
    }

    fn check_fits(&self, device: Span) -> Result<()> {
        let size = self.payload.size();
        ensure!(size <= device.size, Obstacle, "{size} new bytes do not fit its device section of {}", device.size);
        Ok(())
    }

    /// The new record for wrapper `number`, once the payload is at address `base`.
    fn record(&self, number: usize, old: &Wrapper, base: u64) -> Vec<u8> {
        let mut record = WrapperRecord { pointer: (base + self.targets[number].start).into(), ..old.record };
        if record.magic.get() != WrapperRecord::CUDA {
            let (magic, index) = if self.is_marker { (WrapperRecord::PACKED, number) } else { (WrapperRecord::FAT, 0) };
            record.magic = magic.into();
            record.index = (index as u64).into();
        }
        bytemuck::bytes_of(&record).to_vec()
    }
}

pub struct HostImage<'data> {
    pub sections: Sections,
    /// All sections of the device section's name. An edit around pinned bundles leaves several.
    pub device_sections: Vec<Span>,
    device: DeviceSection,
    format: HostFormat<'data>,
}

enum HostFormat<'data> {
    Elf(elf::Elf<'data>),
    Pe(pe::Pe<'data>),
}

/// The wrappers of an image, and what else its relocations show.
pub struct Links {
    pub wrappers: Vec<Wrapper>,
    /// What leads into the device section, apart from wrappers.
    references: Vec<Reference>,
    elf: elf::Relocations,
}

impl Links {
    pub fn are_packed(&self) -> bool {
        !self.wrappers.is_empty() && self.wrappers.iter().all(|wrapper| wrapper.packed)
    }
}

/// Whether a file that starts like this is worth parsing.
pub fn may_be_image(start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF") || start.starts_with(b"MZ")
}

impl<'data> HostImage<'data> {
    /// Parses a file that an earlier scan has found to be a host binary.
    pub fn parse_again(data: &'data [u8], device: DeviceSection) -> Result<Self> {
        Self::parse(data, device)?.ok_or_else(|| error!(Io, "the file changed while it was being read"))
    }

    /// `None` if the data is neither ELF nor PE. A kind of file whose sections we cannot read is refused.
    pub fn parse(data: &'data [u8], device: DeviceSection) -> Result<Option<Self>> {
        let (format, sections, device_sections) = if data.starts_with(b"\x7fELF") {
            let (elf, sections) = elf::Elf::parse(data, device)?;
            let all = elf.device_sections();
            (HostFormat::Elf(elf), sections, all)
        } else {
            let Some((pe, sections)) = pe::Pe::parse(data, device)? else { return Ok(None) };
            (HostFormat::Pe(pe), sections, Vec::from_iter(sections.device))
        };
        let most = limits::DEVICE_SECTIONS;
        ensure!(device_sections.len() <= most, Obstacle, "it has more than {most} device sections");
        Ok(Some(Self { sections, device_sections, device, format }))
    }

    /// Turns to the device section at this address. At first, the first one is meant.
    pub fn select(&mut self, address: u64) -> Result<Span> {
        let mut found = self.device_sections.iter().filter(|span| span.address == address);
        let (Some(&span), None) = (found.next(), found.next()) else {
            return Err(error!(Obstacle, "its device sections overlap"));
        };
        self.sections.device = Some(span);
        Ok(span)
    }

    fn data(&self) -> &'data [u8] {
        match &self.format {
            HostFormat::Elf(elf) => elf.data,
            HostFormat::Pe(pe) => pe.data,
        }
    }

    /// The sections that hold this, and that lie inside the file.
    fn sections_with(&self, holds: Holds) -> Vec<Span> {
        let mut spans = match &self.format {
            HostFormat::Elf(elf) => elf.sections_with(holds),
            HostFormat::Pe(pe) => pe.sections_with(holds),
        };
        // Overlapping sections would multiply the work of reading them.
        spans.sort_by_key(|span| span.offset);
        let mut end = 0;
        spans.retain(|span| {
            let is_sound = span.offset >= end && span.offset.saturating_add(span.size) <= self.data().len() as u64;
            if is_sound {
                end = span.range().end;
            }
            is_sound
        });
        spans
    }

    /// The ranges of the file in which a program keeps data of its own.
    pub fn data_ranges(&self) -> Vec<Range<u64>> {
        self.sections_with(Holds::Data).iter().map(Span::range).collect()
    }

    /// The range of the file that an ELF section of this name has.
    pub fn range_of(&self, name: &[u8]) -> Option<Range<u64>> {
        let HostFormat::Elf(elf) = &self.format else { return None };
        let section = elf.sections[elf.find(name)?];
        crate::base::bytes::slice(elf.data, section.sh_offset, section.sh_size, "").ok().map(|_| section.range())
    }

    /// The instructions that take an address in one of `spans`, or just beside it.
    pub fn loads_into(&self, spans: &[Span], done_with: &dyn Fn(Range<u64>)) -> Vec<AddressLoad> {
        /// Code is read in steps, so that the pages behind can be released.
        const STEP: u64 = 8 << 20;
        let machine = match &self.format {
            HostFormat::Elf(elf) => elf.machine(),
            HostFormat::Pe(pe) => pe.machine(),
        };
        let Some(machine) = machine else { return Vec::new() };
        let is_near = |span: &Span, target: u64| {
            target.wrapping_add(LEAD_BYTES).wrapping_sub(span.address) <= LEAD_BYTES + span.size
        };
        let is_wanted = |load: &AddressLoad| spans.iter().any(|span| is_near(span, load.target));
        let mut loads = Vec::new();
        for code in self.sections_with(Holds::Instructions) {
            for start in (0..code.size).step_by(STEP as usize) {
                let end = code.size.min(start + STEP + instructions::LONGEST);
                let bytes = &code.bytes(self.data())[start as usize..end as usize];
                machine.each_load(bytes, code.address.wrapping_add(start), |load| {
                    loads.extend(Some(load).filter(is_wanted))
                });
                done_with(code.offset + start..code.offset + end);
            }
        }
        loads
    }

    /// The addresses whose use may concern the device section: its own, and those just beside it that hold no other data.
    fn watched(&self, device: Span) -> Span {
        let end_is_others =
            matches!(&self.format, HostFormat::Elf(elf) if elf.has_data_at(device.address + device.size));
        let gap = if let HostFormat::Elf(elf) = &self.format { elf.gap_before(device.address) } else { 0 };
        // The gap's first address is the end of the section before it.
        let lead = gap.saturating_sub(1).min(LEAD_BYTES).min(device.offset);
        Span {
            offset: device.offset - lead,
            address: device.address - lead,
            size: lead + device.size + u64::from(!end_is_others),
        }
    }

    /// All that leads into the device section. `loads` is from [`Self::loads_into`].
    pub fn pointers(&self, links: Links, loads: &[AddressLoad]) -> Pointers {
        let wrappers = links.wrappers.iter().map(|wrapper| (!wrapper.packed).then_some(wrapper.target)).collect();
        let mut references = links.references;
        if let Some(watched) = self.sections.device.map(|device| self.watched(device)) {
            let inside = loads.iter().filter(|load| watched.holds(load.target));
            references.extend(inside.map(|load| Reference::to(load.target, Referrer::Unrelocated(load.site))));
        }
        Pointers { wrappers, references, are_all: false }
    }

    /// Sorted ranges of the file that no planner looks at. A PE file's checksum takes in all of it.
    pub fn unread(&self) -> Vec<Range<u64>> {
        if let HostFormat::Elf(elf) = &self.format { elf.unread() } else { Vec::new() }
    }

    pub fn facts(&self) -> HostFacts {
        let HostFormat::Elf(elf) = &self.format else { return HostFacts::default() };
        let mut facts = HostFacts { build_id: elf.build_id().map(crate::base::bytes::hex), ..HostFacts::default() };
        facts.stub = StubKind::ALL.into_iter().find(|kind| elf.find(kind.section_name().as_bytes()).is_some());
        for section in elf.sections.iter().filter(|section| !section.is_allocated()) {
            facts.add_section(elf.name(section), section.file_size());
        }
        if facts.debug_bytes + facts.symbol_table_bytes > 0 {
            let savings = elf.clone().with_segments().ok().map(|elf| {
                [Strip::Debug, Strip::All]
                    .map(|level| Ok(elf::Stripping::new(&elf, level)?.map_or(0, |it| it.saving())))
            });
            for (level, saving) in savings.into_iter().flatten().enumerate() {
                match Obstacle::catch(saving) {
                    Ok(Ok(bytes)) => facts.strip_savings[level] = bytes,
                    Ok(Err(obstacle)) => facts.why_not_stripped = Some(obstacle),
                    Err(_) => {}
                }
            }
        }
        facts
    }

    /// Plans the file without its debug sections, or its symbol tables too. `None` if it has none.
    pub fn stripped(&self, level: Strip) -> Result<Option<Plan>> {
        let HostFormat::Elf(elf) = &self.format else { return Ok(None) };
        elf::Stripping::new(&elf.clone().with_segments()?, level)?.map(|stripping| stripping.plan()).transpose()
    }

    /// The file's own name as a library, and the names of those that it needs.
    pub fn library_names(&self) -> Vec<&'data [u8]> {
        match &self.format {
            HostFormat::Elf(elf) => elf.dynamic_names(&[object::elf::DT_NEEDED, object::elf::DT_SONAME]),
            HostFormat::Pe(pe) => pe.library_names().unwrap_or_default(),
        }
    }

    /// The bytes that our edits have cut from behind this section. Their addresses stay unused, which shows how many.
    pub fn bytes_cut(&self, section: Span) -> u64 {
        match &self.format {
            HostFormat::Elf(elf) => elf.bytes_cut(section),
            HostFormat::Pe(pe) => pe.bytes_cut(section),
        }
    }

    /// The bytes of long gaps between sections, which linkers leave to align segments.
    pub fn padding(&self) -> u64 {
        if let HostFormat::Elf(elf) = &self.format { elf.padding() } else { 0 }
    }

    /// Whether, once packed, it is sure to have a header left for the code to come back under.
    pub fn has_header_to_spare(&self) -> bool {
        matches!(&self.format, HostFormat::Elf(elf) if elf::keeps_a_note(elf))
    }

    /// A rewrite loses the signature.
    pub fn is_signed(&self) -> bool {
        matches!(&self.format, HostFormat::Pe(pe) if pe.certificate().is_some())
    }

    /// What is mapped from the file, and whether it is x86-64 code.
    pub fn mapped(&self) -> Vec<(Span, bool)> {
        match &self.format {
            HostFormat::Elf(elf) => elf.mapped(),
            HostFormat::Pe(pe) => pe.mapped(),
        }
    }

    /// Finds the wrappers and follows their pointers.
    pub fn links(&self) -> Result<Links> {
        if let HostFormat::Elf(elf) = &self.format {
            elf.check_linked()?;
        }
        let data = self.data();
        let mut tables = Vec::from_iter(self.sections.wrappers.into_iter().chain(self.sections.tile_wrappers));
        ensure!(
            !tables.is_empty(),
            Obstacle,
            "it has device code but no wrapper table, so it loads that code in a way of its own"
        );
        tables.sort_by_key(|table| table.address);
        let mut wrappers = Vec::new();
        for table in tables {
            let records = WrapperRecord::read_all(table.bytes(data), self.device != DeviceSection::Hip)?;
            wrappers.extend(records.into_iter().map(|(at, record)| Wrapper {
                offset: table.offset + at,
                slot: table.address + at + WrapperRecord::POINTER_OFFSET,
                record,
                packed: record.magic.get() == WrapperRecord::PACKED,
                index: record.index.get() as u32,
                target: record.pointer.get(),
            }));
        }
        ensure!(wrappers.is_sorted_by(|a, b| a.slot < b.slot), Malformed, "its wrapper tables overlap");
        ensure!(!wrappers.is_empty(), Obstacle, "no wrapper leads to its device code");
        let links = self.follow(wrappers.clone())?;
        // One table serves all of a vendor's sections. A HIP wrapper that leads into none concerns each.
        let is_inside = |wrapper: &Wrapper| {
            let is_astray = !self.device_sections.iter().any(|span| span.holds(wrapper.target));
            (self.device == DeviceSection::Hip && is_astray)
                || self.sections.device.is_some_and(|span| span.holds(wrapper.target))
        };
        if links.wrappers.iter().all(is_inside) {
            return Ok(links);
        }
        let mut own = Vec::new();
        for (wrapper, followed) in wrappers.into_iter().zip(&links.wrappers) {
            if is_inside(followed) {
                own.push(wrapper);
            }
        }
        self.follow(own)
    }

    fn follow(&self, wrappers: Vec<Wrapper>) -> Result<Links> {
        let mut links = Links { wrappers, references: Vec::new(), elf: elf::Relocations::default() };
        // AMD's tool leaves scraps of the device section behind.
        let device = self.sections.device.filter(|_| !links.are_packed()).map(|device| self.watched(device));
        match &self.format {
            HostFormat::Elf(elf) => elf.follow_relocations(device, &mut links)?,
            HostFormat::Pe(pe) => pe.follow_relocations(device, &mut links)?,
        }
        Ok(links)
    }

    /// Plans the edited file, or refuses with the reason why it might not run.
    pub fn rewrite(&self, links: &Links, edit: &Edit) -> Result<Plan> {
        ensure!(edit.targets.len() == links.wrappers.len(), Io, "the file changed while it was being read");
        if let Some(device) = self.sections.device {
            let is_moved = |reference: &&Reference| {
                let start = reference.addresses.start;
                device.holds(start) && !edit.is_pinned(start - device.address)
            };
            if let Some(reference) = links.references.iter().find(is_moved) {
                return Err(reference.by.obstacle().into());
            }
        }
        ensure!(
            self.sections.marker.is_none() || links.are_packed(),
            Obstacle,
            "it has a marker section beside its device code"
        );
        match &self.format {
            HostFormat::Elf(elf) => elf::rewrite(elf, self.sections.device, links, edit),
            HostFormat::Pe(pe) => pe::rewrite(pe, links, edit),
        }
    }
}

/// The first `count` of `T` at `offset`.
fn table<'data, T: object::Pod>(data: &'data [u8], offset: u64, count: u64, what: &str) -> Result<&'data [T]> {
    let bytes = crate::base::bytes::slice(data, offset, count.saturating_mul(size_of::<T>() as u64), what)?;
    Ok(object::pod::slice_from_all_bytes(bytes).expect("object's structs need no alignment"))
}

fn record<T: object::Pod>(data: &[u8], offset: u64, what: &str) -> Result<T> {
    Ok(table(data, offset, 1, what)?[0])
}

/// The NUL-terminated name at `offset`. Nothing that we look for is long, so a long one is cut short.
fn name_at(strings: &[u8], offset: u64) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    rest[..rest.len().min(128)].split(|&byte| byte == 0).next().unwrap_or_default()
}
