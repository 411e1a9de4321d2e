//! The planner on generated layouts. goblin and `verify` judge the results.

use goblin::elf::{Elf, dynamic, program_header as ph, section_header as sh};
use proptest::prelude::*;

use crate::formats::clang::samples;
use crate::internals::{parts, properties};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pointer {
    Relative,
    Symbolic,
    /// The addend is in the slot.
    Rel,
    Packed,
    /// A program at a fixed address.
    Plain,
}

#[derive(Clone, Debug)]
struct Shape {
    /// `e_machine`, and its relative and absolute relocation types.
    machine: (u16, u64, u64),
    page: u64,
    pointer: Pointer,
    spare_headers: u64,
    slack: u64,
    /// Which of `LEADING` follow the program headers, and their sizes.
    leading: Vec<(usize, u64)>,
    before: u64,
    device_align: u64,
    code_size: usize,
    after: u64,
    after_align: u64,
    /// The device section shares the last segment with the data, and `.bss` follows it.
    in_last_segment: bool,
    overlay: usize,
}

const LEADING: [(&str, u32, u64); 5] = [
    (".interp", sh::SHT_PROGBITS, 1),
    (".note.gnu.build-id", sh::SHT_NOTE, 4),
    (".note.ABI-tag", sh::SHT_NOTE, 8),
    (".gnu.version", sh::SHT_GNU_VERSYM, 2),
    (".dynstr", sh::SHT_STRTAB, 1),
];

