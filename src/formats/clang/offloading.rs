//! The images in `.llvm.offloading`, where OpenMP and clang's new driver keep device code. Each has a header of its own.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::base::bytes::{self, Le16, Le32, Le64};
use crate::base::error::{Result, ensure};
use crate::base::limits;

pub const SECTION: &[u8] = b".llvm.offloading";
const MAGIC: [u8; 4] = *b"\x10\xff\x10\xad";
const BITCODE: u16 = 2;
const PTX: u16 = 5;
/// Clang gives an image a triple, a target and sometimes features.
const MOST_STRINGS: u64 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct OffloadHeader {
    magic: [u8; 4],
    version: Le32,
    size: Le64,
    entry_offset: Le64,
    _entry_size: Le64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct OffloadEntry {
    image_kind: Le16,
    _producer_and_flags: [u8; 6],
    strings_offset: Le64,
    string_count: Le64,
    code_offset: Le64,
    code_size: Le64,
}

pub struct OffloadImage {
    /// In the file, with the header.
    pub range: Range<u64>,
    /// Within the image.
    pub code: Range<u64>,
    /// Empty if the image names no target.
    pub arch: String,
    pub is_bitcode: bool,
    pub is_ptx: bool,
}

pub fn read_all(file: &[u8], section: Range<u64>) -> Result<Vec<OffloadImage>> {
    let data = &file[..section.end as usize];
    let mut images = Vec::new();
    let mut offset = section.start;
    while let Some(fill) = bytes::first_nonzero(&data[offset as usize..]) {
        ensure!(images.len() < limits::UNITS, Malformed, "more than {} images", limits::UNITS);
        offset += fill as u64;
        let image = read(data, offset).map_err(|error| error.within(format!("image at offset {offset:#x}")))?;
        offset = image.range.end;
        images.push(image);
    }
    Ok(images)
}

fn read(data: &[u8], start: u64) -> Result<OffloadImage> {
    let header: OffloadHeader = bytes::read(data, start, "its header")?;
    ensure!(header.magic == MAGIC, Obstacle, "these bytes are not an offloading image");
    ensure!(header.version.get() == 1, Obstacle, "its format has the unknown version {}", header.version.get());
    let image = bytes::slice(data, start, header.size.get(), "it")?;
    let entry: OffloadEntry = bytes::read(image, header.entry_offset.get(), "its entry")?;
    let code = bytes::slice(image, entry.code_offset.get(), entry.code_size.get(), "its code")?;

    let text_at = |offset: Le64| {
        let rest = image.get(offset.get() as usize..).unwrap_or_default();
        rest[..rest.len().min(limits::ENTRY_ID_BYTES as usize)].split(|&byte| byte == 0).next().unwrap_or_default()
    };
    let table = bytes::slice(
        image,
        entry.strings_offset.get(),
        16 * entry.string_count.get().min(MOST_STRINGS),
        "its strings",
    )?;
    let pairs: &[[Le64; 2]] = bytemuck::cast_slice(table);
    let arch = pairs.iter().find(|[key, _]| text_at(*key) == b"arch").map_or(&[][..], |[_, value]| text_at(*value));
    Ok(OffloadImage {
        range: start..start + image.len() as u64,
        code: entry.code_offset.get()..entry.code_offset.get() + code.len() as u64,
        arch: String::from_utf8_lossy(arch).into_owned(),
        is_bitcode: entry.image_kind.get() == BITCODE,
        is_ptx: entry.image_kind.get() == PTX,
    })
}
