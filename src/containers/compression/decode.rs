//! Expands a stream.

use std::io::{self, BufRead, BufReader, Read};

use super::method::StreamCompression;
use crate::base::bytes::{self, size_in_words};
use crate::base::error::error;
use crate::base::limits;

/// Also says which method the input has.
pub fn decoder<'a>(mut input: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, StreamCompression)> {
    let (method, start) = StreamCompression::of_reader(&mut input)?;
    Ok((method.decoder(io::Cursor::new(start).chain(input))?, method))
}

impl StreamCompression {
    pub fn decoder<'a>(self, input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        self.decoder_of_buffered(buffered(input))
    }

    pub(super) fn decoder_of_buffered<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        use bzip2::bufread::BzDecoder;
        use flate2::bufread::GzDecoder;
        use zstd::stream::read::Decoder;
        Ok(match self {
            Self::None => Box::new(input),
            Self::Gzip => frames(input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner)?,
            Self::Zstd => {
                let start = |input| {
                    let mut decoder = Decoder::with_buffer(input)?.single_frame();
                    decoder.window_log_max(limits::WINDOW_BYTES.ilog2())?;
                    Ok(decoder)
                };
                Box::new(Explained(frames(input, start, Decoder::finish)?))
            }
            Self::Bzip2 => frames(input, |input| Ok(BzDecoder::new(input)), BzDecoder::into_inner)?,
            Self::Xz => {
                let memory_kib = (limits::WINDOW_BYTES >> 10) as u32 + 4096;
                Box::new(Explained(lzma_rust2::XzReader::new_mem_limit(input, true, memory_kib)))
            }
        })
    }
}

pub(super) fn buffered<R: Read>(input: R) -> BufReader<R> {
    BufReader::with_capacity(128 << 10, input)
}

pub fn window_too_large() -> io::Error {
    let (bytes, words) = (limits::WINDOW_BYTES, size_in_words(limits::WINDOW_BYTES));
    io::Error::other(error!(Unsupported, "its compression needs a window above the limit of {bytes} bytes ({words})"))
}

/// Some failures of a decoder are not the data's fault, and must not be called damage. Only their texts tell which.
struct Explained<R>(R);

impl<R: Read> Read for Explained<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| match cause.to_string() {
            text if text.contains("requires too much memory") || text.contains("memory too big") => window_too_large(),
            text if text.contains("Allocation error") => io::Error::other(bytes::out_of_memory()),
            text if text.contains("Dictionary mismatch") => {
                io::Error::other(error!(Unsupported, "it was compressed with a dictionary, which kpack does not have"))
            }
            _ => cause,
        })
    }
}

/// Decodes the frames or members of a compressed stream one after another. bsdtar fills its last block with zeros
/// when it writes to a pipe, and decoders take those for a damaged frame.
struct Frames<D, R> {
    decoder: Option<D>,
    start: fn(R) -> io::Result<D>,
    finish: fn(D) -> R,
}

impl<D: Read, R: BufRead> Read for Frames<D, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let mut rest = (self.finish)(self.decoder.take().expect("it has just been used"));
            if rest.fill_buf()?.first().is_some_and(|&byte| byte != 0) {
                self.decoder = Some((self.start)(rest)?);
            } else {
                skip_padding(rest)?;
            }
        }
        Ok(0)
    }
}

/// Python would go on with a frame after the zeros, and gzip would not.
fn skip_padding(mut rest: impl BufRead) -> io::Result<()> {
    while let zeros @ [_, ..] = rest.fill_buf()? {
        if bytes::first_nonzero(zeros).is_some() {
            let disputed = error!(
                Malformed,
                "more data follows the zeros after its compressed data, and readers disagree about that"
            );
            return Err(io::Error::other(disputed));
        }
        let count = zeros.len();
        rest.consume(count);
    }
    Ok(())
}

fn frames<D, R>(input: R, start: fn(R) -> io::Result<D>, finish: fn(D) -> R) -> io::Result<Box<Frames<D, R>>> {
    Ok(Box::new(Frames { decoder: Some(start(input)?), start, finish }))
}
