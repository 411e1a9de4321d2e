//! The edit of an object file. Sections shrink and close up, and none changes its number, so groups and other
//! sections' symbols and relocations stay as they are.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf;
use object::pod::bytes_of;

use super::object_file::Object;
use super::read::{FILE_HEADER_SIZE, SECTION_SIZE, Section};
use crate::base::error::{Result, ensure};
use crate::base::plan::{Patches, Piece, Plan, Replacements};
use crate::formats::clang::table;
use crate::formats::host::DeviceSection;

/// A linker aligns a section in its output, whatever its offset here, and reads tables in place.
const MOST_ALIGNMENT: u64 = 8;

/// All ranges and copies are of the file that holds the object.
pub enum ObjectEdit {
    /// The device section at `offset` gets a new payload. `moves` has each bundle's old and new range in the section.
    Section { device: DeviceSection, offset: u64, payload: Plan, moves: Vec<(u64, Range<u64>)> },
    /// These bytes of a section go.
    Remove(Range<u64>),
}

impl Object<'_> {
    pub fn rewrite(&self, edits: Vec<ObjectEdit>) -> Result<Plan> {
        self.check_editable()?;
        let mut patches = Patches::default();
        let mut contents = HashMap::new();
        let mut removals = BTreeMap::<usize, Replacements>::new();
        for edit in edits {
            match edit {
                ObjectEdit::Section { device, offset, payload, moves } => {
                    let section = self.section_at(offset)?;
                    self.follow(device, section, &moves, payload.size(), &mut patches)?;
                    contents.insert(section, payload);
                }
                ObjectEdit::Remove(range) => {
                    let section = self.section_at(range.start)?;
                    let start = self.span(section).offset;
                    let inside = range.start.saturating_sub(start)..range.end.saturating_sub(start);
                    removals.entry(section).or_default().replace(inside, Plan::default());
                }
            }
        }
        for (section, replacements) in removals {
            let span = self.span(section);
            contents.insert(section, replacements.into_plan(span.size)?.shifted(span.offset));
        }
        Ok(self.lay_out(&contents)?.patched(&patches))
    }

    /// Makes symbols and wrappers follow their bundles.
    fn follow(
        &self,
        device: DeviceSection,
        section: usize,
        moves: &[(u64, Range<u64>)],
        size: u64,
        patches: &mut Patches,
    ) -> Result<()> {
        let old_size = self.sections[section].sh_size;
        let bundle_at = |old: u64| moves.get(moves.partition_point(|(start, _)| *start <= old).checked_sub(1)?);
        let moved = |old: u64| match bundle_at(old) {
            _ if old >= old_size => size,
            Some((start, new)) if *start == new.start && old - start <= new.end - new.start => old,
            Some((start, new)) => new.end.min(new.start + (old - start)),
            None => 0,
        };
        let value_of = |symbol: &elf::Sym64<LE>| {
            if symbol.st_type() == elf::STT_SECTION { 0 } else { moved(symbol.st_value.get(LE)) }
        };
        let uses = self.uses(device, section)?;
        for symbol in &uses.symbols {
            let mut record = symbol.record;
            let old = record.st_value.get(LE);
            let new = value_of(&record);
            let room = bundle_at(old).map_or(0, |(_, bundle)| bundle.end.saturating_sub(new));
            record.st_value.set(LE, new);
            record.st_size.set(LE, record.st_size.get(LE).min(room));
            patches.set(symbol.offset, bytes_of(&record))?;
        }
        for wrapper in &uses.wrappers {
            let addend = moved(wrapper.target).wrapping_sub(value_of(&wrapper.symbol.record));
            patches.set(wrapper.offset + 16, addend.to_le_bytes())?;
        }
        Ok(())
    }

    /// The object with these sections' new contents, and its section table last.
    fn lay_out(&self, contents: &HashMap<usize, Plan>) -> Result<Plan> {
        let mut sections = self.sections.clone();
        let mut order: Vec<_> = (1..sections.len()).collect();
        order.sort_by_key(|&index| (sections[index].sh_offset, sections[index].file_size()));
        let mut body = Plan::from(Piece::Zeros(FILE_HEADER_SIZE));
        for index in order {
            let section = &mut sections[index];
            if section.file_size() == 0 {
                section.sh_offset = body.size();
                continue;
            }
            body.align(section.sh_addralign.clamp(1, MOST_ALIGNMENT));
            section.sh_offset = body.size();
            let Some(content) = contents.get(&index) else {
                body.copy(self.span(index).range());
                continue;
            };
            body.append(content);
            section.sh_size = content.size();
            // Clang would hand an emptied entry to the linker. Without the magic in its name, it is no entry.
            if content.size() == 0 && self.name(index).starts_with(table::MAGIC) {
                section.sh_name = section.sh_name.saturating_add(table::MAGIC.len() as u32);
            }
        }
        let table_end = self.header.e_shoff.get(LE) + self.sections.len() as u64 * SECTION_SIZE;
        let end = self.in_order.last().map_or(0, |&index| self.sections[index].range().end).max(table_end);
        ensure!(self.size() - end < MOST_ALIGNMENT, Obstacle, "it has bytes behind its last section");

        body.align(MOST_ALIGNMENT);
        let mut header = self.header;
        header.e_shoff.set(LE, body.size());
        body.bytes(Section::table_bytes(&sections));
        Ok(body.starting_with(bytes_of(&header).to_vec()))
    }
}
