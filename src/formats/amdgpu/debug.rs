//! Takes the debug information out of a code object.

use object::elf::{self, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, pod};

use super::code_object;
use crate::base::bytes;
use crate::base::digest::{CodeDigests, Hashing};
use crate::base::plan::Plan;

const MOST_SECTIONS: usize = 1024;
const MOST_ALIGNMENT: u64 = 4096;

/// The names of this code in a profile.
pub fn digests_of(code: &[u8]) -> CodeDigests {
    let mut whole = Hashing::new(());
    whole.add(code);
    let Some(plan) = stripped(code) else { return CodeDigests { exact: whole.sum(), stripped: whole.sum() } };
    let mut rest = Hashing::new(());
    plan.pieces().iter().flat_map(|piece| piece.chunks(code)).for_each(|chunk| rest.add(chunk));
    CodeDigests { exact: whole.sum(), stripped: rest.sum() }
}

/// The sizes of what [`digests_of`] hashes: all the code, and the code without its debug information.
pub fn sizes_of(code: &[u8]) -> [u64; 2] {
    let whole = code.len() as u64;
    [whole, stripped(code).map_or(whole, |plan| plan.size())]
}

/// The object without its `.debug*` sections. Segments stay where they are and symbol tables as they are, so only
/// the ELF header and the section headers change. `None` if it has none, or is not laid out as linkers do it.
pub fn stripped(data: &[u8]) -> Option<Plan> {
    let mut header = *code_object::header(data)?;
    let table = header.sections(LE, data).ok()?;
    let segments = header.program_headers(LE, data).ok()?;
    let sections = table.iter().as_slice();
    let is_usual = sections.len() == usize::from(header.e_shnum.get(LE)) && sections.len() <= MOST_SECTIONS;
    // Without segments it has not been linked, and its debug sections have relocations.
    if !is_usual || segments.is_empty() {
        return None;
    }
    let end = |(offset, size): (u64, u64)| offset.saturating_add(size);
    let headers_end = end((header.e_phoff(LE), size_of_val(segments) as u64)).max(size_of_val(&header) as u64);
    let fixed = segments.iter().map(|segment| end(segment.file_range(LE))).fold(headers_end, u64::max);
    let is_debug = |section: &SectionHeader64<LE>| {
        let is_loose = !section.sh_flags(LE).contains(elf::SHF_ALLOC) && section.sh_offset(LE) >= fixed;
        let is_data = section.sh_type(LE) == elf::SHT_PROGBITS;
        is_loose && is_data && table.section_name(LE, section).is_ok_and(|name| name.starts_with(b".debug"))
    };
    let debug: Vec<_> = sections.iter().map(is_debug).collect();
    if !sections.iter().zip(&debug).any(|(section, debug)| *debug && section.sh_size(LE) > 0) {
        return None;
    }
    let table_end = end((header.e_shoff(LE), size_of_val(sections) as u64));
    let known =
        sections.iter().filter_map(|section| section.file_range(LE)).map(end).fold(fixed.max(table_end), u64::max);
    if bytes::first_nonzero(data.get(known as usize..)?).is_some() {
        return None;
    }

    // A header stays, empty, if removing it would change a number that a symbol holds.
    let last_named = last_named_section(data, sections)?;
    let stays = |index: usize| !debug[index] || index <= last_named;
    let renumbered =
        |index: u32| (0..index as usize).take(sections.len()).filter(|&earlier| stays(earlier)).count() as u32;
    let mut plan = Plan::default();
    let mut headers = Vec::new();
    plan.copy(0..fixed);
    for (index, mut section) in sections.iter().copied().enumerate().filter(|(index, _)| stays(*index)) {
        let offset = section.sh_offset(LE);
        let size = section.file_range(LE).map_or(0, |(_, size)| size);
        if debug[index] {
            section.sh_size.set(LE, 0);
            section.sh_offset.set(LE, fixed);
        } else if end((offset, size)) > fixed {
            if offset < fixed || section.sh_addralign(LE) > MOST_ALIGNMENT {
                return None;
            }
            plan.align(section.sh_addralign(LE).max(1));
            section.sh_offset.set(LE, plan.size());
            plan.copy(offset..offset + size);
        }
        section.sh_link.set(LE, renumbered(section.sh_link(LE)));
        if section.has_info_link(LE) {
            section.sh_info.set(LE, renumbered(section.sh_info(LE)));
        }
        headers.push(section);
    }
    plan.align(8);
    header.e_shoff.set(LE, plan.size());
    header.e_shnum.set(LE, headers.len() as u16);
    header.e_shstrndx.set(LE, elf::SymbolSection(renumbered(header.shstrndx(LE, data).ok()?) as u16));
    plan.bytes(pod::bytes_of_slice(&headers));
    let plan = plan.starting_with(pod::bytes_of(&header).to_vec());
    if plan.size() < data.len() as u64 { Some(plan) } else { None }
}

/// The highest section number that a symbol or a relocation table holds. `None` if something else holds section
/// numbers, as a group does.
fn last_named_section(data: &[u8], sections: &[SectionHeader64<LE>]) -> Option<usize> {
    let mut last = 0;
    let mut tables = 0;
    for section in sections {
        match section.sh_type(LE) {
            elf::SHT_SYMTAB | elf::SHT_DYNSYM if tables < 2 => {
                let symbols: &[Sym64<LE>] = section.data_as_array(LE, data).ok()?;
                for symbol in symbols {
                    if let Some(index) = symbol.st_shndx.get(LE).index() {
                        last = last.max(usize::from(index));
                    }
                }
                tables += 1;
            }
            elf::SHT_SYMTAB | elf::SHT_DYNSYM | elf::SHT_GROUP | elf::SHT_SYMTAB_SHNDX => return None,
            elf::SHT_RELA | elf::SHT_REL => last = last.max(section.sh_info(LE) as usize),
            _ => {}
        }
    }
    Some(last)
}
