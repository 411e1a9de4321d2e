//! Reads compressed bundles (`CCOB`): three header versions, each with zlib or zstd.

use std::io::{self, Read};
use std::ops::Range;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer};

use crate::base::bytes::{Le16, Le32, Le64};
use crate::base::error::{Error, Result, ensure, error};
use crate::base::{bytes, limits};

pub const MAGIC: &[u8; 4] = b"CCOB";
/// Clang's window spans the whole bundle, which may pass the decoder's default of 128 MiB.
const WINDOW_LOG_MAX: u32 = 31;

/// The start of a plain bundle's MD5. comgr caches what it has expanded under it, so a wrong one can load other code.
pub type Hash = [u8; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CompressionMethod {
    Zlib = 0,
    Zstd = 1,
}

/// How a bundle is compressed. The runtime that goes with a binary may read no other form than its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CompressionForm {
    pub version: u16,
    pub method: CompressionMethod,
}

#[derive(Clone, Debug)]
pub struct Compressed {
    pub form: CompressionForm,
    /// The hash of the plain bundle, if its producer computed that.
    pub hash: Hash,
    /// Where the compressed data lies in the file.
    pub stream: Range<u64>,
    pub expanded_size: u64,
}

impl Compressed {
    /// The high bytes of version and method keep text that starts with `CCOB` from counting.
    pub fn starts(data: &[u8]) -> bool {
        matches!(data, [b'C', b'C', b'O', b'B', _, 0, _, 0, ..])
    }

    pub fn read(file: &[u8], start: u64) -> Result<Self> {
        let data = &file[start as usize..];
        let what = "the header";
        let [version, method] = bytes::read::<[Le16; 2]>(data, 4, what)?.map(Le16::get);
        let narrow = |offset| bytes::read::<Le32>(data, offset, what).map(|field| u64::from(field.get()));
        let wide = |offset| bytes::read::<Le64>(data, offset, what).map(Le64::get);
        let (header_size, total_size, expanded_size) = match version {
            1 => (20, None, narrow(8)?),
            2 => (24, Some(narrow(8)?), narrow(12)?),
            3 => (32, Some(wide(8)?), wide(16)?),
            _ => return Err(unknown(format!("unknown compressed bundle version {version}; 1 to 3 are known"))),
        };
        let method = match method {
            0 => CompressionMethod::Zlib,
            1 => CompressionMethod::Zstd,
            _ => return Err(unknown(format!("unknown compression method {method}; 0 (zlib) and 1 (zstd) are known"))),
        };
        let most = limits::EXPANDED_BUNDLE_BYTES;
        ensure!(expanded_size <= most, Malformed, "it expands to {expanded_size} bytes; the limit is {most}");
        bytes::slice(data, 0, header_size, what)?;
        let total_size = match total_size {
            Some(size) => size,
            None => header_size + stream_size(method, &data[header_size as usize..], expanded_size)?,
        };
        bytes::slice(data, 0, total_size, "the compressed bundle")?;
        let possible = total_size > header_size && expanded_size / limits::EXPANSION <= total_size;
        ensure!(possible, Malformed, "{total_size} bytes cannot expand to {expanded_size}");
        let hash = bytes::read(data, header_size - 8, what)?;
        Ok(Self {
            form: CompressionForm { version, method },
            hash,
            stream: start + header_size..start + total_size,
            expanded_size,
        })
    }

