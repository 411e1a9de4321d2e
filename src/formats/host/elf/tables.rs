//! Brings the section table, symbols, dynamic entries and wrappers into line with a [`Layout`].

use std::collections::HashMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};

use super::layout::{Layout, Placement};
use super::read::{Elf, Section};
use super::{BUNDLE_ALIGNMENT, MARKER_SECTION, RETIRED_SECTION};
use crate::base::error::Result;
use crate::base::plan::{Patches, Piece, Plan, Replacements};
use crate::formats::host::{Edit, Links, Span};

/// The new section header table. The table of names is its last section.
pub struct SectionTable {
    sections: Vec<Section>,
    /// By old number.
    numbers: Vec<u16>,
    added_names: Vec<u8>,
}

impl SectionTable {
    /// Tools lay a file out again in the order of this table, so evicted sections follow the payload in it too.
    pub fn new(elf: &Elf<'_>, layout: &Layout, edit: &Edit) -> Self {
        let mut updated = elf.sections.clone();
        let mut evicted = Vec::new();
        for (index, section) in updated.iter_mut().enumerate().skip(1) {
            match layout.moved(&section.range()) {
                Some((block, offset, address)) => {
                    (section.sh_offset, section.sh_addr) = (offset, address);
                    evicted.extend(block.evicted.then_some(index));
                }
                None => section.sh_offset = layout.section_offset(section),
            }
        }
        evicted.sort_by_key(|&index| updated[index].sh_addr);

        let mut added_names = Vec::new();
        let mut add_name = |name: &[u8]| {
            added_names.extend([name, b"\0"].concat());
            (elf.names.len() + added_names.len() - name.len() - 1) as u32
        };
        // The sections that are taken from their place in the table, and the one that they then follow.
        let mut inserted = evicted;
        let Span { offset, address, .. } = layout.device;
        let added = updated.len();
        let (anchor, dropped) = match layout.placement {
            Placement::Within { section, .. } => {
                let device = &mut updated[section];
                device.sh_size = edit.payload.size();
                if edit.is_marker {
                    // If this were not allocated, GNU strip would grow the file back.
                    let sh_addr = address + layout.content.size();
                    let sh_offset = offset + layout.content.size();
                    let emptied = Section {
                        sh_type: elf::SHT_NOBITS,
                        sh_addr,
                        sh_offset,
                        sh_size: 0,
                        sh_addralign: 1,
                        ..*device
                    };
                    (device.sh_name, device.sh_addralign) = (add_name(MARKER_SECTION), 1);
                    updated.push(emptied);
                    inserted.push(added);
                }
                (section, None)
            }
            Placement::Appended { .. } => {
                let named = |name| {
                    elf.sections.iter().position(|section| elf.name(section) == name).filter(|&index| index != 0)
                };
                named(MARKER_SECTION).into_iter().for_each(|index| updated[index].sh_name = add_name(RETIRED_SECTION));
                updated.push(Section {
                    sh_name: add_name(elf.device_name),
                    sh_type: elf::SHT_PROGBITS,
                    sh_flags: elf::SHF_ALLOC,
                    sh_addr: address,
                    sh_offset: offset,
                    sh_size: edit.payload.size(),
                    sh_addralign: BUNDLE_ALIGNMENT,
                    ..Section::default()
                });
                // AMD's tool leaves the old section its addresses, in a segment that tools would drop without it.
                let old = named(elf.device_name).filter(|&index| index != elf.names_index());
                old.into_iter().for_each(|index| updated[index].sh_name = add_name(RETIRED_SECTION));
                let stays = |index: &usize| updated[*index].is_allocated() && !inserted.contains(index);
                let last = (0..elf.sections.len()).rfind(stays).unwrap_or(0);
                inserted.insert(0, added);
                (last, old.filter(|&index| updated[index].sh_size == 0 && index != last))
            }
        };

        let mut order = Vec::new();
        for index in (0..elf.sections.len()).filter(|index| !inserted.contains(index) && *index != elf.names_index()) {
            order.extend(Some(index).filter(|_| Some(index) != dropped));
            if index == anchor {
                order.extend(&inserted);
            }
        }
        order.push(elf.names_index());
        let mut numbers = vec![0; updated.len()];
        order.iter().enumerate().for_each(|(new, &old)| numbers[old] = new as u16);
        numbers.truncate(elf.sections.len());

        let mut table = Self { sections: Vec::new(), numbers, added_names };
        for mut section in order.into_iter().map(|index| updated[index]) {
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
        (names.sh_offset, names.sh_size, names.sh_addralign) = (start, plan.size(), 1);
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
    // A symbol on a bundle follows it. Any other in the section goes to the payload's start.
    let bundles: HashMap<_, _> = links.wrappers.iter().map(|wrapper| wrapper.target).zip(&edit.targets).collect();
    let follow = |old: u64| bundles.get(&old).map_or(base..base, |new| base + new.start..base + new.end);
    let symbol = |old| if layout.device.holds(old) { follow(old).start } else { old };
    links.elf.retarget(elf, |number| base + edit.targets[number].start, symbol, patches)?;
    update_symbols(elf, layout, table, follow, patches)?;
    update_dynamic(elf, layout, patches)
}

fn update_symbols(
    elf: &Elf<'_>,
    layout: &Layout,
    table: &SectionTable,
    follow: impl Fn(u64) -> Range<u64>,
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
                let target = follow(value);
                symbol.st_value.set(LE, target.start);
                symbol.st_size.set(LE, if symbol.st_size.get(LE) == 0 { 0 } else { target.end - target.start });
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
