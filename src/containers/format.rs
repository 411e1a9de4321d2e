//! Which kind of container a file is. Its content decides.

use std::io::Read;
use std::path::Path;

use super::compression::{Compression, decoder};
use super::tarball::starts_tarball;
use crate::formats::content;
use crate::system::files::name_of;
use crate::system::stream::Slice;

/// The hint for a file of no kind that we know.
pub const WHAT_WE_TAKE: &str = "kpack also takes directories; images from `docker save`, OCI archives and OCI layouts; \
    .tar, plain or with gzip, zstd, xz or bzip2; .whl, .zip, .jar, .nupkg, .deb and .conda. Convert an .rpm or another \
    archive with `bsdtar -cf x.tar @x.rpm`, or unpack it and name the directory";

const EXTENSIONS: [&str; 15] = [
    ".whl", ".zip", ".jar", ".nupkg", ".deb", ".conda", ".tar", ".tar.gz", ".tgz", ".tar.zst", ".tzst", ".tar.xz",
    ".txz", ".tar.bz2", ".tbz2",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Also a wheel or a `.conda`.
    Zip,
    Deb,
    /// Also an image in one file.
    Tar,
    /// An OCI image layout, which is a directory.
    Layout,
}

impl Format {
    /// `start` has the file's first 32 bytes.
    pub fn of(start: &[u8], file: &Slice) -> Option<Self> {
        if start.starts_with(b"PK\x03\x04") {
            return Some(Self::Zip);
        }
        if start.starts_with(b"!<arch>\ndebian-binary") {
            return Some(Self::Deb);
        }
        // A tarball starts with a member's name, which may look like anything.
        let mut header = Vec::new();
        let (decoded, compression) = decoder(file.clone()).ok()?;
        let is_damaged = decoded.take(512).read_to_end(&mut header).is_err();
        let is_compressed = compression != Compression::None;
        let is_binary = content::may_be_known(start) && !start.starts_with(b"MZ");
        (!is_binary && (starts_tarball(&header) || (is_compressed && is_damaged))).then_some(Self::Tar)
    }

    /// Inside a tree or a container, only a file with such a name is taken for a container. Documents and checkpoints
    /// are zip files too, and are not ours to change. Nor is a file that is named for its digest.
    pub fn may_be_named(path: &Path) -> bool {
        let name = name_of(path).to_ascii_lowercase();
        digest_in(&name).is_none() && EXTENSIONS.iter().any(|extension| name.ends_with(extension))
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Zip => "a zip file",
            Self::Deb => "a Debian package",
            Self::Tar => "a tarball or an image",
            Self::Layout => "an image",
        }
    }
}

/// The 64 digits that a file's own name starts with, if it does.
pub fn digest_in(name: &str) -> Option<&str> {
    let own = name.rsplit('/').next()?.trim_start_matches("sha256:");
    own.get(..64).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
