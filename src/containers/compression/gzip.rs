//! gzip on all cores, as one member that any reader takes. Each block is deflated by itself, with the end of the block
//! before it as its dictionary, and ends on a whole byte.

use std::io::{self, Read, Write};

use flate2::{Compress, FlushCompress};

use crate::base::error::{Result, ensure};
use crate::system::workers::Workers;

pub const BLOCK_BYTES: usize = 1 << 20;
/// As far as deflate looks back.
const WINDOW_BYTES: usize = 32 << 10;
/// A block counts as this much of the workers' budget. A few waiting blocks keep a worker busy.
const BLOCK_COST: u64 = 8 << 20;
/// RFC 1952: deflate, with no name, no time and no known system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// RFC 1951: an empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

struct DeflateBlock {
    dictionary: Vec<u8>,
    bytes: Vec<u8>,
}

pub fn encode(input: &mut dyn Read, output: &mut dyn Write, workers: &Workers<'_>) -> Result<()> {
    output.write_all(&HEADER)?;
    let trailer = deflate(input, output, workers)?;
    Ok(output.write_all(trailer.map(u32::to_le_bytes).as_flattened())?)
}

/// Writes the deflated data alone, as a zip file has it. Returns the input's CRC-32, and the low bits of its size.
pub fn deflate(input: &mut dyn Read, output: &mut dyn Write, workers: &Workers<'_>) -> Result<[u32; 2]> {
    let mut window = Vec::new();
    let mut size = 0u32;
    let mut next_block = || -> Result<_> {
        let mut bytes = Vec::with_capacity(BLOCK_BYTES);
        if input.take(BLOCK_BYTES as u64).read_to_end(&mut bytes)? == 0 {
            return Ok(None);
        }
        size = size.wrapping_add(bytes.len() as u32);
        let dictionary = std::mem::replace(&mut window, bytes[bytes.len().saturating_sub(WINDOW_BYTES)..].to_vec());
        Ok(Some((BLOCK_COST, DeflateBlock { dictionary, bytes })))
    };
    let mut checksum = crc32fast::Hasher::new();
    workers.in_order(std::iter::from_fn(|| next_block().transpose()), deflate_block, |(deflated, of_block)| {
        checksum.combine(&of_block);
        Ok(output.write_all(&deflated)?)
    })?;
    output.write_all(&LAST_BLOCK)?;
    Ok([checksum.finalize(), size])
}

fn deflate_block(DeflateBlock { dictionary, bytes }: DeflateBlock) -> Result<(Vec<u8>, crc32fast::Hasher)> {
    let mut compressor = Compress::new(flate2::Compression::default(), false);
    if !dictionary.is_empty() {
        compressor.set_dictionary(&dictionary).map_err(io::Error::other)?;
    }
    // No byte takes more than nine bits.
    let mut deflated = Vec::with_capacity(bytes.len() + bytes.len() / 7 + 1024);
    compressor.compress_vec(&bytes, &mut deflated, FlushCompress::Sync).map_err(io::Error::other)?;
    let is_whole = compressor.total_in() == bytes.len() as u64 && deflated.len() < deflated.capacity();
    ensure!(is_whole, Io, "deflate has not taken a whole block");
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&bytes);
    Ok((deflated, checksum))
}
