//! Finds the instructions that take an address, or read at one. A linker resolves those, so no relocation shows them.
//!
//! Nothing is disassembled: any bytes of the right form count, so a few results are false.

#![cfg(feature = "tools")]

/// The most bytes that one result depends on.
pub const LONGEST: u64 = 4 * (1 + SECOND_HALF_WITHIN as u64);
/// Arm and PowerPC build an address in two or more instructions. A compiler may put this many between them.
const SECOND_HALF_WITHIN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    X86,
    Arm,
    PowerPc,
}

/// How one binary's instructions give addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Addressing {
    pub processor: Processor,
    /// The program has a fixed address, so its instructions may hold addresses as they are.
    pub is_fixed: bool,
    /// The address of the global offset table. PowerPC, and x86 with `-mcmodel=medium` or `large`, count from there.
    pub offset_table: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct AddressLoad {
    pub site: u64,
    pub target: u64,
    /// The instruction reads what is there, and does not keep the address.
    pub only_reads: bool,
}

impl Addressing {
    pub const X86: Self = Self { processor: Processor::X86, is_fixed: false, offset_table: None };

    /// `code` is loaded at `address`.
    pub fn each_load(self, code: &[u8], address: u64, mut visit: impl FnMut(AddressLoad)) {
        let found = &mut |at: usize, target: u64, only_reads: bool| {
            visit(AddressLoad { site: address.wrapping_add(at as u64), target, only_reads });
        };
        match self.processor {
            Processor::X86 => self.each_on_x86(code, address, found),
            Processor::Arm => self.each_on_arm(code.as_chunks().0, address, found),
            Processor::PowerPc => self.each_on_powerpc(code.as_chunks().0, address, found),
        }
    }

