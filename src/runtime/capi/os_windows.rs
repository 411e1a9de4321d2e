//! What the C library needs from Windows. Paths are in the ANSI code page, as HIP gets them from the system.

use std::ffi::{CStr, OsString, c_void};
use std::os::windows::ffi::OsStringExt;
use std::path::PathBuf;

use super::code::ErrorCode;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn MultiByteToWideChar(page: u32, flags: u32, text: *const u8, size: i32, wide: *mut u16, room: i32) -> i32;
    fn GetModuleHandleExA(flags: u32, address: *const c_void, module: *mut *mut c_void) -> i32;
    fn GetModuleFileNameA(module: *mut c_void, path: *mut u8, room: u32) -> u32;
}

pub fn path(text: &CStr) -> PathBuf {
    const CP_ACP: u32 = 0;
    let size = text.count_bytes().min(1 << 20);
    let mut wide = vec![0; size];
    // SAFETY: both buffers have `size` elements, and no byte becomes more than one UTF-16 unit.
    let count =
        unsafe { MultiByteToWideChar(CP_ACP, 0, text.as_ptr().cast(), size as i32, wide.as_mut_ptr(), size as i32) };
    OsString::from_wide(&wide[..count as usize]).into()
}

/// The module at an address, and the distance from its base.
pub fn module_at(address: *const c_void) -> Result<(Vec<u8>, usize), ErrorCode> {
    const FROM_ADDRESS_WITHOUT_A_REFERENCE: u32 = 4 | 2;
    let mut module = std::ptr::null_mut();
    let mut path = vec![0; 1 << 17];
    // SAFETY: the address is only compared, and the buffer has the room that is stated.
    let size = unsafe {
        let is_found = GetModuleHandleExA(FROM_ADDRESS_WITHOUT_A_REFERENCE, address, &mut module) != 0;
        if is_found { GetModuleFileNameA(module, path.as_mut_ptr(), path.len() as u32) } else { 0 }
    };
    path.truncate(size as usize);
    if size == 0 { Err(ErrorCode::PathDiscoveryFailed) } else { Ok((path, address.addr() - module.addr())) }
}