fn shapes() -> impl Strategy<Value = Shape> {
    use prop::sample::{select, subsequence};
    let size = || prop_oneof![Just(0u64), Just(4096), 1..9000u64];
    let leading = subsequence(vec![0, 1, 2, 3, 4], 0..=5).prop_shuffle().prop_flat_map(|kinds| {
        kinds.into_iter().map(|kind| (Just(kind), (2..30u64).prop_map(|words| words * 8))).collect::<Vec<_>>()
    });
    let head = (
        select(vec![(62, 8, 1), (183, 1027, 257), (21, 22, 38)]),
        select(vec![4096u64, 4096, 4096, 4096, 16384, 65536, 65536, 2 << 20]),
        select(vec![Pointer::Relative, Pointer::Symbolic, Pointer::Rel, Pointer::Packed, Pointer::Plain]),
        select(vec![0u64, 0, 0, 2]),
        select(vec![0u64, 0, 0, 8, 48, 56]),
        leading,
    );
    let body =
        (size(), select(vec![1u64, 16, 4096]), (0..4usize, prop_oneof![Just(4096 - 73), 100..4096usize]), size());
    let rest = (select(vec![1u64, 8, 4096]), prop::bool::weighted(0.2), select(vec![0usize, 0, 100]));
    (head, body, rest).prop_map(
        |(head, (before, device_align, (pages, bytes), after), (after_align, in_last_segment, overlay))| {
            let (machine, page, pointer, spare_headers, slack, leading) = head;
            let code_size = pages * page as usize + bytes;
            Shape {
                machine,
                page,
                pointer,
                spare_headers,
                slack,
                leading,
                before,
                device_align,
                code_size,
                after,
                after_align,
                in_last_segment,
                overlay,
            }
        },
    )
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A linker in miniature.
struct Builder {
    file: Vec<u8>,
    /// Address less offset.
    bias: u64,
    names: Vec<u8>,
    sections: Vec<[u64; 8]>,
}

impl Builder {
    /// Returns the section's offset, address and size.
    fn section(&mut self, name: &str, kind: u32, flags: u64, align: u64, link: u64, content: &[u8]) -> [u64; 3] {
        self.file.resize(self.file.len().next_multiple_of(align as usize), 0);
        let offset = self.file.len() as u64;
        let size = content.len() as u64;
        let address = if flags == 0 { 0 } else { offset + self.bias };
        let entry_size = if kind == sh::SHT_DYNSYM || kind == sh::SHT_RELA { 24 } else { 0 };
        self.sections.push([
            self.names.len() as u64 | u64::from(kind) << 32,
            flags,
            address,
            offset,
            size,
            link,
            align,
            entry_size,
        ]);
        self.names.extend([name.as_bytes(), b"\0"].concat());
        self.file.extend(if kind == sh::SHT_NOBITS { &[] } else { content });
        [offset, address, size]
    }

    fn data(&mut self, name: &str, align: u64, size: u64) {
        if size > 0 {
            let content: Vec<_> = (0..size).map(|at| (1 + (at * 7 + name.len() as u64) % 255) as u8).collect();
            self.section(name, sh::SHT_PROGBITS, 2, align, 0, &content);
        }
    }

    fn fill(&mut self, [offset, ..]: [u64; 3], values: &[u64]) {
        self.file[offset as usize..][..values.len() * 8].copy_from_slice(&words(values));
    }
}

fn segment(kind: u32, flags: u64, [offset, address, size]: [u64; 3], zeros: u64, align: u64) -> [u64; 7] {
    [u64::from(kind) | flags << 32, offset, address, address, size, size + zeros, align]
}

fn link(shape: &Shape) -> Vec<u8> {
    let base = if shape.pointer == Pointer::Plain { 0x40_0000 } else { 0 };
    let described = shape.leading.iter().filter(|(kind, _)| *kind < 3).count() as u64;
    let count = 4 + described + shape.spare_headers;
    let file = vec![0; (64 + count * 56 + shape.slack) as usize];
    let mut b = Builder { file, bias: base, names: vec![0], sections: vec![[0; 8]] };
    let mut others = Vec::new();
    let mut tags = Vec::new();
    for &(kind, size) in &shape.leading {
        let (name, section_type, align) = LEADING[kind];
        let place = b.section(name, section_type, 2, align, 0, &vec![b'a' + kind as u8; size as usize]);
        match kind {
            0 => others.push(segment(ph::PT_INTERP, 4, place, 0, 1)),
            1 | 2 => others.push(segment(ph::PT_NOTE, 4, place, 0, align)),
            _ => tags.extend([if kind == 3 { dynamic::DT_VERSYM } else { dynamic::DT_STRTAB }, place[1]]),
        }
    }
    let symbols_index = b.sections.len() as u64;
    let symbols = b.section(".dynsym", sh::SHT_DYNSYM, 2, 8, symbols_index + 2, &[0; 72]);
    let relocations = match shape.pointer {
        Pointer::Packed => b.section(".relr.dyn", 19, 2, 8, 0, &[0; 8]),
        Pointer::Rel => b.section(".rel.dyn", sh::SHT_REL, 2, 8, symbols_index, &[0; 16]),
        _ => b.section(".rela.dyn", sh::SHT_RELA, 2, 8, symbols_index, &[0; 24]),
    };
    b.section(".names", sh::SHT_STRTAB, 2, 1, 0, b"\0__hip_fatbin_1\0wrapper\0");
    let bundle = samples::plain(&[("hip-a-b-c--gfx90a", &vec![0xcd; shape.code_size])]);
    let device = |b: &mut Builder| {
        b.data(".before", 1, shape.before);
        let place =
            (b.sections.len() as u64, b.section(".hip_fatbin", sh::SHT_PROGBITS, 2, shape.device_align, 0, &bundle));
        b.data(".past", shape.after_align, shape.after);
        place
    };
    let early = if shape.in_last_segment { None } else { Some(device(&mut b)) };
    let first_end = b.file.len() as u64;
    b.bias += 2 * shape.page;
    let dynamic = b.section(".dynamic", sh::SHT_DYNAMIC, 3, 8, 0, &[0; 128]);
    let wrapper_index = b.sections.len() as u64;
    let wrapper = b.section(".hipFatBinSegment", sh::SHT_PROGBITS, 3, 8, 0, &[0; 24]);
    let (device_index, [_, target, device_size]) = early.unwrap_or_else(|| device(&mut b));
    let last = [dynamic[0], dynamic[1], b.file.len() as u64 - dynamic[0]];
    b.section(".bss", sh::SHT_NOBITS, 3, 1, 0, &[0; 5000]);

    let slot = wrapper[1] + 8;
    let (_, relative, absolute) = shape.machine;
    let in_slot = matches!(shape.pointer, Pointer::Rel | Pointer::Packed | Pointer::Plain);
    b.fill(wrapper, &[0x1_4849_5046, if in_slot { target } else { 0 }]);
    b.fill(
        symbols,
        &[
            0,
            0,
            0,
            1 | 0x11 << 32 | device_index << 48,
            target,
            device_size,
            16 | 0x11 << 32 | wrapper_index << 48,
            wrapper[1],
            24,
        ],
    );
    match shape.pointer {
        Pointer::Relative => b.fill(relocations, &[slot, relative, target]),
        Pointer::Symbolic => b.fill(relocations, &[slot, 1 << 32 | absolute, 0]),
        Pointer::Rel => b.fill(relocations, &[slot, relative]),
        Pointer::Packed => b.fill(relocations, &[slot]),
        Pointer::Plain => {}
    }
    let table_tags = match shape.pointer {
        Pointer::Packed => [36, 35],
        Pointer::Rel => [dynamic::DT_REL, dynamic::DT_RELSZ],
        _ => [dynamic::DT_RELA, dynamic::DT_RELASZ],
    };
    tags.extend([dynamic::DT_SYMTAB, symbols[1], table_tags[0], relocations[1], table_tags[1], relocations[2]]);
    b.fill(dynamic, &tags);

    let mut segments = vec![segment(ph::PT_PHDR, 4, [64, base + 64, count * 56], 0, 8)];
    segments.extend([
        segment(ph::PT_LOAD, 4, [0, base, first_end], 0, shape.page),
        segment(ph::PT_LOAD, 6, last, 5000, shape.page),
    ]);
    segments.extend([segment(ph::PT_DYNAMIC, 6, dynamic, 0, 8)].into_iter().chain(others));
    b.fill([64, 0, 0], segments.as_flattened());
    let names = [&b.names[..], b".shstrtab\0"].concat();
    b.section(".shstrtab", sh::SHT_STRTAB, 0, 1, 0, &names);
    b.file.resize(b.file.len().next_multiple_of(8), 0);
    let table = b.file.len() as u64;
    let total = b.sections.len() as u64;
    let kind = if shape.pointer == Pointer::Plain { 2 } else { 3 } | u64::from(shape.machine.0) << 16 | 1 << 32;
    b.fill(
        [0; 3],
        &[
            0x01_0102_464c_457f,
            0,
            kind,
            0,
            64,
            table,
            64 << 32 | 56 << 48,
            count | 64 << 16 | total << 32 | (total - 1) << 48,
        ],
    );
    [b.file, words(b.sections.as_flattened()), vec![0xee; shape.overlay]].concat()
}

fn section<'a>(elf: &'a Elf<'_>, name: &str) -> &'a sh::SectionHeader {
    elf.section_headers.iter().find(|section| &elf.shdr_strtab[section.sh_name] == name).unwrap()
}

/// Only the headers: the tables that the loader reads hold filler.
fn parse(data: &[u8]) -> Elf<'_> {
    let context = goblin::container::Ctx::new(goblin::container::Container::Big, goblin::container::Endian::Little);
    let mut elf = Elf::lazy_parse(Elf::parse_header(data).unwrap()).unwrap();
    let header = elf.header;
    elf.program_headers =
        ph::ProgramHeader::parse(data, header.e_phoff as usize, header.e_phnum.into(), context).unwrap();
    elf.section_headers =
        sh::SectionHeader::parse(data, header.e_shoff as usize, header.e_shnum.into(), context).unwrap();
    let names = &elf.section_headers[usize::from(header.e_shstrndx)];
    elf.shdr_strtab = goblin::strtab::Strtab::parse(data, names.sh_offset as usize, names.sh_size as usize, 0).unwrap();
    elf.dynamic = dynamic::Dynamic::parse(data, &elf.program_headers, context).unwrap();
    let symbols = section(&elf, ".dynsym").sh_offset as usize;
    elf.dynsyms = goblin::elf::Symtab::parse(data, symbols, 3, context).unwrap();
    elf
}

