//! An open zip file, and the content of its members.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::directory::{self, Surroundings};
use super::member::ZipMember;
use crate::base::error::{Error, InFile, Result, ensure};
use crate::base::relative_path::RelativePath;
use crate::base::{error, open};
use crate::system::stream::{Slice, ends_early};

/// It holds no file open, since a tree may have thousands of zip files.
pub struct Zipped {
    /// Its name for messages.
    pub path: PathBuf,
    /// Where it is on this machine.
    pub location: PathBuf,
    /// In the order of its directory. Several may have one name.
    pub members: Vec<ZipMember>,
    pub is_wheel: bool,
    pub(super) surroundings: Surroundings,
}

pub fn damaged(cause: io::Error) -> Error {
    error::damaged("the zip file", cause)
}

fn open_file(location: &Path, path: &Path) -> Result<Slice> {
    open::regular_file(location).and_then(Slice::whole).in_file(path)
}

impl Zipped {
    pub fn open(location: &Path, path: &Path) -> Result<Self> {
        let (members, surroundings) = directory::read(&open_file(location, path)?).in_file(path)?;
        let is_wheel = members.iter().any(|member| member.name.ends_with(".dist-info/WHEEL"));
        let zipped = Self { path: path.into(), location: location.into(), members, is_wheel, surroundings };
        if path.extension() == Some("whl".as_ref()) {
            zipped.check_is_wheel()?;
        }
        Ok(zipped)
    }

    pub fn check_is_wheel(&self) -> Result<()> {
        let check = || {
            ensure!(self.is_wheel, Malformed, "a zip file, but not a wheel: it has no .dist-info/WHEEL");
            for ZipMember { name, .. } in &self.members {
                let is_inside = RelativePath::from_canonical(name.strip_suffix('/').unwrap_or(name)).is_some();
                ensure!(is_inside, Malformed, "the member '{name}' would land outside the wheel");
            }
            Ok(())
        };
        check().in_file(&self.path)
    }

    pub fn file(&self) -> Result<Slice> {
        open_file(&self.location, &self.path)
    }
}

impl ZipMember {
    /// Reading to the end checks the size and the checksum. `file` is the whole zip file.
    pub fn content(&self, file: &Slice) -> Result<impl Read + use<>> {
        let data = file.part(self.data.start, self.data.end - self.data.start);
        let decoded = data.and_then(|data| self.method.decoder(data, self.size)).map_err(damaged)?;
        Ok(Checked { decoded, unread: self.size, expected: self.crc32(), checksum: crc32fast::Hasher::new() })
    }
}

struct Checked {
    decoded: Box<dyn Read>,
    unread: u64,
    expected: u32,
    checksum: crc32fast::Hasher,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut read = || {
            let count = self.decoded.read(buffer)?;
            self.checksum.update(&buffer[..count]);
            let unread = self.unread.checked_sub(count as u64);
            self.unread = unread.ok_or_else(|| io::Error::other("a member is larger than its header says"))?;
            match count {
                0 if buffer.is_empty() => Ok(0),
                0 if self.unread > 0 => Err(ends_early()),
                0 if self.checksum.clone().finalize() != self.expected => {
                    Err(io::Error::other("a member has the wrong checksum"))
                }
                _ => Ok(count),
            }
        };
        read().map_err(|cause| io::Error::other(damaged(cause)))
    }
}
