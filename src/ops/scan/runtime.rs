//! Tells a HIP runtime that cannot load archives.

use memchr::memmem;

use crate::system::files::{Entry, Kind};

pub fn may_be_runtime(entry: &Entry) -> bool {
    entry.kind == Kind::File && entry.path.file_name().is_some_and(|name| name.to_string_lossy().contains("amdhip64"))
}

/// Only a HIP that was built with `ROCM_KPACK_ENABLED` refers to the loader. Others have the word "kpack" in messages.
pub fn is_old_runtime(entry: &Entry, data: &[u8]) -> bool {
    let contains = |needle: &[u8]| memmem::find(data, needle).is_some();
    may_be_runtime(entry)
        && contains(b"__hipRegisterFatBinary")
        && !contains(b"kpack_load_code_object")
        && !contains(b"ROCM_KPACK_PATH")
}
