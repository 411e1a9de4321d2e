//! What must hold of a file before we edit it, and of a plan before anyone writes it.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};

use super::layout::Layout;
use super::ranges::{covers, overlap};
use super::read::{Elf, FILE_HEADER_SIZE, Section, Segment};
use crate::base::error::{Error, Result, ensure, error};
use crate::base::plan::{Piece, Plan};

/// Checks that the file's tables are sound enough to be written anew.
pub fn input(elf: &Elf<'_>) -> Result<()> {
    check_loads(&elf.segments).map_err(|fault| error!(Obstacle, "{fault}"))?;
    if let Some(section) = elf.sections.iter().find(|s| [elf::SHT_GROUP, elf::SHT_SYMTAB_SHNDX].contains(&s.sh_type)) {
        return Err(error!(Obstacle, "section {} cannot be renumbered", elf.label(section)));
    }
    let tables = [0..FILE_HEADER_SIZE, elf.segment_table(), elf.section_table()];
    let mut ranges: Vec<_> = elf.sections.iter().map(Section::range).chain(tables).filter(|r| !r.is_empty()).collect();
    ranges.sort_by_key(|range| range.start);
    if let Some(pair) = ranges.windows(2).find(|pair| overlap(&pair[0], &pair[1])) {
        return Err(error!(Obstacle, "its headers and sections overlap at offset {:#x}", pair[1].start));
    }
    // A name that we append must not become part of another.
    let is_named = |section: &Section| (section.sh_name as usize) < elf.names.len();
    let names_end = elf.names.ends_with(b"\0") && elf.names.len() < 1 << 31 && elf.sections.iter().all(is_named);
    let is_usual = elf.sections[0].sh_type == elf::SHT_NULL && !elf.sections[elf.names_index()].is_allocated();
    ensure!(names_end && is_usual, Obstacle, "its section table is not a linker's");
    Ok(())
}

/// Checks that the device section shares its bytes with nothing, and returns the segment that maps it.
pub fn device(elf: &Elf<'_>, index: usize) -> Result<usize> {
    let section = &elf.sections[index];
    let range = section.range();
    let maps = |s: &Segment| s.is_load() && covers(&s.range(), &range) && s.address_of(range.start) == section.sh_addr;
    let load = match elf.segments.iter().position(maps) {
        Some(load) if section.is_allocated() => load,
        _ => return Err(error!(Obstacle, "no segment maps its device section")),
    };
    for (index, other) in elf.segments.iter().enumerate().filter(|(i, s)| *i != load && s.p_type != elf::PT_NULL) {
        ensure!(!overlap(&other.range(), &range), Obstacle, "segment {index} overlaps its device section");
    }
    Ok(load)
}

/// The rules that every loader has for segments.
fn check_loads(segments: &[Segment]) -> Result<(), String> {
    let mut end = 0;
    for (index, load) in segments.iter().enumerate().filter(|(_, segment)| segment.is_load()) {
        let align = load.p_align.max(1);
        if !align.is_power_of_two() || load.p_offset % align != load.p_vaddr % align {
            return Err(format!("segment {index} is misaligned"));
        }
        if load.p_vaddr < end || load.p_memsz < load.p_filesz {
            return Err(format!("segment {index} overlaps another, or is out of order"));
        }
        end = load.p_vaddr + load.p_memsz;
    }
    Ok(())
}

