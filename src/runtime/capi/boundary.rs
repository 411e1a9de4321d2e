//! What crosses between C and Rust: pointers, strings and blocks of memory, but never a panic.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::code::ErrorCode;
use crate::base::error::{InFile, error};
use crate::formats::kpack::archive::IndexEntry;
use crate::runtime::loader::ArchiveFile;

unsafe extern "C" {
    safe fn calloc(count: usize, size: usize) -> *mut c_void;
    pub fn free(block: *mut c_void);
}

/// No panic may cross into C. Only unforeseen input could cause one.
pub fn guarded(call: impl FnOnce() -> Result<(), ErrorCode>) -> ErrorCode {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => ErrorCode::Success,
        Ok(Err(code)) => code,
        Err(_) => ErrorCode::InvalidFormat,
    }
}

pub fn required<T>(pointer: *const T) -> Result<(), ErrorCode> {
    if pointer.is_null() { Err(ErrorCode::InvalidArgument) } else { Ok(()) }
}

pub unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a CStr, ErrorCode> {
    required(pointer)?;
    // SAFETY: the caller passes null or a C string.
    Ok(unsafe { CStr::from_ptr(pointer) })
}

/// Decodes an entry straight into a block from the C allocator, so that callers who use `free` on it are right.
pub unsafe fn hand_over(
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
        if fetched.is_err() {
            free(block);
        }
        fetched.in_file(&archive.path)?;
        data.write(block);
        size.write(length);
    }
    Ok(())
}
