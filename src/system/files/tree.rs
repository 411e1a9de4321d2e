//! The input of a command: a directory with all that is below it, one file as a tree of one, or the members of a container.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::member::{Body, Member};
use super::seen::{FileSnapshot, metadata_at};
use super::{Mapped, os, swap, temporary};
use crate::base::bytes::ReadAt;
use crate::base::error::{InFile, Result, error};
use crate::base::open;
use crate::base::relative_path::slashed;
use crate::system::workers::Workers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Directory,
    Symlink,
    /// A pipe, a socket or a device.
    Special,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The path from the tree's root.
    pub path: PathBuf,
    pub kind: EntryKind,
    /// A member has none of its own, and this is its tree's.
    pub metadata: Metadata,
    pub member: Option<Box<Member>>,
}

impl Entry {
    fn new(path: PathBuf, metadata: Metadata) -> Self {
        let kind = match metadata.file_type() {
            kind if kind.is_file() => EntryKind::File,
            kind if kind.is_dir() => EntryKind::Directory,
            kind if kind.is_symlink() => EntryKind::Symlink,
            _ => EntryKind::Special,
        };
        Self { path, kind, metadata, member: None }
    }

    /// The path with `/` between its parts, on any system.
    pub fn name(&self) -> String {
        slashed(&self.path)
    }

    /// What the file has in common with its other names, if it is hard-linked.
    pub fn inode(&self) -> Option<os::Inode> {
        match &self.member {
            Some(member) => member.inode,
            None => os::linked_identity(&self.metadata),
        }
    }

    /// Only regular files count towards the size of a tree.
    pub fn size(&self) -> u64 {
        match &self.member {
            Some(member) => member.size,
            None if self.kind == EntryKind::File => self.metadata.len(),
            None => 0,
        }
    }

    pub fn body(&self) -> Option<&Body> {
        self.member.as_ref().map(|member| &member.body)
    }

    /// Whether it is a regular file that can be opened. Of most members, only the size is known.
    pub fn has_content(&self) -> bool {
        self.kind == EntryKind::File && matches!(self.body(), None | Some(Body::Stored(_)))
    }
}

#[derive(Clone)]
pub struct Tree {
    /// The path as the user gave it.
    pub path: PathBuf,
    /// What entries are relative to.
    pub root: PathBuf,
    pub metadata: Metadata,
    /// Sorted by path, so parents come before their children.
    pub entries: Vec<Entry>,
    /// Temporary files of a run that was killed.
    pub leftovers: Vec<PathBuf>,
    /// The directories that we may not look into, from the root. Their entries are missing.
    pub unreadable: Vec<PathBuf>,
    /// Starts the name of each entry in a summary, if the command has several inputs or containers.
    pub prefix: String,
    /// The entries are a container's files and symlinks. `root` is then `/`, and means nothing on this machine.
    pub holds_members: bool,
}

impl Tree {
    /// Follows `path` itself if it is a symlink, and no symlink below it.
    pub fn read(path: &Path) -> Result<Self> {
        let tree = Self::read_allowed(path)?;
        match tree.unreadable.first() {
            Some(directory) => {
                Err(error!(Io, "kpack has no permission to read this directory").in_file(&path.join(directory)))
            }
            None => Ok(tree),
        }
    }

    /// Like [`Self::read`], for work that makes sense without the directories that we may not read.
    pub fn read_allowed(path: &Path) -> Result<Self> {
        Self::read_entering(path, |_| true)
    }

