//! Writes compressed bundles.

use std::io::Write;
use std::ops::Range;

use md5::{Digest, Md5};
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective as Directive;
use zstd::zstd_safe::{self, CCtx, CParameter, InBuffer, OutBuffer};

use super::compressed::{CompressionForm, CompressionMethod, Hash, MAGIC, hash_from};
use crate::base::bytes;
use crate::base::error::{Error, Result, error};
use crate::base::plan::{Piece, Plan};

/// From this size on, a bundle is worth several threads. Its size alone decides, so the bytes that come out do not depend
/// on the number of threads.
const LARGE: u64 = 32 << 20;
/// Threads are fed in steps, so that the source can be released behind them.
const STEP: usize = 2 << 20;
/// How far back zstd looks for long matches, and so the most of a bundle that it holds.
const WINDOW: u64 = 128 << 20;
/// The least length of such a match. On real code, this is a fifth faster than zstd's 64, for about the same size.
pub const LONG_MATCH: u32 = 256;

#[derive(Clone, Copy)]
pub struct Compressor {
    pub form: CompressionForm,
    pub level: i32,
    /// A result of more bytes than this is tried again with stronger settings.
    pub room: u64,
    /// The threads that a large bundle gets.
    pub threads: usize,
    /// The first try has clang's settings, which give clang's bytes if its libzstd is like ours.
    pub imitates_clang: bool,
}

/// Learns of each range of the source that has been compressed, and may stop the work.
pub type Passed<'a> = &'a dyn Fn(Range<u64>) -> Result<()>;

impl CompressionForm {
    /// The oldest form that HIP reads and that fits a plain bundle of this size.
    pub fn oldest_for(size: u64) -> Self {
        // Code that does not shrink grows a little, and its total size must fit too.
        let fits_32_bits = size + size / 128 + 1024 <= u64::from(u32::MAX);
        Self { version: if fits_32_bits { 2 } else { 3 }, method: CompressionMethod::Zstd }
    }

    fn header(self, total_size: u64, plain_size: u64, hash: Hash) -> Result<Vec<u8>> {
        let narrow = |size: u64| {
            u32::try_from(size).map(u32::to_le_bytes).map_err(|_| error!(Obstacle, "a bundle passes 4 GiB"))
        };
        let sizes = match self.version {
            1 => narrow(plain_size)?.to_vec(),
            2 => [narrow(total_size)?, narrow(plain_size)?].concat(),
            _ => [total_size, plain_size].map(u64::to_le_bytes).concat(),
        };
        let form = [self.version, self.method as u16].map(u16::to_le_bytes);
        Ok([MAGIC, form.as_flattened(), &sizes, &hash].concat())
    }
}

impl Compressor {
    pub fn new(form: CompressionForm, level: i32, threads: usize) -> Self {
        Self { form, level, room: u64::MAX, threads, imitates_clang: false }
    }

    /// The settings to try after these.
    fn stronger(self) -> Option<Self> {
        // zlib has no settings of ours, so it would only give the same bytes again.
        if self.imitates_clang && self.form.method == CompressionMethod::Zstd {
            return Some(Self { imitates_clang: false, ..self });
        }
        [9, 19].into_iter().find(|&level| level > self.level).map(|level| Self { level, ..self })
    }

    /// About the memory that a plain bundle of this size takes while it is compressed.
    pub fn memory_for(size: u64) -> u64 {
        size.min(WINDOW)
    }

    /// Compresses the plain bundle that `plan` makes of `source`. Returns its hash too.
    pub fn compress(mut self, plan: &Plan, source: &[u8], passed: Passed<'_>) -> Result<(Vec<u8>, Hash)> {
        let header_size = self.form.header(0, 0, Hash::default())?.len();
        if plan.size() < LARGE {
            self.threads = 0;
        }
        let step = if self.threads > 0 { STEP } else { usize::MAX };
        let mut known_hash = None;
        loop {
            let mut bundle = bytes::buffer((header_size + zstd_safe::compress_bound(plan.size() as usize)) as u64)?;
            bundle.resize(header_size, 0);
            let mut encoder = Encoder::new(self, plan.size(), bundle)?;
            let mut md5 = Md5::new();
            each_step(plan, source, step, passed, |bytes| {
                if known_hash.is_none() {
                    md5.update(bytes);
                }
                encoder.write(bytes)
            })?;
            let hash = *known_hash.get_or_insert_with(|| hash_from(md5));
            let mut bundle = encoder.finish()?;
            if bundle.len() as u64 > self.room
                && let Some(next) = self.stronger()
            {
                self = next;
                continue;
            }
            let header = self.form.header(bundle.len() as u64, plan.size(), hash)?;
            bundle[..header_size].copy_from_slice(&header);
            bundle.shrink_to_fit();
            return Ok((bundle, hash));
        }
    }
}

