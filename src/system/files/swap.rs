//! The renames that publish something. Each replaces or removes only what was seen, unchanged, and overwrites nothing
//! that has appeared.
//!
//! No system can rename on a condition. So the old thing is first moved to a name of ours, in one exchange where the
//! system has that, and is looked at again there. If it is not what was seen, it is moved back.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::os::{self, Rename};
use super::seen::{FileSnapshot, metadata_at};
use super::temporary;
use crate::base::error::{Error, InFile, Result, error};

/// Overlay file systems copy a file to rename it. Above this size, that costs more than the second look is worth.
const MOST_COPIED: u64 = 1 << 20;

pub fn changed(path: &Path) -> Error {
    let hint = "it stays as it is; run the command again when nothing else is writing there";
    error!(Refused, "something else has changed it while kpack was working").with_hint(hint).in_file(path)
}

pub fn appeared(path: &Path) -> Error {
    let hint = "it stays as it is; move it away, or run the command again";
    error!(Refused, "something else has created it while kpack was working").with_hint(hint).in_file(path)
}

/// Fails unless the path is as it was seen. `None` means that nothing was there.
pub fn check(path: &Path, seen: Option<&FileSnapshot>) -> Result<()> {
    match seen {
        Some(seen) if !seen.is_at(path).in_file(path)? => Err(changed(path)),
        None if metadata_at(path).in_file(path)?.is_some() => Err(appeared(path)),
        _ => Ok(()),
    }
}

/// A bare file name has an empty parent, which cannot be opened.
pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Moves `new` to where nothing is.
pub fn put(new: &Path, path: &Path) -> Result<()> {
    let moved = match os::rename(new, path, Rename::NoReplace) {
        Err(cause) if cause.kind() == io::ErrorKind::Unsupported => {
            check(path, None)?;
            os::rename(new, path, Rename::Plain)
        }
        moved => moved,
    };
    match moved {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Err(appeared(path)),
        moved => moved.in_file(path),
    }
}

/// Moves what was seen at `path` to `aside`, a free name of ours.
pub fn take_away(path: &Path, seen: &FileSnapshot, aside: &Path) -> Result<()> {
    check(path, Some(seen))?;
    os::rename(path, aside, Rename::Plain).in_file(path)?;
    look_again(path, seen, aside, || put(aside, path).is_ok())
}

/// Puts `new` in the place of what was seen at `path`. Returns where that is now: at `new`, or else at `aside`, a free
/// name of ours.
pub fn replace(new: &Path, path: &Path, seen: &FileSnapshot, aside: &Path) -> Result<PathBuf> {
    match exchange(new, path, seen) {
        Ok(true) => return Ok(new.to_owned()),
        Ok(false) => {}
        // An overlay file system cannot move a directory of a lower layer, but an empty one can be made again.
        Err(_) if seen.is_empty_directory() && os::is_on_overlay(path) && fs::remove_dir(path).is_ok() => {
            fs::create_dir(aside).in_file(path).and_then(|()| put(new, path))?;
            return Ok(aside.to_owned());
        }
        Err(failure) => return Err(failure),
    }
    // With a second name for the old file, one rename does, and the path is never empty.
    if !seen.is_directory() && !new.is_dir() && fs::hard_link(path, aside).is_ok() {
        let replaced = check(path, Some(&seen.moved())).and_then(|()| fs::rename(new, path).in_file(path));
        replaced.inspect_err(|_| drop(fs::remove_file(aside)))?;
    } else {
        take_away(path, &seen.moved(), aside)?;
        if let Err(failure) = put(new, path) {
            return Err(if put(aside, path).is_ok() { failure } else { rescue(aside, path, failure) });
        }
    }
    Ok(aside.to_owned())
}

/// Like [`replace`], for a file that is not needed afterwards.
pub fn overwrite(new: &Path, path: &Path, seen: &FileSnapshot) -> Result<()> {
    if !is_costly_to_move(path, seen) && exchange(new, path, seen)? {
        return fs::remove_file(new).in_file(path);
    }
    check(path, Some(seen))?;
    fs::rename(new, path).in_file(path)
}

/// Removes the file that was seen at `path`. It needs no free space.
pub fn delete(path: &Path, seen: &FileSnapshot) -> Result<()> {
    check(path, Some(seen))?;
    let aside = &temporary::path_in(directory_of(path));
    if is_costly_to_move(path, seen) || fs::rename(path, aside).is_err() {
        return fs::remove_file(path).in_file(path);
    }
    look_again(path, seen, aside, || put(aside, path).is_ok())?;
    fs::remove_file(aside).in_file(path)
}

fn is_costly_to_move(path: &Path, seen: &FileSnapshot) -> bool {
    seen.size() > MOST_COPIED && os::is_on_overlay(directory_of(path))
}

/// Returns false if the system cannot exchange there.
fn exchange(new: &Path, path: &Path, seen: &FileSnapshot) -> Result<bool> {
    check(path, Some(seen))?;
    match os::rename(new, path, Rename::Exchange) {
        Err(cause) if cause.kind() == io::ErrorKind::Unsupported => return Ok(false),
        Err(cause)
            if cause.kind() == io::ErrorKind::NotFound && metadata_at(path).is_ok_and(|found| found.is_none()) =>
        {
            return Err(changed(path));
        }
        Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => {
            let hint = "a directory from an earlier layer of an image cannot be moved; remove it first";
            return Err(Error::from(cause).with_hint(hint).in_file(path));
        }
        exchanged => exchanged.in_file(path)?,
    }
    look_again(path, seen, new, || os::rename(new, path, Rename::Exchange).is_ok())?;
    Ok(true)
}

/// What was at `path` is now at `moved`. If that is not what was seen, `move_back` must undo the move.
fn look_again(path: &Path, seen: &FileSnapshot, moved: &Path, move_back: impl FnOnce() -> bool) -> Result<()> {
    if seen.moved().is_at(moved).unwrap_or(false) {
        return Ok(());
    }
    Err(if move_back() { changed(path) } else { rescue(moved, path, changed(path)) })
}

/// Gives something of the user's, which cannot go back to `path`, a name that no clean-up touches.
fn rescue(moved: &Path, path: &Path, failure: Error) -> Error {
    let saved = path.with_added_extension(format!("kpack-saved-{}", std::process::id()));
    let place = if put(moved, &saved).is_ok() { &saved } else { moved };
    failure.with_hint(format!("what was there is now {}", place.display()))
}
