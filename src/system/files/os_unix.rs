//! What files need from Unix. `os_windows.rs` has the same functions.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, SeekFrom, Timespec, Timestamps};

/// Gives a new file the owner (where that is allowed), mode and time of an old one.
pub fn imitate(file: &File, old: &Metadata) -> io::Result<()> {
    const SET_ID: u32 = 0o6000;
    let is_root = rustix::process::geteuid().is_root();
    let owned = std::os::unix::fs::fchown(file, is_root.then(|| old.uid()), Some(old.gid())).is_ok();
    // A set-ID bit on somebody else's file would lend out our own rights.
    let same_owner = owned && (is_root || rustix::process::geteuid().as_raw() == old.uid());
    let mode = if same_owner || old.is_dir() { old.mode() } else { old.mode() & !SET_ID };
    file.set_modified(old.modified()?)?;
    file.set_permissions(Permissions::from_mode(mode))
}

/// What the hard links of a file have in common.
pub type Inode = (u64, u64);

pub fn link_count(metadata: &Metadata) -> u64 {
    metadata.nlink()
}

/// `None` unless this is a regular file with several names.
pub fn linked_identity(metadata: &Metadata) -> Option<Inode> {
    (metadata.is_file() && metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino()))
}

pub fn mode(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o777
}

pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

pub fn imitate_directory(path: &Path, old: &Metadata) -> io::Result<()> {
    imitate(&File::open(path)?, old)
}

/// Capabilities, ACLs and labels, as far as we may set them.
pub fn copy_attributes(from: &File, to: &File) {
    let mut names = vec![0; 65_536];
    let mut value = vec![0; 65_536];
    let size = rustix::fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..size].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(size) = rustix::fs::fgetxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..size], rustix::fs::XattrFlags::empty());
        }
    }
}

pub fn copy_symlink(from: &Path, to: &Path, old: &Metadata) -> io::Result<()> {
    std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
    let time = Timespec { tv_sec: old.mtime(), tv_nsec: old.mtime_nsec() };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// The first part of `range` that is not a hole. It is empty, and at the end, if there is none.
pub fn next_data(file: &File, range: Range<u64>) -> Range<u64> {
    match rustix::fs::seek(file, SeekFrom::Data(range.start)) {
        Ok(start) => {
            start.min(range.end)
                ..rustix::fs::seek(file, SeekFrom::Hole(start)).map_or(range.end, |end| end.min(range.end))
        }
        Err(rustix::io::Errno::NXIO) => range.end..range.end,
        Err(_) => range,
    }
}

pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Flushes all that is below a directory. One call for the file system is far quicker than one for each file.
pub fn sync_tree(path: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::syncfs(File::open(path)?)?);
    #[cfg(not(target_os = "linux"))]
    {
        sync_directory(path)?;
        rustix::fs::sync();
        Ok(())
    }
}

pub fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path)
}

/// The file whose lock stands for a directory: here, the directory itself.
pub fn open_directory_lock(path: &Path) -> io::Result<Option<File>> {
    File::open(path).map(Some)
}

pub fn is_mount_point(directory: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
    device(directory) != device(&directory.join(".."))
}

pub fn allow_removal(directory: &Path) {
    let _ = fs::set_permissions(directory, Permissions::from_mode(0o700));
}

/// A tree may have more archives than the customary 1,024 open files.
pub fn allow_many_open_files() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}
