//! What the C library needs from Unix. `os_windows.rs` has the same functions.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::Code;

pub fn path(text: &CStr) -> PathBuf {
    OsStr::from_bytes(text.to_bytes()).into()
}

/// The file that is mapped at an address, and the offset in it.
pub fn module_at(address: *const c_void) -> Result<(Vec<u8>, usize), Code> {
    if !cfg!(target_os = "linux") {
        return Err(Code::NotImplemented);
    }
    // start-end permissions offset device inode path
    let holds = |line: &[u8]| {
        let [range, _, offset, _, _, path] = line.splitn(6, |&byte| byte == b' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let hex = |digits: &str| usize::from_str_radix(digits, 16).ok();
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let range = hex(start)?..hex(end)?;
        let path = path.trim_ascii_start();
        let is_file_there = range.contains(&address.addr()) && path.starts_with(b"/");
        is_file_there.then_some((
            path.to_vec(),
            hex(str::from_utf8(offset).ok()?)?.wrapping_add(address.addr().wrapping_sub(range.start)),
        ))
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    maps.split(|&byte| byte == b'\n').find_map(holds).ok_or(Code::PathDiscoveryFailed)
}
