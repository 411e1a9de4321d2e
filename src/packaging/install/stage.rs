//! Brings one offer into the work directory, checked, and lists the files that it installs.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::http;
use super::receipt::{DIRECTORY, State};
use super::sources::{Offer, Shape};
use crate::base::digest::Hashing;
use crate::base::error::{InFile, Result, ensure, error};
use crate::containers::tarball;
use crate::gpu::Selection;
use crate::ops::job::Options;
use crate::packaging::artifact;
use crate::packaging::artifact::MANIFEST;
use crate::system::files;
use crate::system::files::{Destination, Kind, Output, Tree, slashed};
use crate::system::workers::Workers;

/// Its path in the prefix, what it is, and its path in the staged directory.
pub type Staged = (String, State, PathBuf);

/// Tells a failure of the stream from one of its content.
struct Watched<'a> {
    stream: Hashing<&'a mut dyn Read>,
    failure: Option<String>,
    workers: &'a Workers<'a>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer).inspect_err(|cause| self.failure = Some(cause.to_string()))?;

        self.workers.step(count as u64).map(|()| count).map_err(io::Error::other)
    }
}

/// A failure of the stream, which another attempt may not meet, is on the inside.
fn unpack(
    offer: &Offer,
    name: &str,
    stream: &mut dyn Read,
    directory: &Path,
    workers: &Workers<'_>,
) -> Result<Result<()>> {
    files::remove_tree(directory)?;
    let mut watched = Watched { stream: Hashing::new(stream), failure: None, workers };
    let unpacked = tarball::unpack(&mut watched, name, directory);
    // A wrong checksum explains any complaint about the content, and a full disk needs no more of it.
    if unpacked.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::Io) {
        return unpacked.map(Ok);
    }
    let _ = io::copy(&mut (&mut watched).take(offer.size.unwrap_or(crate::base::limits::TAR_BYTES)), &mut io::sink());
    workers.step(0)?;
    if let Some(cause) = watched.failure {
        return Ok(Err(error!(Io, "cut off after {} bytes: {cause}", watched.stream.size())));
    }
    let found = watched.stream.sum().hex();
    match &offer.sha256 {
        Some(expected) if *expected != found => {
            Err(error!(Damaged, "wrong checksum: expected {expected}, found {found}"))
        }
        _ => unpacked.map(Ok),
    }
}

pub fn stage(offer: &Offer, directory: &Path, selection: &Selection, workers: &Workers<'_>) -> Result<()> {
    let location = Path::new(&offer.location);
    let is_flat = offer.shape == Shape::Flat;
    let slim = |input: &Path, destination| {
        let options = Options {
            destination: Some(destination),
            selection: selection.clone(),
            force: true,
            may_be_plain: true,
            ..Options::default()
        };
        crate::ops::slim::slim(input, &options, workers).map(drop)
    };
    match &offer.tarball {
        Some(name) if http::is_url(&offer.location) => {
            http::get(&offer.location, |body| unpack(offer, name, body, directory, workers))?
        }
        Some(name) => unpack(offer, name, &mut File::open(location)?, directory, workers)??,
        None if is_flat && !selection.is_everything() => return slim(location, Destination::New(directory.to_owned())),
        None => {
            let tree = Tree::read(location)?;
            let output = Output::empty(&tree, &Destination::New(directory.to_owned()), false, false)?;
            workers.map(&tree.entries, |entry| output.copy_to(entry, &entry.path, workers))?;
            output.publish(workers)?;
        }
    }
    if has_manifest(directory) || selection.is_everything() { Ok(()) } else { slim(directory, Destination::InPlace) }
}

/// A tarball's name only suggests that it is an artifact. This decides.
fn has_manifest(directory: &Path) -> bool {
    directory.join(MANIFEST).is_file()
}

/// An artifact's prefixes are merged into one root.
pub fn list(offer: &Offer, directory: &Path, workers: &Workers<'_>) -> Result<Vec<Staged>> {
    let tree = Tree::read(directory)?;
    let is_flat = !has_manifest(directory);
    let roots = if is_flat {
        vec![PathBuf::new()]
    } else {
        artifact::read_manifest(directory)?.into_iter().map(|prefix| prefix.path).collect()
    };
    let staged = workers.map(&tree.entries, |entry| {
        if entry.kind == Kind::Directory {
            files::os::allow_removal(&tree.path_of(entry));
        }
        let path = roots
            .iter()
            .filter_map(|root| entry.path.strip_prefix(root).ok())
            .min_by_key(|path| path.as_os_str().len());
        let is_framing = entry.kind == Kind::Directory || (!is_flat && entry.path == *MANIFEST);
        ensure!(
            path.is_some() || is_framing || offer.tarball.is_none(),
            Malformed,
            "member '{}' is in no prefix of the manifest",
            entry.name()
        );
        let Some(path) = path.filter(|path| *path != "" && (is_flat || entry.path != *MANIFEST)) else {
            return Ok(None);
        };
        // A tree may itself have been installed by us.
        if path.starts_with(DIRECTORY) {
            return Ok(None);
        }
        ensure!(entry.path.to_str().is_some(), Refused, "the name '{}' is not UTF-8", entry.name());
        Ok(State::at(&tree.path_of(entry))?.map(|state| (slashed(path), state, entry.path.clone())))
    });
    Ok(staged.in_file(directory)?.into_iter().flatten().collect())
}
