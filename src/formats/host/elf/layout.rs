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
//! Pinned bundles divide the payload into stretches, each with a gap, a section and a segment of its own.
//!
//! A packed file has given up the room, so there a payload gets a new last segment.

use std::ops::Range;

use object::elf;

use super::ranges::{covers, overlap};
use super::read::{Elf, Section, Segment};
use super::room::{self, Block, Room};
use crate::base::error::{Result, ensure};
use crate::base::plan::{Patches, Piece, Plan, Replacements};
use crate::formats::host::{Edit, Links, Span};

/// The alignment that clang gives the device section.
pub const BUNDLE_ALIGNMENT: u64 = 4096;

/// A block's new place. Offsets are those before the cut.
pub struct BlockMove {
    pub from: Span,
    pub offset: u64,
    pub address: u64,
    pub evicted: bool,
}

/// Each costs a program header and a section. Smaller holes stay in the file as zeros.
const MOST_HOLES: usize = 15;

/// A part of the payload, and the room behind it. Offsets are those before any cut.
pub struct Stretch {
    pub payload: Span,
    /// That part of the payload, and what was evicted to behind it.
    pub content: Plan,
    /// Where the room ends.
    end: u64,
    /// The segment goes on at `end`.
    resumes: bool,
    /// How many bytes of the room leave the file.
    cut: u64,
}

impl Stretch {
    /// The `part` of a payload that starts where `device` does.
    fn new(edit: &Edit, device: Span, part: Range<u64>, end: u64, resumes: bool) -> Self {
        let payload = Span {
            offset: device.offset + part.start,
            address: device.address + part.start,
            size: part.end - part.start,
        };
        Self { payload, content: edit.payload.part(part), end, resumes, cut: 0 }
    }

    fn content_end(&self) -> u64 {
        self.payload.offset + self.content.size()
    }

    fn free_pages(&self, page: u64) -> u64 {
        self.end.saturating_sub(self.content_end()) / page
    }
}

/// Where everything goes. It is settled before any table is written.
pub struct Layout {
    pub placement: Placement,
    /// Where the payload starts, and the size of the section that it replaces there.
    pub device: Span,
    /// Never empty.
    pub stretches: Vec<Stretch>,
    room: Option<Room>,
    /// The program header that gives way to a new one.
    spare: Option<usize>,
    pub moves: Vec<BlockMove>,
}

#[derive(Clone, Copy)]
pub enum Placement {
    /// The payload lies in the device section, which has the index `section` and lies in the segment `load`.
    Within { section: usize, load: usize },
    /// The payload lies in a new segment, for which `growth` bytes enter the file behind all that is mapped.
    Appended { at: u64, growth: u64 },
}

impl Layout {
    fn new(placement: Placement, device: Span, stretches: Vec<Stretch>) -> Self {
        Self { placement, device, stretches, room: None, spare: None, moves: Vec::new() }
    }

    /// The layout with the payload in the device section, which has the index `section` and lies in the segment `load`.
    pub fn within(elf: &Elf<'_>, links: &Links, edit: &Edit, section: usize, load: usize) -> Result<Self> {
        let device = elf.sections[section].span();
        edit.check_fits(device)?;
        let resume = resume_offset(elf, device, &elf.segments[load]);
        let divided_at = |holes: &[Range<u64>]| {
            let mut holes = holes.to_vec();
            holes.sort_by_key(|hole| hole.start);
            let mut stretches = Vec::new();
            let mut start = 0;
            for hole in holes {
                stretches.push(Stretch::new(edit, device, start..hole.start, device.offset + hole.end, true));
                start = hole.end;
            }
            let end = resume.unwrap_or(device.range().end);
            stretches.push(Stretch::new(edit, device, start..edit.payload.size(), end, resume.is_some()));
            Self::new(Placement::Within { section, load }, device, stretches)
        };

        let size = |hole: &Range<u64>| hole.end - hole.start;
        let mut holes: Vec<_> =
            edit.holes.iter().filter(|hole| hole.start > 0 && size(hole) >= elf.page_size()).cloned().collect();
        holes.sort_by_key(|hole| std::cmp::Reverse(size(hole)));
        // There may be room for only a few more headers.
        for count in (1..=holes.len().min(MOST_HOLES)).rev() {
            if let Ok(Some(layout)) = divided_at(&holes[..count]).with_cuts(elf, links) {
                return Ok(layout);
            }
        }
        Ok(divided_at(&[]).with_cuts(elf, links)?.unwrap_or_else(|| divided_at(&[])))
    }