    fn each_on_x86(self, code: &[u8], address: u64, found: &mut impl FnMut(usize, u64, bool)) {
        const BLOCK: usize = 16;
        let is_relative = |mode: u8| mode & 0xc7 == 0x05;
        let is_movabs = |prefix: u8, opcode: u8| (prefix & 0xfe == 0x48) & (opcode & 0xf8 == 0xb8);
        let may_be_one = |first: u8, second: u8| is_relative(second) | is_movabs(first, second);
        for start in (0..code.len()).step_by(BLOCK) {
            // This compiles to a few vector instructions, and most blocks have none.
            if let Some(block) = code[start..].first_chunk::<{ BLOCK + 1 }>()
                && !(0..BLOCK).fold(false, |any, at| any | may_be_one(block[at], block[at + 1]))
            {
                continue;
            }
            for at in start..code.len().min(start + BLOCK) {
                match code[at..] {
                    [opcode, mode, a, b, c, d, ..] if is_relative(mode) => {
                        let Some(operand_bytes) = x86_operand_bytes(&code[..at], opcode, mode) else { continue };
                        let next = address.wrapping_add(at as u64 + 6 + operand_bytes);
                        let distance = i32::from_le_bytes([a, b, c, d]);
                        found(at.saturating_sub(1), next.wrapping_add_signed(distance.into()), opcode != 0x8d);
                    }
                    [prefix, opcode, ref rest @ ..] if is_movabs(prefix, opcode) => {
                        let Some(value) = rest.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) else { continue };
                        for base in self.offset_table.into_iter().chain(self.is_fixed.then_some(0)) {
                            found(at, base.wrapping_add(value), false);
                        }
                    }
                    _ => {}
                }
            }
        }
        if self.is_fixed {
            // Many instructions can hold an address.
            for (at, bytes) in code.array_windows().enumerate() {
                found(at, u32::from_le_bytes(*bytes).into(), false);
            }
        }
    }

    fn each_on_arm(self, code: &[[u8; 4]], address: u64, found: &mut impl FnMut(usize, u64, bool)) {
        for (number, word) in words(code).enumerate() {
            let at = 4 * number;
            let here = address.wrapping_add(at as u64);
            let register = word & 31;
            let later = words(&code[number + 1..]).take(SECOND_HALF_WITHIN);
            let words_away = i64::from((word << 8) as i32 >> 13);
            let distance = words_away << 2 | i64::from(word >> 29 & 3);
            if word & 0x9f00_0000 == 0x1000_0000 {
                // `adr`, which linkers also make of `adrp` and `add` if the address is near.
                found(at, here.wrapping_add_signed(distance), false);
            } else if word & 0x3b00_0000 == 0x1800_0000 {
                // `ldr` from a place that is near.
                found(at, here.wrapping_add_signed(words_away << 2), true);
            } else if word & 0x9f00_0000 == 0x9000_0000 {
                // `adrp` gives the page, and an `add` or a load gives the rest.
                let page = (here & !0xfff).wrapping_add_signed(distance << 12);
                for next in later {
                    let offset = u64::from(next >> 10 & 0xfff);
                    if next & 0xffc0_03e0 == 0x9100_0000 | register << 5 {
                        found(at, page | offset, false);
                    } else if next & 0x3b00_03e0 == 0x3900_0000 | register << 5 {
                        let is_vector = next & 0x0480_0000 == 0x0480_0000;
                        found(at, page.wrapping_add(offset << if is_vector { 4 } else { next >> 30 }), true);
                    }
                    // Most instructions write the register that these bits name. A vector load writes another kind.
                    if next & 31 == register && next & 0x3f00_0000 != 0x3d00_0000 {
                        break;
                    }
                }
            } else if self.is_fixed && word & 0xff80_0000 == 0xd280_0000 {
                // `movz`, and `movk` for each further 16 bits.
                let part = |word: u32| u64::from(word >> 5 & 0xffff) << (16 * (word >> 21 & 3));
                let others = later.filter(|next| next & 0xff80_001f == 0xf280_0000 | register).take(3);
                found(at, others.fold(part(word), |value, next| value | part(next)), false);
            }
        }
    }

    fn each_on_powerpc(self, code: &[[u8; 4]], address: u64, found: &mut impl FnMut(usize, u64, bool)) {
        const ADDI: u32 = 14;
        const ADDIS: u32 = 15;
        // Register 2 points this far into the table.
        let toc = self.offset_table.map(|table| table.wrapping_add(0x8000));
        let base_of = |word: u32| word >> 16 & 31;
        // The offset of `addi` or of a load. Some loads keep part of their opcode in its last bits.
        let offset_of = |word: u32| match word >> 26 {
            ADDI | 32..=35 | 40..=43 | 48 | 50 => Some(i64::from(word as i16)),
            58 => Some(i64::from(word as i16 & !3)),
            61 => Some(i64::from(word as i16 & !15)),
            _ => None,
        };
        for (number, word) in words(code).enumerate() {
            let at = 4 * number;
            let later = words(&code[number + 1..]).take(SECOND_HALF_WITHIN);
            // `last` is the instruction that completes the address, `skipped` instructions after this one.
            let mut completed = |target: u64, last: u32, skipped: usize| {
                found(at, target, last >> 26 != ADDI);
                // A loop that runs backwards starts from the end of its data, and reads before that address.
                let first_use = later.clone().skip(skipped).find(|next| base_of(*next) == last >> 21 & 31);
                if let Some(back @ -16..0) =
                    first_use.filter(|next| last >> 26 == ADDI && next >> 26 != ADDI).and_then(offset_of)
                {
                    found(at, target.wrapping_add_signed(back), true);
                }
            };
            if word & 0xfc10_0000 == 0x0410_0000 {
                // A prefix of POWER10, with the upper 18 bits of a distance from here.
                let Some(next) = later.clone().next() else { break };
                let distance = i64::from((word << 14) as i32 >> 14) << 16 | i64::from(next & 0xffff);
                completed(address.wrapping_add(at as u64).wrapping_add_signed(distance), next, 1);
            }
            let Some(toc) = toc.filter(|_| base_of(word) == 2) else { continue };
            if let Some(offset) = offset_of(word) {
                completed(toc.wrapping_add_signed(offset), word, 0);
            } else if word >> 26 == ADDIS {
                let register = word >> 21 & 31;
                let upper = toc.wrapping_add_signed(i64::from(word as i16) << 16);
                for (skipped, next) in (1..).zip(later.clone()) {
                    if let Some(offset) = offset_of(next).filter(|_| base_of(next) == register) {
                        completed(upper.wrapping_add_signed(offset), next, skipped);
                    }
                    if next >> 21 & 31 == register && matches!(next >> 26, ADDI | ADDIS | 32..=35 | 40..=43 | 58) {
                        break;
                    }
                }
            }
        }
    }
}

fn words(code: &[[u8; 4]]) -> impl Iterator<Item = u32> + Clone {
    code.iter().map(|bytes| u32::from_le_bytes(*bytes))
}

/// If this x86 opcode takes or reads `[rip + displacement]`, the size of the constant that follows the displacement.
fn x86_operand_bytes(before: &[u8], opcode: u8, mode: u8) -> Option<u64> {
    match (before, opcode) {
        // `lea` and `movsxd`; `mov`; `movzx` and `movsx`
        ([.., 0x48 | 0x4c], 0x8d | 0x63) | (_, 0x8b) | ([.., 0x0f], 0xb6 | 0xb7 | 0xbe | 0xbf) => Some(0),
        // `cmp` with a register of 64 bits, and with a constant
        ([.., 0x48 | 0x4c], 0x39 | 0x3b) => Some(0),
        (_, 0x80 | 0x83) if mode == 0x3d => Some(1),
        (_, 0x81) if mode == 0x3d => Some(4),
        // The loads and comparisons of SSE, AVX and AVX-512, which `memcpy` and `memcmp` become
        (
            [.., 0x0f] | [.., 0xc5, _] | [.., 0xc4, _, _] | [.., 0x62, _, _, _],
            0x10 | 0x28 | 0x6e | 0x6f | 0x74 | 0x7e,
        ) => Some(0),
        _ => None,
    }
}
