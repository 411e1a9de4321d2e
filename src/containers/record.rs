//! The `RECORD` files of the Python packages in a tree, which list each file with its digest and size.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::ops::Range;
use std::path::PathBuf;

use super::changes::{Change, Changes, Fingerprint};
use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::plan::{Piece, Plan};
use crate::ops::job::Summary;
use crate::system::files::{Entry, Kind, Mapped, Output, Phase, Tree};
use crate::system::workers::Workers;

pub struct Installed {
    /// The text of each `RECORD`, and its rows.
    records: HashMap<PathBuf, (Vec<u8>, Vec<Row>)>,
    listed: HashSet<String>,
}

pub struct Row {
    /// Without the line's end.
    range: Range<usize>,
    /// As it is written.
    path: String,
    /// From the root of the tree.
    pub name: String,
    /// It has a path, a digest and a size.
    is_whole: bool,
}

impl Installed {
    pub fn read(tree: &Tree) -> Result<Self> {
        let mut records = HashMap::new();
        for entry in tree.entries.iter().filter(|entry| entry.kind == Kind::File && entry.path.ends_with("RECORD")) {
            let name = entry.name();
            let Some(directory) = name.strip_suffix(".dist-info/RECORD") else { continue };
            let read = || {
                ensure!(
                    entry.size() <= limits::RECORD_BYTES,
                    Malformed,
                    "it is larger than {} bytes",
                    limits::RECORD_BYTES
                );
                let mut text = Vec::new();
                tree.open(entry)?.read_to_end(&mut text)?;
                rows(&text, directory.rsplit_once('/').map_or("", |(parent, _)| parent)).map(|rows| (text, rows))
            };
            records.insert(entry.path.clone(), read().in_file(tree.path_of(entry))?);
        }
        let listed = records.values().flat_map(|(_, rows)| rows).map(|row| row.name.clone()).collect();
        Ok(Self { records, listed })
    }

    pub fn is_record(&self, entry: &Entry) -> bool {
        self.records.contains_key(&entry.path)
    }

    pub fn lists(&self, entry: &Entry) -> bool {
        self.listed.contains(&entry.name())
    }

    /// In place, records are published before the files, so that a second run after a crash arrives at both.
    pub fn write(
        &self,
        tree: &Tree,
        changes: &Changes,
        output: &Output<'_>,
        workers: &Workers<'_>,
        summary: &mut Summary,
    ) -> Result<()> {
        for (entry, (old, rows)) in
            tree.entries.iter().filter_map(|entry| Some((entry, self.records.get(&entry.path)?)))
        {
            if let Some(row) = rows.iter().find(|row| !row.is_whole && !row.path.trim().is_empty()) {
                summary.warn(
                    entry,
                    format!("the row '{}' is not a path, a digest and a size with commas between them", row.path),
                );
            }
            let new = updated(old, rows, changes);
            summary.bytes_after += new.len() as u64;
            if new == *old {
                summary.other_files += 1;
                output.keep(entry, workers)?;
            } else {
                summary.records.push(entry.name());
                let mut file = output.create(&entry.path, Phase::Dependencies)?;
                file.write_bytes(&new)?;
                file.finish_like(&tree.open(entry)?, &entry.metadata)?;
            }
        }
        Ok(())
    }
}

/// `base` is the directory, from the root, that the paths start from.
pub fn rows(text: &[u8], base: &str) -> Result<Vec<Row>> {
    let is_break = |byte: &u8| matches!(byte, b'\r' | b'\n');
    ensure!(!text.contains(&0), Malformed, "it is not UTF-8 text, as a RECORD must be");
    let start = text.len() - text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).len();
    let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&text[start..]);
    let mut rows = Vec::new();
    let mut fields = csv::ByteRecord::new();
    let mut position = start;
    while reader.read_byte_record(&mut fields).map_err(|cause| error!(Malformed, "it is not a RECORD: {cause}"))? {
        let end = start + reader.position().byte() as usize;
        let first = position + text[position..end].iter().take_while(|byte| is_break(byte)).count();
        let range = first..end - text[first..end].iter().rev().take_while(|byte| is_break(byte)).count();
        let path = String::from_utf8_lossy(fields.get(0).unwrap_or_default()).into_owned();
        let mut parts = Vec::new();
        for part in base.split('/').chain(path.split(['/', '\\'])).filter(|part| !matches!(*part, "" | ".")) {
            if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
                parts.push(part);
            }
        }
        rows.push(Row { range, name: parts.join("/"), path, is_whole: fields.len() >= 3 });
        position = end;
    }
    Ok(rows)
}

/// Every byte but those of the changed rows stays.
pub fn updated(text: &[u8], rows: &[Row], changes: &Changes) -> Vec<u8> {
    let mut new = Vec::new();
    let mut position = 0;
    for row in rows {
        let Some(change) = changes.get(&row.name) else { continue };
        new.extend(&text[position..row.range.start]);
        position = row.range.end;
        match change {
            Change::Removed => {
                let line_end =
                    ["\r\n", "\n", "\r"].into_iter().find(|end| text[position..].starts_with(end.as_bytes()));
                position += line_end.map_or(0, str::len);
            }
            Change::Rewritten(fingerprint) => new.extend(row_text(&row.path, Some(fingerprint)).as_bytes()),
        }
    }
    new.extend(&text[position..]);
    new
}

/// A whole `RECORD` at `own_path` that lists these files, and itself without a digest.
pub fn new_text(own_path: &str, files: &[(String, Fingerprint)]) -> String {
    let mut rows: Vec<_> = files.iter().map(|(path, fingerprint)| (path.as_str(), Some(fingerprint))).collect();
    rows.push((own_path, None));
    rows.sort_by(|a, b| a.0.split('/').cmp(b.0.split('/')));
    rows.into_iter().map(|(path, fingerprint)| row_text(path, fingerprint) + "\n").collect()
}

/// One row, without the line's end.
fn row_text(path: &str, fingerprint: Option<&Fingerprint>) -> String {
    let (digest, size) = match fingerprint {
        Some(Fingerprint { size, sha256 }) => (format!("sha256={}", sha256.base64()), size.to_string()),
        None => Default::default(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([path, &digest, &size]).expect("memory takes any row");
    let line = writer.into_inner().expect("memory takes any row");
    String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
}

/// The digest of what a plan makes of `input`.
pub fn digest_of_plan(plan: &Plan, input: &Mapped) -> Result<Sha256Sum> {
    let mut hashing = Hashing::new(std::io::sink());
    for piece in plan.pieces() {
        match piece {
            Piece::Copy(range) => input.stream(range.clone(), |bytes| Ok(hashing.write_all(bytes)?))?,
            piece => piece.chunks(&[]).try_for_each(|bytes| hashing.write_all(bytes))?,
        }
    }
    Ok(hashing.sum())
}
