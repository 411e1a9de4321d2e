//! `librocm_kpack`: the C interface that HIP loads packed code through. `capi/include` states each function's
//! contract, including which pointers must be valid; that contract is the safety condition of every function here.

#![allow(unsafe_code, clippy::missing_safety_doc)]

pub mod archive;
pub mod cache;
#[cfg_attr(unix, path = "os_unix.rs")]
#[cfg_attr(windows, path = "os_windows.rs")]
mod os;

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::base::error::{Error, ErrorKind, InFile, error};
use crate::formats::kpack::archive::IndexEntry;
use crate::runtime::loader::ArchiveFile;

/// `kpack_error_t`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Code {
    Success = 0,
    InvalidArgument = 1,
    FileNotFound = 2,
    InvalidFormat = 3,
    UnsupportedVersion = 4,
    KernelNotFound = 5,
    DecompressionFailed = 6,
    OutOfMemory = 7,
    NotImplemented = 8,
    IoError = 9,
    MsgpackParseFailed = 10,
    PathDiscoveryFailed = 11,
    InvalidMetadata = 12,
    ArchiveNotFound = 13,
    ArchNotFound = 14,
}

impl Code {
    fn of_opening(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::FileNotFound,
            ErrorKind::Unsupported => Self::UnsupportedVersion,
            ErrorKind::Damaged => Self::MsgpackParseFailed,
            _ => Self::of_fetching(error),
        }
    }

    fn of_fetching(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NoMatch | ErrorKind::Unsupported => Self::KernelNotFound,
            ErrorKind::Damaged => Self::DecompressionFailed,
            ErrorKind::Malformed => Self::InvalidFormat,
            ErrorKind::OutOfMemory => Self::OutOfMemory,
            _ => Self::IoError,
        }
    }
}

unsafe extern "C" {
    safe fn calloc(count: usize, size: usize) -> *mut c_void;
    fn free(block: *mut c_void);
}

/// No panic may cross into C. Only unforeseen input could cause one.
fn guarded(call: impl FnOnce() -> Result<(), Code>) -> Code {
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Code::InvalidFormat));
    outcome.err().unwrap_or(Code::Success)
}

fn required<T>(pointer: *const T) -> Result<(), Code> {
    if pointer.is_null() { Err(Code::InvalidArgument) } else { Ok(()) }
}

unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a CStr, Code> {
    // SAFETY: the caller passes null or a C string.
    required(pointer).map(|()| unsafe { CStr::from_ptr(pointer) })
}

/// Decodes an entry straight into a block from the C allocator, so that callers who use `free` on it are right.
unsafe fn hand_over(
    archive: &ArchiveFile,
    entry: &IndexEntry,
    data: *mut *mut c_void,
    size: *mut usize,
) -> crate::Result<()> {
    let length = archive.size_of(entry).in_file(&archive.path)? as usize;
    let block = calloc(length.max(1), 1);
    if block.is_null() {
        return Err(error!(OutOfMemory, "out of memory: cannot hold {length} bytes"));
    }
    // SAFETY: the block is ours, has `length` bytes and is zeroed. The caller has checked both outputs for null.
    unsafe {
        let fetched = archive.fetch_to(entry, std::slice::from_raw_parts_mut(block.cast(), length));
        fetched.inspect_err(|_| free(block)).in_file(&archive.path)?;
        data.write(block);
        size.write(length);
    }
    Ok(())
}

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
) -> Code {
    guarded(|| {
        required(address_in_binary).and(required(path_out))?;
        if path_out_size == 0 {
            return Err(Code::InvalidArgument);
        }
        let (path, offset) = os::module_at(address_in_binary)?;
        if path.len() >= path_out_size {
            return Err(Code::InvalidArgument);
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
