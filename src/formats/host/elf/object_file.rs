//! An object file, alone or in a static library. Nothing has an address yet, so each section counts from zero.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Rela64, Sym64};

use super::read::{FILE_HEADER_SIZE, SECTION_SIZE, Section};
use super::relocs::{RDC_BUNDLE_SYMBOL, aims};
use crate::base::bytes::Le32;
use crate::base::error::{Result, ensure};
use crate::base::{bytes, limits};
use crate::formats::host::{DeviceSection, Pointers, Reference, Referrer, Span, TILE_WRAPPERS, name_at, record, table};
use crate::formats::kpack::marker::WrapperRecord;

pub struct Object<'data> {
    /// The object alone, which starts at `base` in its file.
    data: &'data [u8],
    pub(super) base: u64,
    pub(super) header: FileHeader64<LE>,
    pub(super) sections: Vec<Section>,
    /// The sections that have bytes, in the order of those, which lie apart and inside the object.
    pub(super) in_order: Vec<usize>,
    names: &'data [u8],
}

/// A symbol that a device section defines.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    /// Where its record is in the file.
    pub offset: u64,
    pub record: Sym64<LE>,
}

/// A wrapper's relocation.
pub(super) struct WrapperRelocation {
    /// Where its record is in the file.
    pub offset: u64,
    pub symbol: Symbol,
    pub target: u64,
}

/// All that concerns one device section.
#[derive(Default)]
pub(super) struct Uses {
    pub symbols: Vec<Symbol>,
    pub wrappers: Vec<WrapperRelocation>,
    references: Vec<Reference>,
}

impl<'data> Object<'data> {
    /// Whether the data starts as a 64-bit little-endian ELF object file does.
    pub fn starts(data: &[u8]) -> bool {
        data.starts_with(b"\x7fELF\x02\x01") && data.get(16..18) == Some(&[1, 0])
    }

    /// Parses a `range` of the file that [`Self::starts`] like an object.
    pub fn parse(file: &'data [u8], range: Range<u64>) -> Result<Self> {
        let data = bytes::slice(file, range.start, range.end - range.start, "the object file")?;
        let header: FileHeader64<LE> = record(data, 0, "the ELF header")?;
        let offset = header.e_shoff.get(LE);
        let entry_size = header.e_shentsize.get(LE);
        ensure!(u64::from(entry_size) == SECTION_SIZE, Malformed, "its section headers have size {entry_size}");
        // Numbers that do not fit the ELF header are in the first section's.
        let first = Section::from_raw(&record(data, offset, "the section header table")?);
        let count = if header.e_shnum.get(LE) == 0 { first.sh_size } else { header.e_shnum.get(LE).into() };
        let names_index = if header.e_shstrndx.get(LE) == elf::SHN_XINDEX {
            first.sh_link
        } else {
            header.e_shstrndx.get(LE).0.into()
        };
        ensure!(
            count <= limits::OBJECT_PARTS as u64,
            Malformed,
            "{count} sections; the limit is {}",
            limits::OBJECT_PARTS
        );
        let sections: Vec<_> =
            table(data, offset, count, "the section header table")?.iter().map(Section::from_raw).collect();
        ensure!((1..count).contains(&names_index.into()), Malformed, "it has no table of section names");

        let mut in_order: Vec<_> = (0..sections.len()).filter(|&index| sections[index].file_size() > 0).collect();
        in_order.sort_by_key(|&index| sections[index].sh_offset);
        let mut end = FILE_HEADER_SIZE;
        for section in in_order.iter().map(|&index| &sections[index]) {
            bytes::slice(data, section.sh_offset, section.sh_size, "a section")?;
            let is_in_table = section.sh_offset < offset + count * SECTION_SIZE && offset < section.range().end;
            ensure!(
                section.sh_offset >= end && !is_in_table,
                Malformed,
                "its sections overlap at offset {:#x}",
                section.sh_offset
            );
            end = section.range().end;
        }
        let mut object = Self { data, base: range.start, header, sections, in_order, names: &[] };
        object.names = object.contents(names_index as usize);
        Ok(object)
    }

    /// The name and the place of each section that has bytes, in the file's order.
    pub fn filled_sections(&self) -> impl Iterator<Item = (&'data [u8], Span)> {
        self.in_order.iter().map(|&index| (self.name(index), self.span(index)))
    }