    fn stream<'data>(&self, file: &'data [u8]) -> Result<&'data [u8]> {
        bytes::slice(file, self.stream.start, self.stream.end - self.stream.start, "the compressed bundle")
    }

    /// The plain bundle as a stream, for those who want only its start.
    pub fn decoder<'data>(&self, file: &'data [u8]) -> Result<Box<dyn Read + 'data>> {
        let stream = self.stream(file)?;
        Ok(match self.form.method {
            CompressionMethod::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stream)),
            CompressionMethod::Zstd => {
                let mut decoder = zstd::stream::read::Decoder::with_buffer(stream)?;
                decoder.window_log_max(WINDOW_LOG_MAX)?;
                Box::new(decoder)
            }
        })
    }

    /// Expands at least the first `wanted` bytes into `output`, which has room for the whole bundle. Pages of
    /// `output` beyond those are left untouched, so they cost nothing.
    pub fn expand(&self, file: &[u8], output: &mut [u8], wanted: u64) -> Result<()> {
        let wanted = wanted as usize;
        match self.form.method {
            CompressionMethod::Zlib => {
                let mut decoder = self.decoder(file)?;
                decoder.read_exact(&mut output[..wanted]).map_err(damaged)?;
                // zlib checks its sum on reaching the end of the stream.
                let _count = decoder.read(&mut [0]).map_err(damaged)?;
                Ok(())
            }
            CompressionMethod::Zstd => expand_zstd(self.stream(file)?, output, wanted),
        }
    }

    /// Expands all of the bundle. Clang's zstd streams have no checksum, so only the hash shows a changed byte.
    pub fn expand_and_check(&self, file: &[u8], output: &mut [u8]) -> Result<()> {
        self.expand(file, output, self.expanded_size)?;
        if self.hash != Hash::default() && self.hash != hash_from(Md5::new_with_prefix(output)) {
            return Err(damaged("its content does not have the hash that its header gives"));
        }
        Ok(())
    }
}

pub fn hash_from(md5: Md5) -> Hash {
    *md5.finalize().first_chunk().expect("MD5 has 16 bytes")
}

/// Decodes straight into `output`: the ordinary stream would hold a second copy of the bundle as its window.
fn expand_zstd(stream: &[u8], output: &mut [u8], wanted: usize) -> Result<()> {
    /// Input is fed in steps so that decoding can stop early. A small step can still be megabytes of output.
    const STEP: usize = 1024;
    let failed = |code| damaged(zstd_safe::get_error_name(code));
    let mut context = DCtx::try_create().ok_or_else(bytes::out_of_memory)?;
    context.set_parameter(DParameter::WindowLogMax(WINDOW_LOG_MAX)).map_err(failed)?;
    context.set_parameter(DParameter::StableOutBuffer(true)).map_err(failed)?;
    let whole = wanted == output.len();
    let mut output = OutBuffer::around(output);
    for step in stream.chunks(if whole { stream.len() } else { STEP }) {
        let remaining = context.decompress_stream(&mut output, &mut InBuffer::around(step)).map_err(failed)?;
        if remaining == 0 || (!whole && output.pos() >= wanted) {
            ensure!(output.pos() >= wanted, Damaged, "a compressed bundle is shorter than its header says");
            return Ok(());
        }
    }
    Err(damaged("its data ends early"))
}

/// Version 1 records no total size, so the stream must say where it ends.
fn stream_size(method: CompressionMethod, data: &[u8], expanded_size: u64) -> Result<u64> {
    match method {
        CompressionMethod::Zstd => zstd_safe::find_frame_compressed_size(data)
            .map(|size| size as u64)
            .map_err(|code| damaged(zstd_safe::get_error_name(code))),
        CompressionMethod::Zlib => {
            let mut decoder = flate2::bufread::ZlibDecoder::new(data).take(expanded_size + 1);
            let size = io::copy(&mut decoder, &mut io::sink()).map_err(damaged)?;
            ensure!(size == expanded_size, Damaged, "it does not expand to the {expanded_size} bytes of its header");
            Ok(decoder.get_ref().total_in())
        }
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    // zstd's errors reach us as text.
    if cause.to_string().contains("not enough memory") {
        return bytes::out_of_memory();
    }
    error!(Damaged, "a compressed bundle is damaged: {cause}")
}

fn unknown(message: String) -> Error {
    error!(Unsupported, "{message}").with_hint("the file is damaged, or a compiler newer than this kpack wrote it")
}
