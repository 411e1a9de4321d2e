//! The functions that HIP calls: from a marker to a code object.

use std::ffi::{c_char, c_void};
use std::io::{self, Read, Write};

use super::boundary::{guarded, hand_over, required, text};
use super::code::ErrorCode;
use super::os;
use crate::formats::kpack::marker::Marker;
use crate::runtime::loader::Loader;

/// `struct kpack_cache`
pub struct Cache {
    loader: Loader,
    is_disabled: bool,
    traces: bool,
}

impl Cache {
    /// One write for all lines, so that threads do not mix theirs.
    fn trace<Lines: IntoIterator<Item = String>>(&self, lines: impl FnOnce() -> Lines) {
        if self.traces {
            let text: String =
                lines().into_iter().map(|line| format!("kpack: {}\n", crate::base::error::printable(line))).collect();
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}

/// A marker has no length, and its mapping may end with it. This touches only the bytes that are asked for.
struct Unbounded(*const u8);

impl Read for Unbounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the decoder asks only for bytes of the marker, which the caller has promised is readable.
        unsafe {
            self.0.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len());
            self.0 = self.0.add(buffer.len());
        }
        Ok(buffer.len())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_cache_create(cache: *mut *mut Cache) -> ErrorCode {
    guarded(|| {
        required(cache)?;
        let is_on =
            |name| std::env::var_os(name).is_some_and(|value| !matches!(value.as_encoded_bytes(), [] | [b'0', ..]));
        let new = Cache {
            loader: Loader::from_environment(),
            is_disabled: is_on("ROCM_KPACK_DISABLE"),
            traces: is_on("ROCM_KPACK_DEBUG"),
        };
        unsafe { cache.write(Box::into_raw(Box::new(new))) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_cache_destroy(cache: *mut Cache) {
    if !cache.is_null() {
        drop(unsafe { Box::from_raw(cache) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpack_load_code_object(
    cache: *const Cache,
    hipk_metadata: *const c_void,
    binary_path: *const c_char,
    co_index: u32,
    arch_list: *const *const c_char,
    arch_count: usize,
    code_object_out: *mut *mut c_void,
    code_object_size_out: *mut usize,
) -> ErrorCode {
    guarded(|| {
        required(hipk_metadata)?;
        required(arch_list)?;
        required(code_object_out)?;
        required(code_object_size_out)?;
        if arch_count == 0 {
            return Err(ErrorCode::InvalidArgument);
        }
        let cache = unsafe { cache.as_ref() }.ok_or(ErrorCode::InvalidArgument)?;
        let binary = os::path(unsafe { text(binary_path) }?);
        let trace_failure = |why: &dyn std::fmt::Display| cache.trace(|| [format!("{}: {why}", binary.display())]);
        if cache.is_disabled {
            trace_failure(&"ROCM_KPACK_DISABLE is set");
            return Err(ErrorCode::NotImplemented);
        }
        let marker = match Marker::read(Unbounded(hipk_metadata.cast())) {
            Ok(marker) => marker,
            Err(error) => {
                trace_failure(&error);
                return Err(ErrorCode::InvalidMetadata);
            }
        };
        let items = unsafe { std::slice::from_raw_parts(arch_list, arch_count) };
        let request: Vec<_> =
            items.iter().filter_map(|&item| unsafe { text(item) }.ok()).map(|item| item.to_string_lossy()).collect();

        let route = cache.loader.route(&marker, &binary, &request);
        let key = marker.key(co_index);
        let search = route.search(&key);
        let Some((archive, entry)) = search.found else {
            cache.trace(|| route.explain(&key));
            return Err(match (route.archives().next(), search.dead_end) {
                (None, _) => ErrorCode::ArchiveNotFound,
                (_, None) => ErrorCode::ArchNotFound,
                _ => ErrorCode::KernelNotFound,
            });
        };
        if let Err(error) = unsafe { hand_over(archive, entry, code_object_out, code_object_size_out) } {
            trace_failure(&error);
            return Err(ErrorCode::of_fetching(error));
        }
        cache.trace(|| [format!("loaded {key} for {} from {}", entry.arch, archive.path.display())]);
        Ok(())
    })
}
