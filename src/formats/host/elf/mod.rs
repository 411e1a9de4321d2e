//! ELF: 64-bit, little-endian, for x86-64, aarch64 and ppc64le.

mod check;
mod layout;
mod ranges;
mod read;
mod relocs;
mod rewrite;
mod room;
mod tables;
#[cfg(test)]
mod tests;

pub use read::Elf;
pub use relocs::Relocations;
pub use rewrite::rewrite;
pub use room::keeps_a_note;
