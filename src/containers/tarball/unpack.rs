//! Unpacks a tarball by its members' names, and lets none of them lead outside.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::walk::{TarMember, TarMemberKind, damaged, drain, walk};
use crate::base::bytes;
use crate::base::error::{Result, ensure, error};
use crate::base::relative_path::RelativePath;
use crate::containers::compression::{StreamCompression, decoder};
use crate::system::files::os;
use crate::system::stream::{CHUNK_BYTES, Sequential, Watched};
use crate::system::workers::Workers;

/// Set-ID bits and owners are not kept.
pub fn unpack(input: impl Read, directory: &Path, workers: &Workers<'_>) -> Result<()> {
    let (decoded, compression) = decoder(input).map_err(damaged)?;
    let mut stream = Sequential::new(Watched::new(decoded, |_| workers.step(0)));
    fs::create_dir_all(directory)?;
    let mut unpacker = TarUnpacker {
        directory,
        links: HashSet::new(),
        directories: HashSet::new(),
        buffer: vec![0; CHUNK_BYTES],
        workers,
    };
    let end = walk(&mut stream, |member| unpacker.unpack(member).map(ControlFlow::Continue))?;
    drain(&mut stream)?;
    // Half of a download must not be installed, though other readers would unpack it.
    if compression == StreamCompression::None { end.check_mark() } else { end.check_last_block() }
}

struct TarUnpacker<'a> {
    directory: &'a Path,
    /// The symlinks that have been unpacked so far, and the directories that are known to be real ones.
    links: HashSet<PathBuf>,
    directories: HashSet<PathBuf>,
    buffer: Vec<u8>,
    workers: &'a Workers<'a>,
}

impl TarUnpacker<'_> {
    /// Checks that a path stays inside the directory. Its last part may be a symlink.
    fn inside(&self, name: &[u8]) -> Result<PathBuf> {
        let path = os::path_of_bytes(name);
        let Some(relative) = RelativePath::new(&path) else {
            return Err(error!(Refused, "{} is absolute or climbs out", path.display()));
        };
        let mut unknown = relative.ancestors().skip(1).take_while(|parent| !self.directories.contains(*parent));
        ensure!(
            !unknown.any(|part| self.links.contains(part)),
            Refused,
            "{} passes through a symlink",
            relative.display()
        );
        Ok(relative.into())
    }

    fn create_directory(&mut self, relative: &Path) -> Result<()> {
        if !self.directories.contains(relative) {
            fs::create_dir_all(self.directory.join(relative))?;
            self.directories.insert(relative.to_owned());
        }
        Ok(())
    }

    fn unpack(&mut self, member: TarMember<'_>) -> Result<()> {
        let relative = self.inside(member.name)?;
        let path = self.directory.join(&relative);
        let linked = if member.form == TarMemberKind::HardLink { Some(self.inside(member.link)?) } else { None };
        // GNU tar stores a file that is named twice as a link to itself.
        if linked.as_ref() == Some(&relative) {
            return Ok(());
        }
        // A later member takes the place of an earlier one, as after `tar --append`.
        if fs::remove_file(&path).is_ok() {
            self.links.remove(&relative);
        }
        if member.form == TarMemberKind::Directory {
            return self.create_directory(&relative);
        }
        self.create_directory(relative.parent().unwrap_or(&relative))?;
        match (member.form, linked) {
            (_, Some(linked)) => fs::hard_link(self.directory.join(linked), &path)?,
            (TarMemberKind::Symlink, _) => os::symlink(&os::path_of_bytes(member.link), &path)?,
            (TarMemberKind::File, _) => return self.unpack_file(member, &path),
            _ => return Err(error!(Refused, "it is a device, a pipe or another special file")),
        }
        // A hard link to a symlink is a symlink too.
        if path.is_symlink() {
            self.links.insert(relative);
        }
        Ok(())
    }

    fn unpack_file(&mut self, member: TarMember<'_>, path: &Path) -> Result<()> {
        let mut file = File::create_new(path)?;
        for start in (0..member.size).step_by(CHUNK_BYTES) {
            let part = &mut self.buffer[..(member.size - start).min(CHUNK_BYTES as u64) as usize];
            member.content.read_exact(part).map_err(damaged)?;
            if member.has_holes && bytes::first_nonzero(part).is_none() {
                file.seek(SeekFrom::Current(part.len() as i64))?;
            } else {
                file.write_all(part)?;
            }
            self.workers.step(0)?;
        }
        if member.has_holes {
            file.set_len(member.size)?;
        }
        let seconds = member.time.clamp(0, 1 << 33).unsigned_abs();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))?;
        // The owner can always read the file.
        let permissions = member.mode & 0o777;
        os::set_mode(&file, permissions | 0o400)?;
        Ok(())
    }
}
