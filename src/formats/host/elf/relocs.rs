//! Every pointer that the file declares: where the wrappers point, and whether anything else needs bytes that we move.

use std::collections::HashSet;

use object::elf::{self, Rel64, Rela64, Sym64};
use object::{I64, LittleEndian as LE, U64};

use super::read::{Elf, Section};
use super::room;
use crate::base::bytes;
use crate::base::bytes::Le64;
use crate::base::error::{Result, ensure, error};
use crate::base::plan::Patches;
use crate::formats::host::{Links, Reference, Referrer, Span, Wrapper, name_at};

#[derive(Default)]
pub struct Relocations {
    /// The relocations that set a wrapper's pointer, each with that wrapper's number.
    of_wrappers: Vec<(usize, Relocation)>,
    /// Sections that must keep their address because a pointer leads into them.
    pub pinned: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Relocation {
    /// The address that the relocation writes to.
    site: u64,
    target: Option<u64>,
    /// The value of its symbol, if this file defines one.
    symbol: Option<u64>,
    /// What it may lead to by way of that symbol.
    aims: Option<[u64; 3]>,
    form: RelocationForm,
}

#[derive(Clone, Copy)]
enum RelocationForm {
    /// A relocation that the loader applies. `offset` is that of the record in the file.
    Dynamic { offset: u64, has_addend: bool },
    /// Left behind by `--emit-relocs`, for tools.
    Static { offset: u64 },
    /// A bit of a RELR table. The pointer is in the slot alone.
    Packed,
}

/// How the symbols start that clang gives the bundles of `-fgpu-rdc`.
pub const RDC_BUNDLE_SYMBOL: &str = "__hip_fatbin";

/// The addresses that must stay for a relocation against this symbol to lead to the same bytes.
pub fn aims(machine: elf::Machine, info: u64, symbol: &Sym64<LE>, addend: u64) -> [u64; 3] {
    let value = symbol.st_value.get(LE);
    let is_pc_relative = machine == elf::EM_X86_64 && info as u32 != elf::R_X86_64_64.0;
    // Such an addend is short of its target by what is left of the instruction.
    let [first, last] =
        if is_pc_relative { [4, 8] } else { [0, 0] }.map(|rest| value.wrapping_add(addend).wrapping_add(rest));
    [first, last, if symbol.st_type() == elf::STT_SECTION { first } else { value }]
}

impl Elf<'_> {
    /// The relocation types for "base + addend" and "symbol + addend".
    fn pointer_types(&self) -> Result<(elf::RelocationType, elf::RelocationType)> {
        match self.header.e_machine.get(LE) {
            elf::EM_X86_64 => Ok((elf::R_X86_64_RELATIVE, elf::R_X86_64_64)),
            elf::EM_AARCH64 => Ok((elf::R_AARCH64_RELATIVE, elf::R_AARCH64_ABS64)),
            elf::EM_PPC64 => Ok((elf::R_PPC64_RELATIVE, elf::R_PPC64_ADDR64)),
            other => Err(error!(Obstacle, "its processor (e_machine {}) is not x86-64, aarch64 or ppc64le", other.0)),
        }
    }

    pub fn check_linked(&self) -> Result<()> {
        let linked = [elf::ET_EXEC, elf::ET_DYN].contains(&self.header.e_type.get(LE));
        ensure!(linked, Obstacle, "it is an object file that has not been linked");
        Ok(())
    }