fn check(shape: &Shape) {
    let input = link(shape);
    let output = properties::packed(&input).unwrap_or_else(|| panic!("{:?}", parts::plan(&input).err()));
    properties::assert_addresses_kept(&input, &output);
    assert_eq!(crate::verify::structure(&output).unwrap(), []);
    assert!(output.ends_with(&vec![0xee; shape.overlay]));
    assert!(!output.windows(32).take(1 << 17).any(|window| window == [0xcd; 32]), "device code is left");
    assert!(output.len() + shape.code_size <= input.len() + shape.page as usize + 1024, "too little is saved");

    let old = parse(&input);
    let new = parse(&output);
    assert_eq!(new.header.e_phoff, 64);
    let allocated: Vec<_> = new.section_headers.iter().filter(|section| section.is_alloc()).collect();
    assert!(allocated.windows(2).all(|pair| pair[0].sh_addr + pair[0].sh_size <= pair[1].sh_addr));
    let loads = || new.program_headers.iter().filter(|segment| segment.p_type == ph::PT_LOAD);
    assert!(loads().rev().skip(1).all(|load| load.p_memsz == load.p_filesz));
    for section in allocated.iter().filter(|section| section.sh_type != sh::SHT_NOBITS) {
        assert!(
            section.sh_offset >= 64 + 56 * u64::from(new.header.e_phnum) && section.sh_addr % section.sh_addralign == 0
        );
        let maps = |load: &ph::ProgramHeader| load.p_vaddr - load.p_offset == section.sh_addr - section.sh_offset;
        assert!(loads().any(
            |load| maps(load) && load.file_range().contains(&((section.sh_offset + section.sh_size) as usize - 1))
        ));
    }
    let tag = |tag| new.dynamic.as_ref().unwrap().dyns.iter().find(|entry| entry.d_tag == tag).unwrap().d_val;
    for &(kind, _) in &shape.leading {
        let before = section(&old, LEADING[kind].0);
        let after = section(&new, LEADING[kind].0);
        assert_eq!(input[before.file_range().unwrap()], output[after.file_range().unwrap()]);
        let describes = |s: &ph::ProgramHeader| {
            (s.p_offset, s.p_vaddr, s.p_filesz) == (after.sh_offset, after.sh_addr, after.sh_size)
        };
        match kind {
            3 => assert_eq!(tag(dynamic::DT_VERSYM), after.sh_addr),
            4 => assert_eq!(tag(dynamic::DT_STRTAB), after.sh_addr),
            _ => assert!(new.program_headers.iter().any(describes)),
        }
    }
    assert_eq!(tag(dynamic::DT_SYMTAB), section(&new, ".dynsym").sh_addr);
    let name_of = |index: usize| &new.shdr_strtab[new.section_headers[index].sh_name];
    assert_eq!(name_of(section(&new, ".dynsym").sh_link as usize), ".names");
    assert_eq!(
        [1, 2].map(|index| name_of(new.dynsyms.get(index).unwrap().st_shndx)),
        [".rocm_kpack_ref", ".hipFatBinSegment"]
    );
    let emptied = section(&new, ".hip_fatbin");
    assert_eq!((emptied.sh_type, emptied.sh_size, emptied.is_alloc()), (sh::SHT_NOBITS, 0, true));
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn any_layout_is_packed_soundly(shape in shapes()) {
        check(&shape);
    }
}

