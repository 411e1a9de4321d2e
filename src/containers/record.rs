//! The `RECORD` files of the Python packages in a tree, which list each file with its digest and size.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;

use base64::Engine;
use sha2::{Digest, Sha256};

use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::plan::{Piece, Plan};
use crate::ops::job::Summary;
use crate::system::files::{Entry, Kind, Mapped, Output, Tree, Turn};
use crate::system::workers::Workers;

pub enum Change {
    Removed,
    /// A row may lack a digest.
    Rewritten {
        size: u64,
        digest: Option<String>,
    },
}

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
        changes: &HashMap<String, Change>,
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
                let mut file = output.create(&entry.path, Turn::First)?;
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
pub fn updated(text: &[u8], rows: &[Row], changes: &HashMap<String, Change>) -> Vec<u8> {
    let mut new = Vec::new();
    let mut position = 0;
    for (row, change) in rows.iter().filter_map(|row| Some((row, changes.get(&row.name)?))) {
        new.extend(&text[position..row.range.start]);
        position = row.range.end;
        match change {
            Change::Removed => {
                position += [&b"\r\n"[..], b"\n", b"\r"]
                    .iter()
                    .find(|end| text[position..].starts_with(end))
                    .map_or(0, |end| end.len())
            }
            Change::Rewritten { size, digest } => {
                let mut writer = csv::Writer::from_writer(Vec::new());
                let fields = [&*row.path, digest.as_deref().unwrap_or_default(), &size.to_string()];
                writer.write_record(fields).expect("memory takes any row");
                new.extend(writer.into_inner().expect("memory takes any row").trim_ascii_end());
            }
        }
    }
    new.extend(&text[position..]);
    new
}

/// The digest, as a `RECORD` spells it, of what a plan makes of `input`.
pub fn digest_of_plan(plan: &Plan, input: &Mapped) -> Result<String> {
    let mut hasher = Sha256::new();
    for piece in plan.pieces() {
        match piece {
            Piece::Copy(range) => input.stream(range.clone(), |bytes| {
                hasher.update(bytes);
                Ok(())
            })?,
            piece => piece.chunks(&[]).for_each(|bytes| hasher.update(bytes)),
        }
    }
    Ok(spell(hasher))
}

pub fn spell(hasher: Sha256) -> String {
    format!("sha256={}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(hasher.finalize()))
}
