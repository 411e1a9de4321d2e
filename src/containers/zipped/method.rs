//! How a member's content is compressed. A rewritten member keeps its method.

use std::io::{self, BufReader, Read, Write};

use lzma_rust2::{LzmaOptions, LzmaReader, LzmaWriter};

use crate::base::error::{Result, error};
use crate::base::limits;
use crate::containers::compression::{StreamCompression, deflate, window_too_large};
use crate::system::stream::{Slice, copy_all};
use crate::system::workers::Workers;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ZipMethod {
    Deflate,
    Lzma,
    /// The content has the form of a whole compressed file.
    Whole(StreamCompression),
}

/// LZMA data starts with the version of its writer, and with the size of the properties that follow.
const LZMA_START: [u8; 4] = [9, 4, 5, 0];

impl ZipMethod {
    pub const STORED: Self = Self::Whole(StreamCompression::None);
    pub const DEFLATE_CODE: u16 = 8;

    pub fn of(code: u16) -> Result<Self> {
        let name = match code {
            0 => return Ok(Self::STORED),
            Self::DEFLATE_CODE => return Ok(Self::Deflate),
            12 => return Ok(Self::Whole(StreamCompression::Bzip2)),
            14 => return Ok(Self::Lzma),
            93 => return Ok(Self::Whole(StreamCompression::Zstd)),
            95 => return Ok(Self::Whole(StreamCompression::Xz)),
            9 => "Deflate64".to_owned(),
            98 => "PPMd".to_owned(),
            _ => format!("number {code}"),
        };
        Err(error!(Unsupported, "kpack cannot read its compression method, {name}")
            .with_hint("unpack it, and zip it again with deflate"))
    }

    /// `size` is that of the content once it is expanded.
    pub fn decoder(self, data: Slice, size: u64) -> io::Result<Box<dyn Read>> {
        let buffered = |data: Slice| BufReader::with_capacity(data.size().min(64 << 10) as usize, data);
        Ok(match self {
            // Some writers store nothing for an empty file, whatever its method.
            _ if self == Self::STORED || data.size() == 0 => Box::new(data),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(buffered(data))),
            Self::Whole(compression) => compression.decoder(data)?,
            Self::Lzma => {
                let mut data = buffered(data);
                let mut start = [0; LZMA_START.len() + 5];
                data.read_exact(&mut start)?;
                let [.., properties, a, b, c, d] = start;
                let window = u64::from(u32::from_le_bytes([a, b, c, d])).min(size);
                if window > limits::WINDOW_BYTES {
                    return Err(window_too_large());
                }
                Box::new(LzmaReader::new_with_props(data, size, properties, window as u32, None)?)
            }
        })
    }

    pub fn encode(
        self,
        input: &mut dyn Read,
        output: &mut dyn Write,
        zstd_level: i32,
        workers: &Workers<'_>,
    ) -> Result<()> {
        match self {
            Self::Deflate => deflate(input, output, workers).map(drop),
            Self::Whole(compression) => compression.encode(input, output, zstd_level, workers),
            Self::Lzma => {
                let options = LzmaOptions::with_preset(6);
                output
                    .write_all(&[&LZMA_START[..], &[options.get_props()], &options.dict_size.to_le_bytes()].concat())?;
                let mut encoder = LzmaWriter::new_no_header(output, &options, true)?;
                copy_all(input, &mut encoder)?;
                Ok(encoder.finish().map(drop)?)
            }
        }
    }
}