    /// Cuts all free pages, and finds room for the headers that this takes. `None` if that is no gain.
    fn with_cuts(mut self, elf: &Elf<'_>, links: &Links) -> Result<Option<Self>> {
        let page = elf.page_size();
        let to_cut = |layout: &Self| layout.stretches.iter().filter(|stretch| stretch.free_pages(page) > 0).count();
        let cuts = to_cut(&self);
        if cuts == 0 {
            return Ok(None);
        }
        let added = self.stretches.iter().filter(|stretch| stretch.free_pages(page) > 0 && stretch.resumes).count();
        // Old kernels tell a program that its headers are at its base plus `e_phoff`, which a cut would falsify.
        let must_lead = elf.is_program() && elf.segment_table().start > self.device.offset;
        let (room, spare) = room::for_headers(elf, added, must_lead, &links.elf.pinned)?;
        self.make_room(elf, room, spare);
        for stretch in &mut self.stretches {
            stretch.cut = stretch.free_pages(page) * page;
        }
        Ok((to_cut(&self) == cuts).then_some(self))
    }

    /// The layout with the payload in a new last segment.
    pub fn appended(elf: &Elf<'_>, links: &Links, edit: &Edit) -> Result<Self> {
        let (room, spare) = room::for_headers(elf, 1, false, &links.elf.pinned)
            .or_else(|obstacle| room::dispensable_note(elf).map(|note| (None, Some(note))).ok_or(obstacle))?;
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
        let stretch = Stretch::new(edit, device, 0..edit.payload.size(), offset, false);
        let mut layout = Self::new(Placement::Appended { at, growth: 0 }, device, vec![stretch]);
        layout.make_room(elf, room, spare);
        let growth = (layout.stretches[0].content_end() - at).next_multiple_of(BUNDLE_ALIGNMENT);
        Ok(Self { placement: Placement::Appended { at, growth }, ..layout })
    }

    fn make_room(&mut self, elf: &Elf<'_>, room: Option<Room>, spare: Option<usize>) {
        self.spare = spare;
        let Some(room) = room else { return };
        if let Some(index) = room.holder {
            let holder = elf.segments[index];
            let span =
                |b: &Block| Span { offset: b.range.start, address: holder.address_of(b.range.start), size: b.size() };
            for (block, offset) in &room.slid {
                self.moves.push(BlockMove {
                    from: span(block),
                    offset: *offset,
                    address: holder.address_of(*offset),
                    evicted: false,
                });
            }
            let roomiest = self.stretches.iter_mut().max_by_key(|stretch| stretch.free_pages(1)).expect("there is one");
            for block in &room.evicted {
                let offset = block.place(roomiest.content_end());
                let at = offset - roomiest.payload.offset;
                roomiest.content.pad_to(at);
                roomiest.content.copy(block.range.clone());
                let address = roomiest.payload.address + at;
                self.moves.push(BlockMove { from: span(block), offset, address, evicted: true });
            }
        }
        self.room = Some(room);
    }

