//! Finds room for a longer program header table.
//!
//! The table belongs right behind the ELF header: old kernels assume so, and `strip`, `dwz` and `patchelf` break a
//! file whose table is at the end. What follows it there is mostly read by the loader alone, through headers that we
//! can update. So the smallest such block that frees enough is evicted, and those before it slide along:
//!
//! ```text
//! before  | ehdr | phdrs   | interp | note | dynsym | gnu.hash | dynstr | rela.dyn ...
//! after   | ehdr | phdrs+1   | interp | note | dynsym |        | dynstr | rela.dyn ...     gnu.hash evicted
//! ```

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use super::ranges::{covers, overlap};
use super::read::{Elf, FILE_HEADER_SIZE, SEGMENT_SIZE, Section, Segment};
use crate::base::error::{Result, error};
use crate::formats::host::name_at;

/// Linkers put about ten sections before the relocations.
const MOST_MOVABLE: usize = 32;

/// File bytes that stay together: a section, or a note segment with its sections.
#[derive(Clone, Debug)]
pub struct Block {
    pub range: Range<u64>,
    align: u64,
    movable: bool,
    has_section: bool,
    has_build_id: bool,
}

impl Block {
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The first offset from `position` on at which all its parts are aligned as they were.
    pub fn place(&self, position: u64) -> u64 {
        position + self.range.start.wrapping_sub(position) % self.align
    }
}

pub struct Room {
    /// Where the table goes.
    pub table: Range<u64>,
    /// The segment that maps the table, if one does.
    pub holder: Option<usize>,
    /// The blocks that slide along, each with its new offset.
    pub slid: Vec<(Block, u64)>,
    pub evicted: Vec<Block>,
    /// The end of the table and of what slid.
    pub end: u64,
}

/// Sections that only the loader reads. Code may refer to relocation tables and to other notes.
pub fn movable_sections(elf: &Elf<'_>) -> impl Iterator<Item = usize> {
    let is_movable = |section: &Section| match (section.sh_type, elf.name(section)) {
        (elf::SHT_NOTE, name) => {
            name.starts_with(b".note.gnu.") || name == b".note.ABI-tag" || name == b".note.package"
        }
        (elf::SHT_PROGBITS, name) => name == b".interp",
        (elf::SHT_HASH | elf::SHT_GNU_HASH | elf::SHT_DYNSYM | elf::SHT_STRTAB, _) => true,
        (elf::SHT_GNU_VERSYM | elf::SHT_GNU_VERDEF | elf::SHT_GNU_VERNEED, _) => true,
        _ => false,
    };
    let candidates = elf.sections.iter().enumerate().filter(|(_, s)| s.is_allocated() && s.file_size() > 0);
    candidates.filter(move |(_, section)| is_movable(section)).map(|(index, _)| index).take(MOST_MOVABLE)
}

/// How the table gets `added` more entries, and comes right behind the ELF header, if it `must_lead`: by more
/// room, by giving up the spare entry whose index is returned, or by both.
pub fn for_headers(
    elf: &Elf<'_>,
    added: usize,
    must_lead: bool,
    pinned: &[usize],
) -> Result<(Option<Room>, Option<usize>)> {
    let with = |spare: Option<usize>| -> Result<_> {
        let count = elf.segments.len() + added.saturating_sub(usize::from(spare.is_some()));
        let is_needed = must_lead || count > elf.segments.len();
        let room = if is_needed { Some(find(elf, count, pinned, must_lead)?) } else { None };
        Ok((room, spare))
    };
    let unused = elf.segments.iter().rposition(|segment| segment.p_type == elf::PT_NULL);
    let outcome = with(unused);
    if outcome.is_ok() {
        return outcome;
    }
    // The last resort: the property note is described twice, and today's loaders use its own header.
    let property = elf.segments.iter().find(|segment| segment.p_type == elf::PT_GNU_PROPERTY).map(Segment::range);
    let twin = elf.segments.iter().position(|s| s.p_type == elf::PT_NOTE && Some(s.range()) == property);
    if twin.is_some() { with(twin) } else { outcome }
}

