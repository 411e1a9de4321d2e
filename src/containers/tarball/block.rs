//! The fields of one 512-byte header.

use std::ops::Range;

use crate::base::error::{Error, Result, error};

pub const BLOCK_BYTES: usize = 512;

const NAME: Range<usize> = 0..100;
const MODE: Range<usize> = 100..108;
const SIZE: Range<usize> = 124..136;
const TIME: Range<usize> = 136..148;
const CHECKSUM: Range<usize> = 148..156;
const TYPE: usize = 156;
const LINK: Range<usize> = 157..257;
const MAGIC: Range<usize> = 257..265;
pub const PREFIX: Range<usize> = 345..500;

/// The values of a header's type flag.
pub mod flag {
    /// The oldest format has no type for directories, and ends their names with a slash.
    pub const OLD_FILE: u8 = 0;
    pub const FILE: u8 = b'0';
    pub const HARD_LINK: u8 = b'1';
    pub const SYMLINK: u8 = b'2';
    pub const CHARACTER_DEVICE: u8 = b'3';
    pub const BLOCK_DEVICE: u8 = b'4';
    pub const DIRECTORY: u8 = b'5';
    pub const PIPE: u8 = b'6';
    pub const PAX: u8 = b'x';
    pub const GLOBAL_PAX: u8 = b'g';
    pub const SOLARIS_PAX: u8 = b'X';
    /// A directory of `tar --incremental`, whose content is a list of its files.
    pub const DUMPED_DIRECTORY: u8 = b'D';
    pub const LONG_LINK: u8 = b'K';
    pub const LONG_NAME: u8 = b'L';
    /// The rest of a file that starts in another volume.
    pub const CONTINUED: u8 = b'M';
    pub const SPARSE: u8 = b'S';
    pub const LABEL: u8 = b'V';
}

/// The error for a tarball that its usual readers do not all read in the same way.
pub fn disputed(why: impl std::fmt::Display) -> Error {
    error!(Malformed, "GNU tar, Go and Python disagree about it: {why}")
        .with_hint("unpack it with the program that it was made for, and pack it again")
}

pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// A field in octal digits, or in base 256 as GNU tar writes large and negative numbers.
pub fn number(field: &[u8]) -> Option<i64> {
    let base_256 =
        |start| field[1..].iter().try_fold(start, |sum: i64, &byte| sum.checked_mul(256)?.checked_add(byte.into()));
    match field[0] {
        0x80 => base_256(0),
        0xff => base_256(-1),
        _ => octal(field),
    }
}

/// Go trims spaces and NULs and then stops at a NUL. Python stops at a NUL first. A field must mean the same to both.
fn octal(field: &[u8]) -> Option<i64> {
    fn trim<'a>(text: &'a [u8], padding: &[u8]) -> &'a [u8] {
        let start = text.iter().position(|byte| !padding.contains(byte)).unwrap_or(text.len());
        &text[start..text.iter().rposition(|byte| !padding.contains(byte)).map_or(start, |last| last + 1)]
    }
    let parse = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, digit| matches!(digit, b'0'..=b'7').then(|| sum * 8 + i64::from(digit - b'0')))
    };
    parse(until_nul(trim(field, b" \0"))).filter(|&value| Some(value) == parse(trim(until_nul(field), b" ")))
}

#[derive(Clone)]
pub struct TarBlock(pub [u8; BLOCK_BYTES]);

impl TarBlock {
    pub fn is_zeros(&self) -> bool {
        self.0 == [0; BLOCK_BYTES]
    }

    /// Some old writers added the bytes up as signed numbers.
    pub fn has_right_checksum(&self) -> bool {
        let sum = |value: fn(u8) -> i64| {
            let total = |bytes: &[u8]| bytes.iter().map(|&byte| value(byte)).sum::<i64>();
            total(&self.0) - total(&self.0[CHECKSUM]) + total(&[b' '; 8])
        };
        octal(&self.0[CHECKSUM])
            .is_some_and(|stated| stated == sum(i64::from) || stated == sum(|byte| (byte as i8).into()))
    }

    /// Go fails at a header with any field that is not a number, and Python takes it for the end of the tarball.
    pub fn check_numbers(&self) -> Result<()> {
        let always_read = [("mode", MODE), ("owner", 108..116), ("group", 116..124), ("size", SIZE), ("time", TIME)];
        let is_blank = |range: &Range<usize>| self.0[range.clone()].iter().all(|&byte| byte == b' ');
        if let Some((what, _)) = always_read.iter().find(|(_, range)| is_blank(range)) {
            return Err(disputed(format!("its {what} field has only spaces, which GNU tar refuses")));
        }
        let mut all = always_read.into_iter().chain([("device", 329..337), ("device", 337..345)]);
        match all.find(|(_, range)| number(&self.0[range.clone()]).is_none()) {
            Some((what, _)) => Err(disputed(format!("its {what} field is not a number to all of them"))),
            None => Ok(()),
        }
    }

    pub fn flag(&self) -> u8 {
        self.0[TYPE]
    }

    pub fn size(&self) -> Result<u64> {
        let size = number(&self.0[SIZE]).and_then(|size| u64::try_from(size).ok());
        size.ok_or_else(|| error!(Malformed, "its size is negative"))
    }

    pub fn mode(&self) -> u32 {
        number(&self.0[MODE]).unwrap_or_default() as u32
    }

    pub fn time(&self) -> i64 {
        number(&self.0[TIME]).unwrap_or_default()
    }

    pub fn link(&self) -> &[u8] {
        until_nul(&self.0[LINK])
    }

    pub fn is_ustar(&self) -> bool {
        self.0[MAGIC].starts_with(b"ustar\0")
    }

    pub fn is_gnu(&self) -> bool {
        self.0[MAGIC] == *b"ustar  \0"
    }

    /// The name field alone.
    pub fn short_name(&self) -> &[u8] {
        until_nul(&self.0[NAME])
    }

    /// The name with its prefix. Only a ustar header has one, but Python reads that field in any header.
    pub fn name(&self) -> Result<Vec<u8>> {
        let prefix = until_nul(&self.0[PREFIX]);
        // `tar --incremental` keeps two times there. It is GNU tar's own format, so Python's mistake does not count.
        let has_times = self.is_gnu() && self.0[PREFIX][..24].chunks(12).all(|field| number(field).is_some());
        if prefix.is_empty() || has_times {
            return Ok(self.short_name().to_vec());
        }
        if !self.is_ustar() {
            return Err(disputed("its name has a prefix, but its header is not in ustar format"));
        }
        Ok([prefix, b"/", self.short_name()].concat())
    }
}
