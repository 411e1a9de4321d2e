//! Files in which a package manager lists what it has installed. They must stay true when those files change.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::PathBuf;

use super::changes::Changes;
use super::record;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::system::files::{Entry, Kind, Tree};

pub trait Ledger: Sync {
    /// The files that it lists, by their paths from the root of the tree.
    fn files(&self) -> Vec<String>;

    /// The ledger's new text. `None` if the changes leave it as it is.
    fn updated(&self, changes: &Changes) -> Option<Vec<u8>>;

    /// What the user should know about a part of it that cannot be updated.
    fn complaint(&self) -> Option<String>;
}

/// All ledgers of a tree.
#[derive(Default)]
pub struct Ledgers {
    by_path: HashMap<PathBuf, Box<dyn Ledger>>,
    listed: HashSet<String>,
}

impl Ledgers {
    pub fn read(tree: &Tree) -> Result<Self> {
        let mut ledgers = Self::default();
        for entry in tree.entries.iter().filter(|entry| entry.kind == Kind::File) {
            if let Some(ledger) = open(tree, entry).map_err(|error| error.in_file(&tree.path_of(entry)))? {
                ledgers.listed.extend(ledger.files());
                ledgers.by_path.insert(entry.path.clone(), ledger);
            }
        }
        Ok(ledgers)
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

/// Ledgers are known by their paths.
fn open(tree: &Tree, entry: &Entry) -> Result<Option<Box<dyn Ledger>>> {
    if !entry.path.ends_with("RECORD") {
        return Ok(None);
    }
    let name = entry.name();
    let Some(package) = name.strip_suffix(".dist-info/RECORD") else { return Ok(None) };
    let site = package.rsplit_once('/').map_or("", |(parent, _)| parent);
    let text = read(tree, entry)?;
    let rows = record::rows(&text, site)?;
    Ok(Some(Box::new(Record { text, rows })))
}

fn read(tree: &Tree, entry: &Entry) -> Result<Vec<u8>> {
    ensure!(entry.size() <= limits::RECORD_BYTES, Malformed, "it is larger than {} bytes", limits::RECORD_BYTES);
    let mut text = Vec::new();
    tree.open(entry)?.read_to_end(&mut text)?;
    Ok(text)
}

/// A Python package's `RECORD`.
struct Record {
    text: Vec<u8>,
    rows: Vec<record::Row>,
}

impl Ledger for Record {
    fn files(&self) -> Vec<String> {
        self.rows.iter().map(|row| row.name.clone()).collect()
    }

    fn updated(&self, changes: &Changes) -> Option<Vec<u8>> {
        let new = record::updated(&self.text, &self.rows, changes);
        (new != self.text).then_some(new)
    }

    fn complaint(&self) -> Option<String> {
        self.rows.iter().find_map(record::Row::complaint)
    }
}
