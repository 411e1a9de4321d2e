//! The receipt is a JSON file that lists what `install` has put into a prefix (the directory that it installs into).

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::error::{InFile, Result, ensure};
use crate::base::relative_path::RelativePath;
use crate::base::{limits, open};
use crate::system::files;
use crate::system::files::{FileSnapshot, os};

/// The directory inside a prefix where `install` keeps all its bookkeeping.
pub const DIRECTORY: &str = ".kpack-install";
/// The journal exists only while an install is running, or after one was interrupted.
pub const JOURNAL: &str = ".kpack-install/journal.json";
pub const RECEIPT: &str = ".kpack-install/receipt.json";

pub fn has_journal(prefix: &Path) -> bool {
    fs::symlink_metadata(prefix.join(JOURNAL)).is_ok()
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    version: u32,
    /// The installed parts, by name.
    pub parts: BTreeMap<String, InstalledPart>,
    /// The directories that `install` created, and may therefore remove.
    pub directories: BTreeSet<String>,
}

/// One artifact, tarball or directory tree that has been installed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct InstalledPart {
    /// The name that the artifacts of one build have in common. For a directory tree, this is the tree's own name.
    pub component: String,
    /// Whether the part holds only device code.
    pub is_device: bool,
    pub source: String,
    pub sha256: Option<String>,
    /// The GPUs that the part was installed for.
    pub gpus: BTreeSet<String>,
    /// Set if the component was installed as fat binaries: the device code was put back into the binaries, and the
    /// archives were left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fat: Option<Fat>,
    pub files: BTreeMap<String, FileState>,
}

/// Whether installed fat binaries hold their device code in plain or in compressed bundles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fat {
    Plain,
    Compressed,
}

/// The type and content of what is at a path, as the receipt records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileState {
    File { blake3: String, size: u64, mode: u32 },
    Symlink(String),
    Directory,
    Special,
}

impl FileState {
    /// Reads the state of `path`. Returns `None` if nothing is there.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        Ok(Self::seen_at(path)?.map(|(state, _)| state))
    }

    /// Like [`Self::at`], but also returns a snapshot of the metadata. Comparing snapshots shows whether a file or
    /// symlink is still the same, far more cheaply than hashing it again.
    pub fn seen_at(path: &Path) -> Result<Option<(Self, FileSnapshot)>> {
        let Some(metadata) = files::metadata_at(path).in_file(path)? else { return Ok(None) };
        Ok(Some((Self::read(path, &metadata).in_file(path)?, FileSnapshot::of(&metadata))))
    }

    fn read(path: &Path, metadata: &fs::Metadata) -> std::io::Result<Self> {
        if metadata.is_dir() {
            Ok(Self::Directory)
        } else if metadata.is_symlink() {
            Ok(Self::Symlink(fs::read_link(path)?.to_string_lossy().into_owned()))
        } else if metadata.is_file() {
            let blake3 = blake3::Hasher::new().update_reader(open::regular_file(path)?)?.finalize().to_string();
            Ok(Self::File { blake3, size: metadata.len(), mode: os::mode(metadata) })
        } else {
            Ok(Self::Special)
        }
    }

    /// Returns the path that this symlink points to, given that the symlink is at `path`. Returns `None` if this is not
    /// a symlink.
    pub fn link_beside(&self, path: &str) -> Option<String> {
        let Self::Symlink(target) = self else { return None };
        Some(files::slashed(&Path::new(path).with_file_name(target.trim_start_matches("./"))))
    }

    pub fn size(&self) -> u64 {
        if let Self::File { size, .. } = self { *size } else { 0 }
    }

    pub fn describe(state: Option<&Self>) -> String {
        match state {
            None => "nothing".to_owned(),
            Some(Self::File { blake3, size, mode }) => {
                format!("a file of {size} bytes with mode {mode:o} and digest {blake3:.12}")
            }
            Some(Self::Symlink(target)) => format!("a symlink to {target}"),
            Some(Self::Directory) => "a directory".to_owned(),
            Some(Self::Special) => "a special file".to_owned(),
        }
    }
}

pub fn check_inside(path: &str) -> Result<()> {
    let is_inside = RelativePath::new(path).is_some_and(|path| *path != *"");
    ensure!(is_inside, Malformed, "'{path}' is not inside the prefix");
    Ok(())
}

impl Receipt {
    /// Reads the receipt of `prefix`. A prefix without a receipt has nothing installed, and gives an empty receipt.
    pub fn read(prefix: &Path) -> Result<Self> {
        let path = prefix.join(RECEIPT);
        if files::metadata_at(&path).in_file(&path)?.is_some() { Self::read_file(path) } else { Ok(Self::empty()) }
    }

    pub fn empty() -> Self {
        Self { version: 1, parts: BTreeMap::new(), directories: BTreeSet::new() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("strings and numbers always encode")
    }

    pub fn read_file(path: PathBuf) -> Result<Self> {
        let text = files::read_text_within(&path, limits::RECEIPT_BYTES)?;
        let receipt: Self = files::versioned_json(&text, "receipt", 1).in_file(&path)?;
        for file in receipt.files().into_keys() {
            check_inside(file).in_file(&path)?;
        }
        for directory in &receipt.directories {
            check_inside(directory).in_file(&path)?;
        }
        Ok(receipt)
    }

    /// Returns the files of all parts. Several parts may list the same path, and they then record the same state for
    /// it.
    pub fn files(&self) -> BTreeMap<&str, &FileState> {
        self.parts.values().flat_map(|part| &part.files).map(|(path, state)| (path.as_str(), state)).collect()
    }
}