/// The note header that a binary gives up if nothing else lets it have its code back. Loaders need none, and tools
/// still find the note through its section. Core dumps find the build id only through its header, so that goes last.
pub fn dispensable_note(elf: &Elf<'_>) -> Option<usize> {
    let has = |segment: &Segment, name: &[u8]| {
        elf.sections.iter().any(|section| elf.name(section) == name && covers(&segment.range(), &section.range()))
    };
    let notes = elf.segments.iter().enumerate().filter(|(_, segment)| segment.p_type == elf::PT_NOTE);
    notes.min_by_key(|(_, note)| has(note, b".note.gnu.build-id")).map(|(index, _)| index)
}

/// Whether the binary will still have such a header once it is packed, which may take the property note's.
pub fn keeps_a_note(elf: &Elf<'_>) -> bool {
    let property = elf.segments.iter().find(|segment| segment.p_type == elf::PT_GNU_PROPERTY).map(Segment::range);
    elf.segments.iter().any(|segment| segment.p_type == elf::PT_NOTE && Some(segment.range()) != property)
}

fn find(elf: &Elf<'_>, count: usize, pinned: &[usize], must_lead: bool) -> Result<Room> {
    let mut movable: Vec<_> = movable_sections(elf).filter(|index| !pinned.contains(index)).collect();
    drop_named(elf, &mut movable);
    let at = |start: u64| find_at(elf, start..start + count as u64 * SEGMENT_SIZE, &movable);
    let mut room = at(FILE_HEADER_SIZE);
    if room.is_none() && !must_lead {
        room = at(elf.segment_table().start);
    }
    room.ok_or_else(|| error!(Obstacle, "there is no room for another program header"))
}

/// Code may use a symbol that a linker script put on a note, and no relocation would show it.
fn drop_named(elf: &Elf<'_>, movable: &mut Vec<usize>) {
    let last = movable.last().copied().unwrap_or_default();
    for table in elf.sections.iter().filter(|section| section.is_symbol_table()) {
        let names = elf.contents(&elf.linked(table));
        for symbol in elf.records::<Sym64<LE>>(table) {
            let index = usize::from(symbol.st_shndx.get(LE).0);
            if index == 0 || index > last || symbol.st_type() == elf::STT_SECTION {
                continue;
            }
            let name = name_at(names, symbol.st_name.get(LE).into());
            // The C library labels its ABI note, and `$d` marks data on aarch64.
            let is_label = name.is_empty() || name == b"__abi_tag" || name.starts_with(b"$d");
            if !is_label && elf.sections[index].span().holds(symbol.st_value.get(LE)) {
                movable.retain(|&other| other != index);
            }
        }
    }
}

fn find_at(elf: &Elf<'_>, table: Range<u64>, movable: &[usize]) -> Option<Room> {
    let holds_start = |s: &Segment| s.is_load() && s.p_offset <= table.start && table.start <= s.range().end;
    let holder = elf.segments.iter().position(|s| holds_start(s) && s.p_filesz > 0);
    if holder.is_none() && table.start != elf.segment_table().start {
        return None;
    }
    let blocks = blocks_from(elf, table.start, holder, movable);
    let leading = blocks.iter().take_while(|block| block.movable).count();

    let mut singles: Vec<_> = (0..leading).collect();
    singles.sort_by_key(|&index| (blocks[index].has_build_id, blocks[index].size()));
    // The blocks to evict, the best choice first: none, a single one, or several from the start.
    let nothing = 0..0;
    let mut choices = vec![nothing];
    choices.extend(singles.into_iter().map(|index| index..index + 1));
    choices.extend((2..=leading).map(|count| 0..count));
    for evicted in choices {
        if let Some(room) = slide(&table, holder, &blocks, evicted)
            && holder.is_none_or(|holder| can_reach(elf, &elf.segments[holder], room.end))
        {
            return Some(room);
        }
    }
    None
}

