//! CUDA containers and libraries, written from `docs/reference/formats.md` with the C compiler alone.

use std::fmt::Write;

use super::{Sandbox, code};

#[derive(Clone, Copy)]
pub enum Codec {
    Plain = 0,
    Lz4 = 0x2000,
    Zstd = 0x8000,
}

/// What `extract` must give for one unit's `sm_86` or `compute_86`.
pub fn payload(unit: usize, target: &str) -> Vec<u8> {
    let text = |byte: u8| b'a' + byte % 26;
    if target.starts_with("sm_") { code(unit, target) } else { code(unit, target).into_iter().map(text).collect() }
}

fn entry(code: &[u8], target: &str, codec: Codec) -> Vec<u8> {
    let (kind, version) = target.split_once('_').unwrap();
    let (kind, end): (u16, &[u8]) = match kind {
        "compute" => (1, &[0]),
        "sm" => (2, &[]),
        other => (other.parse().unwrap(), &[]),
    };
    let plain = [code, end].concat();
    let stored = match codec {
        Codec::Plain => plain.clone(),
        Codec::Lz4 => lz4_flex::block::compress(&plain),
        Codec::Zstd => zstd::bulk::compress(&plain, 3).unwrap(),
    };
    let suffix = [('a', 0x10_0000), ('f', 0x20_0000)].iter().find(|(end, _)| version.ends_with(*end));
    let padded = stored.len().next_multiple_of(8);
    let is_coded = usize::from(codec as u32 != 0);
    let mut entry = vec![0; 80 + padded];
    for (offset, size, value) in [
        (0, 2, kind.into()),
        (2, 2, 0x101),
        (4, 4, 80),
        (8, 8, padded),
        (16, 4, stored.len() * is_coded),
        (20, 4, 64),
        (28, 4, version.trim_end_matches(['a', 'f']).parse().unwrap()),
        (40, 8, 0x11 | codec as usize | suffix.map_or(0, |(_, flag)| *flag)),
        (56, 8, plain.len() * is_coded),
        (64, 4, 72),
    ] {
        entry[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    entry[80..][..stored.len()].copy_from_slice(&stored);
    entry
}

/// Spaces separate the targets. `8_90` is an entry of kind 8.
pub fn container(unit: usize, targets: &str, codec: Codec) -> Vec<u8> {
    let codes: Vec<_> = targets.split_whitespace().map(|target| (target, payload(unit, target))).collect();
    container_of(&Vec::from_iter(codes.iter().map(|(target, code)| (*target, &code[..]))), codec)
}

/// Each target comes with its code.
pub fn container_of(codes: &[(&str, &[u8])], codec: Codec) -> Vec<u8> {
    let entries: Vec<_> = codes.iter().flat_map(|(target, code)| entry(code, target, codec)).collect();
    [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

/// C that holds these containers, each in its section, and prints in hex what each wrapper leads to once loaded.
pub fn source(sandbox: &Sandbox, containers: &[(&str, Vec<u8>)], is_pe: bool) -> String {
    let mut assembly = String::new();
    let read_only = if is_pe { "dr" } else { "a" };
    let wrappers = if is_pe { ".nvFatBi,\"dw\"" } else { ".nvFatBinSegment,\"aw\"" };
    for (number, (section, container)) in containers.iter().enumerate() {
        sandbox.write(&format!("build/container{number}"), container);
        let label = if number == 0 { "cuda_wrappers:" } else { "" };
        write!(
            assembly,
            ".section {section},\"{read_only}\"\n.balign 8\ncontainer{number}: .incbin \"build/container{number}\"\n\
             .section {wrappers}\n.balign 8\n{label} .long 0x466243b1, 1\n.quad container{number}, 0\n"
        )
        .unwrap();
    }
    format!(
        "#include <stdio.h>\n__asm__({:?});\n\
         extern __attribute__((visibility(\"hidden\"))) unsigned char *cuda_wrappers[][3];\n\
         __attribute__((constructor)) static void show(void) {{\n\
           for (int unit = 0; unit < {}; unit++, puts(\"\")) {{\n\
             unsigned char *container = cuda_wrappers[unit][1];\n\
             printf(\"cuda \");\n\
             for (unsigned at = 0; at < 16 + *(unsigned *)(container + 8); at++) printf(\"%02x\", container[at]);\n\
         }} }}\n",
        assembly + ".text\n",
        containers.len()
    )
}

pub fn library(sandbox: &Sandbox, path: &str, containers: &[(&str, Vec<u8>)], more: &str) {
    sandbox.write("build/cuda.c", source(sandbox, containers, false) + more);
    sandbox.sh(&format!("mkdir -p \"$(dirname '{path}')\"; cc -fPIC -shared build/cuda.c -o '{path}'"));
}

/// `printed` must show just these containers.
#[track_caller]
pub fn assert_shows(printed: &str, containers: &[Vec<u8>]) {
    let shown: Vec<_> = printed.lines().filter_map(|line| line.trim().strip_prefix("cuda ")).collect();
    let hex = |bytes: &Vec<u8>| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    assert!(
        shown == Vec::from_iter(containers.iter().map(hex)),
        "sizes: {:?}",
        Vec::from_iter(shown.iter().map(|hex| hex.len() / 2))
    );
}
