//! What is installed in a prefix.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::{InFile, Result, ensure};
use crate::base::relative_path::RelativePath;
use crate::system::files;
use crate::system::files::os;

/// Holds all our bookkeeping.
pub const DIRECTORY: &str = ".kpack-install";
pub const RECEIPT: &str = ".kpack-install/receipt.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    version: u32,
    /// By name.
    pub parts: BTreeMap<String, Part>,
    /// Those that we made, and so may remove.
    pub directories: BTreeSet<String>,
}

/// One artifact, tarball or tree.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// What the artifacts of one build have in common. For a tree, its name.
    pub component: String,
    /// It holds only device code.
    pub is_device: bool,
    pub source: String,
    pub sha256: Option<String>,
    /// Those that it was installed for.
    pub gpus: BTreeSet<String>,
    pub files: BTreeMap<String, State>,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    File { blake3: String, size: u64, mode: u32 },
    Symlink(String),
    Directory,
    Special,
}

impl State {
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let read = || {
            let metadata = fs::symlink_metadata(path)?;
            Ok::<_, std::io::Error>(match metadata.file_type() {
                kind if kind.is_dir() => Self::Directory,
                kind if kind.is_symlink() => Self::Symlink(fs::read_link(path)?.to_string_lossy().into_owned()),
                kind if kind.is_file() => {
                    let blake3 = blake3::Hasher::new().update_reader(fs::File::open(path)?)?.finalize().to_string();
                    Self::File { blake3, size: metadata.len(), mode: os::mode(&metadata) }
                }
                _ => Self::Special,
            })
        };
        match read() {
            Err(cause) if [NotFound, NotADirectory].contains(&cause.kind()) => Ok(None),
            state => state.map(Some).in_file(path),
        }
    }

    /// For a symlink at `path`, the path that its text gives.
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
    /// A prefix without one has nothing installed.
    pub fn read(prefix: &Path) -> Result<Self> {
        let path = prefix.join(RECEIPT);
        if !path.is_file() {
            return Ok(Self { version: 1, parts: BTreeMap::new(), directories: BTreeSet::new() });
        }
        let receipt: Self =
            files::versioned_json(&fs::read_to_string(&path).in_file(&path)?, "receipt").in_file(&path)?;
        receipt
            .files()
            .into_keys()
            .chain(receipt.directories.iter().map(String::as_str))
            .try_for_each(check_inside)
            .in_file(&path)?;
        Ok(receipt)
    }

    /// Parts may share a path, and then agree on it.
    pub fn files(&self) -> BTreeMap<&str, &State> {
        self.parts.values().flat_map(|part| &part.files).map(|(path, state)| (path.as_str(), state)).collect()
    }
}