fn usual() -> Shape {
    Shape {
        machine: (62, 8, 1),
        page: 4096,
        pointer: Pointer::Relative,
        spare_headers: 0,
        slack: 0,
        leading: vec![(1, 56), (0, 16), (4, 64)],
        before: 100,
        device_align: 4096,
        code_size: 20_000,
        after: 100,
        after_align: 1,
        in_last_segment: false,
        overlay: 0,
    }
}

#[test]
fn the_build_id_is_evicted_last() {
    let output = properties::packed(&link(&usual())).unwrap();
    let elf = parse(&output);
    assert!(section(&elf, ".note.gnu.build-id").sh_addr < 1024);
    assert!(section(&elf, ".dynstr").sh_addr > section(&elf, ".rocm_kpack_ref").sh_addr);
}

#[test]
fn another_processor_is_refused() {
    let error = parts::plan(&link(&Shape { machine: (243, 3, 2), ..usual() })).unwrap_err();
    assert!(error.to_string().contains("e_machine 243"), "{error}");
}

#[test]
fn the_header_table_never_grows_over_what_cannot_move() {
    let mut input = link(&Shape { leading: vec![(0, 64)], ..usual() });
    let name = input.windows(7).position(|window| window == b".interp").unwrap();
    input[name..][..7].copy_from_slice(b".rodata");
    assert!(parts::plan(&input).unwrap_err().to_string().contains("no room"));
}