    /// Like [`Self::read_allowed`], without what lies in the directories that `enters` turns down.
    pub fn read_entering(path: &Path, mut enters: impl FnMut(&Entry) -> bool) -> Result<Self> {
        let metadata = fs::metadata(path).in_file(path)?;
        let mut tree = Self::without_entries(path, metadata);
        if tree.metadata.is_file() {
            tree.root.pop();
            let name = path.file_name().unwrap_or_default().into();
            tree.entries.push(Entry::new(name, tree.metadata.clone()));
            return Ok(tree);
        }
        if !tree.metadata.is_dir() {
            let special = error!(InvalidArgument, "not a regular file or a directory");
            return Err(special.with_hint("inspect, extract, slim and verify read a pipe as -").in_file(path));
        }
        // The entries that are still to come, the next one last.
        let mut waiting = tree.list(Path::new("")).in_file(path)?;
        while let Some(entry) = waiting.pop() {
            if entry.kind == EntryKind::Directory && enters(&entry) {
                match tree.list(&entry.path) {
                    Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                        tree.unreadable.push(entry.path.clone());
                    }
                    listed => waiting.extend(listed.in_file(tree.path_of(&entry))?),
                }
            }
            tree.entries.push(entry);
        }
        Ok(tree)
    }

    /// The tree of those of these paths below `root` at which something is.
    pub fn of_paths(root: &Path, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let mut tree = Self::without_entries(root, fs::metadata(root).in_file(root)?);
        for path in BTreeSet::from_iter(paths) {
            let place = root.join(&path);
            tree.entries.extend(metadata_at(&place).in_file(&place)?.map(|metadata| Entry::new(path, metadata)));
        }
        Ok(tree)
    }

    /// The tree of these members, which are in order, of the container at `path`. `metadata` is that of any directory.
    pub fn of_members(path: &Path, metadata: Metadata, entries: Vec<Entry>) -> Self {
        Self { root: "/".into(), entries, holds_members: true, ..Self::without_entries(path, metadata) }
    }

    fn without_entries(path: &Path, metadata: Metadata) -> Self {
        Self {
            path: path.into(),
            root: path.into(),
            metadata,
            entries: Vec::new(),
            leftovers: Vec::new(),
            unreadable: Vec::new(),
            prefix: String::new(),
            holds_members: false,
        }
    }

    /// The entries of one directory, in reverse order.
    fn list(&mut self, directory: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for found in fs::read_dir(self.root.join(directory))? {
            let found = found?;
            let name = found.file_name();
            if temporary::is_ours(&name) {
                self.leftovers.push(found.path());
            } else if !(cfg!(windows) && name == super::LOCK_NAME) {
                // What Windows lists with a name may be out of date.
                match if cfg!(windows) { fs::symlink_metadata(found.path()) } else { found.metadata() } {
                    // It has gone since the listing.
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                    metadata => entries.push(Entry::new(directory.join(name), metadata?)),
                }
            }
        }
        // They differ only in their last part, so bytes give the order of paths.
        entries.sort_by(|a, b| b.path.as_os_str().cmp(a.path.as_os_str()));
        Ok(entries)
    }

    /// A copy of the tree with only some of its entries.
    pub fn subset(&self, keeps: impl Fn(&Entry) -> bool) -> Self {
        let entries = self.entries.iter().filter(|entry| keeps(entry)).cloned().collect();
        Self { unreadable: self.unreadable.clone(), ..self.with_entries(entries) }
    }

    /// A copy of the tree with these of its entries, which are in order.
    pub fn with_entries(&self, entries: Vec<Entry>) -> Self {
        let empty = Self::without_entries(&self.path, self.metadata.clone());
        Self {
            root: self.root.clone(),
            entries,
            prefix: self.prefix.clone(),
            holds_members: self.holds_members,
            ..empty
        }
    }

    /// All that is below a directory.
    pub fn below(&self, directory: &Path) -> &[Entry] {
        let rest = &self.entries[self.entries.partition_point(|entry| *entry.path <= *directory)..];
        &rest[..rest.partition_point(|entry| entry.path.starts_with(directory))]
    }

    pub fn entry(&self, path: &Path) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.path.as_path().cmp(path)).ok().map(|index| &self.entries[index])
    }

    pub fn is_directory(&self) -> bool {
        self.metadata.is_dir()
    }

    /// The last part of the tree's path, also when that was given as `.`.
    pub fn name(&self) -> OsString {
        let real = || fs::canonicalize(&self.path).ok()?.file_name().map(OsString::from);
        self.path.file_name().map(OsString::from).or_else(real).unwrap_or_else(|| "root".into())
    }

    /// Where output goes by default: `tree-packed` for `tree`.
    pub fn sibling(&self, suffix: &str) -> Result<PathBuf> {
        let mut name = self.name();
        name.push(suffix);
        let named = if self.path.file_name().is_some() {
            self.path.clone()
        } else {
            fs::canonicalize(&self.path).in_file(&self.path)?
        };
        Ok(named.with_file_name(name))
    }

    /// The entry's name in a summary.
    pub fn name_of(&self, entry: &Entry) -> String {
        format!("{}{}", entry.member.as_ref().map_or(&self.prefix, |member| &member.via.name), entry.name())
    }

    /// The names, in a summary, of the directories that we may not read.
    pub fn unreadable_names(&self) -> impl Iterator<Item = String> {
        self.unreadable.iter().map(|path| format!("{}{}", self.prefix, slashed(path)))
    }

    /// The entry's name in an error. Unless it is a member, that is also where it lies.
    pub fn path_of(&self, entry: &Entry) -> PathBuf {
        match &entry.member {
            Some(member) => format!("{}{}", member.via.path, entry.name()).into(),
            None => self.root.join(&entry.path),
        }
    }

    /// The file on this machine that has the entry's content.
    pub fn location_of(&self, entry: &Entry) -> PathBuf {
        match entry.body() {
            Some(Body::Stored(stored)) => stored.path.to_path_buf(),
            _ => self.path_of(entry),
        }
    }

    pub fn size(&self) -> u64 {
        size_of_all(&self.entries)
    }

    /// Files are opened several times, so each time checks that it is still the file that was scanned.
    pub fn open(&self, entry: &Entry) -> Result<File> {
        let path = self.path_of(entry);
        match entry.body() {
            Some(Body::Stored(stored)) => return stored.open(),
            Some(_) => return Err(error!(NotFound, "its content is not what its name says").in_file(&path)),
            None => {}
        }
        let file = match open::regular_file(&path) {
            Err(_) if !self.is_unchanged(entry) => return Err(swap::changed(&path)),
            opened => opened.in_file(&path)?,
        };
        let is_same = FileSnapshot::of(&entry.metadata).matches(&file.metadata().in_file(&path)?);
        if is_same { Ok(file) } else { Err(swap::changed(&path)) }
    }

    /// A directory counts as unchanged whatever it holds now.
    pub fn is_unchanged(&self, entry: &Entry) -> bool {
        let path = self.path_of(entry);
        // A symlink may stand for a file.
        let now = if entry.kind == EntryKind::File { fs::metadata(path) } else { fs::symlink_metadata(path) };
        now.is_ok_and(|now| FileSnapshot::of(&entry.metadata).matches(&now))
    }

    /// Fails if a file or a symlink has been changed, replaced or removed since the tree was read.
    pub fn check_unchanged(&self, workers: &Workers<'_>) -> Result<()> {
        let is_content = |entry: &&Entry| matches!(entry.kind, EntryKind::File | EntryKind::Symlink);
        let batches: Vec<_> = self.entries.chunks(256).collect();
        workers.map(&batches, |batch| {
            match batch.iter().filter(is_content).find(|entry| !self.is_unchanged(entry)) {
                Some(entry) => Err(swap::changed(&self.path_of(entry))),
                None => Ok(()),
            }
        })?;
        Ok(())
    }

    /// The file, and enough of its first bytes to tell what it is. Mapping a small file would cost far more.
    pub fn peek(&self, entry: &Entry) -> Result<(File, Vec<u8>)> {
        let file = self.open(entry)?;
        let mut start = vec![0; entry.size().min(32) as usize];
        file.read_exact_at(&mut start, 0).in_file(self.path_of(entry))?;
        Ok((file, start))
    }

    /// The hash of a file's content. A member's is known only if its content was stored or hashed as it was read.
    pub fn digest_of(&self, entry: &Entry) -> Result<blake3::Hash> {
        if let Some(digest) = entry.member.as_ref().and_then(|member| member.digest) {
            return Ok(digest);
        }
        Ok(blake3::Hasher::new().update_reader(self.open(entry)?).in_file(self.path_of(entry))?.finalize())
    }

    pub fn map(&self, entry: &Entry) -> Result<Mapped> {
        Mapped::new(&self.open(entry)?, self.path_of(entry)).in_file(self.path_of(entry))
    }
}

/// A file with several names counts once.
pub fn size_of_all<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    let mut seen = HashSet::new();
    entries.into_iter().filter(|entry| entry.inode().is_none_or(|inode| seen.insert(inode))).map(Entry::size).sum()
}

/// What a directory holds, sorted.
pub fn children(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.in_file(directory)?;
    paths.sort();
    Ok(paths)
}

/// Whether the path names nothing, or a directory that is empty but for temporary files of ours.
pub fn is_free(path: &Path) -> bool {
    let is_temporary =
        |entry: io::Result<fs::DirEntry>| entry.is_ok_and(|entry| temporary::is_ours(&entry.file_name()));
    fs::symlink_metadata(path).is_err() || fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_temporary))
}

/// The last part of a path, as text.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
