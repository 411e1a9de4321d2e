//! Where an output may go.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::error::{InFile, Result, error};

/// How the output enters its place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// By one rename.
    Whole,
    /// Into an empty directory that must stay: a mount point, or the working directory.
    Filling,
    /// Each of its top-level entries replaces that of the same name, and other things there stay.
    Among,
    /// Each of its files replaces that of the same path, and other things there stay.
    Merging,
}

/// The real places of the output and the input.
pub fn check_outside(path: &Path, input: &Path) -> Result<(PathBuf, PathBuf)> {
    let target = real_path(path)?;
    let input = fs::canonicalize(input).in_file(input)?;
    if target.starts_with(&input) {
        let inside = error!(Refused, "the output would be inside the input, or the input itself");
        return Err(inside.with_hint("name another place for the output").in_file(path));
    }
    Ok((target, input))
}

/// Checks that output may go to `path`, and returns its real place.
pub fn check(path: &Path, input: &Path, force: bool) -> Result<PathBuf> {
    let (target, input) = check_outside(path, input)?;
    let refuse = |why: &str, hint: &str| Err(error!(Refused, "{why}").with_hint(hint).in_file(path));
    if input.starts_with(&target) {
        return refuse("the output directory holds the input", "name a new or empty directory with -o");
    }
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
        return refuse("the output would replace a device, a pipe or a socket", "name a new file or directory with -o");
    }
    let is_free = super::is_free(&target);
    if !is_free && !force {
        return refuse(
            "the output already exists",
            "name a new or empty directory with -o, or replace it with --force",
        );
    }
    if !is_free && working_directory().is_some_and(|here| here.starts_with(&target)) {
        return refuse("the output holds the working directory, so it is not replaced", "name another place with -o");
    }
    Ok(target)
}

/// Fails unless we could make files in this directory, after making the directory itself if need be.
pub fn check_writable(directory: &Path) -> Result<()> {
    let real = real_path(directory)?;
    Ok(super::os::check_writable(real.ancestors().find(|path| path.is_dir()).unwrap_or(&real))?)
}

pub fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

/// Refuses to replace the input, and when merging to replace a directory with a file.
pub fn check_replaceable(path: &Path, input: &Path, arrival: Arrival) -> Result<()> {
    if input.starts_with(path) || (arrival == Arrival::Merging && is_directory(path)) {
        let refused = error!(Refused, "the output would replace this");
        return Err(refused.with_hint("name another output directory").in_file(path));
    }
    Ok(())
}

/// A dry run's view of an output directory that may hold other things.
pub struct SharedDirectory {
    pub target: PathBuf,
    input: PathBuf,
    arrival: Arrival,
}

impl SharedDirectory {
    pub fn new(path: &Path, input: &Path, arrival: Arrival) -> Result<Self> {
        let (target, input) = check_outside(path, input)?;
        Ok(Self { target, input, arrival })
    }

    /// Checks what the file at `path`, from the output's root, would replace.
    pub fn check(&self, path: &Path) -> Result<()> {
        let replaced =
            if self.arrival == Arrival::Merging { path } else { Path::new(path.iter().next().unwrap_or_default()) };
        check_replaceable(&self.target.join(replaced), &self.input, self.arrival)
    }
}

pub fn working_directory() -> Option<PathBuf> {
    fs::canonicalize(".").ok()
}

/// The path with its symlinks resolved, as far as it exists.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).in_file(path)?.components() {
        if part == std::path::Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            if let std::path::Component::Normal(_) = part {
                real = fs::canonicalize(&real).unwrap_or(real);
            }
        }
    }
    Ok(real)
}