    /// The ranges of the file in which the code keeps data of its own.
    pub fn data_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let is_data = |index: &&usize| {
            let section = &self.sections[**index];
            section.is_allocated() && !section.sh_flags.contains(elf::SHF_EXECINSTR)
        };
        self.in_order.iter().filter(is_data).map(|&index| self.span(index).range())
    }

    pub(super) fn size(&self) -> u64 {
        self.data.len() as u64
    }

    pub(super) fn span(&self, index: usize) -> Span {
        let section = &self.sections[index];
        Span { offset: self.base + section.sh_offset, address: 0, size: section.file_size() }
    }

    /// The section that holds this offset of the file, or else the next one.
    pub(super) fn section_at(&self, offset: u64) -> Result<usize> {
        let position = self.in_order.partition_point(|&index| self.span(index).range().end <= offset);
        ensure!(position < self.in_order.len(), Io, "the file changed while it was being read");
        Ok(self.in_order[position])
    }

    pub(super) fn name(&self, index: usize) -> &'data [u8] {
        name_at(self.names, self.sections[index].sh_name.into())
    }

    /// A section that is absent is empty.
    fn contents(&self, index: usize) -> &'data [u8] {
        self.sections
            .get(index)
            .filter(|section| section.file_size() > 0)
            .map_or(&[], |section| section.span().bytes(self.data))
    }

    fn records<T: object::Pod>(&self, index: usize) -> &'data [T] {
        let contents = self.contents(index);
        table(contents, 0, (contents.len() / size_of::<T>()) as u64, "").expect("the count fits")
    }

    fn of_type(&self, kind: elf::SectionType) -> impl Iterator<Item = usize> {
        self.in_order.iter().copied().filter(move |&index| self.sections[index].sh_type == kind)
    }

    /// Checks that we can see every use of a section, and that nothing depends on where its bytes are.
    pub fn check_editable(&self) -> Result<()> {
        ensure!(self.header.e_phnum.get(LE) == 0, Obstacle, "it is an object file with segments");
        let is_unreadable = |section: &Section| [elf::SHT_REL, elf::SHT_CREL].contains(&section.sh_type);
        ensure!(!self.sections.iter().any(is_unreadable), Obstacle, "its relocations have an unknown encoding");
        ensure!(self.of_type(elf::SHT_SYMTAB).count() <= 1, Obstacle, "it has two symbol tables");
        Ok(())
    }

    /// All that leads into the device section that has this span.
    pub fn pointers(&self, device: DeviceSection, span: Span) -> Result<Pointers> {
        let Uses { wrappers, references, .. } = self.uses(device, self.section_at(span.offset)?)?;
        Ok(Pointers {
            wrappers: wrappers.iter().map(|wrapper| Some(wrapper.target)).collect(),
            references,
            are_all: true,
        })
    }

    pub(super) fn uses(&self, device: DeviceSection, section: usize) -> Result<Uses> {
        self.check_editable()?;
        let mut uses = Uses::default();
        let symbols = self.symbols_in(section, &mut uses);
        for table in self.of_type(elf::SHT_RELA) {
            let patched = self.sections[table].sh_info as usize;
            ensure!(patched != section, Obstacle, "its device code has relocations");
            // Debug information reads nothing.
            if !self.sections.get(patched).is_some_and(Section::is_allocated) {
                continue;
            }
            let holds_wrappers = [device.section_names()[1], TILE_WRAPPERS].contains(&self.name(patched));
            for (offset, relocation) in (self.span(table).offset..).step_by(24).zip(self.records::<Rela64<LE>>(table)) {
                let info = relocation.r_info.get(LE);
                let Ok(position) = symbols.binary_search(&((info >> 32) as usize)) else { continue };
                let symbol = uses.symbols[position];
                let site = relocation.r_offset.get(LE);
                let target = symbol.record.st_value.get(LE).wrapping_add_signed(relocation.r_addend.get(LE));
                if holds_wrappers && self.is_wrappers_slot(patched, site) {
                    uses.wrappers.push(WrapperRelocation { offset, symbol, target });
                    continue;
                }
                let addresses =
                    aims(self.header.e_machine.get(LE), info, &symbol.record, relocation.r_addend.get(LE) as u64)
                        .into_iter();
                uses.references.extend(addresses.map(|address| Reference::to(address, Referrer::Pointer(site))));
            }
        }
        let size = self.sections[section].sh_size;
        uses.references.retain(|reference| reference.addresses.start <= size);
        Ok(uses)
    }

    /// Enters the symbols that the section defines, and returns their numbers.
    fn symbols_in(&self, section: usize, uses: &mut Uses) -> Vec<usize> {
        let Some(table) = self.of_type(elf::SHT_SYMTAB).next() else { return Vec::new() };
        let names = self.contents(self.sections[table].sh_link as usize);
        let long_numbers = self.of_type(elf::SHT_SYMTAB_SHNDX).next().map_or(&[][..], |index| self.contents(index));
        let mut numbers = Vec::new();
        for (number, &record) in self.records::<Sym64<LE>>(table).iter().enumerate() {
            let home = match record.st_shndx.get(LE) {
                elf::SHN_XINDEX => bytes::read::<Le32>(long_numbers, 4 * number as u64, "").ok().map(Le32::get),
                short => short.index().map(u32::from),
            };
            if home != Some(section as u32) {
                continue;
            }
            numbers.push(number);
            uses.symbols.push(Symbol { offset: self.span(table).offset + 24 * number as u64, record });
            let name = String::from_utf8_lossy(name_at(names, record.st_name.get(LE).into()));
            if record.st_bind() != elf::STB_LOCAL && !name.starts_with(RDC_BUNDLE_SYMBOL) {
                let by = Referrer::Export(Some(name.into_owned()));
                uses.references.push(Reference::covering(record.st_value.get(LE), record.st_size.get(LE), by));
            }
        }
        numbers
    }

    fn is_wrappers_slot(&self, section: usize, site: u64) -> bool {
        let record =
            bytes::read::<WrapperRecord>(self.contents(section), site.wrapping_sub(WrapperRecord::POINTER_OFFSET), "");
        record.is_ok_and(|record| [WrapperRecord::FAT, WrapperRecord::CUDA].contains(&record.magic.get()))
    }
}