    pub fn follow_relocations(&self, device: Option<Span>, links: &mut Links) -> Result<()> {
        let movable: Vec<_> = room::movable_sections(self).map(|index| (index, self.sections[index].span())).collect();
        let mut undefined = None;
        // A large library has a million relocations, and nearly all are far from everything that concerns us.
        let slots = match (links.wrappers.first(), links.wrappers.last()) {
            (Some(first), Some(last)) => first.slot..=last.slot,
            _ => 0..=0,
        };
        self.each_relocation(|relocation| {
            if slots.contains(&relocation.site)
                && let Ok(number) = links.wrappers.binary_search_by_key(&relocation.site, |wrapper| wrapper.slot)
            {
                match (relocation.form, relocation.target) {
                    (RelocationForm::Static { .. }, _) => {}
                    (_, Some(target)) => links.wrappers[number].target = target,
                    (_, None) => undefined = Some(number),
                }
                links.elf.of_wrappers.push((number, relocation));
                return;
            }
            let reaches = |span: &Span| {
                span.holds(relocation.site)
                    || [relocation.target, relocation.symbol].iter().flatten().any(|&at| span.holds(at))
            };
            if let Some(device) = device.filter(reaches) {
                let addresses =
                    [relocation.site].into_iter().chain(relocation.target).chain(relocation.aims.into_iter().flatten());
                let inside = addresses.filter(|&address| device.holds(address));
                links
                    .references
                    .extend(inside.map(|address| Reference::to(address, Referrer::Pointer(relocation.site))));
            }
            for (index, _) in movable.iter().filter(|(_, span)| reaches(span)) {
                if !links.elf.pinned.contains(index) {
                    links.elf.pinned.push(*index);
                }
            }
        })?;
        if let Some(number) = undefined {
            return Err(error!(Obstacle, "wrapper {number} points at code that another file defines"));
        }
        if let Some(device) = device {
            links.references.extend(self.exports(device));
        }
        if self.header.e_type.get(LE) == elf::ET_EXEC {
            if let Some(device) = device {
                let found = self.unrelocated_pointers(device, links);
                links.references.extend(found);
            }
        } else {
            // If we missed a wrapper's relocation, the loader would undo our edit.
            let applied =
                links.elf.of_wrappers.iter().filter(|(_, r)| !matches!(r.form, RelocationForm::Static { .. }));
            let relocated: HashSet<_> = applied.map(|(number, _)| *number).collect();
            let is_sound = |(number, wrapper): (usize, &Wrapper)| relocated.contains(&number) || wrapper.is_unused();
            ensure!(
                links.wrappers.iter().enumerate().all(is_sound),
                Obstacle,
                "no section holds a wrapper's relocation"
            );
        }
        Ok(())
    }

    fn each_relocation(&self, mut visit: impl FnMut(Relocation)) -> Result<()> {
        let (relative, absolute) = self.pointer_types()?;
        for table in &self.sections {
            let unreadable = [elf::SHT_CREL, elf::SHT_ANDROID_REL, elf::SHT_ANDROID_RELA, elf::SHT_ANDROID_RELR];
            ensure!(!unreadable.contains(&table.sh_type), Obstacle, "{} has an unknown encoding", self.label(table));
            let patched = self.sections.get(table.sh_info as usize);
            if !table.is_relocation_table() || !(table.is_allocated() || patched.is_some_and(Section::is_allocated)) {
                continue;
            }
            let symbols = self.records::<Sym64<LE>>(&self.linked(table));
            let mut decode = |offset: u64, site: u64, info: u64, addend: Option<u64>| {
                let kind = elf::RelocationType(info as u32);
                let defined = symbols.get((info >> 32) as usize).filter(|symbol| {
                    symbol.st_shndx.get(LE).index().is_some_and(|index| index != 0) && symbol.st_type() != elf::STT_TLS
                });
                let symbol = defined.map(|symbol| symbol.st_value.get(LE));
                let base = if kind == relative {
                    Some(0)
                } else if kind == absolute {
                    symbol
                } else {
                    None
                };
                let target = base.and_then(|base| {
                    let addend = addend.or_else(|| self.word_at(site))?;
                    Some(base.wrapping_add(addend))
                });
                let aims = defined.map(|symbol| aims(self.header.e_machine.get(LE), info, symbol, addend.unwrap_or(0)));
                let form = if table.is_allocated() {
                    RelocationForm::Dynamic { offset, has_addend: addend.is_some() }
                } else {
                    RelocationForm::Static { offset }
                };
                visit(Relocation { site, target, symbol, aims, form });
            };
            if table.sh_type == elf::SHT_RELA {
                for (offset, r) in (table.sh_offset..).step_by(24).zip(self.records::<Rela64<LE>>(table)) {
                    decode(offset, r.r_offset.get(LE), r.r_info.get(LE), Some(r.r_addend.get(LE) as u64));
                }
            } else if table.sh_type == elf::SHT_REL && table.is_allocated() {
                for (offset, r) in (table.sh_offset..).step_by(16).zip(self.records::<Rel64<LE>>(table)) {
                    decode(offset, r.r_offset.get(LE), r.r_info.get(LE), None);
                }
            } else if table.sh_type == elf::SHT_RELR {
                each_packed_site(self.records(table), |site| {
                    visit(Relocation {
                        site,
                        target: self.word_at(site),
                        symbol: None,
                        aims: None,
                        form: RelocationForm::Packed,
                    });
                });
            }
        }
        Ok(())
    }

    fn word_at(&self, address: u64) -> Option<u64> {
        let load = self.loads().find(|load| address.wrapping_sub(load.p_vaddr) < load.p_filesz)?;
        bytes::read::<Le64>(self.data, load.p_offset + (address - load.p_vaddr), "").ok().map(Le64::get)
    }

