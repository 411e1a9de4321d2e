//! Which kind of container a file is. Its content decides.

use std::io::Read;
use std::path::Path;

use super::compression::{StreamCompression, decoder};
use super::foreign;
use super::tarball::starts_tarball;
use super::zipped::bytes_after_end;
use crate::base::error::{Error, error};
use crate::formats::content;
use crate::system::files::name_of;
use crate::system::stream::Slice;

/// The error for an input of no kind that we read. `start` has its first 32 bytes.
pub fn unknown_input(path: &Path, start: &[u8]) -> Error {
    if let Some(kind) = foreign::kind_by_start(start).or_else(|| foreign::kind_by_name(path)) {
        return error!(Malformed, "this is {kind}, which kpack does not open").with_hint(foreign::advice(kind));
    }
    error!(Malformed, "this is not a binary, a package or an image").with_hint(
        "kpack takes directories; ELF and PE binaries; files of GPU code; images from `docker save`, OCI archives and OCI \
         layouts; tarballs; and .whl, .zip, .jar, .nupkg, .deb and .conda files. Unpack any other archive, and name its directory",
    )
}

const ZIP_EXTENSIONS: &[&str] = &[".whl", ".zip", ".jar", ".war", ".ear", ".aar", ".egg", ".pyz", ".nupkg", ".conda"];
const OTHER_EXTENSIONS: &[&str] = &[
    ".deb",
    ".udeb",
    ".ddeb",
    ".tar",
    ".tar.gz",
    ".tgz",
    ".tar.zst",
    ".tar.zstd",
    ".tzst",
    ".tar.xz",
    ".txz",
    ".tar.bz2",
    ".tbz",
    ".tbz2",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContainerFormat {
    /// Also a wheel or a `.conda`.
    Zip,
    Deb,
    /// Also an image in one file.
    Tar,
    /// An OCI image layout, which is a directory.
    Layout,
}

impl ContainerFormat {
    /// `start` has the file's first 32 bytes.
    pub fn of(path: &Path, start: &[u8], file: &Slice) -> Option<Self> {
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
        let is_compressed = compression != StreamCompression::None;
        let is_binary = content::may_be_known(start) && !start.starts_with(b"MZ");
        if !is_binary && (starts_tarball(&header) || (is_compressed && is_damaged)) {
            return Some(Self::Tar);
        }
        // A script may come before the members of a zip file. Any other start may belong to a format that holds the zip
        // file and records its size, so then only the name decides.
        let is_text = start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        let is_script = start.starts_with(b"#!") || (is_text && !is_binary && foreign::kind_by_start(start).is_none());
        let is_named = has_extension(path, ZIP_EXTENSIONS);
        let after_end = (is_script || is_named).then(|| bytes_after_end(file))??;
        (is_named || after_end == 0).then_some(Self::Zip)
    }

    /// Inside a tree or a container, only a file with such a name is taken for a container. Documents and checkpoints
    /// are zip files too, and are not ours to change. Nor is a file that is named for its digest.
    pub fn may_be_named(path: &Path) -> bool {
        digest_in(&name_of(path)).is_none()
            && (has_extension(path, ZIP_EXTENSIONS) || has_extension(path, OTHER_EXTENSIONS))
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

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let name = name_of(path).to_ascii_lowercase();
    extensions.iter().any(|extension| name.ends_with(extension))
}

/// The 64 digits that a file's own name starts with, if it does.
pub fn digest_in(name: &str) -> Option<&str> {
    let own = name.rsplit('/').next()?.trim_start_matches("sha256:");
    own.get(..64).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