/// Checks the result against the input, not against the steps that made it.
pub fn plan(
    elf: &Elf<'_>,
    layout: &Layout,
    pinned: &[Range<u64>],
    header: &FileHeader64<LE>,
    segments: &[Segment],
    plan: &Plan,
) -> Result<()> {
    check_loads(segments).map_err(unsound)?;
    if let Some(index) = segments.iter().position(|s| s.p_filesz > 0 && s.range().end > plan.size()) {
        return Err(unsound(format!("segment {index} would pass the end of the file")));
    }
    if follows_old_kernel_rule(&elf.segments, elf.segment_table().start)
        && elf.is_program()
        && !follows_old_kernel_rule(segments, header.e_phoff.get(LE))
    {
        return Err(unsound("old kernels would not find its program headers".to_owned()));
    }

    let starts = starts_of(plan);
    let (devices, mut kept): (Vec<Section>, Vec<Section>) = elf
        .sections
        .iter()
        .filter(|section| section.is_allocated() && section.file_size() > 0 && layout.moved(&section.range()).is_none())
        .partition(|section| section.sh_offset == layout.device.offset);
    for device in devices {
        let part = |range: &Range<u64>| Section {
            sh_addr: device.sh_addr + range.start,
            sh_size: range.end - range.start,
            ..device
        };
        kept.extend(pinned.iter().map(part));
    }
    for section in &kept {
        let Some((old, old_flags)) = mapping_of(section, &elf.segments) else { continue };
        let is_intact = match mapping_of(section, segments) {
            Some((new, new_flags)) => new_flags == old_flags && is_copied(plan, &starts, old, new, section.sh_size),
            None => false,
        };
        if !is_intact {
            return Err(unsound(format!("section {} would not be at its address", elf.label(section))));
        }
    }
    Ok(())
}

/// For an edit that only moves segments: checks that each of `segments` has the bytes of the input's segment in its place.
pub fn segments_are_intact(elf: &Elf<'_>, segments: &[Segment], plan: &Plan) -> Result<()> {
    check_loads(segments).map_err(unsound)?;
    let starts = starts_of(plan);
    let is_intact = |(old, new): (&Segment, &Segment)| {
        old.p_filesz == 0
            || (new.range().end <= plan.size() && is_copied(plan, &starts, old.p_offset, new.p_offset, old.p_filesz))
    };
    match elf.segments.iter().zip(segments).position(|pair| !is_intact(pair)) {
        Some(index) => Err(unsound(format!("segment {index} would have other bytes"))),
        None => Ok(()),
    }
}

fn unsound(fault: String) -> Error {
    error!(Obstacle, "kpack cannot edit its layout safely: afterwards {fault}")
}

/// Where each piece starts in the output.
fn starts_of(plan: &Plan) -> Vec<u64> {
    plan.pieces().iter().scan(0, |end, piece| Some(std::mem::replace(end, *end + piece.size()))).collect()
}

/// The file offset from which a loader fills the section's addresses, and the permissions that it gives them.
fn mapping_of(section: &Section, segments: &[Segment]) -> Option<(u64, elf::ProgramFlags)> {
    let addresses = section.sh_addr..section.sh_addr + section.sh_size;
    let load = segments.iter().find(|s| s.is_load() && covers(&(s.p_vaddr..s.p_vaddr + s.p_filesz), &addresses))?;
    Some((load.p_offset + (section.sh_addr - load.p_vaddr), load.p_flags))
}

/// Whether the `size` bytes at `new` in the output come from `old` in the input. `starts` has each piece's offset.
fn is_copied(plan: &Plan, starts: &[u64], old: u64, new: u64, size: u64) -> bool {
    let first = starts.partition_point(|&start| start <= new) - 1;
    for (piece, &start) in plan.pieces().iter().zip(starts).skip(first) {
        if start >= new + size {
            break;
        }
        let from = match piece {
            Piece::Copy(range) => range.start,
            Piece::Patch(offset, _) => *offset,
            _ => return false,
        };
        if from + new != old + start {
            return false;
        }
    }
    true
}

pub fn follows_old_kernel_rule(segments: &[Segment], table_offset: u64) -> bool {
    let bias = |load: &Segment| load.p_vaddr.wrapping_sub(load.p_offset);
    let mut loads = segments.iter().filter(|segment| segment.is_load());
    let first = loads.clone().next().map(bias);
    loads.any(|load| load.range().contains(&table_offset) && Some(bias(load)) == first)
}
