//! What a cubin says about itself: its target and its kernels.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

use crate::gpu::Target;
use crate::gpu::nvidia::Capability;

/// Kernels have this bit of `st_other`, and other functions do not.
const IS_KERNEL: u8 = 0x10;
/// Attributes in `.nv.info`, each with a symbol's number and a value.
const STACK_SIZE: u8 = 0x12;
const REGISTERS: u8 = 0x2f;
/// An attribute in `.nv.compat`, which from CUDA 13 on stands for the suffix `a`.
const IS_FOR_ONE_GPU: u8 = 0x09;

type CubinSections<'data> = SectionTable<'data, FileHeader64<LE>>;

pub struct KernelSection<'data> {
    pub name: &'data [u8],
    pub registers: u64,
    pub shared: u64,
    pub stack: u64,
}

fn header(data: &[u8]) -> Option<&FileHeader64<LE>> {
    let header = FileHeader64::<LE>::parse(data).ok()?;
    (header.is_little_endian() && header.e_machine(LE) == elf::EM_CUDA).then_some(header)
}

/// The target of `data`, if it is a cubin. One for `sm_100f` reads as `sm_100`, which runs on the same GPUs.
pub fn target(data: &[u8]) -> Option<Target> {
    let header = header(data)?;
    let flags = header.e_flags(LE).0;
    let (version, has_flag) = match header.e_ident.abi_version {
        7 => (flags & 0xff, flags & 0x800 != 0),
        8 => (flags >> 8 & 0xff, flags & 0x8 != 0),
        _ => return None,
    };
    let has_attribute = || {
        let Ok(sections) = header.sections(LE, data) else { return false };
        is_for_one_gpu(table(&sections, data, b".nv.compat"))
    };
    let suffix = (has_flag || has_attribute()).then_some('a');
    Some(Target::from(Capability { version, suffix, is_ptx: false })).filter(Target::is_nvidia)
}

/// Whether these attributes of `.nv.compat` stand for the suffix `a`.
pub fn is_for_one_gpu(table: &[u8]) -> bool {
    attributes(table).any(|(code, value)| code == IS_FOR_ONE_GPU && value == [1, 0])
}

/// Whether `data` is a cubin that is still to be linked.
pub fn is_relocatable(data: &[u8]) -> bool {
    header(data).is_some_and(|header| header.e_type(LE) == elf::ET_REL)
}

/// Where the cubin ends, by its own tables.
pub fn end(data: &[u8]) -> Option<usize> {
    let header = header(data)?;
    let sections = header.section_headers(LE, data).ok()?;
    let segments = header.program_headers(LE, data).ok()?;
    let tables =
        [(header.e_shoff(LE), size_of_val(sections) as u64), (header.e_phoff(LE), size_of_val(segments) as u64)];
    let contents = sections.iter().filter_map(|section| section.file_range(LE));
    let ranges = tables.into_iter().chain(contents).chain(segments.iter().map(|segment| segment.file_range(LE)));
    // Some of NVIDIA's own types of section have a size, but no bytes in the file.
    ranges
        .filter_map(|(offset, size)| usize::try_from(offset.checked_add(size)?).ok())
        .filter(|&end| end <= data.len())
        .max()
}

/// `None` unless `data` is a cubin whose tables can be read.
pub fn kernels(data: &[u8]) -> Option<Vec<KernelSection<'_>>> {
    let sections = header(data)?.sections(LE, data).ok()?;
    let symbols = sections.symbols(LE, data, elf::SHT_SYMTAB).ok()?;
    let mut values = HashMap::new();
    for (code, value) in attributes(table(&sections, data, b".nv.info")) {
        if let ([symbol, value], []) = value.as_chunks() {
            values.insert((code, u32::from_le_bytes(*symbol) as usize), u32::from_le_bytes(*value));
        }
    }
    // A kernel's shared memory is a writable section that names the section of its code.
    let writable = sections.iter().filter(|section| section.sh_flags(LE).contains(elf::SHF_WRITE));
    let shared: HashMap<_, _> = writable.map(|section| (section.sh_info(LE) as usize, section.sh_size(LE))).collect();

    // Symbols may share their bytes, so a false table could name far more than the file holds.
    let mut budget = data.len();
    let mut kernels = Vec::new();
    for (number, symbol) in symbols.enumerate() {
        if symbol.st_type() != elf::STT_FUNC || symbol.st_other.0 & IS_KERNEL == 0 {
            continue;
        }
        let Some(home) = symbols.symbol_section(LE, symbol, number).ok()? else { continue };
        let name = symbols.symbol_name(LE, symbol).ok()?;
        budget = budget.checked_sub(name.len())?;
        // A stack of unknown size has all bits set.
        let value =
            |code| values.get(&(code, number.0)).filter(|&&value| value != u32::MAX).map_or(0, |&value| value.into());
        let shared = shared.get(&home.0).copied().unwrap_or(0);
        kernels.push(KernelSection { name, registers: value(REGISTERS), shared, stack: value(STACK_SIZE) });
    }
    Some(kernels)
}

/// The content of a section of attributes. One that is absent is empty.
fn table<'data>(sections: &CubinSections<'data>, data: &'data [u8], name: &[u8]) -> &'data [u8] {
    /// These tables come right behind those of names and symbols, and behind debug information.
    const MOST_BEFORE: usize = 64;
    let is_named =
        |section: &&elf::SectionHeader64<LE>| sections.section_name(LE, section).is_ok_and(|own| own == name);
    let section = sections.iter().take(MOST_BEFORE).find(is_named);
    section.and_then(|section| section.data(LE, data).ok()).unwrap_or_default()
}

/// An attribute is a format, a code and two bytes. In format 4 those are the length of a value that follows.
fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (head, after) = rest.split_first_chunk::<4>()?;
        let has_length = head[0] == 4;
        let (long, after) =
            after.split_at_checked(if has_length { u16::from_le_bytes([head[2], head[3]]).into() } else { 0 })?;
        rest = after;
        Some((head[1], if has_length { long } else { &head[2..] }))
    })
}
