//! PE files, checked by structure. The matrix runs them under wine.

use goblin::pe::PE;

use crate::support::*;

fn dll() -> Sandbox {
    let s = Sandbox::new();
    s.sh("mkdir -p tree/bin; cp \"$PROJECT/testdata/fat.dll\" tree/bin");
    s
}

fn set(file: &mut [u8], offset: usize, value: usize) {
    file[offset..][..4].copy_from_slice(&(value as u32).to_le_bytes());
}

/// The offsets of the optional header and of the end of the section table.
fn offsets(file: &[u8]) -> (usize, usize) {
    let header = PE::parse(file).unwrap().header;
    let optional = header.dos_header.pe_pointer as usize + 24;
    (
        optional,
        optional
            + usize::from(header.coff_header.size_of_optional_header)
            + 40 * usize::from(header.coff_header.number_of_sections),
    )
}

#[test]
fn a_dll_is_packed_inspected_extracted_and_verified() {
    let s = dll();
    s.edit("tree/bin/fat.dll", |file| {
        let checksum = offsets(file).0 + 64;
        set(file, checksum, 1);
        file.extend(b"overlay");
    });
    s.sh("kpack verify tree").prints("checksum is stale");
    s.sh("kpack pack tree --strict -o out; kpack verify out").prints("\nOK\n");
    s.sh("kpack extract tree -o before; kpack extract out -o after; kpack inspect --kernels out")
        .prints("void windows<float>");
    assert_eq!(s.list("after/bin"), ["fat.dll.0.gfx1100.hsaco", "fat.dll.0.gfx942.hsaco"]);
    assert_eq!(s.contents("after"), s.contents("before"));

    let old = s.read("tree/bin/fat.dll");
    let new = s.read("out/bin/fat.dll");
    assert!(new.ends_with(b"overlay") && new.len() + 10_000 < old.len());
    let before = PE::parse(&old).unwrap();
    let after = PE::parse(&new).unwrap();
    assert_eq!(after.sections.last().unwrap().name().unwrap(), ".kpackrf");
    assert_eq!(before.debug_data.unwrap().guid().unwrap(), after.debug_data.unwrap().guid().unwrap());
}

#[test]
fn a_signature_is_removed_and_the_user_is_told() {
    let s = dll();
    s.edit("tree/bin/fat.dll", |file| {
        let directory = offsets(file).0 + 112 + 4 * 8;
        let end = file.len();
        set(file, directory, end);
        set(file, directory + 4, 16);
        file.extend(b"\x10\0\0\0\0\x02\x02\0SIGNED!!");
    });
    s.sh("kpack pack tree -o out; kpack verify out").says("signature is removed");
    let packed = s.read("out/bin/fat.dll");
    assert!(PE::parse(&packed).unwrap().certificates.is_empty() && !packed.ends_with(b"SIGNED!!"));
}

#[test]
fn full_headers_grow_and_used_padding_is_not_overwritten() {
    let s = dll();
    s.edit("tree/bin/fat.dll", |file| {
        let (optional, end) = offsets(file);
        let size = PE::parse(file).unwrap().header.optional_header.unwrap().windows_fields.size_of_headers;
        let start = optional - 24;
        let shift = (size as usize - end) / 8 * 8;
        file.copy_within(start..end, start + shift);
        file[start..start + shift].fill(0);
        set(file, 0x3c, start + shift);
    });
    s.sh("kpack pack tree --strict -o out; kpack verify out").prints("\nOK\n");

    let s = dll();
    s.edit("tree/bin/fat.dll", |file| {
        let end = offsets(file).1;
        file[end + 8] = 1;
    });
    s.sh("kpack pack tree -o out").says("no room for another section header");
    assert_eq!(s.contents("out"), s.contents("tree"));
}

#[test]
fn raw_sizes_that_windows_rejects_are_faults() {
    let s = dll();
    s.sh("kpack pack tree -o out");
    s.edit("out/bin/fat.dll", |file| {
        let raw_size = offsets(file).1 - 40 + 16;
        set(file, raw_size, 200);
    });
    s.fails("kpack verify out").prints(".kpackrf is not padded");
}
