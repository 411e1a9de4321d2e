//! Writes a wheel, or its unpacked form, with a new `RECORD`.

use std::fs::{self};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::write::DeflateEncoder;
use tempfile::SpooledTempFile;

use super::member::{Headers, ZipMember};
use super::read::Zipped;
use super::records::ZipTime;
use super::write::{Sum, Summed, ZipWriter};
use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{InFile, Result};
use crate::base::open;
use crate::containers::manifests::{Fingerprint, record};
use crate::system::files;
use crate::system::files::{Output, Phase};
use crate::system::stream::{copy, copy_all};
use crate::system::workers::Workers;

#[derive(Clone)]
pub enum ItemSource<'a> {
    /// A member of the input and its digest. It is copied still compressed.
    Member(&'a Zipped, &'a ZipMember, Sha256Sum),
    File(PathBuf),
    /// A symlink of a directory input. A wheel gets the file that it leads to.
    Link(&'a files::Entry, PathBuf),
    Text(String),
}

#[derive(Clone)]
pub struct WheelItem<'a> {
    pub name: String,
    pub source: ItemSource<'a>,
    pub mode: u32,
    pub time: ZipTime,
}

pub struct WheelDraft<'a> {
    /// The wheel's file name, without `.whl`.
    pub name: String,
    pub items: Vec<WheelItem<'a>>,
    /// The name, mode and time of the `RECORD`, whose text is made on writing.
    pub record: WheelItem<'a>,
}

/// A member's name, and what its `RECORD` says of it.
type RecordLine = (String, Fingerprint);

/// A compressed member of up to this size waits in memory until it is written.
const IN_MEMORY: usize = 1 << 20;

impl WheelItem<'_> {
    fn size(&self) -> u64 {
        match &self.source {
            ItemSource::Member(_, member, _) => member.size,
            ItemSource::File(path) | ItemSource::Link(_, path) => {
                fs::metadata(path).map_or(0, |metadata| metadata.len())
            }
            ItemSource::Text(text) => text.len() as u64,
        }
    }

    fn copy_to(&self, output: &mut dyn Write, workers: &Workers<'_>) -> Result<RecordLine> {
        let mut hashing = Hashing::new(output);
        let mut pass = |input: &mut dyn Read| copy(input, &mut hashing, workers);
        let size = match &self.source {
            ItemSource::Member(wheel, member, _) => pass(&mut member.content(&wheel.file()?)?),
            ItemSource::File(path) | ItemSource::Link(_, path) => pass(&mut open::regular_file(path).in_file(path)?),
            ItemSource::Text(text) => pass(&mut text.as_bytes()),
        }?;
        Ok((self.name.clone(), Fingerprint::with_sha256(size, hashing.sum())))
    }

    fn deflate(&self, scratch: &Path, workers: &Workers<'_>) -> Result<(Deflated, RecordLine)> {
        // Deflate cannot shrink an archive that is compressed already.
        let level = if self.name.ends_with(crate::formats::kpack::archive::EXTENSION) { 2 } else { 6 };
        let file = tempfile::spooled_tempfile_in(IN_MEMORY, scratch);
        let mut summed = Summed::new(DeflateEncoder::new(file, flate2::Compression::new(level)));
        let row = self.copy_to(&mut summed, workers).in_file(scratch)?;
        let (encoder, sum) = summed.finish();
        Ok((Deflated { file: encoder.finish().in_file(scratch)?, sum }, row))
    }

    fn add_to(&self, zip: &mut ZipWriter<'_>, Deflated { mut file, sum }: Deflated) -> Result<()> {
        zip.add(0, Headers::new(&self.name, self.mode, self.time), self.size(), |output| {
            file.rewind()?;
            copy_all(&mut file, output)?;
            Ok(sum)
        })
    }
}

struct Deflated {
    file: SpooledTempFile,
    sum: Sum,
}

impl<'a> WheelDraft<'a> {
    pub fn size(&self) -> u64 {
        self.items.iter().map(WheelItem::size).sum()
    }

    pub fn sort(&mut self) {
        self.items.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
    }

    fn record_with(&self, rows: Vec<RecordLine>) -> WheelItem<'a> {
        let text = record::new_text(&self.record.name, &rows);
        WheelItem { source: ItemSource::Text(text), ..self.record.clone() }
    }

    /// Members are compressed on all workers, each into a file of its own under `scratch`, and copied from there.
    /// Returns the size of the wheel.
    pub fn write_wheel(&self, output: &Output<'_>, scratch: &Path, workers: &Workers<'_>) -> Result<u64> {
        let file = output.create(Path::new(&format!("{}.whl", self.name)), Phase::Dependencies)?;
        let mut zip = ZipWriter::new(file, workers);
        let mut rows = Vec::new();
        let prepare = |item: &WheelItem<'_>| match item.source {
            ItemSource::Member(_, member, sha256) => {
                Ok((None, (item.name.clone(), Fingerprint::with_sha256(member.size, sha256))))
            }
            _ => item.deflate(scratch, workers).map(|(deflated, row)| (Some(deflated), row)),
        };
        let tasks = self.items.iter().map(|item| {
            Ok((if let ItemSource::Member(..) = item.source { 0 } else { item.size().min(IN_MEMORY as u64) }, item))
        });
        let consume = |(item, (deflated, row)): (&WheelItem<'_>, (Option<Deflated>, RecordLine))| {
            rows.push(row);
            match (&item.source, deflated) {
                (_, Some(deflated)) => item.add_to(&mut zip, deflated),
                (ItemSource::Member(wheel, member, _), None) => {
                    zip.copy(0, member, &wheel.file()?)?;
                    // Copying reports only the compressed bytes.
                    workers.step(member.size.saturating_sub(member.whole.end - member.whole.start))
                }
                _ => unreachable!("all else was compressed"),
            }
        };
        workers.in_order(tasks, |item| Ok((item, prepare(item)?)), consume)?;
        let record = self.record_with(rows);
        record.add_to(&mut zip, record.deflate(scratch, workers)?.0)?;
        let file = zip.finish()?;
        let size = file.size();
        file.finish()?;
        Ok(size)
    }

    pub fn write_directory(&self, output: &Output<'_>, workers: &Workers<'_>) -> Result<u64> {
        let write = |item: &WheelItem<'_>| {
            let path = Path::new(&self.name).join(&item.name);
            if let ItemSource::Link(entry, _) = item.source {
                output.copy_to(entry, &path, workers)?;
                return item.copy_to(&mut std::io::sink(), workers);
            }
            let mut file = output.create(&path, Phase::Dependencies)?;
            let row = item.copy_to(&mut file, workers).in_file(file.path())?;
            file.finish_with_mode(item.mode)?;
            Ok(row)
        };
        write(&self.record_with(workers.map(&self.items, write)?))?;
        Ok(self.size())
    }
}
