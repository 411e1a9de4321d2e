//! Members with holes. GNU tar's manual describes its old form and the three PAX forms under "Storing Sparse Files";
//! bsdtar writes the last of those.

use std::io::{self, Read};
use std::ops::Range;

use super::block::{self, BLOCK_BYTES, TarBlock, disputed};
use super::extensions::{PaxRecord, SPARSE_PREFIX, decimal, value_of};
use crate::base::error::{Result, ensure, error};
use crate::base::limits;

/// What a member's headers say about its holes.
#[derive(Default)]
pub struct Sparse {
    /// In two of the PAX forms, the header itself has a made-up name.
    pub name: Option<Vec<u8>>,
    pub size: u64,
    /// The offset and then the length of each stretch of data.
    numbers: Vec<u64>,
    /// In version 1.0, those numbers come before the data instead.
    has_map_in_data: bool,
}

fn bad_map() -> crate::Error {
    error!(Damaged, "the map of its holes is damaged")
}

fn number(text: &[u8]) -> Result<u64> {
    decimal(text).ok_or_else(bad_map)
}

impl Sparse {
    /// GNU's old form. The header has room for four stretches, and `next_block` gives the blocks with the others.
    pub fn of_header(header: &TarBlock, mut next_block: impl FnMut() -> Result<TarBlock>) -> Result<Self> {
        const FIELD_BYTES: usize = 12;
        if !header.is_gnu() {
            return Err(disputed("it has GNU's type for a sparse file, but its header is not in GNU's format"));
        }
        let field = |bytes: &[u8]| block::number(bytes).and_then(|value| u64::try_from(value).ok()).ok_or_else(bad_map);
        let mut sparse = Self { size: field(&header.0[483..495])?, ..Self::default() };
        // The byte after a block's stretches says whether another block follows.
        let (mut block, mut stretches) = (header.clone(), 386..482);
        loop {
            let continues = block.0[stretches.end] != 0;
            let room = stretches.len() / FIELD_BYTES;
            let fields: Vec<_> = block.0[stretches].chunks(FIELD_BYTES).take_while(|bytes| bytes[0] != 0).collect();
            ensure!(!continues || fields.len() == room, Damaged, "{}", bad_map());
            for bytes in fields {
                sparse.numbers.push(field(bytes)?);
            }
            if !continues {
                return Ok(sparse);
            }
            (block, stretches) = (next_block()?, 0..504);
        }
    }

    pub fn of_records(records: &[PaxRecord]) -> Result<Self> {
        let value = |key: &str| value_of(records, &format!("GNU.sparse.{key}"));
        let has_map_in_data = match (value("major"), value("minor")) {
            (None, None) | (Some(b"0"), Some(b"0" | b"1")) => false,
            (Some(b"1"), Some(b"0")) => true,
            _ => return Err(error!(Unsupported, "it is a sparse file of a version that kpack does not know")),
        };
        if value_of(records, "size").is_some() {
            return Err(disputed(
                "a PAX record gives its size without its holes, which Python confuses with its real size",
            ));
        }
        let mut numbers = Vec::new();
        for (key, value) in records {
            match (key.strip_prefix(SPARSE_PREFIX), numbers.len() % 2) {
                (Some(b"offset"), 0) | (Some(b"numbytes"), 1) => numbers.push(number(value)?),
                (Some(b"offset" | b"numbytes"), _) => return Err(bad_map()),
                (Some(b"map"), _) => numbers = value.split(|&byte| byte == b',').map(number).collect::<Result<_>>()?,
                _ => {}
            }
        }
        if !has_map_in_data && value("numblocks").and_then(decimal) != Some(numbers.len() as u64 / 2) {
            return Err(bad_map());
        }
        let size = number(value("size").or(value("realsize")).unwrap_or_default())?;
        Ok(Self { name: value("name").map(<[u8]>::to_vec), size, numbers, has_map_in_data })
    }

    /// The file's content, with zeros in its holes. `data` has the `stored` bytes that follow the member's headers.
    pub fn filled(mut self, mut data: impl Read, mut stored: u64) -> Result<impl Read> {
        if self.has_map_in_data {
            stored -= self.read_map(&mut data)?;
        }
        let mut stretches = self.stretches(stored)?;
        stretches.reverse();
        Ok(Filled { data, stretches, position: 0 })
    }

    /// Where in the file the `stored` bytes of data go.
    fn stretches(&self, mut stored: u64) -> Result<Vec<Range<u64>>> {
        let (pairs, []) = self.numbers.as_chunks() else { return Err(bad_map()) };
        let mut stretches = Vec::new();
        let mut end = 0;
        for &[offset, length] in pairs {
            let stop = offset.checked_add(length).filter(|&stop| end <= offset && stop <= self.size);
            end = stop.ok_or_else(bad_map)?;
            stored = stored.checked_sub(length).ok_or_else(bad_map)?;
            if stored > 0 && length % BLOCK_BYTES as u64 != 0 {
                return Err(disputed("its data between two holes ends within a block, whose rest GNU tar skips"));
            }
            stretches.push(offset..end);
        }
        ensure!(stored == 0, Damaged, "{}", bad_map());
        if end != self.size {
            return Err(disputed("the map of its holes ends before the file does, and GNU tar ends the file there"));
        }
        Ok(stretches)
    }

    /// The map has a number on each line, first that of the pairs, and fills whole blocks. Returns its size.
    fn read_map(&mut self, member: &mut impl Read) -> Result<u64> {
        let mut size = 0;
        let mut line = Vec::new();
        let mut wanted = None;
        self.numbers.clear();
        loop {
            let mut block = [0; BLOCK_BYTES];
            member.read_exact(&mut block).map_err(|_| bad_map())?;
            size += BLOCK_BYTES as u64;
            for byte in block {
                if byte != b'\n' {
                    line.push(byte);
                    ensure!(line.len() <= 20, Damaged, "{}", bad_map());
                    continue;
                }
                let value = number(&std::mem::take(&mut line))?;
                if wanted.is_some() {
                    self.numbers.push(value);
                } else {
                    let most = limits::TAR_STRETCHES;
                    ensure!(value <= most, Malformed, "it has {value} holes; the limit is {most}");
                    wanted = Some(value as usize * 2);
                }
                if wanted == Some(self.numbers.len()) {
                    return Ok(size);
                }
            }
        }
    }
}

struct Filled<R> {
    data: R,
    /// Those that are not yet read to their end, the next one last.
    stretches: Vec<Range<u64>>,
    position: u64,
}

impl<R: Read> Read for Filled<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.stretches.pop_if(|stretch| stretch.end == self.position).is_some() {}
        let count = match self.stretches.last() {
            None => 0,
            Some(next) if self.position < next.start => io::repeat(0).take(next.start - self.position).read(buffer)?,
            Some(next) => (&mut self.data).take(next.end - self.position).read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}
