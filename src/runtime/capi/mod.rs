//! `librocm_kpack`: the C interface that HIP loads packed code through. `capi/include` states each function's
//! contract, including which pointers must be valid; that contract is the safety condition of every function here.

#![allow(unsafe_code, clippy::missing_safety_doc)]

pub mod archive;
mod boundary;
pub mod cache;
mod code;
#[cfg_attr(unix, path = "os_unix.rs")]
#[cfg_attr(windows, path = "os_windows.rs")]
mod os;

use std::ffi::{c_char, c_void};

use boundary::{free, guarded, required};
pub use code::ErrorCode;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_free_kernel(kernel_data: *mut c_void) {
    unsafe { free(kernel_data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_free_code_object(code_object: *mut c_void) {
    unsafe { free(code_object) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_discover_binary_path(
    address_in_binary: *const c_void,
    path_out: *mut c_char,
    path_out_size: usize,
    offset_out: *mut usize,
) -> ErrorCode {
    guarded(|| {
        required(address_in_binary)?;
        required(path_out)?;
        if path_out_size == 0 {
            return Err(ErrorCode::InvalidArgument);
        }
        let (path, offset) = os::module_at(address_in_binary)?;
        if path.len() >= path_out_size {
            return Err(ErrorCode::InvalidArgument);
        }
        // SAFETY: the buffer has room for the path and its NUL.
        unsafe {
            path_out.copy_from_nonoverlapping(path.as_ptr().cast(), path.len());
            path_out.add(path.len()).write(0);
            if !offset_out.is_null() {
                offset_out.write(offset);
            }
        }
        Ok(())
    })
}
