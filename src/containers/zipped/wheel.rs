//! Writes a wheel, or its unpacked form, with a new `RECORD`.

use std::fs::{self};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipArchive, ZipWriter};

use super::read::{Member, Zipped, unreadable};
use super::write::{Steady, end_zip, start_zip, zip_failed};
use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{InFile, Result};
use crate::base::open;
use crate::containers::ledgers::{Fingerprint, record};
use crate::system::files;
use crate::system::files::{Output, Phase};
use crate::system::stream::copy;
use crate::system::workers::Workers;

#[derive(Clone)]
pub enum Source<'a> {
    /// A member of the input and its digest. It is copied still compressed.
    Member(&'a Zipped, &'a Member, Sha256Sum),
    File(PathBuf),
    /// A symlink of a directory input. A wheel gets the file that it leads to.
    Link(&'a files::Entry, PathBuf),
    Text(String),
}

#[derive(Clone)]
pub struct Item<'a> {
    pub name: String,
    pub source: Source<'a>,
    pub mode: u32,
    pub time: DateTime,
}

pub struct Draft<'a> {
    /// The wheel's file name, without `.whl`.
    pub name: String,
    pub items: Vec<Item<'a>>,
    /// The name, mode and time of the `RECORD`, whose text is made on writing.
    pub record: Item<'a>,
}

/// A member's name, and what its `RECORD` says of it.
type Row = (String, Fingerprint);

/// Zip has local times from 1980; this gives UTC.
pub fn zip_time(time: SystemTime) -> DateTime {
    let convert = || {
        let utc = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::try_from(time).ok()?);
        let [month, day, hour, minute, second] =
            [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(|part| part as u8);
        DateTime::from_date_and_time(utc.year() as u16, month, day, hour, minute, second).ok()
    };
    convert().unwrap_or_default()
}

impl Item<'_> {
    fn size(&self) -> u64 {
        match &self.source {
            Source::Member(_, member, _) => member.size,
            Source::File(path) | Source::Link(_, path) => fs::metadata(path).map_or(0, |metadata| metadata.len()),
            Source::Text(text) => text.len() as u64,
        }
    }

    fn copy_to(&self, output: &mut dyn Write, workers: &Workers<'_>) -> Result<Row> {
        let mut hashing = Hashing::new(output);
        let mut pass = |input: &mut dyn Read| copy(input, &mut hashing, workers);
        let size = match &self.source {
            Source::Member(wheel, member, _) => {
                wheel.with_zip(|zip| pass(&mut zip.by_index(member.index).map_err(unreadable)?))
            }
            Source::File(path) | Source::Link(_, path) => pass(&mut open::regular_file(path).in_file(path)?),
            Source::Text(text) => pass(&mut text.as_bytes()),
        }?;
        Ok((self.name.clone(), Fingerprint::with_sha256(size, hashing.sum())))
    }

    fn deflate_into<W: Write + Seek>(&self, zip: &mut ZipWriter<W>, workers: &Workers<'_>) -> Result<Row> {
        // Deflate may make a member a little larger, and cannot shrink an archive that is compressed already.
        let level = if self.name.ends_with(crate::formats::kpack::archive::EXTENSION) { Some(2) } else { None };
        let options =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated).compression_level(level);
        let options = options.system(zip::System::Unix).unix_permissions(self.mode).last_modified_time(self.time);
        zip.start_file(&self.name, options.large_file(self.size() > 0xf000_0000)).map_err(zip_failed)?;
        self.copy_to(zip, workers)
    }
}

impl<'a> Draft<'a> {
    pub fn size(&self) -> u64 {
        self.items.iter().map(Item::size).sum()
    }

    pub fn sort(&mut self) {
        self.items.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
    }

    fn record_with(&self, rows: Vec<Row>) -> Item<'a> {
        let text = record::new_text(&self.record.name, &rows);
        Item { source: Source::Text(text), ..self.record.clone() }
    }

    /// Members are compressed on all workers, each into a zip file of its own under `scratch`, and copied from there.
    /// Returns the size of the wheel.
    pub fn write_wheel(&self, output: &Output<'_>, scratch: &Path, workers: &Workers<'_>) -> Result<u64> {
        const IN_MEMORY: usize = 1 << 20;
        let (mut zip, shown) = start_zip(output.create(Path::new(&format!("{}.whl", self.name)), Phase::Dependencies)?);
        let mut rows = Vec::new();
        let prepare = |item: &Item<'_>| -> Result<_> {
            match item.source {
                Source::Member(_, member, sha256) => {
                    Ok((None, (item.name.clone(), Fingerprint::with_sha256(member.size, sha256))))
                }
                _ => {
                    let mut part = Steady::start(tempfile::spooled_tempfile_in(IN_MEMORY, scratch));
                    let row = item.deflate_into(&mut part, workers)?;
                    Ok((Some(Steady::finish(part)?), row))
                }
            }
        };
        let tasks = self.items.iter().map(|item| {
            Ok((if let Source::Member(..) = item.source { 0 } else { item.size().min(IN_MEMORY as u64) }, item))
        });
        let consume = |(item, (part, row)): (&Item<'_>, (Option<tempfile::SpooledTempFile>, Row))| {
            rows.push(row);
            match (&item.source, part) {
                (_, Some(part)) => ZipArchive::new(part)
                    .and_then(|mut part| zip.raw_copy_file(part.by_index_raw(0)?))
                    .map_err(zip_failed),
                (Source::Member(wheel, member, _), None) => {
                    wheel.with_zip(|input| {
                        zip.raw_copy_file(input.by_index_raw(member.index).map_err(unreadable)?).map_err(zip_failed)
                    })?;
                    workers.step(member.size)
                }
                _ => unreachable!("all else was compressed"),
            }
        };
        workers.in_order(tasks, |item| Ok((item, prepare(item).in_file(scratch)?)), consume).in_file(&shown)?;
        self.record_with(rows).deflate_into(&mut zip, workers).in_file(&shown)?;
        let file = end_zip(zip).in_file(&shown)?;
        let size = file.size();
        file.finish()?;
        Ok(size)
    }

    pub fn write_directory(&self, output: &Output<'_>, workers: &Workers<'_>) -> Result<u64> {
        let write = |item: &Item<'_>| {
            let path = Path::new(&self.name).join(&item.name);
            if let Source::Link(entry, _) = item.source {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_follow_the_calendar() {
        let time = |seconds| zip_time(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds));
        assert_eq!(time(1_709_210_096), DateTime::from_date_and_time(2024, 2, 29, 12, 34, 56).unwrap());
        assert_eq!(time(0), DateTime::default());
    }
}
