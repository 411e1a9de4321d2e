//! Brings the section table, symbols, dynamic entries and wrappers into line with a [`Layout`].

use std::collections::HashMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};

use super::layout::{BUNDLE_ALIGNMENT, Layout, Placement, Stretch};
use super::read::{Elf, MARKER_SECTION, Section};
use crate::base::error::Result;
use crate::base::plan::{Patches, Piece, Plan, Replacements};
use crate::formats::host::{Edit, Links};

/// What a marker's section is called once the binary has its code back.
const RETIRED_SECTION: &[u8] = b".kpack_unused";

/// The new section header table. The table of names is its last section.
pub struct SectionTable {
    sections: Vec<Section>,
    /// Each section's new number, by its old one.
    numbers: Vec<u16>,
    /// The new number of each stretch's section.
    stretches: Vec<u16>,
    added_names: Vec<u8>,
}

/// The section table while it is edited. Sections keep their old indices, and a new one comes last.
struct SectionTableDraft<'a> {
    elf: &'a Elf<'a>,
    sections: Vec<Section>,
    added_names: Vec<u8>,
    /// The sections that are taken from their place in the table.
    inserted: Vec<usize>,
    /// The section that the inserted ones follow.
    anchor: usize,
    /// A section that leaves the table.
    dropped: Option<usize>,
    /// The section of each stretch of the payload.
    stretches: Vec<usize>,
}

impl<'a> SectionTableDraft<'a> {
    /// Gives each section its new offset and address. Tools lay a file out again in the order of the table, so evicted
    /// sections follow the payload in it too.
    fn new(elf: &'a Elf<'a>, layout: &Layout) -> Self {
        let mut sections = elf.sections.clone();
        let mut evicted = Vec::new();
        for (index, section) in sections.iter_mut().enumerate().skip(1) {
            match layout.moved(&section.range()) {
                Some((block, offset, address)) => {
                    section.sh_offset = offset;
                    section.sh_addr = address;
                    if block.evicted {
                        evicted.push(index);
                    }
                }
                None => section.sh_offset = layout.section_offset(section),
            }
        }
        evicted.sort_by_key(|&index| sections[index].sh_addr);
        Self {
            elf,
            sections,
            added_names: Vec::new(),
            inserted: evicted,
            anchor: 0,
            dropped: None,
            stretches: Vec::new(),
        }
    }

    /// Returns the name's offset in the table of names.
    fn add_name(&mut self, name: &[u8]) -> u32 {
        let offset = self.elf.names.len() + self.added_names.len();
        self.added_names.extend(name);
        self.added_names.push(0);
        offset as u32
    }

    /// Makes the device section at `index` describe the payload. A marker renames it, and an empty one gets its name.
    fn reuse_device_section(&mut self, index: usize, layout: &Layout, edit: &Edit) {
        self.anchor = index;
        self.sections[index].sh_size = layout.stretches[0].payload.size;
        self.stretches.push(index);
        for Stretch { payload, .. } in &layout.stretches[1..] {
            let first = self.sections[index];
            self.stretches.push(self.sections.len());
            self.inserted.push(self.sections.len());
            self.sections.push(Section {
                sh_addr: payload.address,
                sh_offset: layout.offset(payload.offset),
                sh_size: payload.size,
                sh_addralign: first.sh_addralign.min(1 << payload.address.trailing_zeros()),
                ..first
            });
        }
        self.inserted.sort_by_key(|&index| self.sections[index].sh_addr);
        if !edit.is_marker {
            return;
        }
        let content_size = layout.stretches[0].content.size();
        // If this were not allocated, GNU strip would grow the file back.
        let emptied = Section {
            sh_type: elf::SHT_NOBITS,
            sh_addr: layout.device.address + content_size,
            sh_offset: layout.device.offset + content_size,
            sh_size: 0,
            sh_addralign: 1,
            ..self.sections[index]
        };
        self.sections[index].sh_name = self.add_name(MARKER_SECTION);
        self.sections[index].sh_addralign = 1;
        self.inserted.push(self.sections.len());
        self.sections.push(emptied);
    }

