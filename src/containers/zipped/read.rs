//! Opens a zip file, and lends readers of it to threads.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use zip::ZipArchive;

use crate::base::error::{Error, InFile, Result, ensure, error};
use crate::base::relative_path::RelativePath;
use crate::base::{limits, open};

pub type Zip = ZipArchive<BufReader<File>>;

pub struct Zipped {
    /// Its name for messages.
    pub path: PathBuf,
    /// Where it is on this machine.
    pub location: PathBuf,
    pub members: Vec<Member>,
    pub is_wheel: bool,
    /// Readers that no thread is using.
    idle: Mutex<Vec<Zip>>,
}

#[derive(Clone)]
pub struct Member {
    pub index: usize,
    pub name: String,
    pub size: u64,
}

pub fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(Malformed, "the zip file is truncated or damaged: {cause}")
}

fn open_zip(path: &Path) -> Result<Zip> {
    ZipArchive::new(BufReader::with_capacity(64 << 10, open::regular_file(path)?)).map_err(unreadable)
}

impl Zipped {
    pub fn open(location: &Path, path: &Path) -> Result<Self> {
        let mut zip = open_zip(location).in_file(path)?;
        let members = list(&mut zip).in_file(path)?;
        let is_wheel = members.iter().any(|member| member.name.ends_with(".dist-info/WHEEL"));
        let zipped =
            Self { path: path.into(), location: location.into(), members, is_wheel, idle: Mutex::new(vec![zip]) };
        if path.extension() == Some("whl".as_ref()) {
            zipped.check_is_wheel()?;
        }
        Ok(zipped)
    }

    pub fn check_is_wheel(&self) -> Result<()> {
        let check = || {
            ensure!(self.is_wheel, Malformed, "a zip file, but not a wheel: it has no .dist-info/WHEEL");
            for Member { name, .. } in &self.members {
                let is_inside = RelativePath::from_canonical(name.strip_suffix('/').unwrap_or(name)).is_some();
                ensure!(is_inside, Malformed, "the member '{name}' would land outside the wheel");
            }
            Ok(())
        };
        check().in_file(&self.path)
    }

    /// Lends a reader to this thread.
    pub fn with_zip<T>(&self, read: impl FnOnce(&mut Zip) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut zip = spare.map_or_else(|| open_zip(&self.location).in_file(&self.path), Ok)?;
        let value = read(&mut zip)?;
        idle().push(zip);
        Ok(value)
    }

    /// Closes the file until it is read again. A tree may hold thousands of these.
    pub fn close(&self) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

fn list(zip: &mut Zip) -> Result<Vec<Member>> {
    /// Deflate expands no further.
    const EXPANSION: u64 = 1040;
    ensure!(zip.len() <= limits::ZIP_MEMBERS, Malformed, "it has more than {} members", limits::ZIP_MEMBERS);
    ensure!(!zip.has_overlapping_files().map_err(unreadable)?, Malformed, "its members overlap");
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index).map_err(unreadable)?;
        let name = member.name().map_err(unreadable)?.into_owned();
        let size = member.size();
        ensure!(!member.encrypted(), Unsupported, "the member '{name}' is encrypted");
        ensure!(
            size / EXPANSION <= member.compressed_size() && size < 1 << 40,
            Malformed,
            "the member '{name}' has a false size"
        );
        members.push(Member { index, name, size });
    }
    Ok(members)
}
