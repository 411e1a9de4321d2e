//! Archives of kinds that we do not open. They may hold device code, so commands name them.

use std::path::Path;

use crate::system::files::name_of;

const SQUASHFS: &str = "a squashfs image";
const SIF: &str = "an Apptainer image";
const RPM: &str = "an RPM package";

/// What a message calls the kind, the extensions that it has, and the bytes that it starts with.
type ForeignKind = (&'static str, &'static [&'static str], &'static [&'static [u8]]);

const KINDS: &[ForeignKind] = &[
    (SQUASHFS, &[".squashfs", ".sqsh", ".sqfs", ".sfs", ".snap"], &[b"hsqs"]),
    (SIF, &[".sif", ".simg"], &[b"#!/usr/bin/env run-singularity"]),
    ("an AppImage", &[".appimage"], &[]),
    ("an image of a file system", &[".erofs", ".iso", ".ext4", ".qcow2"], &[b"QFI\xfb"]),
    (RPM, &[".rpm"], &[b"\xed\xab\xee\xdb"]),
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

/// How a user can slim an archive of this kind.
pub fn advice(kind: &str) -> &'static str {
    match kind {
        SIF | SQUASHFS => {
            "unpack it with `apptainer build --sandbox DIR IMAGE`, run `kpack slim DIR --arch GPU --in-place`, and pack it with \
             `apptainer build NEW.sif DIR`. docs/guides/images.md has the steps, under \"Apptainer\""
        }
        RPM => "convert it with `bsdtar -cf NEW.tar @FILE.rpm`, and slim that tarball",
        _ => "unpack it, slim the result, and pack that again",
    }
}