    /// Adds a device section for the payload, and retires the marker's section and the old device section.
    fn add_device_section(&mut self, layout: &Layout, edit: &Edit) {
        let elf = self.elf;
        let named =
            |name| elf.sections.iter().position(|section| elf.name(section) == name).filter(|&index| index != 0);
        if let Some(marker) = named(MARKER_SECTION) {
            self.sections[marker].sh_name = self.add_name(RETIRED_SECTION);
        }
        let stays = |index: &usize| self.sections[*index].is_allocated() && !self.inserted.contains(index);
        self.anchor = (0..elf.sections.len()).rfind(stays).unwrap_or(0);

        let device = Section {
            sh_name: self.add_name(elf.device_name),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: elf::SHF_ALLOC,
            sh_addr: layout.device.address,
            sh_offset: layout.device.offset,
            sh_size: edit.payload.size(),
            sh_addralign: BUNDLE_ALIGNMENT,
            ..Section::default()
        };
        self.inserted.insert(0, self.sections.len());
        self.sections.push(device);

        // AMD's tool leaves the old section its addresses, in a segment that tools would drop without it.
        if let Some(old) = named(elf.device_name)
            && old != elf.names_index()
        {
            self.sections[old].sh_name = self.add_name(RETIRED_SECTION);
            if self.sections[old].sh_size == 0 && old != self.anchor {
                self.dropped = Some(old);
            }
        }
    }

    /// The indices of the sections, in the order of the new table.
    fn order(&self) -> Vec<usize> {
        let names = self.elf.names_index();
        let mut order = Vec::new();
        for index in 0..self.elf.sections.len() {
            if self.inserted.contains(&index) || index == names {
                continue;
            }
            if Some(index) != self.dropped {
                order.push(index);
            }
            if index == self.anchor {
                order.extend(&self.inserted);
            }
        }
        order.push(names);
        order
    }
}

impl SectionTable {
    pub fn new(elf: &Elf<'_>, layout: &Layout, edit: &Edit) -> Self {
        let mut draft = SectionTableDraft::new(elf, layout);
        match layout.placement {
            Placement::Within { section, .. } => draft.reuse_device_section(section, layout, edit),
            Placement::Appended { .. } => draft.add_device_section(layout, edit),
        }
        let order = draft.order();
        let mut numbers = vec![0; draft.sections.len()];
        for (new, &old) in order.iter().enumerate() {
            numbers[old] = new as u16;
        }
        let stretches = draft.stretches.iter().map(|&index| numbers[index]).collect();
        numbers.truncate(elf.sections.len());

        let mut table = Self { sections: Vec::new(), numbers, stretches, added_names: draft.added_names };
        for index in order {
            let mut section = draft.sections[index];
            section.sh_link = table.renumber(section.sh_link);
            if section.is_relocation_table() || section.sh_flags.contains(elf::SHF_INFO_LINK) {
                section.sh_info = table.renumber(section.sh_info);
            }
            table.sections.push(section);
        }
        table
    }

    /// Reserved numbers such as `SHN_ABS` stay.
    fn renumber(&self, old: u32) -> u32 {
        self.numbers.get(old as usize).map_or(old, |&new| new.into())
    }

    /// The new number of the device section that holds this address.
    fn stretch_at(&self, address: u64) -> u16 {
        let before = self.stretches.iter().rfind(|&&number| self.sections[usize::from(number)].sh_addr <= address);
        *before.unwrap_or(&self.stretches[0])
    }

    /// Puts the names and the table behind all other content, and before any bytes appended to the file.
    pub fn place(mut self, elf: &Elf<'_>, header: &mut FileHeader64<LE>, replacements: &mut Replacements) {
        let old_names = elf.sections[elf.names_index()].range();
        let others = elf.sections.iter().enumerate().filter(|(index, _)| *index != elf.names_index());
        let ranges =
            others.map(|(_, section)| section.range()).chain(elf.segments.iter().map(|segment| segment.range()));
        let content_end =
            ranges.filter(|range| !range.is_empty()).fold(elf.segment_table().end, |end, r| end.max(r.end));
        let content_end = content_end.max(replacements.end());
        let old_end = content_end.max(old_names.end).max(elf.section_table().end);

        let start = replacements.moved(content_end);
        let mut plan = Plan::from(Piece::Copy(old_names));
        plan.bytes(self.added_names);
        let names = self.sections.last_mut().expect("the names are always there");
        names.sh_offset = start;
        names.sh_size = plan.size();
        names.sh_addralign = 1;
        plan.pad_to((start + plan.size()).next_multiple_of(8) - start);

        header.e_shoff.set(LE, start + plan.size());
        header.e_shnum.set(LE, self.sections.len() as u16);
        header.e_shstrndx.set(LE, elf::SymbolSection(self.sections.len() as u16 - 1));
        plan.bytes(Section::table_bytes(&self.sections));
        replacements.replace(content_end..old_end, plan);
    }
}

