//! A new output, built under a temporary name and renamed when whole.

use std::fs;
use std::path::{Path, PathBuf};

use super::{TEMPORARY_PREFIX, os};
use crate::base::error::{InFile, Result, error};

/// Dropping a `Staging` removes whatever has not been published.
pub struct Staging {
    /// The output's path as the user gave it.
    pub shown: PathBuf,
    target: PathBuf,
    /// Holds `new`, and on publishing whatever that replaces.
    scratch: PathBuf,
    arrival: Arrival,
    /// The input's path, with no symlink in it.
    input: PathBuf,
}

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
fn check_outside(path: &Path, input: &Path) -> Result<(PathBuf, PathBuf)> {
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

fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

/// Refuses to replace the input, and when merging to replace a directory with a file.
fn check_replaceable(path: &Path, input: &Path, arrival: Arrival) -> Result<()> {
    if input.starts_with(path) || (arrival == Arrival::Merging && is_directory(path)) {
        let refused = error!(Refused, "the output would replace this");
        return Err(refused.with_hint("name another output directory").in_file(path));
    }
    Ok(())
}

/// A dry run's view of an output directory that may hold other things.
pub struct Shared {
    target: PathBuf,
    input: PathBuf,
    arrival: Arrival,
}

impl Shared {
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

fn names_in(directory: &Path) -> std::io::Result<Vec<std::ffi::OsString>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}

fn working_directory() -> Option<PathBuf> {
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

/// A directory that walks skip, and that goes when it is dropped. `parent` is made if need be.
pub fn scratch_in(parent: &Path) -> Result<tempfile::TempDir> {
    let created =
        fs::create_dir_all(parent).and_then(|()| tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempdir_in(parent));
    // tempfile would name its own path, which means nothing to the user.
    created.map_err(|cause| error!(Io, "cannot create a directory in {}: {}", parent.display(), cause.kind()))
}

impl Staging {
    pub fn new(path: &Path, input: &Path, force: bool) -> Result<Self> {
        let target = check(path, input, force)?;
        let parent = target.parent().unwrap_or(&target);
        let create = |within: &Path| scratch_in(within).map(tempfile::TempDir::keep);
        let must_stay =
            target.is_dir() && (os::is_mount_point(&target) || working_directory().as_ref() == Some(&target));
        let beside = if must_stay { None } else { Some(create(parent)) };
        let fills_target = !matches!(beside, Some(Ok(_))) && target.is_dir();
        let scratch = beside.filter(|_| !fills_target).unwrap_or_else(|| create(&target));
        let scratch = scratch.map_err(|error| error.within("cannot create the output")).in_file(path)?;
        let arrival = if fills_target { Arrival::Filling } else { Arrival::Whole };
        Ok(Self { shown: path.to_owned(), target, scratch, arrival, input: PathBuf::new() })
    }

    /// Stages output for a directory that may hold other things, and that others may be writing to.
    pub fn inside(path: &Path, input: &Path, arrival: Arrival) -> Result<Self> {
        let (target, input) = check_outside(path, input)?;
        let scratch = scratch_in(&target).in_file(path)?.keep();
        Ok(Self { shown: path.to_owned(), target, scratch, arrival, input })
    }

    /// Adds the renames that bring `from` to `to`, and that take what is there aside first.
    fn plan(&self, from: PathBuf, to: PathBuf, descends: bool, renames: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
        if descends && is_directory(&from) && is_directory(&to) {
            let mut names = names_in(&from).in_file(&self.shown)?;
            // A build takes the generic artifact for the sign that all of a split is there.
            names.sort_by_key(|name| (name.as_encoded_bytes().ends_with(b"_generic"), name.clone()));
            return names.iter().try_for_each(|name| {
                self.plan(from.join(name), to.join(name), self.arrival == Arrival::Merging, renames)
            });
        }
        check_replaceable(&to, &self.input, self.arrival)?;
        if fs::symlink_metadata(&to).is_ok() {
            renames.push((to.clone(), self.scratch.join(format!("old{}", renames.len()))));
        }
        renames.push((from, to));
        Ok(())
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.arrival, Arrival::Among | Arrival::Merging)
    }

    /// Where the output is built. The caller makes it a directory or a file.
    pub fn root(&self) -> PathBuf {
        self.scratch.join("new")
    }

    /// Returns where the output now is.
    pub fn publish(self) -> Result<PathBuf> {
        let mut renames = Vec::new();
        if self.arrival == Arrival::Filling {
            let others = names_in(&self.target).in_file(&self.shown)?.into_iter().map(|name| self.target.join(name));
            renames.extend(
                others
                    .filter(|path| *path != self.scratch)
                    .zip((0..).map(|number| self.scratch.join(format!("was{number}")))),
            );
            for name in names_in(&self.root()).in_file(&self.shown)? {
                renames.push((self.root().join(&name), self.target.join(name)));
            }
        } else {
            self.plan(self.root(), self.target.clone(), self.arrival != Arrival::Whole, &mut renames)?;
        }
        for (done, (from, to)) in renames.iter().enumerate() {
            // Moving a directory changes its `..`, which a read-only one does not allow.
            let again = |cause: std::io::Error| {
                let is_read_only =
                    cause.kind() == std::io::ErrorKind::PermissionDenied && from.is_dir() && !from.is_symlink();
                if !is_read_only {
                    return Err(cause);
                }
                os::allow_removal(from);
                fs::rename(from, to)
            };
            if let Err(cause) = fs::rename(from, to).or_else(again) {
                let restored = renames[..done].iter().rev().all(|(from, to)| fs::rename(to, from).is_ok());
                let mut failure = crate::Error::from(cause).within("cannot publish the output").in_file(&self.shown);
                if !restored {
                    failure = failure.with_hint(format!("what it held before is in {}", self.scratch.display()));
                    std::mem::forget(self);
                }
                return Err(failure);
            }
        }
        Ok(self.target.clone())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = remove_tree(&self.scratch);
    }
}

/// Removes a tree, also if some of its directories are read-only, or if it is not there.
pub fn remove_tree(path: &Path) -> std::io::Result<()> {
    if fs::remove_dir_all(path).is_ok() || !path.exists() {
        return Ok(());
    }
    let entries = walkdir::WalkDir::new(path).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_dir()).for_each(|entry| os::allow_removal(entry.path()));
    fs::remove_dir_all(path)
}
