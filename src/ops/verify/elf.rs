//! Checks an ELF file's structure, and applies its dynamic relocations to the wrappers.

use std::ops::Range;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::dynamic::{self, Dynamic};
use goblin::elf::program_header::{PT_INTERP, PT_LOAD, PT_PHDR};
use goblin::elf::section_header::SHT_NOBITS;
use goblin::elf::{Elf, Header, ProgramHeader, RelocSection, SectionHeader, header, reloc};

use super::binary::{Binary, section_names, unreadable};
use super::finding::{Findings, Severity};
use crate::base::bytes::Le64;
use crate::base::error::{Result, ensure, error};
use crate::base::{bytes, limits};

const CONTEXT: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// `None` if it has neither device code nor a marker.
pub fn read(data: &[u8], is_cuda: bool, findings: &mut Findings) -> Result<Option<Binary>> {
    let header = Elf::parse_header(data).map_err(unreadable)?;
    ensure!(header.e_ident[4..6] == [2, 1], Obstacle, "it is not a 64-bit little-endian ELF file");
    ensure!(header.e_shoff != 0 && header.e_shnum != 0, Obstacle, "it has no section headers");
    let sections =
        SectionHeader::parse(data, header.e_shoff as usize, header.e_shnum.into(), CONTEXT).map_err(unreadable)?;
    let names =
        sections.get(usize::from(header.e_shstrndx)).ok_or_else(|| error!(Malformed, "it has no section names"))?;
    let names = bytes::slice(data, names.sh_offset, names.sh_size, "the table of section names")?;
    let named = |name: &str| {
        let is_named =
            |section: &&SectionHeader| names.get(section.sh_name..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
        sections.iter().find(|section| is_named(section).is_some_and(|rest| rest.starts_with(b"\0")))
    };
    let addresses = |section: &SectionHeader| section.sh_addr..section.sh_addr.saturating_add(section.sh_size);
    let filled = |name| named(name).filter(|section| section.sh_type != SHT_NOBITS && section.sh_size > 0);
    let [device, relocatable, wrappers] = section_names(is_cuda).map(|name| filled(name?));
    let marker = filled(".rocm_kpack_ref").filter(|_| !is_cuda);
    if device.or(relocatable).or(marker).is_none() && (is_cuda || wrappers.is_none()) {
        return Ok(None);
    }
    ensure!([header::ET_EXEC, header::ET_DYN].contains(&header.e_type), Obstacle, "it has not been linked");
    ensure!(
        device.or(relocatable).or(marker).is_some() || named(".hip_fatbin").is_some(),
        Obstacle,
        "its device code is in no section of its own"
    );
    let wrappers = wrappers.ok_or_else(|| error!(Obstacle, "it has device code but no wrapper table"))?;
    ensure!(usize::from(header.e_phnum) <= limits::SEGMENTS, Malformed, "it has {} segments", header.e_phnum);

    let segments =
        ProgramHeader::parse(data, header.e_phoff as usize, header.e_phnum.into(), CONTEXT).map_err(unreadable)?;
    let loads: Vec<_> = segments.iter().filter(|segment| segment.p_type == PT_LOAD).collect();
    for load in loads.iter().filter(|load| load.p_filesz > 0) {
        bytes::slice(data, load.p_offset, load.p_filesz, "a segment")?;
    }
    let build_id = filled(".note.gnu.build-id")
        .and_then(|note| bytes::slice(data, note.sh_offset, note.sh_size, "").ok()?.get(16..));
    let mut binary = Binary {
        wrappers: Vec::new(),
        mapped: loads.iter().map(|load| (load.p_vaddr, load.p_offset..load.p_offset + load.p_filesz)).collect(),
        marker_section: marker.map(addresses),
        device_section: device.map(addresses),
        relocatable_section: relocatable.map(addresses),
        build_id: build_id.map(|id| crate::base::bytes::hex(&id[..id.len().min(64)])),
    };
    binary.read_wrappers(data, addresses(wrappers), is_cuda)?;

    let dynamic = Dynamic::parse(data, &segments, CONTEXT).map_err(unreadable)?;
    let tag = |tag| dynamic.as_ref()?.dyns.iter().find(|entry| entry.d_tag == tag).map(|entry| entry.d_val);
    let is_program = header.e_type == header::ET_EXEC
        || segments.iter().any(|segment| segment.p_type == PT_INTERP)
        || tag(dynamic::DT_FLAGS_1).is_some_and(|flags| flags & dynamic::DF_1_PIE != 0);
    check_segments(&loads, is_program, findings);
    check_header_table(&header, &segments, is_program, marker.is_some(), findings);

    // AMD's tool leaves the section its addresses. We leave a gap between two segments, behind an empty section.
    let emptied =
        named(".hip_fatbin").filter(|section| section.sh_type == SHT_NOBITS).map(|section| match section.sh_size {
            0 => {
                section.sh_addr.saturating_add(1)
                    ..loads.iter().map(|load| load.p_vaddr).filter(|&at| at > section.sh_addr).min().unwrap_or(0)
            }
            _ => addresses(section),
        });
    let emptied = emptied.filter(|range| {
        binary.offsets_at(range.start).is_none() || named(".hip_fatbin").is_some_and(|s| s.sh_size > 0)
    });
    relocate(data, &header, &tag, emptied.unwrap_or(0..0), &mut binary, findings)?;
    Ok(Some(binary))
}

fn check_segments(loads: &[&ProgramHeader], is_program: bool, findings: &mut Findings) {
    for (load, next) in loads.iter().zip(loads.iter().skip(1).map(Some).chain([None])) {
        let at = load.p_vaddr;
        let align = load.p_align.max(1);
        if !align.is_power_of_two() || load.p_offset % align != at % align {
            findings.fault(
                "structure",
                format!("the segment at {at:#x} has an offset that breaks its alignment of {align:#x}"),
            );
        }
        if load.p_memsz < load.p_filesz || next.is_some_and(|next| at.saturating_add(load.p_memsz) > next.p_vaddr) {
            findings.fault("structure", format!("the segment at {at:#x} overlaps the next, or has impossible sizes"));
        }
        if is_program && next.is_some() && load.p_memsz > load.p_filesz && !load.is_write() {
            let message =
                format!("the read-only segment at {at:#x} needs zero fill, which older kernels give only to the last");
            findings.warning("old-kernel", message).hint("AMD's tool leaves such holes; pack the original with kpack");
        }
    }
}

fn check_header_table(
    header: &Header,
    segments: &[ProgramHeader],
    is_program: bool,
    is_packed: bool,
    findings: &mut Findings,
) {
    let size = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
    let mut loads = segments.iter().filter(|segment| segment.p_type == PT_LOAD);
    let bias = |load: &ProgramHeader| load.p_vaddr.wrapping_sub(load.p_offset);
    let first = loads.clone().next().map(bias);
    let holder =
        loads.find(|load| load.p_offset <= header.e_phoff && header.e_phoff + size <= load.p_offset + load.p_filesz);
    let address = holder.map(|holder| bias(holder).wrapping_add(header.e_phoff));
    if segments.iter().any(|s| {
        s.p_type == PT_PHDR && (s.p_offset != header.e_phoff || Some(s.p_vaddr) != address || s.p_filesz < size)
    }) {
        findings.fault("structure", "PT_PHDR disagrees with where the program headers are");
    }
    if is_program && holder.map(bias) != first {
        let severity = if is_packed { Severity::Fault } else { Severity::Warning };
        findings
            .add(severity, "old-kernel", "its program headers are not at its base plus e_phoff, so it crashes on old kernels (4.18) and under gVisor")
            .hint("stripping a program that AMD's tool has split does this; pack the original with kpack");
    } else if is_packed && header.e_phoff > u64::from(header.e_ehsize) {
        findings.add(
            Severity::Note,
            "fragile",
            "its program headers are not at its start, so strip, dwz and patchelf may break it",
        );
    }
}

/// Only RELA can change a wrapper's pointer: REL and RELR add the base address to what the slot holds.
fn relocate(
    data: &[u8],
    header: &Header,
    tag: &dyn Fn(u64) -> Option<u64>,
    emptied: Range<u64>,
    binary: &mut Binary,
    findings: &mut Findings,
) -> Result<()> {
    let relative = match header.e_machine {
        header::EM_X86_64 => reloc::R_X86_64_RELATIVE,
        header::EM_AARCH64 => reloc::R_AARCH64_RELATIVE,
        header::EM_PPC64 => 22,
        other => return Err(error!(Obstacle, "its processor (e_machine {other}) is not x86-64, aarch64 or ppc64le")),
    };
    let table = tag(dynamic::DT_RELA).map_or(&[][..], |address| binary.bytes_at(data, address));
    let table = bytes::slice(table, 0, tag(dynamic::DT_RELASZ).unwrap_or(0), "the relocation table")?;
    let symbols = tag(dynamic::DT_SYMTAB).map_or(&[][..], |address| binary.bytes_at(data, address));
    let mut unrelocated = vec![true; binary.wrappers.len()];
    let mut dangling = None;
    for relocation in RelocSection::parse(table, 0, table.len(), true, CONTEXT).map_err(unreadable)?.iter() {
        let addend = relocation.r_addend.unwrap_or(0) as u64;
        if let Some(number) = binary.wrapper_at(relocation.r_offset) {
            let value = || bytes::read::<Le64>(symbols, relocation.r_sym as u64 * 24 + 8, "a symbol").map(Le64::get);
            let base = if relocation.r_type == relative { 0 } else { value()? };
            binary.wrappers[number].pointer = base.wrapping_add(addend);
            unrelocated[number] = false;
        } else if relocation.r_type == relative && emptied.contains(&addend) {
            dangling.get_or_insert(relocation.r_offset);
        }
    }
    if let Some(site) = dangling {
        findings.fault("relocation", format!("the pointer at {site:#x} leads to device code that has been removed"));
    }
    const DT_RELR: u64 = 36;
    let is_movable = header.e_type == header::ET_DYN && tag(DT_RELR).is_none() && tag(dynamic::DT_REL).is_none();
    if let Some(number) = unrelocated.iter().position(|&unrelocated| unrelocated && is_movable) {
        findings
            .fault("relocation", format!("wrapper {number} has no relocation, so its pointer is wrong after loading"));
    }
    Ok(())
}
