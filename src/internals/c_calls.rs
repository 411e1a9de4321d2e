//! The fuzz target of the C interface.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use crate::formats::kpack::marker::Marker;
use crate::runtime::capi::archive::*;
use crate::runtime::capi::cache::*;
use crate::runtime::capi::{ErrorCode, kpack_free_code_object, kpack_free_kernel};

/// The input serves as an archive and as a marker. Sizes agree with contents, and nothing loads from nowhere.
///
/// libFuzzer aborts on any panic, also on one that the library would have caught.
pub fn capi(data: &[u8]) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.kpack"), data).unwrap();
    let [path, binary] =
        ["a.kpack", "a.so"].map(|name| CString::new(directory.path().join(name).to_str().unwrap()).unwrap());
    // SAFETY: every pointer is to a live value, or came from the library and is used before it is released.
    unsafe {
        let mut cache = ptr::null_mut();
        let mut archive = ptr::null_mut();
        let mut code = ptr::null_mut();
        let mut size = 0;
        assert_eq!(kpack_cache_create(&mut cache), ErrorCode::Success);
        // A marker that names files outside the directory is left to the parser's own target.
        let is_local = |marker: Marker| marker.search_paths.iter().all(|path| !path.contains(['/', '\\']));
        let padded = [data, &[0; 65_536]].concat();
        if Marker::read(&padded[..]).map_or(true, is_local) {
            let gpus = [ptr::null(), c"gfx90a:sramecc+:xnack-".as_ptr()];
            let loaded = kpack_load_code_object(
                cache,
                padded.as_ptr().cast(),
                binary.as_ptr(),
                0,
                gpus.as_ptr(),
                2,
                &mut code,
                &mut size,
            );
            assert!([ErrorCode::InvalidMetadata, ErrorCode::ArchiveNotFound].contains(&loaded));
        }
        if kpack_open(path.as_ptr(), &mut archive) == ErrorCode::Success {
            let mut key = ptr::null();
            let mut arch = ptr::null();
            let mut stated = 0;
            for (key_index, arch_index) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let listed = [
                    kpack_get_binary(archive, key_index, &mut key),
                    kpack_get_architecture(archive, arch_index, &mut arch),
                ];
                if listed != [ErrorCode::Success; 2]
                    || kpack_get_kernel_size(archive, key, arch, &mut stated) != ErrorCode::Success
                    || stated > 1 << 24
                {
                    continue;
                }
                if kpack_get_kernel(archive, key, arch, &mut code, &mut size) == ErrorCode::Success {
                    assert_eq!(size, stated);
                    kpack_free_kernel(code);
                }
                let name = std::ffi::CStr::from_ptr(key).to_string_lossy();
                let (name, index) = crate::formats::kpack::marker::split_key(&name);
                let marker =
                    Marker { search_paths: vec!["a.kpack".to_owned()], kernel_name: name.to_owned() }.to_bytes();
                let loaded = kpack_load_code_object(
                    cache,
                    marker.as_ptr().cast(),
                    binary.as_ptr(),
                    index.unwrap_or(0),
                    &arch,
                    1,
                    &mut code,
                    &mut size,
                );
                if loaded == ErrorCode::Success {
                    kpack_free_code_object(code);
                }
            }
            kpack_close(archive);
        }
        kpack_cache_destroy(cache);
    }
}
