//! ELF: 64-bit, little-endian, for x86-64, aarch64 and ppc64le.

mod check;
mod layout;
mod read;
mod relocs;
mod room;
mod tables;
#[cfg(test)]
mod tests;

pub use layout::rewrite;
pub use read::Elf;
pub use relocs::Relocations;

const MARKER_SECTION: &[u8] = b".rocm_kpack_ref";

/// What a marker's section is called once the binary has its code back.
const RETIRED_SECTION: &[u8] = b".kpack_unused";
/// As clang aligns the device section.
const BUNDLE_ALIGNMENT: u64 = 4096;

fn overlap(a: &std::ops::Range<u64>, b: &std::ops::Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn covers(outer: &std::ops::Range<u64>, inner: &std::ops::Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
