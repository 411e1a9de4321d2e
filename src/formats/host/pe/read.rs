//! The headers of a PE file, and the pointers that it declares.

use std::collections::HashSet;
use std::ops::Range;

use object::LittleEndian as LE;
use object::pe::{self, ImageDataDirectory, ImageNtHeaders64, ImageSectionHeader};

use crate::base::bytes;
use crate::base::bytes::{Le16, Le32, Le64};
use crate::base::error::{Result, ensure, error};
use crate::formats::host::{
    DeviceSection, Holds, Links, Reference, Referrer, Sections, Span, TILE_WRAPPERS, name_at, record, table,
};
use crate::formats::instructions::{Addressing, Processor};

pub const MARKER_SECTION: &[u8; 8] = b".kpackrf";
pub const SECTION_SIZE: u64 = size_of::<ImageSectionHeader>() as u64;
/// Windows XP's limit, which linkers stay far below.
const MOST_SECTIONS: usize = 96;

/// A PE file. If it has one of our sections, the raw data of all its sections lies inside `data`.
pub struct Pe<'data> {
    pub data: &'data [u8],
    pub headers_offset: u64,
    pub headers: ImageNtHeaders64,
    pub directories: &'data [ImageDataDirectory],
    pub sections_offset: u64,
    pub sections: &'data [ImageSectionHeader],
    pub device_name: &'static [u8],
}

pub fn raw_range(section: &ImageSectionHeader) -> Range<u64> {
    let start = u64::from(section.pointer_to_raw_data.get(LE));
    start..start + u64::from(section.size_of_raw_data.get(LE))
}

fn is_code(section: &ImageSectionHeader) -> bool {
    section.characteristics.get(LE).contains(pe::IMAGE_SCN_MEM_EXECUTE)
}

impl<'data> Pe<'data> {
    /// `None` for anything without both signatures: text may start with `MZ` too.
    pub fn parse(data: &'data [u8], device: DeviceSection) -> Result<Option<(Self, Sections)>> {
        let headers_offset = bytes::read::<Le32>(data, 0x3c, "").map_or(0, |offset| u64::from(offset.get()));
        if !data.starts_with(b"MZ") || !bytes::slice(data, headers_offset, 4, "").is_ok_and(|magic| magic == b"PE\0\0")
        {
            return Ok(None);
        }
        let headers: ImageNtHeaders64 = record(data, headers_offset, "the PE header")?;
        let optional = &headers.optional_header;
        ensure!(optional.magic.get(LE) == pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC, Obstacle, "it is not a 64-bit PE file");
        let directories_offset = headers_offset + size_of::<ImageNtHeaders64>() as u64;
        let sections_offset = headers_offset + 24 + u64::from(headers.file_header.size_of_optional_header.get(LE));
        let count = u64::from(optional.number_of_rva_and_sizes.get(LE)).min(16);
        ensure!(directories_offset + 8 * count <= sections_offset, Malformed, "its optional header is too short");
        let directories = table(data, directories_offset, count, "the data directories")?;
        let count = headers.file_header.number_of_sections.get(LE);
        let sections = table(data, sections_offset, count.into(), "the section table")?;

        let [device_name, wrapper_name] = device.section_names();
        let pe = Self { data, headers_offset, headers, directories, sections_offset, sections, device_name };
        let device_index = pe.find(device_name);
        let marker_index = if device == DeviceSection::Hip { pe.find(MARKER_SECTION) } else { None };
        if device_index.is_none() && marker_index.is_none() {
            return Ok(Some((pe, Sections::default())));
        }
        ensure!(sections.len() < MOST_SECTIONS, Obstacle, "it has {MOST_SECTIONS} sections or more");
        ensure!(pe.image_base() < 1 << 57, Malformed, "its image base is impossible");
        for (index, range) in sections.iter().map(raw_range).enumerate().filter(|(_, range)| !range.is_empty()) {
            bytes::slice(data, range.start, range.end - range.start, &format!("section {}", index + 1))?;
        }
        let span = |index: usize| pe.span(&sections[index]);
        // Cut to eight bytes, the names of the two tables of wrappers are one.
        let wrappers = pe.find(wrapper_name);
        let is_second = |&index: &usize| {
            device != DeviceSection::Hip && Some(index) != wrappers && pe.is_named(&sections[index], TILE_WRAPPERS)
        };
        let found = Sections {
            tile_wrappers: (0..sections.len()).filter(is_second).map(span).find(|span| span.size > 0),
            device: device_index.map(span),
            wrappers: wrappers.map(span),
            marker: marker_index.map(span),
        };
        Ok(Some((pe, found)))
    }

