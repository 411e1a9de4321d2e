//! Reads code objects in parallel, from plain bundles, compressed bundles and archives alike.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::files::ScannedFile;
use crate::base::bytes;
use crate::base::error::{InFile, Result};
use crate::formats::bundle::Bundle;
use crate::formats::clang::Compressed;
use crate::formats::kpack::archive;
use crate::formats::{bundle, cuda};
use crate::runtime::loader::ArchiveFile;
use crate::system::budget::BUDGET_PER_WORKER;
use crate::system::files::{Mapped, Spares};
use crate::system::workers::Workers;

/// Where the bytes of a code object are.
#[derive(Clone)]
pub enum Location<'a> {
    /// `range` counts from the start of the file, or from the start of `compressed` once that is expanded.
    File {
        file: &'a ScannedFile<'a>,
        compressed: Option<&'a Compressed>,
        range: Range<u64>,
        coding: Option<&'a cuda::Coding>,
    },
    Archive(Arc<ArchiveFile>, archive::IndexEntry),
}

impl<'a> Location<'a> {
    pub fn in_bundle(file: &'a ScannedFile<'a>, bundle: &'a Bundle, entry: &'a bundle::BundleEntry) -> Self {
        let base = if bundle.compressed.is_some() { 0 } else { bundle.range.start };
        Self::File {
            file,
            compressed: bundle.compressed.as_ref(),
            range: base + entry.range.start..base + entry.range.end,
            coding: entry.coding.as_ref(),
        }
    }

    /// The code's size once decoded.
    pub fn size(&self) -> u64 {
        match self {
            Self::File { coding: Some(coding), .. } => coding.size,
            Self::File { range, .. } => range.end - range.start,
            Self::Archive(_, entry) => entry.size.unwrap_or(0).min(crate::base::limits::CODE_OBJECT_BYTES),
        }
    }

    /// Whether the code can be read where it lies.
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::File { compressed: None, coding: None, .. })
    }

    pub fn is_amd(&self) -> bool {
        !matches!(self, Self::File { coding: Some(_), .. })
    }

    /// Two locations in one file have the same identity if they name the same bytes.
    pub fn identity(&self) -> (u64, u64) {
        match self {
            Self::File { compressed, range, .. } => (compressed.map_or(0, |bundle| bundle.stream.start), range.start),
            Self::Archive(_, entry) => (0, entry.ordinal.into()),
        }
    }

    fn compressed(&self) -> Option<&'a Compressed> {
        if let Self::File { compressed, .. } = self { *compressed } else { None }
    }

    /// How many bytes must be in memory to read the code.
    fn memory_needed(&self) -> u64 {
        match self {
            Self::File { compressed: Some(_), range, .. } => range.end,
            Self::File { coding: Some(coding), .. } => coding.expanded_size(),
            _ => self.size(),
        }
    }
}

/// What the caller does with the code that it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeUse {
    /// The code is only examined, so a compressed bundle is expanded no further than its last wanted entry.
    Examined,
    /// The code is written elsewhere without its bundle's hash, so that hash is checked first.
    Written,
    /// Like `Written`, and each result holds as much memory as the code itself.
    Returned,
}

/// Calls `work` on each code object in the pool, and `consume` on this thread in the order of `items`. Neighbours
/// from one compressed bundle share one expansion of it.
pub fn read_each<T: Sync, R: Send>(
    items: &[(Location<'_>, T)],
    workers: &Workers<'_>,
    code_use: CodeUse,
    work: impl Fn(&[u8], &T) -> Result<R> + Sync,
    mut consume: impl FnMut(&T, R) -> Result<()>,
) -> Result<()> {
    let same_bundle = |a: &(Location<'_>, T), b: &(Location<'_>, T)| {
        a.0.compressed().zip(b.0.compressed()).is_some_and(|(a, b)| std::ptr::eq(a, b))
    };
    let largest = items.iter().filter_map(|(location, _)| Some(location.compressed()?.expanded_size)).max();
    let spares = Spares::new(largest.unwrap_or(0));
    // A worker that waits for a share of its bundle takes up another bundle meanwhile, which needs more memory. So
    // bundles are shared only if workers would be idle otherwise.
    let is_few = items.chunk_by(same_bundle).count() < 4 * workers.count();
    let checks_hash = code_use != CodeUse::Examined;
    let mut last: Option<(&ScannedFile<'_>, Arc<Mapped>)> = None;
    let tasks = items.chunk_by(same_bundle).map(|batch| {
        if let Location::File { file, .. } = batch[0].0
            && !last.as_ref().is_some_and(|(mapped, _)| std::ptr::eq(*mapped, file))
        {
            last = Some((file, Arc::new(file.map()?)));
        }
        let memory_needed = match batch[0].0.compressed() {
            Some(compressed) if checks_hash => compressed.expanded_size,
            _ => batch.iter().map(|(location, _)| location.memory_needed()).max().unwrap_or(0),
        };
        let kept: u64 =
            batch.iter().filter(|_| code_use == CodeUse::Returned).map(|(location, _)| location.size()).sum();
        Ok((memory_needed + kept, (batch, memory_needed, last.as_ref().map(|(_, data)| data.clone()))))
    });
    let run = |code: &[u8], item: &T| {
        let result = work(code, item)?;
        workers.step(code.len() as u64)?;
        Ok(result)
    };
    workers.in_order(
        tasks,
        |(batch, memory_needed, data)| match &batch[0] {
            (Location::Archive(archive, entry), item) => {
                let result = archive.fetch(entry).and_then(|code| run(&code, item));
                Ok((batch, vec![result.in_file(&archive.path)?]))
            }
            (Location::File { file, .. }, _) => {
                let data = data.expect("the file was mapped on admission");
                let is_shared = is_few || memory_needed > BUDGET_PER_WORKER;
                Ok((
                    batch,
                    read_from_file(&data, batch, memory_needed, checks_hash, is_shared, &spares, &run)
                        .in_file(file.path())?,
                ))
            }
        },
        |(batch, results)| batch.iter().zip(results).try_for_each(|((_, item), result)| consume(item, result)),
    )
}

fn read_from_file<T: Sync, R: Send>(
    data: &Mapped,
    batch: &[(Location<'_>, T)],
    memory_needed: u64,
    checks_hash: bool,
    is_shared: bool,
    spares: &Spares,
    run: &(impl Fn(&[u8], &T) -> Result<R> + Sync),
) -> Result<Vec<R>> {
    let mut expanded = None;
    if let Some(compressed) = batch[0].0.compressed() {
        let mut memory = spares.take(compressed.expanded_size)?;
        let room = &mut memory[..compressed.expanded_size as usize];
        if checks_hash {
            compressed.expand_and_check(data, room)?
        } else {
            compressed.expand(data, room, memory_needed)?
        }
        data.release(compressed.stream.clone());
        expanded = Some(memory);
    }
    let read = |(location, item): &(Location<'_>, T)| {
        let Location::File { range, coding, .. } = location else {
            unreachable!("an archive's entry is a batch of its own")
        };
        let source = expanded.as_deref().unwrap_or(data);
        let stored = bytes::slice(source, range.start, range.end - range.start, "a code object")?;
        let result = run(&coding.map_or(Ok(stored.into()), |coding| coding.decode(stored))?, item);
        if expanded.is_none() {
            data.release(range.clone());
        }
        result
    };
    let results = if is_shared { batch.par_iter().map(read).collect() } else { batch.iter().map(read).collect() };
    if let Some(memory) = expanded {
        spares.give_back(memory, memory_needed);
    }
    results
}