    /// A program with a fixed address has no relocations to show its pointers, so look at all its words. Constants hold
    /// pointers too, and on Arm so does the code.
    fn unrelocated_pointers(&self, device: Span, links: &Links) -> Vec<Reference> {
        let mut found = Vec::new();
        let bundles: HashSet<_> = links.wrappers.iter().map(|wrapper| wrapper.target).collect();
        // The last three letters of a string, with the zeros after them, look like an address in a small program.
        let is_text = |word: &[u8; 8]| word[..3].iter().all(|byte| matches!(byte, b'\t' | b'\n' | b' '..=b'~'));
        let is_data =
            |s: &&Section| s.sh_type == elf::SHT_PROGBITS && s.is_allocated() && self.name(s) != self.device_name;
        let is_wrapper = |site: u64| links.wrappers.binary_search_by_key(&site, |wrapper| wrapper.slot).is_ok();
        for section in self.sections.iter().filter(is_data).take(256) {
            let skip = (section.sh_addr.next_multiple_of(8) - section.sh_addr).min(section.sh_size);
            let words = self.contents(section)[skip as usize..].as_chunks().0;
            for (site, word) in (section.sh_addr + skip..).step_by(8).zip(words) {
                let target = u64::from_le_bytes(*word);
                let may_be_string =
                    || !section.sh_flags.contains(elf::SHF_WRITE) && is_text(word) && !bundles.contains(&target);
                if device.holds(target) && !is_wrapper(site) && !may_be_string() {
                    found.push(Reference::to(target, Referrer::Unrelocated(site)));
                }
            }
        }
        found
    }

    /// Another file may bind to an exported symbol. Clang exports only the bundles of `-fgpu-rdc`, for wrappers.
    fn exports(&self, device: Span) -> Vec<Reference> {
        let mut found = Vec::new();
        for table in self.sections.iter().filter(|section| section.sh_type == elf::SHT_DYNSYM) {
            let names = self.contents(&self.linked(table));
            for symbol in self.records::<Sym64<LE>>(table) {
                let is_data = [elf::STT_OBJECT, elf::STT_NOTYPE].contains(&symbol.st_type());
                if is_data
                    && symbol.st_shndx.get(LE).index().is_some_and(|i| i != 0)
                    && device.holds(symbol.st_value.get(LE))
                {
                    let name = String::from_utf8_lossy(name_at(names, symbol.st_name.get(LE).into()));
                    if !name.starts_with(RDC_BUNDLE_SYMBOL) {
                        let by = Referrer::Export(Some(name.into_owned()));
                        found.push(Reference::covering(symbol.st_value.get(LE), symbol.st_size.get(LE), by));
                    }
                }
            }
        }
        found
    }
}

/// An even word is an address; an odd one is a bitmap of the 63 words that follow the last.
fn each_packed_site(words: &[U64<LE>], mut visit: impl FnMut(u64)) {
    let mut next = 0u64;
    for word in words.iter().map(|word| word.get(LE)) {
        if word & 1 == 0 {
            visit(word);
            next = word.wrapping_add(8);
        } else {
            for bit in 0..63 {
                if word >> (bit + 1) & 1 != 0 {
                    visit(next.wrapping_add(8 * bit));
                }
            }
            next = next.wrapping_add(8 * 63);
        }
    }
}

impl Relocations {
    /// Makes each wrapper's relocations give `pointer(wrapper)`. A symbolic one becomes relative, so that nothing can
    /// interpose on it. `follow` gives the new value of a symbol.
    pub fn retarget(
        &self,
        elf: &Elf<'_>,
        pointer: impl Fn(usize) -> u64,
        follow: impl Fn(u64) -> u64,
        patches: &mut Patches,
    ) -> Result<()> {
        let (relative, _) = elf.pointer_types()?;
        for (number, relocation) in &self.of_wrappers {
            match relocation.form {
                RelocationForm::Dynamic { offset, has_addend } => {
                    // `r_info`, and `r_addend` behind it.
                    let mut fields = u64::from(relative.0).to_le_bytes().to_vec();
                    if has_addend {
                        fields.extend(pointer(*number).to_le_bytes());
                    }
                    patches.set(offset + 8, fields)?;
                }
                RelocationForm::Static { offset } => {
                    let addend = pointer(*number).wrapping_sub(relocation.symbol.map_or(0, &follow));
                    patches.set(offset + 16, object::pod::bytes_of(&I64::new(LE, addend as i64)))?;
                }
                RelocationForm::Packed => {}
            }
        }
        Ok(())
    }
}
