//! ELF layouts and references that the matrix lacks.

use std::os::unix::fs::FileExt;

use crate::support::*;

const PROGRAM: &str = "\"$PROJECT/tests/matrix/fakehip.c\" -ldl";

#[track_caller]
fn assert_left_alone(library: Library, reason: &str) {
    let s = Sandbox::new();
    library.build(&s, "tree/x");
    s.sh("kpack pack tree").says("x: left unchanged").says(reason);
    assert_eq!(s.contents("tree-packed"), s.contents("tree"));
}

#[test]
fn device_bytes_that_something_else_uses_are_not_removed() {
    let plain = Library::of(&["gfx942", "gfx942"]);
    assert_left_alone(Library { source: "const char *peek = bundle1 + 40;", ..plain.clone() }, "other than a wrapper");
    assert_left_alone(Library { wrappers: vec![1], ..plain.clone() }, "bundle 0 has no wrapper");
    assert_left_alone(Library { wrappers: vec![], ..plain.clone() }, "no wrapper table");
    assert_left_alone(
        Library { source: "__asm__(\".globl blob\\nblob = bundle0\");", ..plain.clone() },
        "exports its device code as 'blob'",
    );
    let source = "__attribute__((section(\".hip_fatbin\"), used)) static const char mine[] = \"my own data\";";
    assert_left_alone(Library { source, ..plain.clone() }, "not an offload bundle");
    let source = "const char *peek = bundle1; int main(void) {}";
    let flags = format!("-no-pie {PROGRAM}").leak();
    assert_left_alone(Library { source, flags, ..plain }, "other than a wrapper");
}

#[test]
fn unlinked_and_sectionless_files_are_reported() {
    assert_left_alone(Library { flags: "-c", ..Library::of(&["gfx942"]) }, "has not been linked");
    let s = Sandbox::new();
    Library::of(&["gfx942"]).build(&s, "tree/x.so");
    s.edit("tree/x.so", |file| file[40..48].fill(0));
    s.sh("kpack pack tree").says("no section headers");
    assert_eq!(s.contents("tree-packed"), s.contents("tree"));
}

#[test]
fn unusual_layouts_shrink_and_run() {
    let units = ["gfx942 gfx1100"; 12];
    for (flags, is_library) in [
        ("-shared -Wl,--section-start=.hip_fatbin=0x4000000", true),
        ("-pie -Wl,--section-start=.hip_fatbin=0x4000000", false),
        ("-shared -Wl,-z,max-page-size=16384", true),
        ("-shared -Wl,--hash-style=both,--build-id=none", true),
        ("-shared -Wl,-z,norelro,-z,noseparate-code,--emit-relocs", true),
        ("-no-pie -Wl,--build-id=none,-z,max-page-size=65536", false),
    ] {
        let s = Sandbox::new();
        let flags = if is_library { flags } else { format!("{flags} {PROGRAM}").leak() };
        let source = "char big[1 << 25]; int main(void) { return big[12345]; }";
        Library { source, flags, ..Library::of(&units) }.build(&s, "tree/x");
        s.sh("kpack pack tree --strict; kpack verify tree-packed").prints("OK\n");
        assert!(s.size("tree-packed/x") + 150_000 < s.size("tree/x"), "{flags}");
        let printed = if is_library { s.load("tree-packed/x") } else { s.sh("tree-packed/x").out };
        let expected: Vec<_> = (0..units.len()).map(|unit| Some(code(unit, "gfx942"))).collect();
        assert!(s.code_of("tree-packed/x", &printed, "gfx942") == expected, "{flags}");
    }
}

/// Opens a hole in the file at the end of the device section (`inside`), or before the segment that maps it.
fn add_hole(s: &Sandbox, path: &str, hole: u64, inside: bool) {
    let mut data = s.read(path);
    let elf = goblin::elf::Elf::parse(&data).unwrap();
    let header = elf.header;
    let segments = elf.program_headers.clone();
    let sections = elf.section_headers.clone();
    let device = sections.iter().position(|section| &elf.shdr_strtab[section.sh_name] == ".hip_fatbin").unwrap();
    let load = segments
        .iter()
        .position(|segment| segment.file_range().contains(&(sections[device].sh_offset as usize)))
        .unwrap();
    let at = if inside { sections[device].sh_offset + sections[device].sh_size } else { segments[load].p_offset };
    let segment = |index| header.e_phoff as usize + 56 * index;
    let section = |index| header.e_shoff as usize + 64 * index;
    let mut fields = vec![40];
    fields.extend((0..segments.len()).filter(|&index| segments[index].p_offset >= at).map(|index| segment(index) + 8));
    fields
        .extend((0..sections.len()).filter(|&index| sections[index].sh_offset >= at).map(|index| section(index) + 24));
    fields.extend([segment(load) + 32, segment(load) + 40, section(device) + 32].into_iter().filter(|_| inside));
    for field in fields {
        let field: &mut [u8; 8] = data[field..].first_chunk_mut().unwrap();
        *field = (u64::from_le_bytes(*field) + hole).to_le_bytes();
    }
    let file = std::fs::File::create(s.path(path)).unwrap();
    file.write_all_at(&data[..at as usize], 0).unwrap();
    file.write_all_at(&data[at as usize..], at + hole).unwrap();
}

#[test]
fn offsets_and_sizes_past_4_gib_are_not_cut_and_cost_no_memory() {
    const HOLE: u64 = (4 << 30) + (1 << 20);
    for inside in [false, true] {
        let s = Sandbox::new();
        let flags =
            if inside { "-shared -Wl,--section-start=.hip_fatbin=0x4000000" } else { "-shared -Wl,-z,separate-code" };
        Library { flags, ..Library::of(&["gfx942 gfx1100", "gfx942"]) }.build(&s, "tree/x.so");
        add_hole(&s, "tree/x.so", HOLE, inside);
        s.sh("ulimit -d 262144; kpack pack tree -j2 --strict; kpack verify -j2 tree-packed");
        assert_eq!(s.size("tree-packed/x.so") > HOLE, !inside);
        s.assert_launches("tree-packed/x.so", "gfx942", &[(0, "gfx942"), (1, "gfx942")]);
    }
}

#[test]
fn bundles_that_a_linker_script_has_merged_elsewhere_are_reported() {
    let s = Sandbox::new();
    Library::of(&["gfx942"]).build(&s, "tree/x.so");
    s.sh("objcopy --rename-section .hip_fatbin=.merged tree/x.so; kpack pack tree; kpack verify tree")
        .says("no section of its own")
        .prints("not checked");
}
