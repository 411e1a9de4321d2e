//! Copies extended attributes: capabilities, ACLs, security labels and the user's own.

use std::fs::File;
use std::path::Path;

use rustix::fs::{self, XattrFlags};
use rustix::io::{Errno, Result};

/// The kernel's limit for one value, and for the list of names.
const MOST_BYTES: usize = 1 << 16;
/// These vouch for a file's content, so they do not fit a file that has been rewritten.
const SIGNATURES: [&[u8]; 2] = [b"security.ima", b"security.evm"];
/// The other attributes say how a file system stores or labels the file, and a copy gets its own.
const WORTH_A_WARNING: [&[u8]; 5] =
    [b"user.", b"trusted.", b"system.posix_acl_", b"security.capability", b"security.ima"];

/// Returns the names of the attributes that the new file lacks, each with the cause.
pub fn copy(from: &File, to: &File, has_same_content: bool) -> Vec<String> {
    // A new file inherits its directory's default ACL, which may let in users who could not read the original.
    for name in ["system.posix_acl_access", "system.posix_acl_default"] {
        let _ = fs::fremovexattr(to, name);
    }
    copy_with(
        |names| fs::flistxattr(from, names),
        |name, value| fs::fgetxattr(from, name, value),
        |name, value| fs::fsetxattr(to, name, value, XattrFlags::empty()),
        has_same_content,
    )
}

/// The same for a symlink, which cannot be opened.
pub fn copy_of_symlink(from: &Path, to: &Path) -> Vec<String> {
    copy_with(
        |names| fs::llistxattr(from, names),
        |name, value| fs::lgetxattr(from, name, value),
        |name, value| fs::lsetxattr(to, name, value, XattrFlags::empty()),
        true,
    )
}

fn copy_with(
    list: impl Fn(&mut [u8]) -> Result<usize>,
    get: impl Fn(&[u8], &mut [u8]) -> Result<usize>,
    set: impl Fn(&[u8], &[u8]) -> Result<()>,
    has_same_content: bool,
) -> Vec<String> {
    // Most files have none, and then their names fit into one byte.
    if list(&mut [0]) != Err(Errno::RANGE) {
        return Vec::new();
    }
    let mut text = vec![0; MOST_BYTES];
    let size = list(&mut text).unwrap_or(0);
    let mut names: Vec<_> = text[..size].split(|&byte| byte == 0).filter(|name| !name.is_empty()).collect();
    // An ACL may take away our right to set the others.
    names.sort_by_key(|name| name.starts_with(b"system."));
    let mut value = vec![0; MOST_BYTES];
    let mut lost = Vec::new();
    for name in names {
        let copied = if SIGNATURES.contains(&name) && !has_same_content {
            Err("it signs the old content".to_owned())
        } else {
            get(name, &mut value).and_then(|size| set(name, &value[..size])).map_err(|cause| cause.to_string())
        };
        if let Err(cause) = copied
            && WORTH_A_WARNING.iter().any(|start| name.starts_with(start))
        {
            lost.push(format!("its extended attribute {} could not be copied: {cause}", String::from_utf8_lossy(name)));
        }
    }
    lost
}
