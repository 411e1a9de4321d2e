//! The ELF edit: a new payload where the device section began, and the rest of that section cut from the file.
//!
//! ```text
//! before  | ehdr phdrs notes ... rodata | .hip_fatbin ............................ | eh_frame | text | data |
//! after   | ehdr phdrs+1     ... rodata | payload, evicted tables | (unmapped gap) | eh_frame | text | data |
//!           `----------------- PT_LOAD, first piece --------------'                `- second -'
//! ```
//!
//! No address of code or data changes. The gap is unmapped, not zero-filled, because older kernels fill only a
//! program's last segment.
//!
//! A packed file has given up the room, so there a payload gets a new last segment.

use std::ops::Range;

use object::{LittleEndian as LE, elf};

use super::read::{Elf, Section, Segment};
use super::room::{self, Block, Room};
use super::{BUNDLE_ALIGNMENT, check, covers, overlap, tables};
use crate::base::error::{Result, ensure, error};
use crate::base::plan::{Patches, Piece, Plan, Replacements};
use crate::formats::host::{Edit, Links, Span};

/// A block's new place. Offsets are those before the cut.
pub struct Move {
    pub from: Span,
    pub offset: u64,
    pub address: u64,
    pub evicted: bool,
}

/// Where everything goes. It is settled before any table is written.
pub struct Layout {
    pub placement: Placement,
    /// Where the payload starts, and the size of the section that it replaces there.
    pub device: Span,
    /// The payload and what was evicted to behind it.
    pub content: Plan,
    room: Option<Room>,
    /// The program header that gives way to a new one.
    spare: Option<usize>,
    pub moves: Vec<Move>,
}

#[derive(Clone, Copy)]
pub enum Placement {
    /// In the device section, from which `cut` bytes leave the file. The rest of its segment starts at `resume`.
    Within { section: usize, load: usize, resume: Option<u64>, cut: u64 },
    /// In a new segment, for which `growth` bytes enter the file behind all that is mapped.
    Appended { at: u64, growth: u64 },
}

pub fn rewrite(elf: &Elf<'_>, links: &Links, edit: &Edit) -> Result<Plan> {
    check::input(elf)?;
    let layout =
        if links.are_packed() { Layout::appended(elf, links, edit)? } else { Layout::within(elf, links, edit)? };
    let mut replacements = Replacements::default();
    let mut patches = Patches::default();
    let mut header = elf.header;

    let segments = layout.segments(elf);
    header.e_phnum.set(LE, segments.len() as u16);
    header.e_phoff.set(LE, layout.offset(layout.segment_table(elf).start));
    layout.place_segment_table(elf, &segments, &mut replacements, &mut patches)?;

    let (range, size) = match layout.placement {
        Placement::Within { resume, cut, .. } => {
            let range = layout.device.offset..resume.unwrap_or(layout.device.range().end);
            (range.clone(), range.end - range.start - cut)
        }
        Placement::Appended { at, growth } => (at..at, growth),
    };
    let mut content = Plan::from(Piece::Zeros(layout.device.offset - range.start));
    content.append(&layout.content);
    content.pad_to(size);
    replacements.replace(range, content);

    let sections = tables::SectionTable::new(elf, &layout, edit);
    tables::update_references(elf, &layout, &sections, links, edit, &mut patches)?;
    sections.place(elf, &mut header, &mut replacements);
    patches.set(0, object::pod::bytes_of(&header))?;

    let plan = replacements.into_plan(elf.data.len() as u64)?.patched(&patches);
    check::plan(elf, &layout, &header, &segments, &plan)?;
    Ok(plan)
}

impl Layout {
    fn new(placement: Placement, device: Span, edit: &Edit) -> Self {
        Self { placement, device, content: edit.payload.clone(), room: None, spare: None, moves: Vec::new() }
    }

