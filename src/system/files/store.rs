//! Temporary files for the members of containers. They are numbered, so a member's own name, owner and mode never
//! reach the file system.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::map::Mapped;
use super::new_file::NewFile;
use super::scratch_directory::ScratchDirectory;
use crate::base::error::{Error, InFile, Result};

/// Its directory is made with the first file, and goes with all of them when it is dropped.
#[derive(Default)]
pub struct Store {
    directory: OnceLock<Result<ScratchDirectory>>,
    count: AtomicU64,
}

/// A finished file of a [`Store`].
#[derive(Clone, Debug)]
pub struct Stored {
    pub path: Arc<Path>,
    pub size: u64,
}

impl Store {
    pub fn directory(&self) -> Result<&Path> {
        let made = self.directory.get_or_init(|| ScratchDirectory::new(None));
        made.as_ref().map(|directory| directory.root.as_path()).map_err(Error::clone)
    }

    /// A number that this store has not given before.
    pub fn new_number(&self) -> u64 {
        self.count.fetch_add(1, Ordering::Relaxed)
    }

    pub fn new_path(&self) -> Result<PathBuf> {
        Ok(self.directory()?.join(self.new_number().to_string()))
    }

    /// Lets `write` fill a new file.
    pub fn add(&self, write: impl FnOnce(&mut NewFile) -> Result<()>) -> Result<Stored> {
        let path = self.new_path()?;
        let mut file =
            NewFile::new(Some(File::create_new(&path).in_file(&path)?), path.clone(), false, Default::default());
        write(&mut file).map_err(|error| {
            let hint = "free some space there, or name another directory with TMPDIR";
            if error.is_disk_full() { error.with_hint(hint) } else { error }
        })?;
        Ok(Stored { path: path.into(), size: file.size() })
    }
}

impl Stored {
    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), size: fs::metadata(path).in_file(path)?.len() })
    }

    pub fn open(&self) -> Result<File> {
        File::open(&self.path).in_file(&self.path)
    }

    pub fn map(&self) -> Result<Mapped> {
        Mapped::open(&self.path).in_file(&self.path)
    }

    pub fn remove(self) {
        // It goes with the store at the latest.
        let _ = fs::remove_file(&self.path);
    }
}

/// By content.
impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        let digest = |file: &Self| Some(blake3::Hasher::new().update_reader(file.open().ok()?).ok()?.finalize());
        self.path == other.path
            || (self.size == other.size && digest(self).is_some_and(|own| Some(own) == digest(other)))
    }
}
