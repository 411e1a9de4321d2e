//! The input of a command: a directory with all that is below it, or one file as a tree of one.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::path::{Component, Path, PathBuf};

use super::{Mapped, TEMPORARY_PREFIX, os};
use crate::base::bytes::ReadAt;
use crate::base::error::{Error, InFile, Result, error};
use crate::base::relative_path::slashed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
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
    pub kind: Kind,
    pub metadata: Metadata,
}

impl Entry {
    /// The path with `/` between its parts, on any system.
    pub fn name(&self) -> String {
        slashed(&self.path)
    }

    /// What the file has in common with its other names, if it is hard-linked.
    pub fn inode(&self) -> Option<os::Inode> {
        os::linked_identity(&self.metadata)
    }

    /// Only regular files count towards the size of a tree.
    pub fn size(&self) -> u64 {
        if self.kind == Kind::File { self.metadata.len() } else { 0 }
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
    /// Starts the name of each entry in a summary, if the command has several inputs or containers.
    pub prefix: String,
}

impl Tree {
    /// Follows `path` itself if it is a symlink, and no symlink below it.
    pub fn read(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).in_file(path)?;
        let mut tree = Self {
            path: path.into(),
            root: path.into(),
            metadata,
            entries: Vec::new(),
            leftovers: Vec::new(),
            prefix: String::new(),
        };
        if tree.metadata.is_file() {
            tree.root.pop();
            let name = path.file_name().unwrap_or_default().into();
            tree.entries.push(Entry { path: name, kind: Kind::File, metadata: tree.metadata.clone() });
            return Ok(tree);
        }
        if !tree.metadata.is_dir() {
            return Err(error!(InvalidArgument, "not a regular file or a directory").in_file(path));
        }
        let failed = |cause: walkdir::Error| {
            let place = cause.path().unwrap_or(path).to_owned();
            Error::from(cause.into_io_error().unwrap_or_else(|| std::io::Error::other("a loop"))).in_file(&place)
        };
        let mut walk = walkdir::WalkDir::new(path).min_depth(1).sort_by_file_name().into_iter();
        while let Some(found) = walk.next() {
            let found = found.map_err(failed)?;
            if cfg!(windows) && found.file_name() == super::LOCK_NAME {
                continue;
            }
            let kind = match found.file_type() {
                kind if kind.is_file() => Kind::File,
                kind if kind.is_dir() => Kind::Directory,
                kind if kind.is_symlink() => Kind::Symlink,
                _ => Kind::Special,
            };
            if found.file_name().as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()) {
                if kind == Kind::Directory {
                    walk.skip_current_dir();
                } else {
                    tree.leftovers.push(found.into_path());
                }
                continue;
            }
            let metadata = fs::symlink_metadata(found.path()).in_file(found.path())?;
            let relative = found.path().strip_prefix(path).expect("the walk stays below its root");
            tree.entries.push(Entry { path: relative.into(), kind, metadata });
        }
        Ok(tree)
    }

    /// A copy of the tree with only some of its entries.
    pub fn subset(&self, keeps: impl Fn(&Entry) -> bool) -> Self {
        let entries = self.entries.iter().filter(|entry| keeps(entry)).cloned().collect();
        Self {
            path: self.path.clone(),
            root: self.root.clone(),
            metadata: self.metadata.clone(),
            entries,
            leftovers: Vec::new(),
            prefix: self.prefix.clone(),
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

    /// The paths, from the root, that a symlink leads through while it stays in the tree.
    pub fn chain(&self, link: &Entry) -> impl Iterator<Item = PathBuf> {
        std::iter::successors(self.destination(link), |path| self.destination(self.entry(path)?)).take(40)
    }

    fn destination(&self, link: &Entry) -> Option<PathBuf> {
        if link.kind != Kind::Symlink {
            return None;
        }
        let text = fs::read_link(self.path_of(link)).ok()?;
        if text.is_absolute() {
            let real = fs::canonicalize(text.parent()?).ok()?.join(text.file_name()?);
            return Some(real.strip_prefix(fs::canonicalize(&self.root).ok()?).ok()?.to_owned());
        }
        let mut path = link.path.parent()?.to_owned();
        for part in text.components() {
            match part {
                Component::ParentDir => path.pop().then_some(())?,
                Component::CurDir => {}
                part => path.push(part),
            }
        }
        Some(path)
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
        format!("{}{}", self.prefix, entry.name())
    }

    pub fn path_of(&self, entry: &Entry) -> PathBuf {
        self.root.join(&entry.path)
    }

    pub fn size(&self) -> u64 {
        size_of_all(&self.entries)
    }

    /// Files are opened several times, so each time checks that it is still the file that was scanned.
    pub fn open(&self, entry: &Entry) -> Result<File> {
        let path = self.path_of(entry);
        let file = File::open(&path).in_file(&path)?;
        let now = file.metadata().in_file(&path)?;
        if now.len() != entry.metadata.len() || now.modified().ok() != entry.metadata.modified().ok() {
            return Err(error!(Io, "the file changed while it was being read").in_file(&path));
        }
        Ok(file)
    }

    /// The file, and enough of its first bytes to tell what it is. Mapping a small file would cost far more.
    pub fn peek(&self, entry: &Entry) -> Result<(File, Vec<u8>)> {
        let file = self.open(entry)?;
        let mut start = vec![0; entry.size().min(32) as usize];
        file.read_exact_at(&mut start, 0).in_file(self.path_of(entry))?;
        Ok((file, start))
    }

    pub fn map(&self, entry: &Entry) -> Result<Mapped> {
        Mapped::new(&self.open(entry)?).in_file(self.path_of(entry))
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

/// Whether the path names nothing, or an empty directory.
pub fn is_free(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// The last part of a path, as text.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
