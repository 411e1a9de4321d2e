//! The functions on one archive.

use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;

use super::boundary::{guarded, hand_over, required, text};
use super::code::ErrorCode;
use super::os;
use crate::formats::kpack::archive::IndexEntry;
use crate::runtime::loader::ArchiveFile;

/// `struct kpack_archive`
pub struct ArchiveHandle {
    file: ArchiveFile,
    arches: Vec<CString>,
    /// The keys, made on first use, since most callers never list them.
    keys: OnceLock<Vec<CString>>,
}

/// C sees a name only as far as its first NUL.
fn c_string(name: &str) -> CString {
    CString::new(name.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

impl ArchiveHandle {
    unsafe fn open(path: *const c_char) -> Result<Self, ErrorCode> {
        let path = os::path(unsafe { text(path) }?);
        // AMD's library calls an empty file a failed read.
        let is_empty = || path.metadata().is_ok_and(|metadata| metadata.len() == 0);
        let file = ArchiveFile::open(&path)
            .map_err(|error| if is_empty() { ErrorCode::IoError } else { ErrorCode::of_opening(error) })?;
        Ok(Self { arches: file.arches.iter().map(|arch| c_string(arch)).collect(), file, keys: OnceLock::new() })
    }

    unsafe fn at<'a>(handle: *const Self) -> Result<&'a Self, ErrorCode> {
        unsafe { handle.as_ref() }.ok_or(ErrorCode::InvalidArgument)
    }

    fn keys(&self) -> &[CString] {
        self.keys.get_or_init(|| {
            self.file.entries().chunk_by(|a, b| a.key == b.key).map(|same| c_string(&same[0].key)).collect()
        })
    }

    unsafe fn entry(&self, key: *const c_char, arch: *const c_char) -> Result<&IndexEntry, ErrorCode> {
        let key = unsafe { text(key) }?;
        let arch = unsafe { text(arch) }?;
        let (Ok(key), Ok(arch)) = (key.to_str(), arch.to_str()) else { return Err(ErrorCode::KernelNotFound) };
        self.file.find(key, arch).ok_or(ErrorCode::KernelNotFound)
    }
}

/// Writes the value to an output that must not be null, and only on success.
unsafe fn answer<T>(output: *mut T, value: impl FnOnce() -> Result<T, ErrorCode>) -> ErrorCode {
    guarded(|| {
        required(output)?;
        let value = value()?;
        unsafe { output.write(value) };
        Ok(())
    })
}

fn name_at(names: &[CString], index: usize) -> Result<*const c_char, ErrorCode> {
    names.get(index).map(|name| name.as_ptr()).ok_or(ErrorCode::InvalidArgument)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_open(path: *const c_char, archive: *mut *mut ArchiveHandle) -> ErrorCode {
    unsafe { answer(archive, || Ok(Box::into_raw(Box::new(ArchiveHandle::open(path)?)))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_close(archive: *mut ArchiveHandle) {
    if !archive.is_null() {
        drop(unsafe { Box::from_raw(archive) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_get_architecture_count(archive: *const ArchiveHandle, count: *mut usize) -> ErrorCode {
    unsafe { answer(count, || Ok(ArchiveHandle::at(archive)?.arches.len())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_get_architecture(
    archive: *const ArchiveHandle,
    index: usize,
    arch: *mut *const c_char,
) -> ErrorCode {
    unsafe { answer(arch, || name_at(&ArchiveHandle::at(archive)?.arches, index)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_get_binary_count(archive: *const ArchiveHandle, count: *mut usize) -> ErrorCode {
    unsafe { answer(count, || Ok(ArchiveHandle::at(archive)?.keys().len())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_get_binary(
    archive: *const ArchiveHandle,
    index: usize,
    binary: *mut *const c_char,
) -> ErrorCode {
    unsafe { answer(binary, || name_at(ArchiveHandle::at(archive)?.keys(), index)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_get_kernel(
    archive: *const ArchiveHandle,
    binary_name: *const c_char,
    arch: *const c_char,
    kernel_data: *mut *mut c_void,
    kernel_size: *mut usize,
) -> ErrorCode {
    guarded(|| unsafe {
        required(kernel_data)?;
        required(kernel_size)?;
        let archive = ArchiveHandle::at(archive)?;
        let entry = archive.entry(binary_name, arch)?;
        hand_over(&archive.file, entry, kernel_data, kernel_size).map_err(ErrorCode::of_fetching)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_get_kernel_size(
    archive: *const ArchiveHandle,
    binary_name: *const c_char,
    arch: *const c_char,
    kernel_size: *mut usize,
) -> ErrorCode {
    unsafe {
        answer(kernel_size, || {
            let archive = ArchiveHandle::at(archive)?;
            let entry = archive.entry(binary_name, arch)?;
            let size = archive.file.size_of(entry).map_err(ErrorCode::of_fetching)?;
            Ok(size as usize)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_enumerate_architectures(
    archive_path: *const c_char,
    callback: Option<unsafe extern "C" fn(*const c_char, *mut c_void) -> bool>,
    user_data: *mut c_void,
) -> ErrorCode {
    guarded(|| unsafe {
        let callback = callback.ok_or(ErrorCode::InvalidArgument)?;
        let archive = ArchiveHandle::open(archive_path)?;
        for arch in &archive.arches {
            if !callback(arch.as_ptr(), user_data) {
                break;
            }
        }
        Ok(())
    })
}