    /// The first section of this name that has bytes in the file.
    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.sections.iter().position(|section| !raw_range(section).is_empty() && self.is_named(section, name))
    }

    /// Microsoft's linker and lld cut names to eight bytes. GNU ld keeps them whole in the string table.
    pub fn is_named(&self, section: &'data ImageSectionHeader, name: &[u8]) -> bool {
        [name, &name[..8]].contains(&self.name(section))
    }

    pub fn name(&self, section: &'data ImageSectionHeader) -> &'data [u8] {
        let short = name_at(&section.name, 0);
        let offset = short.strip_prefix(b"/").and_then(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok());
        let header = &self.headers.file_header;
        let strings =
            u64::from(header.pointer_to_symbol_table.get(LE)) + 18 * u64::from(header.number_of_symbols.get(LE));
        offset.map_or(short, |offset| name_at(self.data, strings + offset))
    }

    pub fn library_names(&self) -> Option<Vec<&'data [u8]>> {
        /// Windows programs import from some tens of libraries.
        const MOST: usize = 1024;
        let imports = object::read::pe::PeFile64::parse(self.data).ok()?.import_table().ok()??;
        let descriptors = imports.descriptors().ok()?.take(MOST).map_while(|descriptor| descriptor.ok());
        Some(descriptors.filter_map(|descriptor| imports.name(descriptor.name.get(LE)).ok()).collect())
    }

    pub fn image_base(&self) -> u64 {
        self.headers.optional_header.image_base.get(LE)
    }

    /// Raw data is padded to the file alignment, and the virtual size may pass it.
    pub fn span(&self, section: &ImageSectionHeader) -> Span {
        let size = section.size_of_raw_data.get(LE).min(section.virtual_size.get(LE)).into();
        let address = self.image_base().wrapping_add(section.virtual_address.get(LE).into());
        Span { offset: raw_range(section).start, address, size }
    }

    /// A section that was cut keeps its size in memory.
    pub fn bytes_cut(&self, span: Span) -> u64 {
        let section = self.sections.iter().find(|section| self.span(section).address == span.address);
        section.map_or(0, |section| u64::from(section.virtual_size.get(LE)).saturating_sub(span.size))
    }

    pub fn mapped(&self) -> Vec<(Span, bool)> {
        let is_x86 = matches!(self.machine(), Some(Addressing::X86));
        let filled = self.sections.iter().filter(|section| !raw_range(section).is_empty());
        filled.map(|section| (self.span(section), is_x86 && is_code(section))).collect()
    }

    pub fn machine(&self) -> Option<Addressing> {
        match self.headers.file_header.machine.get(LE) {
            pe::IMAGE_FILE_MACHINE_AMD64 => Some(Addressing::X86),
            pe::IMAGE_FILE_MACHINE_ARM64 => Some(Addressing { processor: Processor::Arm, ..Addressing::X86 }),
            _ => None,
        }
    }

    pub(in crate::formats::host) fn sections_with(&self, holds: Holds) -> Vec<Span> {
        let sections = self.sections.iter().filter(|section| is_code(section) == (holds == Holds::Instructions));
        sections.map(|section| self.span(section)).collect()
    }

    pub fn offset_of(&self, rva: u64) -> Option<u64> {
        self.sections.iter().find_map(|section| self.span(section).offset_of(self.image_base() + rva))
    }

    /// A directory's RVA and size, if it is there.
    pub fn directory(&self, index: usize) -> Option<(u64, u64)> {
        let entry = self.directories.get(index)?;
        let start = entry.virtual_address.get(LE);
        let size = entry.size.get(LE);
        (start != 0 && size != 0).then_some((start.into(), size.into()))
    }

    /// A directory's file offset and bytes. One that is absent is empty.
    pub fn directory_data(&self, index: usize, what: &str) -> Result<(u64, &'data [u8])> {
        let Some((rva, size)) = self.directory(index) else { return Ok((0, &[])) };
        let inside = |offset: &u64| self.offset_of(rva + size - 1) == Some(offset + size - 1);
        let offset =
            self.offset_of(rva).filter(inside).ok_or_else(|| error!(Malformed, "{what} lies in no section"))?;
        Ok((offset, bytes::slice(self.data, offset, size, what)?))
    }

    /// This directory alone holds a file offset, not an RVA.
    pub fn certificate(&self) -> Option<Range<u64>> {
        self.directory(pe::IMAGE_DIRECTORY_ENTRY_SECURITY).map(|(offset, size)| offset..offset + size)
    }

    /// A wrapper's slot already holds its target, so this only looks for other pointers to the device code.
    pub fn follow_relocations(&self, device: Option<Span>, links: &mut Links) -> Result<()> {
        const DIR64: u16 = 10;
        let Some(device) = device else { return Ok(()) };
        let (_, mut blocks) = self.directory_data(pe::IMAGE_DIRECTORY_ENTRY_BASERELOC, "the relocation table")?;
        while let Ok([page, size]) = bytes::read::<[Le32; 2]>(blocks, 0, "").map(|fields| fields.map(Le32::get))
            && size >= 8
        {
            let entries = bytes::slice(blocks, 8, u64::from(size) - 8, "a relocation block")?;
            let entries: &[Le16] = bytemuck::cast_slice(&entries[..entries.len() & !1]);
            for entry in entries {
                let entry = entry.get();
                let rva = u64::from(page) + u64::from(entry & 0xfff);
                let site = self.image_base() + rva;
                if entry >> 12 != DIR64 || links.wrappers.binary_search_by_key(&site, |wrapper| wrapper.slot).is_ok() {
                    continue;
                }
                let target = self.offset_of(rva).and_then(|offset| bytes::read::<Le64>(self.data, offset, "").ok());
                let inside = [Some(site), target.map(Le64::get)].into_iter().flatten().filter(|&at| device.holds(at));
                links.references.extend(inside.map(|address| Reference::to(address, Referrer::Pointer(site))));
            }
            blocks = &blocks[size as usize..];
        }
        self.find_exports(device, links)
    }

    /// MinGW exports every global symbol by default, and with them the bundles of `-fgpu-rdc`.
    fn find_exports(&self, device: Span, links: &mut Links) -> Result<()> {
        let (_, directory) = self.directory_data(pe::IMAGE_DIRECTORY_ENTRY_EXPORT, "the export table")?;
        let Ok(exports) = record::<pe::ImageExportDirectory>(directory, 0, "") else { return Ok(()) };
        let array = |rva: u32, count: u32, size: u64| match self.offset_of(rva.into()) {
            Some(offset) => bytes::slice(self.data, offset, size * u64::from(count), "the export table"),
            None => Ok(&[][..]),
        };
        let count = exports.number_of_functions.get(LE);
        let named = exports.number_of_names.get(LE);
        let addresses: &[Le32] = bytemuck::cast_slice(array(exports.address_of_functions.get(LE), count, 4)?);
        let names: &[Le32] = bytemuck::cast_slice(array(exports.address_of_names.get(LE), named, 4)?);
        let ordinals: &[Le16] = bytemuck::cast_slice(array(exports.address_of_name_ordinals.get(LE), named, 2)?);
        let is_bundle = |name: &Le32| {
            self.offset_of(name.get().into()).is_some_and(|at| name_at(self.data, at).starts_with(b"__hip_fatbin"))
        };
        let mut bundles = HashSet::new();
        for (name, ordinal) in names.iter().zip(ordinals) {
            if is_bundle(name) {
                bundles.insert(usize::from(ordinal.get()));
            }
        }
        for (ordinal, rva) in addresses.iter().enumerate() {
            let address = self.image_base() + u64::from(rva.get());
            if device.holds(address) && !bundles.contains(&ordinal) {
                links.references.push(Reference::to(address, Referrer::Export(None)));
            }
        }
        Ok(())
    }
}
