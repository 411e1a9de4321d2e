//! Compresses code objects on all workers and streams them into their archives.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use super::File;
use super::units::Filing;
use crate::base::error::{InFile, Result};
use crate::formats::amdgpu::debug;
use crate::formats::kpack::archive::{Compression, Frame, Notes, Writer};
use crate::gpu::Target;
use crate::ops::job::{ArchiveSummary, Options, Summary};
use crate::ops::scan;
use crate::ops::scan::Location;
use crate::system::files::{NewFile, Output, Phase, Tree};
use crate::system::workers::Workers;

/// An archive to be written.
#[derive(Clone)]
pub struct Place {
    /// From the root of the output.
    pub path: String,
    pub group: String,
    pub family: String,
    /// Targets that it lists even without code for them.
    pub listed: Vec<String>,
}

struct Open {
    writer: Writer<BufWriter<NewFile>>,
    shown: PathBuf,
    place: Place,
    summary: ArchiveSummary,
}

struct Archives<'a> {
    place: &'a dyn Fn(&Target) -> Place,
    compression: Compression,
    output: &'a Output<'a>,
    open: BTreeMap<String, Open>,
}

/// The writing half of `pack`, `split` and `split-wheel`.
pub struct Packer<'a> {
    pub tree: &'a Tree,
    pub options: &'a Options,
    pub output: &'a Output<'a>,
    pub workers: &'a Workers<'a>,
    /// Where each target's code goes.
    pub place: &'a dyn Fn(&Target) -> Place,
    /// An archive that is written even if none goes there.
    pub required: Option<Place>,
}

impl Packer<'_> {
    /// Writes the archives, while `write` sees to each file and returns the bytes that it adds beside that.
    pub fn write(
        self,
        filings: &[(Location<'_>, Filing)],
        files: &[&File<'_>],
        write: impl Fn(&File<'_>) -> Result<u64> + Sync,
        summary: &mut Summary,
    ) -> Result<()> {
        let Self { tree, options, output, workers, place, required } = self;
        let size = |file: &&File<'_>| file.entry.size();
        workers.expect(summary.bytes_after + filings.iter().map(|(location, _)| location.size()).sum::<u64>());
        let compression = options.compression;
        let encode = |code: &[u8], _: &Filing| {
            let kept = if options.strips_debug() { debug::without(code) } else { code.into() };
            Ok((Frame::encode(&kept, compression)?, (code.len() - kept.len()) as u64))
        };
        let write_archives = |workers: &Workers<'_>| {
            let mut archives = Archives { place, compression, output, open: BTreeMap::new() };
            required.map(|place| archives.at(place).map(drop)).transpose()?;
            scan::read_each(
                tree,
                filings,
                workers,
                compression == Compression::None,
                encode,
                |filing, (frame, removed)| {
                    summary.stripped(removed);
                    archives.add(filing, &frame)
                },
            )?;
            archives.open.into_values().map(Open::finish).collect::<Result<Vec<_>>>()
        };
        let (added, archives) =
            workers.beside(|workers| workers.map_largest_first(files, size, |file| write(file)), write_archives)?;
        summary.bytes_after += added.into_iter().chain(archives.iter().map(|archive| archive.size)).sum::<u64>();
        summary.archives = archives;
        Ok(())
    }
}

impl Archives<'_> {
    fn at(&mut self, place: Place) -> Result<&mut Open> {
        Ok(match self.open.entry(place.path.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacant) => {
                let file = self.output.create(Path::new(&place.path), Phase::Dependencies)?;
                let shown = file.path().to_owned();
                let mut writer =
                    Writer::new(BufWriter::with_capacity(64 << 10, file), self.compression).in_file(&shown)?;
                writer.listed.clone_from(&place.listed);
                let summary = ArchiveSummary { path: place.path.clone(), ..ArchiveSummary::default() };
                vacant.insert(Open { writer, shown, place, summary })
            }
        })
    }

    /// An alias shares the record if it is in the same archive, and repeats it otherwise.
    fn add(&mut self, filing: &Filing, frame: &Frame) -> Result<()> {
        let mut written = BTreeMap::new();
        for target in std::iter::once(&filing.target).chain(&filing.aliases) {
            let open = self.at((self.place)(target))?;
            let record = match written.entry(open.summary.path.clone()) {
                Entry::Occupied(record) => *record.get(),
                Entry::Vacant(vacant) => *vacant.insert(open.writer.write(frame).in_file(&open.shown)?),
            };
            let alias_of = (*target != filing.target).then(|| filing.target.to_string());
            for key in &filing.unit.keys {
                open.writer
                    .name(
                        record,
                        key,
                        &target.to_string(),
                        Notes { alias_of: alias_of.clone(), origin: filing.origin.clone() },
                    )
                    .in_file(&open.shown)?;
            }
            if let Some(facts) = &filing.unit.facts {
                open.writer.describe(&filing.unit.kernel_name, facts);
            }
            *if alias_of.is_some() { &mut open.summary.aliases } else { &mut open.summary.code_objects } += 1;
        }
        Ok(())
    }
}

impl Open {
    fn finish(self) -> Result<ArchiveSummary> {
        let (file, size) = self.writer.finish(&self.place.group, &self.place.family).in_file(&self.shown)?;
        NewFile::unbuffered(file)?.finish()?;
        Ok(ArchiveSummary { size, ..self.summary })
    }
}
