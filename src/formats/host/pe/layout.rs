//! The PE edit. A section may have less raw data than its virtual size, so the device section keeps its addresses and
//! only loses bytes. A marker goes into a new last section, where AMD's tools look for it.

use object::LittleEndian as LE;
use object::pe::{self, ImageDebugDirectory, ImageNtHeaders64, ImageSectionHeader};
use object::pod::{bytes_of, bytes_of_slice};

use super::read::{MARKER_SECTION, Pe, SECTION_SIZE, raw_range};
use crate::base::bytes;
use crate::base::error::{Result, ensure, error};
use crate::base::plan::{Patches, Piece, Plan, Replacements};
use crate::formats::host::{Edit, Links, table};

pub fn rewrite(pe: &Pe<'_>, links: &Links, edit: &Edit) -> Result<Plan> {
    check_input(pe)?;
    let mut editor = Editor::new(pe);
    let base = if links.are_packed() {
        // Sections must stay next to each other in memory, so the old ones stay too, under other names.
        for (old, new) in pe.sections.iter().zip(&mut editor.sections) {
            if pe.is_named(old, pe.device_name) || pe.name(old) == MARKER_SECTION {
                new.name = *b".unused\0";
            }
        }
        editor.append_section(b".hip_fat", &edit.payload)?
    } else {
        let index = pe.find(pe.device_name).ok_or_else(|| error!(Obstacle, "it has no device section"))?;
        let device = pe.span(&pe.sections[index]);
        check_device(pe, index)?;
        if edit.is_marker {
            editor.refill(index, &Plan::default());
            editor.append_section(MARKER_SECTION, &edit.payload)?
        } else {
            edit.check_fits(device)?;
            editor.refill(index, &edit.payload);
            device.address
        }
    };
    for (number, wrapper) in links.wrappers.iter().enumerate() {
        editor.patches.set(wrapper.offset, edit.record(number, wrapper, base))?;
    }
    editor.finish()
}

fn check_input(pe: &Pe<'_>) -> Result<()> {
    let optional = &pe.headers.optional_header;
    let file_align = optional.file_alignment.get(LE);
    let section_align = optional.section_alignment.get(LE);
    let usual = file_align.is_power_of_two() && (512..=65536).contains(&file_align) && section_align.is_power_of_two();
    ensure!(usual && section_align >= file_align.max(4096), Obstacle, "its alignments are not those of a usual image");
    let mut ranges: Vec<_> = pe.sections.iter().map(raw_range).filter(|range| !range.is_empty()).collect();
    ranges.push(0..optional.size_of_headers.get(LE).into());
    ranges.sort_by_key(|range| range.start);
    let aligned = ranges.iter().all(|range| (range.start | range.end) % u64::from(file_align) == 0);
    ensure!(aligned, Obstacle, "its sections are not padded to its file alignment");
    let table_end = pe.sections_offset + pe.sections.len() as u64 * SECTION_SIZE;
    let apart = table_end <= ranges[0].end && ranges.windows(2).all(|pair| pair[0].end <= pair[1].start);
    let ascends = |pair: &[ImageSectionHeader]| virtual_end(&pair[0]) <= pair[1].virtual_address.get(LE).into();
    ensure!(apart && pe.sections.windows(2).all(ascends), Obstacle, "its sections overlap");
    Ok(())
}

fn virtual_end(section: &ImageSectionHeader) -> u64 {
    u64::from(section.virtual_address.get(LE)) + u64::from(section.virtual_size.get(LE))
}

fn check_device(pe: &Pe<'_>, device_index: usize) -> Result<()> {
    let device = pe.span(&pe.sections[device_index]);
    let mut others = pe.sections.iter().enumerate().filter(|(index, _)| *index != device_index);
    ensure!(!others.any(|(_, s)| pe.is_named(s, pe.device_name)), Obstacle, "it has two device sections");
    for index in (0..pe.directories.len()).filter(|&index| index != pe::IMAGE_DIRECTORY_ENTRY_SECURITY) {
        let inside = pe.directory(index).is_some_and(|(rva, _)| device.holds(pe.image_base() + rva));
        ensure!(!inside, Obstacle, "data directory {index} lies in its device section");
    }
    Ok(())
}

