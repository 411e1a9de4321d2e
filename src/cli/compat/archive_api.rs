//! Reads and writes whole archives for `python/rocm_kpack/kpack.py`, so that the format has one implementation.
//!
//! The JSON here is private to that file and this one. Both come in one wheel.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::message_pack::Pairs;
use crate::formats::kpack::archive::{Compression, Frame, IndexEntry, Metadata, Notes};
use crate::rewrite::{ArchiveLabel, EntryName, NewArchive};
use crate::runtime::loader::ArchiveFile;
use crate::system::files::{Mapped, NoInput, Phase, read_text_within};
use crate::system::workers::Workers;

#[derive(Serialize)]
struct ReadArchive<'a> {
    group_name: &'a str,
    gfx_arch_family: &'a str,
    gfx_arches: &'a [String],
    toc: Pairs<Metadata>,
    /// The ordinal and the size of each code object that follows the JSON, in their order.
    code: Vec<(u32, u64)>,
}

/// Prints the index as one line of JSON, and then, if asked, all code objects.
pub fn read(path: &Path, with_code: bool, workers: &Workers<'_>) -> Result<()> {
    let archive = ArchiveFile::open(path)?;
    let wanted = archive.entries().iter().filter(|_| with_code);
    let records: BTreeMap<u32, &IndexEntry> = wanted.map(|entry| (entry.ordinal, entry)).collect();
    let sizes = records.iter().map(|(&ordinal, entry)| Ok((ordinal, archive.size_of(entry)?)));
    let index = ReadArchive {
        group_name: &archive.group,
        gfx_arch_family: &archive.family,
        gfx_arches: &archive.arches,
        toc: archive.toc().in_file(path)?,
        code: sizes.collect::<Result<_>>().in_file(path)?,
    };
    let line = serde_json::to_string(&index)
        .map_err(|cause| error!(Unsupported, "its metadata has no form in JSON: {cause}").in_file(path))?;
    let mut output = BufWriter::new(std::io::stdout().lock());
    writeln!(output, "{line}")?;
    workers.in_order(
        index.code.iter().map(|(ordinal, size)| Ok((*size, records[ordinal]))),
        |entry| archive.fetch(entry).in_file(path),
        |code| Ok(output.write_all(&code)?),
    )?;
    Ok(output.flush()?)
}

#[derive(Deserialize)]
struct ArchiveToWrite {
    group_name: String,
    gfx_arch_family: String,
    gfx_arches: Vec<String>,
    /// The level for zstd, or none to store the code as it is.
    level: Option<i32>,
    kernels: Vec<KernelToWrite>,
}

#[derive(Deserialize)]
struct KernelToWrite {
    key: String,
    arch: String,
    metadata: Option<Metadata>,
    /// Where its bytes are in the file of code.
    start: usize,
    end: usize,
}

pub fn write(description: &Path, code: &Path, path: &Path, workers: &Workers<'_>) -> Result<()> {
    // JSON takes several times the room that MessagePack does.
    let text = read_text_within(description, 4 * limits::INDEX_BYTES)?;
    let ArchiveToWrite { group_name: group, gfx_arch_family: family, gfx_arches: listed, level, kernels } =
        serde_json::from_str(&text).map_err(|cause| error!(InvalidArgument, "cannot store this archive: {cause}"))?;
    ensure!(!path.is_dir(), Refused, "{} is a directory", path.display());
    let code = Mapped::open(code).in_file(code)?;
    let compression = level.map_or(Compression::None, Compression::Zstd);

    let no_input = NoInput::new()?;
    let output = no_input.output(path, true)?;
    let label = ArchiveLabel { path: path.display().to_string(), group, family, listed };
    let mut archive = NewArchive::start(output.create(path, Phase::Dependencies)?, label, compression)?;
    let tasks = kernels.into_iter().map(|kernel| {
        let bytes = code.get(kernel.start..kernel.end);
        let bytes = bytes.ok_or_else(|| error!(InvalidArgument, "the code of {} is missing", kernel.key))?;
        Ok((bytes.len() as u64, (kernel, bytes)))
    });
    workers.in_order(
        tasks,
        |(kernel, bytes)| {
            let frame = Frame::encode(bytes, compression)?;
            code.release_bytes(bytes);
            Ok((kernel, frame))
        },
        |(KernelToWrite { key, arch, metadata, .. }, frame)| {
            archive.add(&frame, vec![EntryName { key: &key, arch, notes: Notes { alias_of: None, metadata } }])
        },
    )?;
    archive.end()?.0.finish()?;
    output.publish(workers)
}
