//! Finds and reads the ledgers of a tree.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::PathBuf;

use super::changes::{Changes, added_beside};
use super::conda_meta::CondaMeta;
use super::ledger::Ledger;
use super::record;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::system::files::{Entry, Kind, Tree, read_text};

/// All ledgers of a tree.
#[derive(Default)]
pub struct Ledgers {
    by_path: HashMap<PathBuf, Box<dyn Ledger>>,
    listed: HashSet<String>,
}

impl Ledgers {
    pub fn read(tree: &Tree) -> Result<Self> {
        let mut ledgers = Self::default();
        for entry in tree.entries.iter().filter(|entry| Self::is_one(entry)) {
            let ledger = open(tree, entry).map_err(|error| error.in_file(&tree.path_of(entry)))?;
            ledgers.listed.extend(ledger.files());
            ledgers.by_path.insert(entry.path.clone(), ledger);
        }
        Ok(ledgers)
    }

    /// Ledgers are known by their paths.
    pub fn is_one(entry: &Entry) -> bool {
        let in_conda_meta = entry.path.parent().is_some_and(|parent| parent.ends_with("conda-meta"));
        Self::is_python_record(entry)
            || (entry.kind == Kind::File && in_conda_meta && entry.path.extension() == Some("json".as_ref()))
    }

    pub fn is_python_record(entry: &Entry) -> bool {
        entry.kind == Kind::File && entry.path.ends_with("RECORD") && record::is_in_dist_info(&entry.path)
    }

    /// The ledger that this entry is, if any.
    pub fn at(&self, entry: &Entry) -> Option<&dyn Ledger> {
        self.by_path.get(&entry.path).map(|ledger| &**ledger)
    }

    /// Whether some ledger wants this file's digest.
    pub fn lists(&self, entry: &Entry) -> bool {
        self.listed.contains(&entry.name())
    }
}

fn open(tree: &Tree, entry: &Entry) -> Result<Box<dyn Ledger>> {
    ensure!(entry.size() <= limits::RECORD_BYTES, Malformed, "it is larger than {} bytes", limits::RECORD_BYTES);
    let mut text = Vec::new();
    tree.open(entry)?.read_to_end(&mut text)?;
    // Both kinds lie one directory below the one that their paths start from.
    let name = entry.name();
    let base = name.rmatch_indices('/').nth(1).map_or("", |(at, _)| &name[..=at]).to_owned();
    if !Ledgers::is_python_record(entry) {
        return Ok(Box::new(CondaMeta::parse(text, base)?));
    }
    let rows = record::rows(&text, &base)?;
    let installer = tree.path_of(entry).with_file_name("INSTALLER");
    Ok(Box::new(Record { name, base, text, rows, installer }))
}

/// A Python package's `RECORD`.
struct Record {
    /// Its own path from the root of the tree.
    name: String,
    /// The start of the path of each file that is installed beside the package.
    base: String,
    text: Vec<u8>,
    rows: Vec<record::Row>,
    /// The file that names the program which installed the package.
    installer: PathBuf,
}

impl Ledger for Record {
    fn files(&self) -> Vec<String> {
        self.rows.iter().map(|row| row.name.clone()).collect()
    }

    fn updated(&self, changes: &Changes) -> Option<Vec<u8>> {
        let mut new = record::updated(&self.text, &self.rows, changes);
        for (name, fingerprint) in added_beside(changes, &self.name) {
            if !self.rows.iter().any(|row| row.name == name) {
                record::append(&mut new, &name[self.base.len()..], fingerprint);
            }
        }
        (new != self.text).then_some(new)
    }

    fn complaint(&self) -> Option<String> {
        self.rows.iter().find_map(record::Row::complaint)
    }

    fn cache_command(&self) -> Option<&'static str> {
        read_text(&self.installer).is_ok_and(|name| name.trim().starts_with("uv")).then_some("uv cache clean")
    }
}
