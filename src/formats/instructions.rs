//! Finds the instructions that take an address, or read at one. A linker resolves those, so no relocation shows them.
//!
//! Nothing is disassembled: any bytes of the right form count, so a few results are false.

#![cfg(feature = "tools")]

/// The most bytes that one result depends on.
pub const LONGEST: u64 = 4 * (1 + ADD_WITHIN as u64);
/// How many instructions a compiler may put between `adrp` and its `add`.
const ADD_WITHIN: usize = 8;

#[derive(Clone, Copy)]
pub enum Machine {
    X86,
    /// A program with a fixed address, whose instructions may hold addresses as they are.
    FixedX86,
    Arm,
}

#[derive(Clone, Copy)]
pub struct AddressLoad {
    pub site: u64,
    pub target: u64,
    /// The instruction reads what is there, and does not keep the address.
    pub only_reads: bool,
}

impl Machine {
    /// `code` is loaded at `address`.
    pub fn each_load(self, code: &[u8], address: u64, mut visit: impl FnMut(AddressLoad)) {
        let mut found = |at: usize, target: u64, only_reads: bool| {
            visit(AddressLoad { site: address.wrapping_add(at as u64), target, only_reads });
        };
        match self {
            Self::X86 => each_relative(code, address, &mut found),
            Self::FixedX86 => {
                each_relative(code, address, &mut found);
                // Many instructions can hold an address.
                for (at, bytes) in code.array_windows().enumerate() {
                    found(at, u32::from_le_bytes(*bytes).into(), false);
                }
            }
            Self::Arm => each_adrp(code, address, &mut |at, target| found(at, target, false)),
        }
    }
}

/// `lea`, `mov`, `movzx` and `movsx` with `[rip + displacement]`
fn each_relative(code: &[u8], address: u64, found: &mut impl FnMut(usize, u64, bool)) {
    const BLOCK: usize = 16;
    let may_be_one =
        |opcode: u8, mode: u8| (mode & 0xc7 == 0x05) & ((opcode == 0x8d) | (opcode == 0x8b) | (opcode & 0xf6 == 0xb6));
    for start in (1..code.len()).step_by(BLOCK) {
        // This compiles to a few vector instructions, and most blocks have none.
        if let Some(block) = code[start..].first_chunk::<{ BLOCK + 1 }>()
            && !(0..BLOCK).fold(false, |any, at| any | may_be_one(block[at], block[at + 1]))
        {
            continue;
        }
        for at in start..code.len().min(start + BLOCK) {
            if let [before, opcode, mode, a, b, c, d, ..] = code[at - 1..]
                && may_be_one(opcode, mode)
                && matches!((before, opcode), (0x48 | 0x4c, 0x8d) | (_, 0x8b) | (0x0f, 0xb6..))
            {
                let next = address.wrapping_add(at as u64 + 6);
                found(at - 1, next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()), opcode != 0x8d);
            }
        }
    }
}

/// `adrp reg, page`, and then `add other, reg, offset`. Linkers turn that into `adr` if the address is near.
fn each_adrp(code: &[u8], address: u64, found: &mut impl FnMut(usize, u64)) {
    let words = code.as_chunks().0;
    for (number, word) in words.iter().map(|bytes| u32::from_le_bytes(*bytes)).enumerate() {
        if word & 0x1f00_0000 != 0x1000_0000 {
            continue;
        }
        let here = address.wrapping_add(4 * number as u64);
        let distance = i64::from((word << 8) as i32 >> 13) << 2 | i64::from(word >> 29 & 3);
        if word >> 31 == 0 {
            found(4 * number, here.wrapping_add_signed(distance));
            continue;
        }
        let mut later = words[number + 1..].iter().take(ADD_WITHIN).map(|bytes| u32::from_le_bytes(*bytes));
        if let Some(add) = later.find(|add| add & 0xffc0_03e0 == 0x9100_0000 | (word & 31) << 5) {
            found(4 * number, (here & !0xfff).wrapping_add_signed(distance << 12) | u64::from(add >> 10 & 0xfff));
        }
    }
}
