//! Brings one offer into the work directory, checked, and lists the files that it installs.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::http;
use super::sources::{Offer, OfferKind};
use crate::base::digest::Hashing;
use crate::base::error::{ErrorKind, InFile, Result, ensure, error};
use crate::base::{limits, open};
use crate::containers::artifact::{MANIFEST, read_manifest};
use crate::containers::receipt::{DIRECTORY, FileState};
use crate::containers::tarball;
use crate::gpu::Selection;
use crate::job::{Guard, Options};
use crate::system::files::{self, Destination, Entry, EntryKind, Output, Tree, slashed};
use crate::system::workers::Workers;

/// A file, symlink or directory that waits in an offer's staged directory.
#[derive(Clone)]
pub struct StagedFile {
    /// Where the file goes, relative to the prefix.
    pub path: String,
    pub state: FileState,
    /// Where the file is, relative to the staged directory.
    pub staged_path: PathBuf,
}

/// Hashes a tarball as it is read, and reports progress. It remembers a failure to read, so that a broken connection
/// can be told from bad content.
struct SourceReader<'a> {
    stream: Hashing<&'a mut dyn Read>,
    failure: Option<String>,
    workers: &'a Workers<'a>,
}

impl Read for SourceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.clone()));
        }
        let count = match self.stream.read(buffer) {
            Ok(count) => count,
            Err(cause) => {
                return Err(io::Error::other(self.failure.insert(cause.to_string()).clone()));
            }
        };
        self.workers.step(count as u64).map_err(io::Error::other)?;
        Ok(count)
    }
}

/// The inner error is a failure of the stream, which another attempt may not meet. The outer error is final.
fn unpack(offer: &Offer, stream: &mut dyn Read, directory: &Path, workers: &Workers<'_>) -> Result<Result<()>> {
    files::remove_tree(directory)?;
    let mut reader = SourceReader { stream: Hashing::new(stream), failure: None, workers };
    let content_error = match tarball::unpack(&mut reader, directory, workers) {
        Ok(()) => None,
        // A failure to write, as on a full disk, needs no more of the stream to explain it.
        Err(error) if error.kind() == ErrorKind::Io => return Err(error),
        Err(error) => Some(error),
    };
    // A broken stream or a wrong checksum explains any complaint about the content, so read to the end first.
    let mut rest = reader.by_ref().take(offer.size.unwrap_or(limits::TAR_BYTES));
    let _ = io::copy(&mut rest, &mut io::sink());
    workers.step(0)?;
    if let Some(cause) = reader.failure {
        return Ok(Err(error!(Io, "cut off after {} bytes: {cause}", reader.stream.size())));
    }
    if let Some(expected) = &offer.sha256 {
        let found = reader.stream.sum().hex();
        ensure!(*expected == found, Damaged, "wrong checksum: expected {expected}, found {found}");
    }
    match content_error {
        Some(error) => Err(error),
        None => Ok(Ok(())),
    }
}

/// Fills `directory` with the offer's files. Unless the offer is an artifact, only the selected GPUs' code is kept.
pub fn stage(offer: &Offer, directory: &Path, selection: &Selection, workers: &Workers<'_>) -> Result<()> {
    let location = Path::new(&offer.location);
    match &offer.tarball {
        Some(_) if http::is_url(&offer.location) => {
            http::get(&offer.location, workers.progress(), |body| unpack(offer, body, directory, workers))?
        }
        Some(_) => {
            let tree = Tree::read(location)?;
            let unpacked = unpack(offer, &mut open::regular_file(location)?, directory, workers);
            tree.check_unchanged(workers)?;
            unpacked??;
        }
        None if offer.shape == OfferKind::Flat && !selection.is_everything() => {
            return slim(location, Destination::New(directory.to_owned()), selection, workers);
        }
        None => copy_tree(location, directory, workers)?,
    }
    if !has_manifest(directory) && !selection.is_everything() {
        slim(directory, Destination::InPlace, selection, workers)?;
    }
    Ok(())
}

fn slim(input: &Path, destination: Destination, selection: &Selection, workers: &Workers<'_>) -> Result<()> {
    let options = Options {
        destination: Some(destination),
        selection: selection.clone(),
        force: true,
        // The staged files are copies, and the install checks its GPUs.
        allow: vec![Guard::NoCode, Guard::UnknownGpu],
        is_step: true,
        ..Options::default()
    };
    crate::commands::slim::slim(input, &options, workers)?;
    Ok(())
}

fn copy_tree(input: &Path, directory: &Path, workers: &Workers<'_>) -> Result<()> {
    let tree = Tree::read(input)?;
    let output = Output::empty(&tree, &Destination::New(directory.to_owned()), false, false)?;
    workers.map(&tree.entries, |entry| output.copy_to(entry, &entry.path, workers))?;
    output.publish(workers)
}

/// A tarball's name only suggests that it is an artifact. The manifest decides.
fn has_manifest(directory: &Path) -> bool {
    directory.join(MANIFEST).is_file()
}

/// The files that a staged offer installs. An artifact's prefixes are merged into one root.
pub fn list(offer: &Offer, directory: &Path, workers: &Workers<'_>) -> Result<Vec<StagedFile>> {
    files::os::allow_removal(directory);
    let tree = Tree::read(directory)?;
    let is_artifact = has_manifest(directory);
    let roots = if is_artifact {
        read_manifest(directory)?.into_iter().map(|prefix| prefix.path).collect()
    } else {
        vec![PathBuf::new()]
    };
    let staged = workers.map(&tree.entries, |entry| {
        if entry.kind == EntryKind::Directory {
            files::os::allow_removal(&tree.path_of(entry));
        }
        if is_artifact && entry.path == *MANIFEST {
            return Ok(None);
        }
        staged_file(offer, &tree, entry, &roots)
    });
    Ok(staged.in_file(directory)?.into_iter().flatten().collect())
}

/// Returns `None` for an entry that is not installed. If roots are nested, the innermost has the entry.
fn staged_file(offer: &Offer, tree: &Tree, entry: &Entry, roots: &[PathBuf]) -> Result<Option<StagedFile>> {
    let paths = roots.iter().filter_map(|root| entry.path.strip_prefix(root).ok());
    let Some(path) = paths.min_by_key(|path| path.as_os_str().len()) else {
        let may_be_outside = entry.kind == EntryKind::Directory || offer.tarball.is_none();
        ensure!(may_be_outside, Malformed, "member '{}' is in no prefix of the manifest", entry.name());
        return Ok(None);
    };
    // A tree may itself have been installed by us, and its bookkeeping stays behind.
    if path == "" || path.starts_with(DIRECTORY) {
        return Ok(None);
    }
    ensure!(entry.path.to_str().is_some(), Refused, "the name '{}' is not UTF-8", entry.name());
    let Some(state) = FileState::at(&tree.path_of(entry))? else { return Ok(None) };
    Ok(Some(StagedFile { path: slashed(path), state, staged_path: entry.path.clone() }))
}
