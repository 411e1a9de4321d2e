//! What files need from Unix. `os_windows.rs` has the same functions.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{Access, AtFlags, CWD, SeekFrom, Timespec, Timestamps};

use super::attributes;

/// Gives a new file the owner (where that is allowed), attributes, mode and time of `original`, whose metadata is `old`.
/// Returns a message for each right or attribute that the new file lacks.
pub fn imitate(file: &File, original: &File, old: &Metadata, has_same_content: bool) -> io::Result<Vec<String>> {
    const SET_ID: u32 = 0o6000;
    let is_root = rustix::process::geteuid().is_root();
    let owned = std::os::unix::fs::fchown(file, is_root.then(|| old.uid()), Some(old.gid())).is_ok();
    // A set-ID bit on somebody else's file would lend out our own rights.
    let same_owner = owned && (is_root || rustix::process::geteuid().as_raw() == old.uid());
    let mode = if same_owner || old.is_dir() { old.mode() } else { old.mode() & !SET_ID };
    // A change of owner removes capabilities, and the new mode may forbid setting attributes.
    let mut losses = attributes::copy(original, file, has_same_content);
    if mode != old.mode() {
        losses.push("its set-ID bit was not copied, since the new file has another owner".to_owned());
    }
    file.set_modified(old.modified()?)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(losses)
}

/// What the hard links of a file have in common.
pub type Inode = (u64, u64);

pub fn link_count(metadata: &Metadata) -> u64 {
    metadata.nlink()
}

/// `None` unless this is a regular file with several names.
pub fn linked_identity(metadata: &Metadata) -> Option<Inode> {
    (metadata.is_file() && metadata.nlink() > 1).then(|| inode(metadata))
}

pub fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

/// When the file was last written, renamed or altered in any way.
pub fn changed_at(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

pub fn is_running(process: u32) -> bool {
    use rustix::process::{Pid, test_kill_process};
    let process = i32::try_from(process).ok().and_then(Pid::from_raw);
    process.is_some_and(|process| test_kill_process(process) != Err(rustix::io::Errno::SRCH))
}

pub fn is_mine(metadata: &Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw()
}

/// Lets whoever may read `model` read a new file or directory too, whatever the umask, as far as we may.
pub fn share_like(file: &File, model: &Metadata) {
    let Ok(own) = file.metadata() else { return };
    let is_root = rustix::process::geteuid().is_root();
    let has_group = std::os::unix::fs::fchown(file, is_root.then(|| model.uid()), Some(model.gid())).is_ok();
    let is_public = model.mode() & 0o004 != 0;
    let read = model.mode() & if has_group || is_public { 0o044 } else { 0 };
    let search = if own.is_dir() { read >> 2 } else { 0 };
    let _ = set_mode(file, own.mode() | read | search);
}

/// Lets everybody read a file or directory that we have made, whatever the umask.
pub fn make_public(path: &Path) -> io::Result<()> {
    let metadata = fs::metadata(path)?;
    let mode = metadata.mode() | if metadata.is_dir() { 0o055 } else { 0o044 };
    if mode == metadata.mode() { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode)) }
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().mode(0o700).create(path)
}

/// Opening anything else there, such as a pipe, could wait for ever.
pub fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rename {
    Plain,
    NoReplace,
    Exchange,
}

/// Fails with `Unsupported` if the system or the file system lacks that kind of rename.
pub fn rename(from: &Path, to: &Path, how: Rename) -> io::Result<()> {
    match rename_once(from, to, how) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {}
        done => return done,
    }
    // Moving a directory changes its `..`, which a read-only one does not allow.
    let moving = [Some(from), (how == Rename::Exchange).then_some(to)].into_iter().flatten();
    let opened = moving.filter(|path| !path.is_symlink()).filter_map(|path| open_directory(path).ok());
    let directories: Vec<_> = opened.filter_map(|file| Some((file.metadata().ok()?.mode(), file))).collect();
    for (mode, directory) in &directories {
        let _ = set_mode(directory, mode | 0o200);
    }
    let done = rename_once(from, to, how);
    for (mode, directory) in &directories {
        let _ = set_mode(directory, *mode);
    }
    done
}

fn rename_once(from: &Path, to: &Path, how: Rename) -> io::Result<()> {
    if how == Rename::Plain {
        return fs::rename(from, to);
    }
    #[cfg(any(target_os = "linux", target_vendor = "apple"))]
    {
        use rustix::fs::RenameFlags;
        use rustix::io::Errno;
        let flags = if how == Rename::Exchange { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        match rustix::fs::renameat_with(CWD, from, CWD, to, flags) {
            // A sandbox answers EPERM to a call that it does not know.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::PERM) => {}
            done => return Ok(done?),
        }
    }
    Err(io::ErrorKind::Unsupported.into())
}

#[allow(unused_variables)]
pub fn is_on_overlay(directory: &Path) -> bool {
    #[cfg(target_os = "linux")]
    return rustix::fs::statfs(directory)
        .is_ok_and(|system| system.f_type as u64 == libc::OVERLAYFS_SUPER_MAGIC as u64);
    #[cfg(not(target_os = "linux"))]
    false
}

pub fn mode(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o777
}

pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

pub fn imitate_directory(path: &Path, original: &Path, old: &Metadata) -> io::Result<Vec<String>> {
    imitate(&open_directory(path)?, &open_directory(original)?, old, true)
}

/// Fails as creating or removing a file in this directory would.
pub fn check_writable(directory: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK)?)
}

/// Returns what [`imitate`] does.
pub fn copy_symlink(from: &Path, to: &Path, old: &Metadata) -> io::Result<Vec<String>> {
    std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
    // Only root may do this.
    let _ = std::os::unix::fs::lchown(to, Some(old.uid()), Some(old.gid()));
    let time = Timespec { tv_sec: old.mtime(), tv_nsec: old.mtime_nsec() };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(attributes::copy_of_symlink(from, to))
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
    match open_directory(path) {
        // We may write to a directory that we may not list.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        opened => opened?.sync_all(),
    }
}

/// Flushes all that is below a directory. One call for the file system is far quicker than one for each file.
pub fn sync_tree(path: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::syncfs(open_directory(path)?)?);
    #[cfg(not(target_os = "linux"))]
    {
        sync_directory(path)?;
        rustix::fs::sync();
        Ok(())
    }
}

pub fn path_of_bytes(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

pub fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path)
}

/// The file whose lock stands for a directory: here, the directory itself.
pub fn open_directory_lock(path: &Path) -> io::Result<Option<File>> {
    match open_directory(path) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        opened => opened.map(Some),
    }
}

pub fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).custom_flags(libc::O_NONBLOCK).open(path)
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

/// A umask that denies the owner anything would keep us out of our own temporary directories.
pub fn keep_owners_rights() {
    use rustix::fs::Mode;
    let given = rustix::process::umask(Mode::empty());
    rustix::process::umask(given - Mode::RWXU);
}
