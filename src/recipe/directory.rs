//! Build directories. Each has a stamp of all that went into it, and only one with a stamp is ever emptied.

use std::fs;
use std::path::{Path, PathBuf};

use super::shell::{Shell, text};
use crate::base::error::{InFile, Result, error};
use crate::system::files;
use crate::system::lock::Lock;

const STAMP: &str = "kpack-stamp.json";

/// Takes the lock that is held for a whole build, since targets share the checkouts and the staged tree.
pub fn lock(root: &Path, shell: &Shell<'_>) -> Result<Lock> {
    if !root.exists() {
        fs::create_dir_all(root).in_file(root)?;
        fs::write(root.join(".gitignore"), "*\n").in_file(root)?;
    }
    Lock::on_file(&root.join("kpack.lock"), &format!("another build in {}", root.display()), shell.progress)
}

pub struct BuildDirectory {
    pub path: PathBuf,
    pub stamp: String,
}

impl BuildDirectory {
    pub fn new(path: PathBuf, inputs: serde_json::Value) -> Self {
        Self { path, stamp: format!("{:#}\n", serde_json::json!({ "version": 1, "inputs": inputs })) }
    }

    pub fn has_stamp(&self) -> bool {
        self.path.join(STAMP).symlink_metadata().is_ok()
    }

    pub fn is_current(&self) -> bool {
        files::read_text(&self.path.join(STAMP)).is_ok_and(|stamp| stamp == self.stamp)
    }

    fn content(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_name() != STAMP).map(|entry| entry.path()).collect()
    }

    pub fn check_is_ours(&self) -> Result<()> {
        if self.has_stamp() || self.content().is_empty() {
            return Ok(());
        }
        let error = error!(Refused, "it holds files but no {STAMP}, so it is not kpack's to empty");
        Err(error.with_hint("move it away, or name another --build-dir").in_file(&self.path))
    }

    /// Makes the directory ready, and says whether an earlier build's files are still in it.
    pub fn enter(&self, afresh: bool) -> Result<bool> {
        self.check_is_ours()?;
        if self.is_current() && !afresh {
            return Ok(!self.content().is_empty());
        }
        // The old stamp goes last, so that a directory that is half emptied is still known for ours.
        let stamp = self.path.join(STAMP);
        let mut old = self.content();
        if self.has_stamp() {
            old.push(stamp.clone());
        }
        for path in &old {
            fs::remove_file(path).or_else(|_| files::remove_tree(path)).in_file(path)?;
        }
        fs::create_dir_all(&self.path).in_file(&stamp)?;
        fs::write(&stamp, &self.stamp).in_file(&stamp)?;
        Ok(false)
    }
}

/// What a stamp records of a program. The path is not enough, since an upgrade keeps it.
pub fn identity(program: &str) -> serde_json::Value {
    let real = fs::canonicalize(program).ok();
    let file = real.as_ref().and_then(|path| path.metadata().ok()).filter(|metadata| metadata.is_file());
    serde_json::json!([program, real.map(text), file.map(|file| (file.len(), file.modified().ok()))])
}
