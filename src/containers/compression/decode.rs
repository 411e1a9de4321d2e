//! Expands a stream.

use std::io::{self, BufRead, BufReader, Read};

use super::method::Compression;
use crate::base::limits;

/// Also says which method the input has.
pub fn decoder<'a>(mut input: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, Compression)> {
    use bzip2::bufread::BzDecoder;
    use flate2::bufread::GzDecoder;
    use zstd::stream::read::Decoder;
    let (method, start) = Compression::of_reader(&mut input)?;
    let input = BufReader::with_capacity(128 << 10, io::Cursor::new(start).chain(input));
    let decoder: Box<dyn Read> = match method {
        Compression::None => Box::new(input),
        Compression::Gzip => frames(input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner)?,
        Compression::Zstd => frames(input, |input| Ok(Decoder::with_buffer(input)?.single_frame()), Decoder::finish)?,
        Compression::Bzip2 => frames(input, |input| Ok(BzDecoder::new(input)), BzDecoder::into_inner)?,
        Compression::Xz => {
            let memory_kib = (limits::TAR_WINDOW_BYTES >> 10) as u32 + 4096;
            Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, memory_kib))
        }
    };
    Ok((decoder, method))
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
            }
        }
        Ok(0)
    }
}

fn frames<D, R>(input: R, start: fn(R) -> io::Result<D>, finish: fn(D) -> R) -> io::Result<Box<Frames<D, R>>> {
    Ok(Box::new(Frames { decoder: Some(start(input)?), start, finish }))
}
