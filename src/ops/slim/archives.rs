//! In a packed tree, other GPUs' archives go, and those for several GPUs lose the others' entries.

use std::collections::hash_map::{self, HashMap};
use std::io::BufWriter;

use super::{Outcome, Slimmer};
use crate::base::error::{InFile, Result};
use crate::formats::amdgpu::debug;
use crate::formats::content::{Content, Packed};
use crate::formats::kpack::archive::{Compression, Frame, Writer};
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::formats::kpack::{archive, marker};
use crate::gpu::Target;
use crate::ops::job::{ArchiveSummary, Summary};
use crate::system::files::{Entry, NewFile, Phase};

fn stays(slimmer: &Slimmer<'_>, entry: &archive::IndexEntry) -> bool {
    Target::parse(&entry.arch).is_none_or(|target| !slimmer.options.selection.drops(&target))
}

pub fn slim(slimmer: &Slimmer<'_>, file: &Entry) -> Result<Outcome> {
    let path = slimmer.tree.path_of(file);
    let archive = slimmer.loader.open(&path)?;
    let kept: Vec<_> = archive.entries().iter().filter(|entry| stays(slimmer, entry)).collect();
    // Libraries that open an archive themselves keep it elsewhere, and may expect it whole.
    let is_for_markers =
        path.parent().is_some_and(|parent| parent.ends_with(ARCHIVE_DIRECTORY)) || !slimmer.tree.is_directory();
    let has_debug =
        |entry: &&archive::IndexEntry| archive.fetch(entry).is_ok_and(|code| debug::stripped(&code).is_some());
    let strips = is_for_markers && slimmer.options.strips_debug() && kept.iter().any(has_debug);
    if (kept.len() == archive.entries().len() && !strips) || !is_for_markers {
        return slimmer.output.keep(file, slimmer.workers).map(|()| Outcome::Kept);
    }
    if kept.is_empty() {
        slimmer.output.remove(&file.path);
        return slimmer.workers.step(file.size()).map(|()| Outcome::Removed);
    }

    let new = slimmer.output.create(&file.path, Phase::Binaries)?;
    let shown = new.path().to_owned();
    let mut writer = Writer::new(BufWriter::new(new), archive.compression()).in_file(&shown)?;
    let mut records = HashMap::new();
    let mut summary = ArchiveSummary { path: file.name(), ..ArchiveSummary::default() };
    let mut debug_removed = 0;
    let compression = if archive.compression() == Compression::None {
        Compression::None
    } else {
        Compression::Zstd(slimmer.options.level())
    };
    let mut frame = |entry| -> Result<_> {
        if !strips {
            return archive.frame(entry);
        }
        let code = archive.fetch(entry)?;
        let stripped = debug::without(&code);
        debug_removed += (code.len() - stripped.len()) as u64;
        Frame::encode(&stripped, compression)
    };
    for entry in kept {
        let record = match records.entry(entry.ordinal) {
            hash_map::Entry::Occupied(record) => *record.get(),
            hash_map::Entry::Vacant(vacant) => {
                summary.code_objects += 1;
                *vacant.insert(writer.write(&frame(entry).in_file(&path)?).in_file(&shown)?)
            }
        };
        writer
            .name(record, &entry.key, &entry.arch, archive::Notes { alias_of: entry.alias_of.clone(), origin: None })
            .in_file(&path)?;
        let name = marker::split_key(&entry.key).0;
        archive.facts(name).into_iter().for_each(|facts| writer.describe(name, facts));
        slimmer.workers.step(0)?;
    }
    let (new, size) = writer.finish(&archive.group, &archive.family).in_file(&shown)?;
    NewFile::unbuffered(new)?.finish_like(&slimmer.tree.open(file)?, &file.metadata)?;
    slimmer.workers.step(file.size())?;
    Ok(Outcome::Archive { archive: ArchiveSummary { size, ..summary }, debug_removed })
}

pub fn count_dropped(slimmer: &Slimmer<'_>, file: &Entry, content: &Content, summary: &mut Summary) -> Result<()> {
    if let Content::Archive = content {
        let archive = slimmer.loader.open(&slimmer.tree.path_of(file))?;
        let mut seen = std::collections::HashSet::new();
        for entry in archive.entries().iter().filter(|entry| !stays(slimmer, entry) && entry.alias_of.is_none()) {
            if seen.insert(entry.ordinal) {
                summary.dropped_code(
                    entry.arch.clone(),
                    entry.size.unwrap_or(0).min(crate::base::limits::CODE_OBJECT_BYTES),
                );
            }
        }
    }
    Ok(())
}

pub fn loses_all_code(slimmer: &Slimmer<'_>, binary: &Entry, packed: &Packed) -> Result<bool> {
    let prefix = format!("{}#", packed.marker.kernel_name);
    let mut has_code = false;
    for path in slimmer.loader.present(&packed.marker, &slimmer.tree.path_of(binary)) {
        for entry in slimmer.loader.open(&path)?.entries_from(&prefix) {
            if stays(slimmer, entry) {
                return Ok(false);
            }
            has_code = true;
        }
    }
    Ok(has_code)
}
