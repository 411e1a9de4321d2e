//! Writes archived code into a binary. Code for a compressed bundle is compressed beforehand. All other code is
//! streamed from its archive into the gaps that the plan leaves for it.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;

use crate::base::error::{InFile, Result};
use crate::base::plan::{Piece, Plan};
use crate::formats::clang::Compressor;
use crate::formats::clang::compressed::Hash;
use crate::formats::kpack::archive;
use crate::gpu::Target;
use crate::runtime::loader::ArchiveFile;
use crate::system::budget::BUDGET_PER_WORKER;
use crate::system::files::{Mapped, NewFile, Spares};
use crate::system::workers::Workers;

/// The largest size of a reusable decoding buffer. A larger code object gets memory of its own.
///
/// Even a small code object counts as a quarter of this size against the memory budget, so that only a few decoded
/// objects wait for their turn at once.
const MOST_SPARE: u64 = 20 << 20;

#[derive(Clone)]
pub struct ArchivedCode {
    pub archive: Arc<ArchiveFile>,
    pub entry: archive::IndexEntry,
    size: u64,
}

/// The code objects of one wrapper, by target.
pub type WrapperCode = BTreeMap<Target, ArchivedCode>;

impl ArchivedCode {
    pub fn new(archive: &Arc<ArchiveFile>, entry: &archive::IndexEntry) -> Result<Self> {
        Ok(Self {
            archive: archive.clone(),
            entry: entry.clone(),
            size: archive.size_of(entry).in_file(&archive.path)?,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn fetch(&self) -> Result<Vec<u8>> {
        self.archive.fetch(&self.entry).in_file(&self.archive.path)
    }

    fn fetch_to(&self, output: &mut [u8]) -> Result<()> {
        self.archive.fetch_to(&self.entry, output).in_file(&self.archive.path)
    }

    fn decode(&self, spares: &Spares) -> Result<MmapMut> {
        let mut memory = spares.take(self.size)?;
        self.fetch_to(&mut memory[..self.size as usize])?;
        Ok(memory)
    }

    /// Returns a value that is equal for two entries if they refer to the same record of the same archive.
    pub fn identity(&self) -> (usize, u32) {
        (Arc::as_ptr(&self.archive) as usize, self.entry.ordinal)
    }
}

/// A plan, and the code object that fills each of the plan's `Later` pieces, in order.
#[derive(Clone, Default)]
pub struct Assembly {
    pub plan: Plan,
    pub code: Vec<ArchivedCode>,
}

/// The part of the output file that one task writes.
enum OutputPiece<'a> {
    Code(&'a ArchivedCode),
    Input(Range<u64>),
    Bytes(&'a [u8]),
}

impl OutputPiece<'_> {
    fn size(&self) -> u64 {
        match self {
            Self::Code(code) => code.size,
            Self::Input(range) => range.end - range.start,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    fn bytes<'a>(&'a self, input: &'a [u8], decoded: &'a Option<MmapMut>) -> &'a [u8] {
        match self {
            Self::Code(code) => &decoded.as_ref().expect("code is decoded first")[..code.size as usize],
            Self::Input(range) => &input[range.start as usize..range.end as usize],
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl Assembly {
    pub fn append(&mut self, other: Assembly) {
        self.plan.append(&other.plan);
        self.code.extend(other.code);
    }

    /// Writes the file, with the workers decoding and writing pieces in parallel. `observe` is then called with the
    /// offset and the bytes of each piece, in file order.
    pub fn write(
        &self,
        input: &Mapped,
        file: &mut NewFile,
        workers: &Workers<'_>,
        mut observe: impl FnMut(u64, &[u8]),
    ) -> Result<()> {
        let spare_size = self.code.iter().map(ArchivedCode::size).max().unwrap_or(0).min(MOST_SPARE);
        let spares = Spares::new(spare_size);
        let mut position = 0;
        let tasks = self.parts().map(|part| {
            let size = part.size();
            position += size;
            Ok((
                if let OutputPiece::Code(_) = part { size.max(spare_size).max(MOST_SPARE / 4) } else { size },
                (position - size, part),
            ))
        });
        file.set_size(self.plan.size())?;
        workers.in_order(
            tasks,
            |(offset, part)| {
                let decoded = if let OutputPiece::Code(code) = part { Some(code.decode(&spares)?) } else { None };
                file.write_at(offset, part.bytes(input, &decoded))?;
                Ok((offset, part, decoded))
            },
            |(offset, part, decoded)| {
                observe(offset, part.bytes(input, &decoded));
                if let Some(memory) = decoded {
                    spares.give_back(memory, part.size());
                }
                if let OutputPiece::Input(range) = &part {
                    input.release(range.clone());
                }
                workers.step(part.size())
            },
        )
    }

    fn parts(&self) -> impl Iterator<Item = OutputPiece<'_>> {
        const STEP: u64 = 4 << 20;
        let mut code = self.code.iter();
        self.plan.pieces().iter().flat_map(move |piece| -> Box<dyn Iterator<Item = _>> {
            match piece {
                Piece::Later(_) => Box::new(code.next().map(OutputPiece::Code).into_iter()),
                Piece::Copy(range) => Box::new(
                    range.clone().step_by(STEP as usize).map(|at| OutputPiece::Input(at..range.end.min(at + STEP))),
                ),
                piece => Box::new(piece.chunks(&[]).map(OutputPiece::Bytes)),
            }
        })
    }

    /// Writes the planned bytes into `output`. The plan must not copy anything from an input file.
    fn run_into(&self, mut output: &mut [u8]) -> Result<()> {
        let mut code = self.code.iter();
        for piece in self.plan.pieces() {
            let mut place = output.split_off_mut(..piece.size() as usize).expect("the output has the plan's size");
            match piece {
                Piece::Later(_) => code.next().expect("each gap has its code").fetch_to(place)?,
                piece => piece.chunks(&[]).try_for_each(|chunk| place.write_all(chunk))?,
            }
        }
        Ok(())
    }
}

/// Compresses plain bundles, and returns the compressed bytes and the hash of each.
pub fn compress(bundles: &[(Assembly, Compressor)], workers: &Workers<'_>) -> Result<Vec<(Vec<u8>, Hash)>> {
    let largest = bundles.iter().map(|(plain, _)| plain.plan.size()).max().unwrap_or(0);
    let spares = Spares::new(largest.min(BUDGET_PER_WORKER));
    let mut results = Vec::new();
    workers.in_order(
        bundles.iter().map(|bundle| Ok((bundle.0.plan.size(), bundle))),
        |(plain, compressor)| {
            let size = plain.plan.size();
            let mut memory = spares.take(size)?;
            plain.run_into(&mut memory[..size as usize])?;
            let result = compressor.compress(&Piece::Copy(0..size).into(), &memory, &|_| workers.step(0))?;
            spares.give_back(memory, size);
            workers.step(size)?;
            Ok(result)
        },
        |result| {
            results.push(result);
            Ok(())
        },
    )?;
    Ok(results)
}