    fn within(elf: &Elf<'_>, links: &Links, edit: &Edit) -> Result<Self> {
        let section = elf.find(elf.device_name).ok_or_else(|| error!(Obstacle, "it has no device section"))?;
        let load = check::device(elf, section)?;
        let device = elf.sections[section].span();
        edit.check_fits(device)?;

        let resume = resume_offset(elf, device, &elf.segments[load]);
        let page = elf.page_size();
        let available = resume.unwrap_or(device.range().end) - device.offset;
        let cut_after = |content: &Plan| available.saturating_sub(content.size()) / page * page;
        let unmoved = || Self::new(Placement::Within { section, load, resume, cut: 0 }, device, edit);
        let mut layout = unmoved();
        if cut_after(&edit.payload) == 0 {
            return Ok(layout);
        }

        // Old kernels tell a program that its headers are at its base plus `e_phoff`, which the cut would falsify.
        let must_lead = elf.is_program() && elf.segment_table().start > device.offset;
        let (room, spare) = room::for_headers(elf, resume.is_some(), must_lead, &links.elf.pinned)?;
        layout.make_room(elf, room, spare);
        Ok(match cut_after(&layout.content) {
            0 => unmoved(),
            cut => Self { placement: Placement::Within { section, load, resume, cut }, ..layout },
        })
    }

    fn appended(elf: &Elf<'_>, links: &Links, edit: &Edit) -> Result<Self> {
        let (room, spare) = room::for_headers(elf, true, false, &links.elf.pinned)?;
        let mapped = elf.segments.iter().map(Segment::range).filter(|range| !range.is_empty());
        let table_end = room.as_ref().map_or(elf.segment_table().end, |room| room.end);
        let at = mapped.fold(table_end, |end, range| end.max(range.end));
        let is_cut = |range: Range<u64>| range.start < at && at < range.end;
        let cuts = elf.sections.iter().map(|section| section.range()).chain([elf.section_table()]).any(is_cut);
        let is_behind =
            |section: &Section| section.is_allocated() && section.file_size() > 0 && section.sh_offset >= at;
        ensure!(!cuts && !elf.sections.iter().any(is_behind), Obstacle, "its sections and segments disagree");

        let page = elf.page_size();
        let offset = at.next_multiple_of(BUNDLE_ALIGNMENT);
        let top = elf.loads().map(|load| load.p_vaddr + load.p_memsz).max().unwrap_or(0);
        let device = Span { offset, address: top.next_multiple_of(page) + offset % page, size: 0 };
        let mut layout = Self::new(Placement::Appended { at, growth: 0 }, device, edit);
        layout.make_room(elf, room, spare);
        let growth = (offset - at + layout.content.size()).next_multiple_of(BUNDLE_ALIGNMENT);
        Ok(Self { placement: Placement::Appended { at, growth }, ..layout })
    }

    fn make_room(&mut self, elf: &Elf<'_>, room: Option<Room>, spare: Option<usize>) {
        self.spare = spare;
        let Some(room) = room else { return };
        if let Some(holder) = room.holder.map(|index| elf.segments[index]) {
            let span =
                |b: &Block| Span { offset: b.range.start, address: holder.address_of(b.range.start), size: b.size() };
            for (block, offset) in &room.slid {
                self.moves.push(Move {
                    from: span(block),
                    offset: *offset,
                    address: holder.address_of(*offset),
                    evicted: false,
                });
            }
            for block in &room.evicted {
                let at = block.place(self.device.offset + self.content.size()) - self.device.offset;
                self.content.pad_to(at);
                self.content.copy(block.range.clone());
                let offset = self.device.offset + at;
                let address = self.device.address + at;
                self.moves.push(Move { from: span(block), offset, address, evicted: true });
            }
        }
        self.room = Some(room);
    }

    /// The new offset of something that is mapped and was not moved.
    fn offset(&self, old: u64) -> u64 {
        let content_end = self.device.offset + self.content.size();
        match self.placement {
            Placement::Within { cut, .. } if old > content_end => old.saturating_sub(cut).max(content_end),
            _ => old,
        }
    }

    /// The new offset of a section that was not moved.
    pub fn section_offset(&self, section: &Section) -> u64 {
        match self.placement {
            Placement::Appended { at, growth } if !section.is_allocated() && section.sh_offset >= at => {
                section.sh_offset + growth
            }
            _ => self.offset(section.sh_offset),
        }
    }