pub fn update_references(
    elf: &Elf<'_>,
    layout: &Layout,
    table: &SectionTable,
    links: &Links,
    edit: &Edit,
    patches: &mut Patches,
) -> Result<()> {
    let base = layout.device.address;
    for (number, wrapper) in links.wrappers.iter().enumerate() {
        patches.set(wrapper.offset, edit.record(number, wrapper, base))?;
    }
    // A symbol in pinned bytes stays, and one on a bundle follows it. Any other in the section goes to its start.
    let bundles: HashMap<_, _> = links.wrappers.iter().map(|wrapper| wrapper.target).zip(&edit.targets).collect();
    let follow = |old: u64| {
        let moves = layout.device.holds(old) && !edit.is_pinned(old - base);
        moves.then(|| bundles.get(&old).map_or(base..base, |new| base + new.start..base + new.end))
    };
    let symbol = |old| follow(old).map_or(old, |new| new.start);
    links.elf.retarget(elf, |number| base + edit.targets[number].start, symbol, patches)?;
    update_symbols(elf, layout, table, follow, patches)?;
    update_dynamic(elf, layout, patches)
}

fn update_symbols(
    elf: &Elf<'_>,
    layout: &Layout,
    table: &SectionTable,
    follow: impl Fn(u64) -> Option<Range<u64>>,
    patches: &mut Patches,
) -> Result<()> {
    for section in elf.sections.iter().filter(|section| section.is_symbol_table()) {
        let mut bytes = object::pod::bytes_of_slice(elf.records::<Sym64<LE>>(section)).to_vec();
        for symbol in object::pod::slice_from_all_bytes_mut::<Sym64<LE>>(&mut bytes).expect("whole symbols") {
            let old = symbol.st_shndx.get(LE).0;
            let value = symbol.st_value.get(LE);
            let new = table.renumber(old.into());
            symbol.st_shndx.set(LE, elf::SymbolSection(new as u16));
            // Linker symbols such as `__ehdr_start` name a section that they lie outside.
            let Some(home) = elf.sections.get(usize::from(old)).filter(|home| home.span().holds(value)) else {
                continue;
            };
            if matches!(layout.placement, Placement::Within { section, .. } if section == usize::from(old)) {
                if let Some(target) = follow(value) {
                    symbol.st_value.set(LE, target.start);
                    if symbol.st_size.get(LE) != 0 {
                        symbol.st_size.set(LE, target.end - target.start);
                    }
                }
                symbol.st_shndx.set(LE, elf::SymbolSection(table.stretch_at(symbol.st_value.get(LE))));
            } else {
                symbol.st_value.set(LE, table.sections[new as usize].sh_addr + (value - home.sh_addr));
            }
        }
        patches.set(section.sh_offset, bytes)?;
    }
    Ok(())
}

fn update_dynamic(elf: &Elf<'_>, layout: &Layout, patches: &mut Patches) -> Result<()> {
    use elf::{DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_VERDEF, DT_VERNEED, DT_VERSYM};
    for (offset, entry) in elf.dynamic() {
        let tag = entry.d_tag.get(LE);
        let address = entry.d_val.get(LE);
        if [DT_HASH, DT_GNU_HASH, DT_SYMTAB, DT_STRTAB, DT_VERSYM, DT_VERDEF, DT_VERNEED].contains(&tag)
            && let Some(block) = layout.moves.iter().find(|block| block.from.holds(address))
        {
            patches.set(offset + 8, (block.address + (address - block.from.address)).to_le_bytes())?;
        }
    }
    Ok(())
}
