//! Compresses a stream, at each method's usual level. The bytes do not depend on the number of threads.

use std::io::{Read, Write};
use std::num::NonZero;

use super::gzip;
use super::method::StreamCompression;
use crate::base::error::Result;
use crate::system::stream::{Watched, copy_all};
use crate::system::workers::Workers;

/// Beyond this, a decoder needs a larger window than many allow.
const MOST_ZSTD_LEVEL: i32 = 19;

impl StreamCompression {
    pub fn encode(
        self,
        input: &mut dyn Read,
        output: &mut dyn Write,
        zstd_level: i32,
        workers: &Workers<'_>,
    ) -> Result<()> {
        let input = &mut Watched::new(input, |_| workers.step(0));
        let threads = workers.count() as u32;
        match self {
            Self::None => {
                copy_all(input, output)?;
            }
            Self::Gzip => gzip::encode(input, output, workers)?,
            Self::Zstd => {
                let mut encoder = zstd::stream::write::Encoder::new(output, zstd_level.min(MOST_ZSTD_LEVEL))?;
                encoder.include_checksum(true)?;
                encoder.multithread(threads)?;
                copy_all(input, &mut encoder)?;
                encoder.finish()?;
            }
            Self::Xz => {
                let mut options = lzma_rust2::XzOptions::with_preset(6);
                // Three times the dictionary, as in `xz --threads`.
                options.set_block_size(NonZero::new(24 << 20));
                let mut encoder = lzma_rust2::XzWriterMt::new(output, options, threads)?;
                copy_all(input, &mut encoder)?;
                encoder.finish()?;
            }
            // Threads would need a stream each, and Python's tarfile reads only the first from a pipe.
            Self::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(output, bzip2::Compression::best());
                copy_all(input, &mut encoder)?;
                encoder.finish()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::containers::compression::decoder;

    #[test]
    fn each_method_gives_back_its_input_and_the_same_bytes_for_any_thread_count() {
        let text: Vec<u8> = (0..220_000u32).flat_map(|number| format!("{number:08}\n\0").into_bytes()).collect();
        for (method, size) in [
            (StreamCompression::Gzip, 0),
            (StreamCompression::Gzip, gzip::BLOCK_BYTES),
            (StreamCompression::Gzip, text.len()),
            (StreamCompression::Zstd, text.len()),
            (StreamCompression::Xz, 50_000),
            (StreamCompression::Bzip2, 50_000),
        ] {
            let encoded = [1, 3].map(|jobs| {
                let mut encoded = Vec::new();
                method.encode(&mut &text[..size], &mut encoded, 3, &Workers::new(jobs, &()).unwrap()).unwrap();
                encoded
            });
            assert!(encoded[0] == encoded[1]);
            let (mut reader, found) = decoder(&encoded[0][..]).unwrap();
            let mut decoded = Vec::new();
            reader.read_to_end(&mut decoded).unwrap();
            assert!(found == method && decoded == text[..size], "{method:?}");
        }
    }
}
