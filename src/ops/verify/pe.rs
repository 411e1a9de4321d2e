//! Checks a PE file by the rules of Windows' loader, which is stricter than wine.

use goblin::pe::header::Header;
use goblin::pe::optional_header::{MAGIC_64, OptionalHeader};
use goblin::pe::section_table::SectionTable;

use super::binary::{Binary, section_names, unreadable};
use super::finding::Findings;
use crate::base::bytes;
use crate::base::bytes::{Le16, Le32};
use crate::base::error::{Result, ensure, error};

pub fn has_signature(data: &[u8]) -> bool {
    bytes::read::<Le32>(data, 0x3c, "")
        .is_ok_and(|at| bytes::slice(data, at.get().into(), 4, "").is_ok_and(|magic| magic == b"PE\0\0"))
}

/// `None` if it has neither device code nor a marker.
pub fn read(data: &[u8], is_cuda: bool, findings: &mut Findings) -> Result<Option<Binary>> {
    let header = Header::parse(data).map_err(unreadable)?;
    let optional = header.optional_header.filter(|optional| optional.standard_fields.magic == MAGIC_64);
    let optional = optional.ok_or_else(|| error!(Obstacle, "it is not a 64-bit PE file"))?;
    ensure!(header.coff_header.number_of_sections <= 96, Obstacle, "it has more than 96 sections");
    let headers_at = header.dos_header.pe_pointer as usize;
    let mut table_end = headers_at + 24 + usize::from(header.coff_header.size_of_optional_header);
    let sections = header.coff_header.sections(data, &mut table_end).map_err(unreadable)?;

    let base = optional.windows_fields.image_base;
    ensure!(base < 1 << 57, Malformed, "its image base is impossible");
    let address = |section: &SectionTable| base + u64::from(section.virtual_address);
    let size = |section: &SectionTable| u64::from(section.virtual_size.min(section.size_of_raw_data));
    let filled = |name: &str| {
        let named =
            sections.iter().find(|section| section.name().is_ok_and(|found| [name, &name[..8]].contains(&found)));
        named.filter(|section| size(section) > 0).map(|section| address(section)..address(section) + size(section))
    };
    let [device_section, relocatable_section, wrappers] = section_names(is_cuda).map(|name| filled(name?));
    let marker_section = filled(".kpackrf").filter(|_| !is_cuda);
    if device_section.is_none() && relocatable_section.is_none() && marker_section.is_none() {
        return Ok(None);
    }
    let wrappers = wrappers.ok_or_else(|| error!(Obstacle, "it has device code but no wrapper table"))?;
    for section in sections.iter().filter(|section| section.size_of_raw_data > 0) {
        bytes::slice(data, section.pointer_to_raw_data.into(), section.size_of_raw_data.into(), "a section")?;
    }
    let mapped = sections
        .iter()
        .map(|s| (address(s), u64::from(s.pointer_to_raw_data)..u64::from(s.pointer_to_raw_data) + size(s)));
    let mut binary = Binary {
        wrappers: Vec::new(),
        mapped: mapped.collect(),
        marker_section,
        device_section,
        relocatable_section,
        build_id: None,
    };
    binary.read_wrappers(data, wrappers, is_cuda)?;

    check_layout(&optional, &sections, table_end as u64, findings);
    check_directories(data, &optional, &binary, findings);
    check_sum(data, headers_at + 88, optional.windows_fields.check_sum, findings);
    Ok(Some(binary))
}

