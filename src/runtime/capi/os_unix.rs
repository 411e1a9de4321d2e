//! What the C library needs from Unix. `os_windows.rs` has the same functions.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::code::ErrorCode;

pub fn path(text: &CStr) -> PathBuf {
    OsStr::from_bytes(text.to_bytes()).into()
}

/// The file that is mapped at an address, and the offset in it.
pub fn module_at(address: *const c_void) -> Result<(Vec<u8>, usize), ErrorCode> {
    if !cfg!(target_os = "linux") {
        return Err(ErrorCode::NotImplemented);
    }
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mut lines = maps.split(|&byte| byte == b'\n');
    lines.find_map(|line| file_at(line, address.addr())).ok_or(ErrorCode::PathDiscoveryFailed)
}

/// The file and the offset in it, if this line of `/proc/self/maps` maps a file at the address.
fn file_at(line: &[u8], address: usize) -> Option<(Vec<u8>, usize)> {
    // start-end permissions offset device inode path
    let fields: Vec<_> = line.splitn(6, |&byte| byte == b' ').collect();
    let [range, _, offset, _, _, path] = fields[..] else { return None };
    let hex = |digits: &str| usize::from_str_radix(digits, 16).ok();
    let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
    let range = hex(start)?..hex(end)?;
    let path = path.trim_ascii_start();
    if !range.contains(&address) || !path.starts_with(b"/") {
        return None;
    }
    let offset = hex(str::from_utf8(offset).ok()?)?;
    Some((path.to_vec(), offset.wrapping_add(address - range.start)))
}
