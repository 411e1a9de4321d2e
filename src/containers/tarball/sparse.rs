//! Sparse members in PAX form, which the tar crate does not know. GNU tar's manual describes the three versions under
//! "Storing Sparse Files"; bsdtar writes the last.

use std::io::{self, Read};
use std::ops::Range;

use super::header::BLOCK_BYTES;
use crate::base::error::{Result, ensure, error};
use crate::base::limits;

/// What a member's PAX header says about its holes.
#[derive(Default)]
pub struct Sparse {
    /// The header itself has a made-up name.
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
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(bad_map)
}

impl Sparse {
    pub fn of(member: &mut tar::Entry<'_, impl Read>) -> Result<Option<Self>> {
        // Asking a global header for its records would read them as data.
        if !member.header().entry_type().is_file() {
            return Ok(None);
        }
        let mut found = None;
        for record in member.pax_extensions()?.into_iter().flatten().flatten() {
            let Some(key) = record.key_bytes().strip_prefix(b"GNU.sparse.") else { continue };
            let sparse: &mut Self = found.get_or_insert_default();
            let value = record.value_bytes();
            match key {
                b"name" => sparse.name = Some(value.to_owned()),
                b"size" | b"realsize" => sparse.size = number(value)?,
                b"offset" | b"numbytes" => sparse.numbers.push(number(value)?),
                b"map" => sparse.numbers = value.split(|&byte| byte == b',').map(number).collect::<Result<_>>()?,
                b"major" => {
                    ensure!(number(value)? <= 1, Unsupported, "it is a sparse file of a version that we do not know");
                    sparse.has_map_in_data = value == b"1";
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// The file's content, with zeros in its holes.
    pub fn filled(self, member: &mut tar::Entry<'_, impl Read>) -> Result<impl Read> {
        let size = self.size;
        let mut stretches = self.stretches(member)?;
        stretches.push(size..size);
        stretches.reverse();
        Ok(Filled { data: member, stretches, position: 0 })
    }

    /// Where the member's data goes in the file. It leaves `member` at the start of that data.
    fn stretches(mut self, member: &mut tar::Entry<'_, impl Read>) -> Result<Vec<Range<u64>>> {
        let mut stored = member.size();
        if self.has_map_in_data {
            stored -= self.read_map(member)?;
        }
        let (pairs, []) = self.numbers.as_chunks() else { return Err(bad_map()) };
        let mut stretches = Vec::new();
        let mut end = 0;
        for &[offset, length] in pairs {
            let stop = offset.checked_add(length).filter(|&stop| end <= offset && stop <= self.size);
            end = stop.ok_or_else(bad_map)?;
            stored = stored.checked_sub(length).ok_or_else(bad_map)?;
            stretches.push(offset..end);
        }
        if stored == 0 { Ok(stretches) } else { Err(bad_map()) }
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