/// Slides the blocks that are not `evicted` out of the table's way. `None` if one that cannot move is in the way.
fn slide(table: &Range<u64>, holder: Option<usize>, blocks: &[Block], evicted: Range<usize>) -> Option<Room> {
    let mut room = Room {
        table: table.clone(),
        holder,
        slid: Vec::new(),
        evicted: blocks[evicted.clone()].to_vec(),
        end: table.end,
    };
    for (index, block) in blocks.iter().enumerate() {
        if evicted.contains(&index) {
            continue;
        }
        if block.range.start >= room.end {
            break;
        }
        if !block.movable {
            return None;
        }
        let offset = block.place(room.end);
        room.slid.push((block.clone(), offset));
        room.end = offset + block.size();
    }
    Some(room)
}

/// Whether the segment maps, or can grow to map, everything up to `end`.
fn can_reach(elf: &Elf<'_>, holder: &Segment, end: u64) -> bool {
    let page = elf.page_size();
    let clear = |load: &Segment| load.p_vaddr <= holder.p_vaddr || holder.address_of(end) <= load.p_vaddr / page * page;
    end <= holder.range().end || (holder.p_memsz == holder.p_filesz && elf.loads().all(clear))
}

/// Everything that ends after `start`, in file order.
fn blocks_from(elf: &Elf<'_>, start: u64, holder: Option<usize>, movable: &[usize]) -> Vec<Block> {
    let mapped = holder.map_or(0..0, |index| elf.segments[index].range());
    let fixed = |range| Block { range, align: 1, movable: false, has_section: false, has_build_id: false };
    let size = elf.data.len() as u64;
    let mut parts = vec![fixed(elf.section_table()), fixed(size..size + 1)];
    parts.extend(elf.sections.iter().enumerate().map(|(index, section)| Block {
        range: section.range(),
        align: section.sh_addralign.max(1),
        movable: movable.contains(&index) && covers(&mapped, &section.range()),
        has_section: true,
        has_build_id: elf.name(section) == b".note.gnu.build-id",
    }));
    for (index, segment) in elf.segments.iter().enumerate() {
        let is_note = [elf::PT_NOTE, elf::PT_GNU_PROPERTY].contains(&segment.p_type);
        let follows_sections = is_note || segment.p_type == elf::PT_INTERP;
        // patchelf moves notes and may leave a header that points at what is now filler, or at another section.
        let is_stale = is_note
            && !elf.sections.iter().any(|s| s.sh_type == elf::SHT_NOTE && overlap(&s.range(), &segment.range()));
        let is_extent =
            [elf::PT_NULL, elf::PT_PHDR, elf::PT_GNU_RELRO].contains(&segment.p_type) || Some(index) == holder;
        if !is_stale && !is_extent {
            parts.push(Block { align: segment.p_align.max(1), movable: follows_sections, ..fixed(segment.range()) });
        }
    }
    parts.retain(|part| !part.range.is_empty() && part.range.end > start);
    parts.sort_by_key(|part| part.range.start);

    let mut blocks: Vec<Block> = Vec::new();
    for part in parts {
        match blocks.last_mut() {
            Some(block) if overlap(&block.range, &part.range) => {
                block.range.end = block.range.end.max(part.range.end);
                block.align = block.align.max(part.align);
                block.movable &= part.movable;
                block.has_section |= part.has_section;
                block.has_build_id |= part.has_build_id;
            }
            _ => blocks.push(part),
        }
    }
    for block in &mut blocks {
        let alignable = block.align.is_power_of_two() && block.align <= 4096;
        block.movable &= block.has_section && alignable && block.range.start >= start && covers(&mapped, &block.range);
    }
    blocks
}