/// Until `finish`, file offsets in the headers are those of the input.
struct Editor<'a, 'data> {
    pe: &'a Pe<'data>,
    headers: ImageNtHeaders64,
    sections: Vec<ImageSectionHeader>,
    replacements: Replacements,
    patches: Patches,
}

impl<'a, 'data> Editor<'a, 'data> {
    fn new(pe: &'a Pe<'data>) -> Self {
        Self {
            pe,
            headers: pe.headers,
            sections: pe.sections.to_vec(),
            replacements: Replacements::default(),
            patches: Patches::default(),
        }
    }

    fn padded(&self, content: &Plan) -> Plan {
        let mut plan = content.clone();
        plan.align(self.headers.optional_header.file_alignment.get(LE).into());
        plan
    }

    fn count_initialized(&mut self, removed: u32, added: u32) {
        let total = &mut self.headers.optional_header.size_of_initialized_data;
        total.set(LE, total.get(LE).saturating_sub(removed).saturating_add(added));
    }

    fn refill(&mut self, index: usize, content: &Plan) {
        let plan = self.padded(content);
        let old = self.sections[index];
        self.count_initialized(old.size_of_raw_data.get(LE), plan.size() as u32);
        self.sections[index].size_of_raw_data.set(LE, plan.size() as u32);
        self.replacements.replace(raw_range(&old), plan);
    }

    /// Returns the new section's address.
    fn append_section(&mut self, name: &[u8; 8], content: &Plan) -> Result<u64> {
        self.make_room_for_header()?;
        let align = u64::from(self.headers.optional_header.section_alignment.get(LE));

        let rva = self.sections.iter().map(virtual_end).max().unwrap_or(0).next_multiple_of(align);
        self.headers.optional_header.size_of_image.set(LE, narrow((rva + content.size()).next_multiple_of(align))?);

        let plan = self.padded(content);
        let data_end = self.data_end();
        let mut section = ImageSectionHeader { name: *name, ..Default::default() };
        section.virtual_address.set(LE, rva as u32);
        section.virtual_size.set(LE, content.size() as u32);
        section.size_of_raw_data.set(LE, narrow(plan.size())?);
        section.characteristics.set(LE, pe::IMAGE_SCN_CNT_INITIALIZED_DATA | pe::IMAGE_SCN_MEM_READ);
        self.count_initialized(0, plan.size() as u32);
        self.sections.push(section);
        self.replacements.replace(data_end..data_end, plan);
        Ok(self.pe.image_base() + rva)
    }

    fn data_end(&self) -> u64 {
        let filled = self.pe.sections.iter().map(raw_range).filter(|range| !range.is_empty());
        filled.map(|range| range.end).max().unwrap_or(0)
    }

    /// Uses the padding behind the section table, and lengthens that if the first section's address leaves room.
    fn make_room_for_header(&mut self) -> Result<()> {
        let optional = &mut self.headers.optional_header;
        let size = u64::from(optional.size_of_headers.get(LE));
        let start = self.pe.sections_offset + self.sections.len() as u64 * SECTION_SIZE;
        let padding = bytes::slice(self.pe.data, start, SECTION_SIZE.min(size - start), "the headers")?;
        let first_rva = self.sections.iter().map(|section| section.virtual_address.get(LE)).min().unwrap_or(0);
        let needed = size.max((start + SECTION_SIZE).next_multiple_of(optional.file_alignment.get(LE).into()));
        let free = padding.iter().all(|&byte| byte == 0) && (needed == size || needed <= first_rva.into());
        ensure!(free, Obstacle, "there is no room for another section header");
        optional.size_of_headers.set(LE, needed as u32);
        // The new header is written over this padding at the end; for now only the growth counts.
        self.replacements.replace(size..size, Piece::Zeros(needed - size).into());
        Ok(())
    }