/// Passes the plan's output to `visit`, at most `step` bytes of the source at a time.
fn each_step(
    plan: &Plan,
    source: &[u8],
    step: usize,
    passed: Passed<'_>,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    for piece in plan.pieces() {
        let Piece::Copy(range) = piece else {
            piece.chunks(&[]).filter(|chunk| !chunk.is_empty()).try_for_each(&mut visit)?;
            continue;
        };
        let mut start = range.start;
        for chunk in bytes::slice(source, start, piece.size(), "a code object")?.chunks(step) {
            visit(chunk)?;
            let end = start + chunk.len() as u64;
            passed(start..end)?;
            start = end;
        }
    }
    Ok(())
}

/// Appends one stream to a buffer that has room for the worst case.
enum Encoder {
    Zlib(flate2::write::ZlibEncoder<Vec<u8>>),
    Zstd { context: CCtx<'static>, output: Vec<u8>, bytes_to_come: u64 },
}

impl Encoder {
    fn new(settings: Compressor, size: u64, output: Vec<u8>) -> Result<Self> {
        let Compressor { form, level, threads, imitates_clang, .. } = settings;
        if form.method == CompressionMethod::Zlib {
            let level = if level < 9 { flate2::Compression::default() } else { flate2::Compression::best() };
            return Ok(Self::Zlib(flate2::write::ZlibEncoder::new(output, level)));
        }
        let mut context = CCtx::try_create().ok_or_else(bytes::out_of_memory)?;
        context.set_parameter(CParameter::CompressionLevel(level)).map_err(failed)?;
        // As clang does: the entries are one program for several GPUs, so they repeat each other from far away.
        context.set_parameter(CParameter::EnableLongDistanceMatching(true)).map_err(failed)?;
        if !imitates_clang {
            context.set_parameter(CParameter::LdmMinMatch(LONG_MATCH)).map_err(failed)?;
        }
        context.set_parameter(CParameter::NbWorkers(threads as u32)).map_err(failed)?;
        context.set_pledged_src_size(Some(size)).map_err(failed)?;
        Ok(Self::Zstd { context, output, bytes_to_come: size })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (context, output, bytes_to_come) = match self {
            Self::Zlib(encoder) => return Ok(encoder.write_all(bytes)?),
            Self::Zstd { context, output, bytes_to_come } => (context, output, bytes_to_come),
        };
        // A bundle that comes whole, with the order to end, is compressed where it lies.
        *bytes_to_come -= bytes.len() as u64;
        let is_last = *bytes_to_come == 0;
        let directive = if is_last { Directive::ZSTD_e_end } else { Directive::ZSTD_e_continue };
        let mut input = InBuffer::around(bytes);
        let written = output.len();
        let mut output = OutBuffer::around_pos(output, written);
        loop {
            let unwritten = context.compress_stream2(&mut output, &mut input, directive).map_err(failed)?;
            if input.pos() == bytes.len() && (!is_last || unwritten == 0) {
                return Ok(());
            }
            if output.pos() == output.capacity() {
                return Err(error!(Io, "cannot compress: the result is larger than zstd has promised"));
            }
        }
    }

    fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Zlib(encoder) => Ok(encoder.finish()?),
            Self::Zstd { output, .. } => Ok(output),
        }
    }
}

fn failed(code: usize) -> Error {
    error!(Io, "cannot compress: {}", zstd_safe::get_error_name(code))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::clang::Compressed;

    #[test]
    fn a_large_bundle_has_the_same_bytes_for_any_number_of_threads() {
        let source: Vec<u8> = (0..1u32 << 18).flat_map(|number| number.wrapping_mul(number).to_le_bytes()).collect();
        let mut plan = Plan::default();
        while plan.size() < LARGE {
            plan.copy(plan.size() % 1000..source.len() as u64);
            plan.push(Piece::Zeros(70_000));
        }
        let [one, three] = [1, 3].map(|threads| {
            let compressor = Compressor::new(CompressionForm::oldest_for(plan.size()), 1, threads);
            compressor.compress(&plan, &source, &|_| Ok(())).unwrap().0
        });
        assert!(one == three);
        let compressed = Compressed::read(&one, 0).unwrap();
        let mut expanded = vec![0; plan.size() as usize];
        compressed.expand_and_check(&one, &mut expanded).unwrap();
        assert!(expanded == plan.run(&source).unwrap());
    }

    #[test]
    fn version_2_is_written_while_both_sizes_are_sure_to_fit() {
        for size in (4000 << 20..4200 << 20).step_by(1 << 20) {
            let worst = 24 + zstd_safe::compress_bound(size as usize) as u64;
            let form = CompressionForm::oldest_for(size);
            assert!(form.header(worst, size, Hash::default()).is_ok(), "{size}");
            assert!(form.version == 2 || size > 4050 << 20, "{size}");
        }
    }
}