fn check_layout(optional: &OptionalHeader, sections: &[SectionTable], table_end: u64, findings: &mut Findings) {
    let fields = &optional.windows_fields;
    let [file_align, memory_align] =
        [fields.file_alignment, fields.section_alignment].map(|align| u64::from(align.max(1)));
    let mut file_end = u64::from(fields.size_of_headers);
    let mut memory_end = u64::from(fields.size_of_headers);
    if table_end > file_end {
        findings.fault("structure", "its section table runs past its headers");
    }
    for section in sections {
        let name = section.name().unwrap_or("a section");
        let offset = u64::from(section.pointer_to_raw_data);
        let size = u64::from(section.size_of_raw_data);
        if size > 0 {
            if offset % file_align != 0 || size % file_align != 0 || offset < file_end {
                findings.fault(
                    "structure",
                    format!("{name} is not padded to the file alignment, or overlaps what is before it"),
                );
            }
            file_end = offset + size;
        }
        if u64::from(section.virtual_address) != memory_end.next_multiple_of(memory_align) {
            findings.fault(
                "structure",
                format!("{name} does not follow the section before it in memory, which Windows requires"),
            );
        }
        memory_end = u64::from(section.virtual_address) + u64::from(section.virtual_size);
    }
    if u64::from(fields.size_of_image) < memory_end {
        findings.fault("structure", "its sections pass SizeOfImage");
    }
}

fn check_directories(data: &[u8], optional: &OptionalHeader, binary: &Binary, findings: &mut Findings) {
    let directories = &optional.data_directories;
    let base = optional.windows_fields.image_base;
    let table = |entry: &goblin::pe::data_directories::DataDirectory| {
        let bytes = binary.bytes_at(data, base + u64::from(entry.virtual_address));
        &bytes[..bytes.len().min(entry.size as usize)]
    };
    if let Some(entry) = directories.get_certificate_table() {
        // A certificate starts with its length and revision 2.0.
        let start = bytes::slice(data, entry.virtual_address.into(), entry.size.into(), "")
            .ok()
            .and_then(|bytes| bytes.get(4..6));
        if start != Some(&[0, 2]) {
            findings.fault("structure", "its certificate entry points at no certificate");
        }
    }
    for record in directories.get_debug_table().map_or(&[][..], table).chunks_exact(28) {
        let [size, rva, offset] =
            bytemuck::pod_read_unaligned::<[Le32; 3]>(&record[16..]).map(|field| u64::from(field.get()));
        if size > 0 && rva > 0 && binary.offsets_at(base + rva).map(|range| range.start) != Some(offset) {
            findings
                .warning("structure", "a debug record's file offset is stale, so debuggers will not find its symbols");
            break;
        }
    }
    let Some(mut blocks) = directories.get_base_relocation_table().map(table) else { return };
    let mut relocated = vec![false; binary.wrappers.len()];
    while let Ok([page, size]) = bytes::read::<[Le32; 2]>(blocks, 0, "").map(|fields| fields.map(Le32::get))
        && let Some(entries) = blocks.get(8..size as usize & !1)
    {
        for entry in
            bytemuck::cast_slice::<u8, Le16>(entries).iter().map(|entry| entry.get()).filter(|entry| entry >> 12 == 10)
        {
            binary
                .wrapper_at(base + u64::from(page) + u64::from(entry & 0xfff))
                .into_iter()
                .for_each(|number| relocated[number] = true);
        }
        blocks = &blocks[size as usize & !1..];
    }
    if let Some(number) = relocated.iter().position(|relocated| !relocated) {
        findings
            .fault("relocation", format!("wrapper {number} has no relocation, so its pointer is wrong after loading"));
    }
}

fn check_sum(data: &[u8], field_offset: usize, recorded: u32, findings: &mut Findings) {
    if recorded == 0 {
        return;
    }
    let bytes = data.iter().enumerate().filter(|(offset, _)| !(field_offset..field_offset + 4).contains(offset));
    let sum: u64 = bytes.map(|(offset, &byte)| u64::from(byte) << (offset % 2 * 8)).sum();
    // Folding carries is the remainder by 0xffff, except that it never gives zero.
    if u64::from(recorded) != (sum - 1) % 0xffff + 1 + data.len() as u64 {
        findings.warning("structure", "its checksum is stale");
    }
}