    /// Changes every file offset in the headers and the debug directory to the output's.
    fn update_offsets(&mut self) -> Result<()> {
        let pe = self.pe;
        let follow = |field: &mut object::U32<LE>| -> Result<()> {
            if field.get(LE) != 0 {
                field.set(LE, narrow(self.replacements.moved(field.get(LE).into()))?);
            }
            Ok(())
        };
        follow(&mut self.headers.file_header.pointer_to_symbol_table)?;
        let end = self.replacements.moved(self.data_end());
        for (index, section) in self.sections.iter_mut().enumerate() {
            if section.size_of_raw_data.get(LE) == 0 {
                section.pointer_to_raw_data.set(LE, 0);
            } else if index == pe.sections.len() {
                section.pointer_to_raw_data.set(LE, narrow(end)? - section.size_of_raw_data.get(LE));
            } else {
                follow(&mut section.pointer_to_raw_data)?;
            }
            follow(&mut section.pointer_to_relocations)?;
            follow(&mut section.pointer_to_linenumbers)?;
        }
        let (offset, debug) = pe.directory_data(pe::IMAGE_DIRECTORY_ENTRY_DEBUG, "the debug directory")?;
        let count = debug.len() / size_of::<ImageDebugDirectory>();
        let mut records = table::<ImageDebugDirectory>(debug, 0, count as u64, "")?.to_vec();
        for record in &mut records {
            follow(&mut record.pointer_to_raw_data)?;
        }
        self.patches.set(offset, bytes_of_slice(&records))
    }

    fn finish(mut self) -> Result<Plan> {
        let pe = self.pe;
        let size = self.pe.data.len() as u64;
        let data_end = self.data_end();
        let mut directories = pe.directories.to_vec();
        if let Some(certificate) = pe.certificate() {
            ensure!(certificate.start >= data_end, Obstacle, "its signature overlaps its sections");
            self.replacements.replace(certificate.start.min(size)..certificate.end.min(size), Plan::default());
            directories[pe::IMAGE_DIRECTORY_ENTRY_SECURITY] =
                pe::ImageDataDirectory { virtual_address: Default::default(), size: Default::default() };
        }
        self.update_offsets()?;

        self.headers.file_header.number_of_sections.set(LE, self.sections.len() as u16);
        let body = self.replacements.into_plan(size)?.patched(&self.patches);
        let with_checksum = |mut headers: ImageNtHeaders64, checksum: u32| {
            headers.optional_header.check_sum.set(LE, checksum);
            let mut start =
                [&pe.data[..pe.headers_offset as usize], bytes_of(&headers), bytes_of_slice(&directories)].concat();
            start.extend(&pe.data[start.len()..pe.sections_offset as usize]);
            start.extend(bytes_of_slice(&self.sections));
            body.starting_with(start)
        };
        let plan = with_checksum(self.headers, 0);
        // Zero means "not computed". It stays so, and serves where some bytes are not known yet.
        let is_known = !plan.pieces().iter().any(|piece| matches!(piece, Piece::Later(_)));
        let is_summed = is_known && self.headers.optional_header.check_sum.get(LE) != 0;
        Ok(if is_summed { with_checksum(self.headers, checksum(&plan, pe.data)) } else { plan })
    }
}

fn narrow(value: u64) -> Result<u32> {
    value.try_into().map_err(|_| error!(Obstacle, "it would pass the 4 GiB that a PE file can have"))
}

/// The 16-bit ones' complement sum of the file, plus its length.
fn checksum(plan: &Plan, input: &[u8]) -> u32 {
    let mut sum = 0u64;
    let mut position = 0;
    for mut chunk in plan.pieces().iter().flat_map(|piece| piece.chunks(input)) {
        let starts_odd = position % 2 == 1;
        position += chunk.len();
        if starts_odd && let Some((high, rest)) = chunk.split_first() {
            sum += u64::from(*high) << 8;
            chunk = rest;
        }
        let (words, last) = chunk.as_chunks();
        sum += words.iter().map(|word| u64::from(u16::from_le_bytes(*word))).sum::<u64>();
        sum += last.first().map_or(0, |&low| u64::from(low));
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (sum + plan.size()) as u32
}
