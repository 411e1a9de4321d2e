//! Archives of kinds that we do not open. They may hold device code, so commands name them.

use std::path::Path;

use crate::system::files::name_of;

/// What a message calls the kind, the extensions that it has, and the bytes that it starts with.
type ForeignKind = (&'static str, &'static [&'static str], &'static [&'static [u8]]);

const KINDS: &[ForeignKind] = &[
    ("a squashfs image", &[".squashfs", ".sqsh", ".sqfs", ".sfs", ".snap"], &[b"hsqs"]),
    ("an Apptainer image", &[".sif", ".simg"], &[b"#!/usr/bin/env run-singularity"]),
    ("an AppImage", &[".appimage"], &[]),
    ("an image of a file system", &[".erofs", ".iso", ".ext4", ".qcow2"], &[b"QFI\xfb"]),
    ("an RPM package", &[".rpm"], &[b"\xed\xab\xee\xdb"]),
    ("a cpio archive", &[".cpio", ".cpio.gz", ".cpio.xz", ".cpio.zst"], &[b"07070100", b"07070200", b"07070700"]),
    ("a 7z archive", &[".7z"], &[b"7z\xbc\xaf\x27\x1c"]),
    ("a RAR archive", &[".rar"], &[b"Rar!\x1a\x07"]),
    ("a cabinet", &[".cab"], &[b"MSCF\0\0\0\0"]),
    ("a tarball with another compression", &[".tar.lz4", ".tar.lz", ".tar.lzma", ".tar.lzo", ".tar.br", ".tar.z"], &[]),
];

pub fn kind_by_start(start: &[u8]) -> Option<&'static str> {
    KINDS.iter().find(|(_, _, starts)| starts.iter().any(|magic| start.starts_with(magic))).map(|kind| kind.0)
}

pub fn kind_by_name(path: &Path) -> Option<&'static str> {
    let name = name_of(path).to_ascii_lowercase();
    let (stem, last) = name.rsplit_once('.')?;
    let is_library = || stem.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()).ends_with(".so");
    if matches!(last, "gz" | "xz" | "zst" | "bz2" | "lz4") && is_library() {
        return Some("a compressed library");
    }
    KINDS.iter().find(|(_, extensions, _)| extensions.iter().any(|end| name.ends_with(end))).map(|kind| kind.0)
}
