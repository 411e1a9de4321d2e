//! Lays a wheel out as a tree. Only members that may hold device code, and metadata, are expanded; the others are
//! files of the right size with nothing in them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use zip::ZipArchive;

use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{Error, InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::open;
use crate::base::relative_path::RelativePath;
use crate::formats::content;
use crate::system::workers::Workers;

pub type Zip = ZipArchive<BufReader<File>>;

pub struct Wheel {
    pub path: PathBuf,
    pub members: Vec<Member>,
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
    error!(Malformed, "the wheel is truncated or damaged: {cause}")
}

fn open_zip(path: &Path) -> Result<Zip> {
    ZipArchive::new(BufReader::with_capacity(64 << 10, open::regular_file(path)?)).map_err(unreadable)
}

impl Wheel {
    pub fn open(path: &Path) -> Result<Self> {
        let mut zip = open_zip(path).in_file(path)?;
        Ok(Self { path: path.to_owned(), members: list(&mut zip).in_file(path)?, idle: Mutex::new(vec![zip]) })
    }

    /// Lends a reader to this thread.
    pub fn with_zip<T>(&self, read: impl FnOnce(&mut Zip) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let spare = idle().pop();
        let mut zip = spare.map_or_else(|| open_zip(&self.path).in_file(&self.path), Ok)?;
        let value = read(&mut zip)?;
        idle().push(zip);
        Ok(value)
    }

    /// Lays the wheel out below `root`. With `digests`, every member is read to its end, and its digest is returned in the order of `members`.
    pub fn expand_into(&self, root: &Path, digests: bool, workers: &Workers<'_>) -> Result<Vec<Option<Sha256Sum>>> {
        workers.expect(self.members.iter().map(|member| member.size).sum());
        workers.map_largest_first(
            &self.members,
            |member| member.size,
            |member| {
                let expanded = self.with_zip(|zip| {
                    expand(zip.by_index(member.index).map_err(unreadable)?, member, root, digests, workers)
                });
                expanded.in_file(root.join(&member.name)).map_err(|error| error.inside_container(root, &self.path))
            },
        )
    }
}

/// Lays out the tree that installing all these wheels would give.
pub fn install_together(paths: &[PathBuf], root: &Path, workers: &Workers<'_>) -> Result<()> {
    let mut packages = HashSet::new();
    for path in paths {
        let wheel = Wheel::open(path)?;
        // A variant wheel is its host wheel again.
        let package = wheel.members.iter().find(|member| member.name.ends_with(".dist-info/WHEEL"));
        if packages.insert(package.map(|member| member.name.clone())) {
            wheel.expand_into(root, false, workers)?;
        }
    }
    Ok(())
}

fn list(zip: &mut Zip) -> Result<Vec<Member>> {
    /// Deflate expands no further.
    const EXPANSION: u64 = 1040;
    ensure!(zip.len() <= limits::WHEEL_MEMBERS, Malformed, "it has more than {} members", limits::WHEEL_MEMBERS);
    ensure!(!zip.has_overlapping_files().map_err(unreadable)?, Malformed, "its members overlap");
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index).map_err(unreadable)?;
        let name = member.name().map_err(unreadable)?.into_owned();
        let size = member.size();
        ensure!(
            RelativePath::from_canonical(name.strip_suffix('/').unwrap_or(&name)).is_some(),
            Malformed,
            "the member '{name}' would land outside the wheel"
        );
        ensure!(
            size / EXPANSION <= member.compressed_size() && size < 1 << 40,
            Malformed,
            "the member '{name}' has a false size"
        );
        members.push(Member { index, name, size });
    }
    let is_wheel = members.iter().any(|member| member.name.ends_with(".dist-info/WHEEL"));
    ensure!(is_wheel, Malformed, "a zip file, but not a wheel: it has no .dist-info/WHEEL");
    Ok(members)
}

fn expand(
    contents: impl Read,
    member: &Member,
    root: &Path,
    digests: bool,
    workers: &Workers<'_>,
) -> Result<Option<Sha256Sum>> {
    let path = root.join(&member.name);
    if member.name.ends_with('/') {
        fs::create_dir_all(path)?;
        return Ok(None);
    }
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    let mut file = File::create_new(&path).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => error!(Malformed, "another member, or another wheel, has this path too"),
        _ => cause.into(),
    })?;
    // One byte more than it claims, so that the reader reaches the end and checks the CRC.
    let mut contents = contents.take(member.size + 1);
    let mut start = Vec::new();
    contents.by_ref().take(32).read_to_end(&mut start).map_err(unreadable)?;
    let is_wanted = content::may_be_known(&start) || member.name.contains(".dist-info/");
    if !is_wanted {
        file.set_len(member.size)?;
        if !digests {
            workers.step(member.size)?;
            return Ok(None);
        }
    }
    let output: &mut dyn Write = if is_wanted { &mut file } else { &mut io::sink() };
    let mut contents = start.chain(contents);
    let (size, digest) = if digests {
        let mut hashing = Hashing::new(output);
        (copy(&mut contents, &mut hashing, workers)?, Some(hashing.sum()))
    } else {
        (copy(&mut contents, output, workers)?, None)
    };
    ensure!(size == member.size, Malformed, "it does not have the size that the wheel gives");
    Ok(digest)
}

/// Copies in steps that report progress, and returns the size.
pub fn copy(from: &mut dyn Read, to: &mut dyn Write, workers: &Workers<'_>) -> Result<u64> {
    let mut buffer = Vec::new();
    let mut total = 0;
    while from.take(256 << 10).read_to_end(&mut buffer)? > 0 {
        to.write_all(&buffer)?;
        total += buffer.len() as u64;
        workers.step(buffer.len() as u64)?;
        buffer.clear();
    }
    Ok(total)
}