    /// The new offset and address of bytes that lie in a moved block.
    pub fn moved(&self, range: &Range<u64>) -> Option<(&Move, u64, u64)> {
        let block = self.moves.iter().find(|block| !range.is_empty() && covers(&block.from.range(), range))?;
        let inside = range.start - block.from.offset;
        Some((block, self.offset(block.offset + inside), block.address + inside))
    }

    fn segment_table(&self, elf: &Elf<'_>) -> Range<u64> {
        self.room.as_ref().map_or_else(|| elf.segment_table(), |room| room.table.clone())
    }

    fn segments(&self, elf: &Elf<'_>) -> Vec<Segment> {
        let mut segments = elf.segments.clone();
        let room_holder = self.room.as_ref().and_then(|room| Some((room, room.holder?)));
        for (index, segment) in segments.iter_mut().enumerate() {
            match (self.moved(&segment.range()), room_holder) {
                (_, Some((room, holder))) if segment.p_type == elf::PT_PHDR => {
                    segment.move_to(self.offset(room.table.start), elf.segments[holder].address_of(room.table.start));
                    segment.resize(room.table.end - room.table.start);
                }
                (Some((_, offset, address)), _) if !segment.is_load() => segment.move_to(offset, address),
                (_, holder) => {
                    if let Some((room, _)) = holder.filter(|(room, at)| *at == index && room.end > segment.range().end)
                    {
                        segment.resize(room.end - segment.p_offset);
                    }
                    segment.p_offset = self.offset(segment.p_offset);
                }
            }
        }
        let added = match self.placement {
            Placement::Within { cut: 0, .. } => None,
            Placement::Within { load, resume, cut, .. } => {
                let whole = segments[load];
                segments[load].resize(self.device.offset + self.content.size() - whole.p_offset);
                resume.map(|resume| {
                    let mut rest = whole;
                    let skipped = resume - whole.p_offset;
                    rest.move_to(resume - cut, whole.p_vaddr + skipped);
                    (rest.p_filesz, rest.p_memsz) = (whole.p_filesz - skipped, whole.p_memsz - skipped);
                    (load + 1, rest)
                })
            }
            Placement::Appended { .. } => {
                let mut last = Segment {
                    p_type: elf::PT_LOAD,
                    p_flags: elf::PF_R,
                    p_align: elf.page_size(),
                    ..Segment::default()
                };
                last.move_to(self.device.offset, self.device.address);
                last.resize(self.content.size());
                Some((segments.iter().rposition(Segment::is_load).map_or(0, |index| index + 1), last))
            }
        };
        if let Some((index, segment)) = added {
            segments.insert(index, segment);
            if let Some(spare) = self.spare {
                segments.remove(spare + usize::from(spare >= index));
            }
        }
        segments
    }

    fn place_segment_table(
        &self,
        elf: &Elf<'_>,
        segments: &[Segment],
        replacements: &mut Replacements,
        patches: &mut Patches,
    ) -> Result<()> {
        let table = Segment::table_bytes(segments);
        let Some(room) = &self.room else { return patches.set(elf.segment_table().start, table) };
        let start = room.table.start;
        let mut plan = Plan::from(Piece::Bytes(table));
        for (block, offset) in &room.slid {
            plan.pad_to(offset - start);
            plan.copy(block.range.clone());
        }
        let end = room.evicted.iter().map(|block| block.range.end).fold(room.end, u64::max);
        plan.pad_to(end - start);
        replacements.replace(start..end, plan);
        Ok(())
    }
}

/// Where the segment goes on after the device section. Padding before the next section is left out, because tools
/// that lay a file out again start each segment at a section.
fn resume_offset(elf: &Elf<'_>, device: Span, load: &Segment) -> Option<u64> {
    let rest = device.range().end..load.range().end;
    if rest.is_empty() && load.p_memsz == load.p_filesz {
        return None;
    }
    let next =
        elf.sections.iter().filter(|s| s.is_allocated() && overlap(&s.range(), &rest)).min_by_key(|s| s.sh_offset);
    let padded = next.filter(|next| next.sh_offset - rest.start < next.sh_addralign);
    Some(padded.map_or(rest.start, |next| next.sh_offset))
}