    /// The new offset of something that is mapped and was not moved.
    pub fn offset(&self, old: u64) -> u64 {
        let after_cut = |offset: u64, stretch: &Stretch| match stretch.content_end() {
            content_end if offset > content_end => offset.saturating_sub(stretch.cut).max(content_end),
            _ => offset,
        };
        self.stretches.iter().rev().fold(old, after_cut)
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
    pub fn moved(&self, range: &Range<u64>) -> Option<(&BlockMove, u64, u64)> {
        let block = self.moves.iter().find(|block| !range.is_empty() && covers(&block.from.range(), range))?;
        let inside = range.start - block.from.offset;
        Some((block, self.offset(block.offset + inside), block.address + inside))
    }

    pub fn segment_table(&self, elf: &Elf<'_>) -> Range<u64> {
        self.room.as_ref().map_or_else(|| elf.segment_table(), |room| room.table.clone())
    }

    /// The new program header table.
    pub fn segments(&self, elf: &Elf<'_>) -> Vec<Segment> {
        let mut segments = elf.segments.clone();
        for (index, segment) in segments.iter_mut().enumerate() {
            self.update_segment(elf, index, segment);
        }
        let (index, added) = self.split_or_add_load(elf, &mut segments);
        let count = added.len();
        segments.splice(index..index, added);
        if let Some(spare) = self.spare.filter(|_| count > 0) {
            segments.remove(if spare >= index { spare + count } else { spare });
        }
        segments
    }

    /// Makes one of the input's program headers follow what it describes.
    fn update_segment(&self, elf: &Elf<'_>, index: usize, segment: &mut Segment) {
        if segment.p_type == elf::PT_PHDR
            && let Some(room) = &self.room
            && let Some(holder) = room.holder
        {
            segment.move_to(self.offset(room.table.start), elf.segments[holder].address_of(room.table.start));
            segment.resize(room.table.end - room.table.start);
        } else if !segment.is_load()
            && let Some((_, offset, address)) = self.moved(&segment.range())
        {
            segment.move_to(offset, address);
        } else {
            if let Some(room) = &self.room
                && room.holder == Some(index)
                && room.end > segment.range().end
            {
                segment.resize(room.end - segment.p_offset);
            }
            segment.p_offset = self.offset(segment.p_offset);
        }
    }

    /// Ends the device section's segment at each cut. Returns the `PT_LOAD`s to add, with their index in the table.
    fn split_or_add_load(&self, elf: &Elf<'_>, segments: &mut [Segment]) -> (usize, Vec<Segment>) {
        match self.placement {
            Placement::Within { load, .. } => {
                let whole = segments[load];
                let mut added = Vec::<Segment>::new();
                for stretch in self.stretches.iter().filter(|stretch| stretch.cut > 0) {
                    let piece = added.last_mut().unwrap_or(&mut segments[load]);
                    piece.resize(self.offset(stretch.content_end()) - piece.p_offset);
                    if stretch.resumes {
                        let mut rest = whole;
                        let skipped = stretch.end - whole.p_offset;
                        rest.move_to(self.offset(stretch.end), whole.p_vaddr + skipped);
                        rest.p_filesz = whole.p_filesz - skipped;
                        rest.p_memsz = whole.p_memsz - skipped;
                        added.push(rest);
                    }
                }
                (load + 1, added)
            }
            Placement::Appended { .. } => {
                let mut last = Segment {
                    p_type: elf::PT_LOAD,
                    p_flags: elf::PF_R,
                    p_align: elf.page_size(),
                    ..Segment::default()
                };
                last.move_to(self.device.offset, self.device.address);
                last.resize(self.stretches[0].content.size());
                let behind_loads = segments.iter().rposition(Segment::is_load).map_or(0, |index| index + 1);
                (behind_loads, vec![last])
            }
        }
    }

    /// Puts the payload and the evicted blocks into the file.
    pub fn place_content(&self, replacements: &mut Replacements) {
        for stretch in &self.stretches {
            let start = stretch.payload.offset;
            let (range, size) = match self.placement {
                Placement::Within { .. } => (start..stretch.end, stretch.end - start - stretch.cut),
                Placement::Appended { at, growth } => (at..at, growth),
            };
            let mut content = Plan::from(Piece::Zeros(start - range.start));
            content.append(&stretch.content);
            content.pad_to(size);
            replacements.replace(range, content);
        }
    }

    pub fn place_segment_table(
        &self,
        elf: &Elf<'_>,
        segments: &[Segment],
        replacements: &mut Replacements,
        patches: &mut Patches,
    ) -> Result<()> {
        let table = Segment::table_bytes(segments);
        let Some(room) = &self.room else { return patches.set(elf.segment_table().start, table) };
        let start = room.table.start;
        let mut plan = Plan::from(Piece::from(table));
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
    match next {
        Some(next) if next.sh_offset - rest.start < next.sh_addralign => Some(next.sh_offset),
        _ => Some(rest.start),
    }
}
