//! What is known of a volume's members once it has been read.

use std::path::{Component, PathBuf};

use crate::system::files::{Body, os};

pub struct Listing {
    /// In the volume's order. A member's position here is its *ordinal*.
    pub members: Vec<ListedMember>,
    /// Where the last member of a tarball ends.
    pub end: u64,
    /// The zeros that a tarball should end with, and does not.
    pub lacking_zeros: u64,
}

pub struct ListedMember {
    /// As the volume has it.
    pub name: Box<[u8]>,
    pub kind: MemberKind,
    pub span: MemberSpan,
}

pub enum MemberKind {
    File { size: u64, body: Body },
    Directory,
    Symlink(Box<[u8]>),
    HardLink(Box<[u8]>),
    Special,
}

/// Where a member lies in its expanded tarball.
#[derive(Clone, Copy, Default)]
pub struct MemberSpan {
    pub header: u64,
    pub data: u64,
    pub end: u64,
}

/// The path that a member's name stands for below `mount`. As in container engines, no name leads above that.
pub fn path_of(mount: &str, name: &[u8]) -> PathBuf {
    let mut path = PathBuf::new();
    for part in os::path_of_bytes(name).components() {
        match part {
            // There, a colon could start a drive.
            Component::Normal(part) if cfg!(windows) => path.push(part.to_string_lossy().replace(':', "_")),
            Component::Normal(part) => path.push(part),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    if mount.is_empty() { path } else { PathBuf::from(mount).join(path) }
}
