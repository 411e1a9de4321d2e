//! What was at a path when we looked. Only that, unchanged, may be replaced or removed.

use std::fs::{self, FileType, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::{os, temporary};

#[derive(Clone, Debug)]
pub struct FileSnapshot {
    looks: Looks,
    /// `None` for a directory, and after a rename.
    identity: Option<FileIdentity>,
    /// For a directory, a digest of all that is below it.
    below: u64,
    size: u64,
}

/// What a rename leaves as it is. A directory's own facts do not count, since moving it may alter them.
#[derive(Clone, Debug, PartialEq, Hash)]
enum Looks {
    Directory,
    Other { kind: FileType, size: u64, modified: Option<SystemTime>, mode: u32 },
}

#[derive(Clone, Debug)]
struct FileIdentity {
    /// Nobody can set this time back, so it shows any write and any replacement. Inode numbers do not: they are used
    /// again at once, and on some file systems they change by themselves.
    changed: SystemTime,
    inode: os::Inode,
    links: u64,
}

impl FileIdentity {
    fn of(metadata: &Metadata) -> Self {
        Self { changed: os::changed_at(metadata), inode: os::inode(metadata), links: os::link_count(metadata) }
    }

    /// The time of change also moves whenever another name of the file comes or goes. Then only the inode can tell.
    fn matches(&self, now: &Self) -> bool {
        self.changed == now.changed || (self.links.max(now.links) > 1 && self.inode == now.inode)
    }
}

impl FileSnapshot {
    /// For anything but a directory.
    pub fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self { looks: Looks::Directory, identity: None, below: 0, size: 0 };
        }
        let size = metadata.len();
        let modified = metadata.modified().ok();
        let looks = Looks::Other { kind: metadata.file_type(), size, modified, mode: os::mode(metadata) };
        Self { looks, identity: Some(FileIdentity::of(metadata)), below: 0, size }
    }

    /// `None` if nothing is there. Follows no symlink.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        Self::visiting(path, |_, _| {})
    }

    /// Like [`Self::at`], and shows `visit` all that it looks at.
    pub fn visiting(path: &Path, mut visit: impl FnMut(&Path, &Metadata)) -> io::Result<Option<Self>> {
        let Some(metadata) = metadata_at(path)? else { return Ok(None) };
        visit(path, &metadata);
        let mut seen = Self::of(&metadata);
        if metadata.is_dir() {
            let walk = walkdir::WalkDir::new(path).min_depth(1).into_iter();
            // What cannot be listed cannot be compared, but it can be moved.
            for entry in walk.filter_entry(|entry| !temporary::is_ours(entry.file_name())).flatten() {
                let Ok(metadata) = fs::symlink_metadata(entry.path()) else { continue };
                visit(entry.path(), &metadata);
                seen.below = seen.below.wrapping_add(digest(entry.path(), path, &metadata));
            }
        }
        Ok(Some(seen))
    }

    /// How it must look once it has been renamed.
    pub fn moved(&self) -> Self {
        Self { identity: None, ..self.clone() }
    }

    pub fn is_directory(&self) -> bool {
        self.looks == Looks::Directory
    }

    pub fn is_empty_directory(&self) -> bool {
        self.is_directory() && self.below == 0
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether `metadata` is of the same file, unchanged.
    pub fn matches(&self, metadata: &Metadata) -> bool {
        let is_same = self.identity.as_ref().is_none_or(|identity| identity.matches(&FileIdentity::of(metadata)));
        is_same && Self::of(metadata).looks == self.looks
    }

    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        if self.is_directory() {
            return Ok(Self::at(path)?.is_some_and(|now| now.is_directory() && now.below == self.below));
        }
        Ok(metadata_at(path)?.is_some_and(|metadata| self.matches(&metadata)))
    }
}

/// `None` if nothing is there. Follows no symlink.
pub fn metadata_at(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        found => found.map(Some),
    }
}

/// Leaves identities out, because they depend on how many names a file has, and removing another tree changes that.
fn digest(path: &Path, root: &Path, metadata: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    path.as_os_str().as_encoded_bytes()[root.as_os_str().len()..].hash(&mut hasher);
    FileSnapshot::of(metadata).looks.hash(&mut hasher);
    hasher.finish()
}
