//! What files need from Windows. `os_unix.rs` has the same functions, and says what they are for.

use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::windows::fs::{FileTypeExt, OpenOptionsExt, symlink_dir, symlink_file};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

pub fn imitate(file: &File, _original: &File, old: &Metadata, _has_same_content: bool) -> io::Result<Vec<String>> {
    file.set_modified(old.modified()?)?;
    file.set_permissions(old.permissions()).map(|()| Vec::new())
}

pub type Inode = (u64, u64);

pub fn link_count(_metadata: &Metadata) -> u64 {
    1
}

pub fn linked_identity(_metadata: &Metadata) -> Option<Inode> {
    None
}

pub fn inode(_metadata: &Metadata) -> Inode {
    (0, 0)
}

pub fn changed_at(metadata: &Metadata) -> SystemTime {
    metadata.modified().ok().max(metadata.created().ok()).unwrap_or(UNIX_EPOCH)
}

pub fn is_running(_process: u32) -> bool {
    false
}

pub fn is_mine(_metadata: &Metadata) -> bool {
    true
}

pub fn share_like(_file: &File, _model: &Metadata) {}

pub fn make_public(_path: &Path) -> io::Result<()> {
    Ok(())
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::create_dir(path)
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    const FILE_WRITE_ATTRIBUTES: u32 = 0x100;
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    File::options().access_mode(FILE_WRITE_ATTRIBUTES).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rename {
    Plain,
    NoReplace,
    Exchange,
}

pub fn rename(from: &Path, to: &Path, how: Rename) -> io::Result<()> {
    if how == Rename::Plain { fs::rename(from, to) } else { Err(io::ErrorKind::Unsupported.into()) }
}

pub fn is_on_overlay(_directory: &Path) -> bool {
    false
}

pub fn mode(_metadata: &Metadata) -> u32 {
    0o644
}

pub fn set_mode(_file: &File, _mode: u32) -> io::Result<()> {
    Ok(())
}

pub fn imitate_directory(path: &Path, _original: &Path, old: &Metadata) -> io::Result<Vec<String>> {
    open_directory(path)?.set_modified(old.modified()?).map(|()| Vec::new())
}

pub fn check_writable(_directory: &Path) -> io::Result<()> {
    Ok(())
}

pub fn copy_symlink(from: &Path, to: &Path, old: &Metadata) -> io::Result<Vec<String>> {
    let target = fs::read_link(from)?;
    if old.file_type().is_symlink_dir() {
        symlink_dir(target, to)?
    } else {
        symlink_file(target, to)?
    }
    Ok(Vec::new())
}

pub fn next_data(_file: &File, range: Range<u64>) -> Range<u64> {
    range
}

pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let count = std::os::windows::fs::FileExt::seek_write(file, &bytes[done..], offset + done as u64)?;
        done += Some(count).filter(|&count| count > 0).ok_or(io::ErrorKind::WriteZero)?;
    }
    Ok(())
}

/// NTFS journals renames, and a directory cannot be flushed.
pub fn sync_directory(_path: &Path) -> io::Result<()> {
    Ok(())
}

pub fn sync_tree(path: &Path) -> io::Result<()> {
    let files = walkdir::WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|entry| File::options().write(true).open(entry.path()).ok()).try_for_each(|file| file.sync_all())
}

pub fn path_of_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    symlink_file(target, path)
}

/// A directory cannot be locked, so a file in it stands in. Windows removes that file when its process ends.
pub fn open_directory_lock(path: &Path) -> io::Result<Option<File>> {
    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
    const ERROR_SHARING_VIOLATION: i32 = 32;
    let mut options = File::options();
    options.write(true).create(true).truncate(false).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
    match options.open(path.join(super::LOCK_NAME)) {
        Err(cause) if cause.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => Err(io::ErrorKind::WouldBlock.into()),
        // Whoever may not write there can still read.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        opened => opened.map(Some),
    }
}

pub fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().create(true).read(true).append(true).open(path)
}

pub fn is_mount_point(directory: &Path) -> bool {
    directory.parent().is_none()
}

pub fn allow_removal(_directory: &Path) {}

pub fn allow_many_open_files() {}

pub fn keep_owners_rights() {}
