//! Releases of the HIP runtime: which one a file is or asks for, and what each reads. `docs/reference/compress.md` has the sources.

#![cfg(feature = "tools")]

use std::fmt;

use memchr::memmem;
use serde::{Serialize, Serializer};

use super::clang::CompressionForm;
use super::host::{DeviceSection, HostImage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: u32,
    pub minor: u32,
}

impl Release {
    /// The first that reads compressed bundles.
    pub const COMPRESSED: Self = Self { major: 6, minor: 2 };
    /// The first that finds generic code and SPIR-V in them.
    pub const COMPRESSED_PORTABLE: Self = Self { major: 7, minor: 0 };

    /// The first that reads this form.
    pub fn for_form(form: CompressionForm) -> Self {
        if form.version >= 3 { Self { major: 7, minor: 0 } } else { Self::COMPRESSED }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl Serialize for Release {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The numbers in `libamdhip64.so.6.4.43483` or `amdhip64_6.dll`.
fn numbers_in(name: &str) -> Vec<u32> {
    let name = name.to_ascii_lowercase();
    let rest = name.strip_prefix("libamdhip64.so.").or_else(|| name.strip_prefix("amdhip64_"));
    rest.map_or_else(Vec::new, |rest| rest.split('.').map_while(|number| number.parse().ok()).collect())
}

/// The major release of the HIP that a binary is linked to, or that it is itself.
pub fn major_of(image: &HostImage<'_>) -> Option<u32> {
    image.library_names().into_iter().find_map(|name| numbers_in(str::from_utf8(name).ok()?).first().copied())
}

/// What one `libamdhip64` can do.
#[derive(Clone, Copy)]
pub struct Runtime {
    pub loads_archives: bool,
    /// The newest release that it may be, if anything bounds that.
    at_most: Option<Release>,
}

impl Runtime {
    pub fn may_be_named(file_name: &str) -> bool {
        file_name.contains("amdhip64")
    }

    /// `None` unless the file is a HIP runtime.
    pub fn read(file_name: &str, data: &[u8]) -> Option<Self> {
        let contains = |needle: &[u8]| memmem::find(data, needle).is_some();
        if !Self::may_be_named(file_name) || !contains(b"__hipRegisterFatBinary") {
            return None;
        }
        // Only a HIP that was built with `ROCM_KPACK_ENABLED` refers to the loader. Others have "kpack" in messages.
        let loads_archives = contains(b"kpack_load_code_object") || contains(b"ROCM_KPACK_PATH");
        // Wheels rename the library, so its content must tell: HIP hands compressed bundles to this call of comgr's.
        let unbundles = loads_archives || contains(b"action_info_set_bundle_entry_ids") || contains(b"CCOB");
        let at_most = match numbers_in(file_name)[..] {
            [major, minor, ..] => Some(Release { major, minor }),
            _ if !unbundles => Some(Release { major: 6, minor: 1 }),
            _ => {
                let image = HostImage::parse(data, DeviceSection::Hip).ok().flatten();
                image.as_ref().and_then(major_of).map(|major| Release { major, minor: u32::MAX })
            }
        };
        Some(Self { loads_archives, at_most })
    }

    pub fn is_older_than(&self, release: Release) -> bool {
        self.at_most.is_some_and(|at_most| at_most < release)
    }
}

pub const FAULTY_COMGR: &str = "this comgr's cache mistakes every compressed bundle for the first one that it saw, so programs fail or \
    load the wrong kernels unless they run with AMD_COMGR_CACHE=0";

pub fn may_be_comgr(file_name: &str) -> bool {
    file_name.starts_with("libamd_comgr")
}

/// Whether the file is the comgr that Debian builds against its LLVM 21. That one makes its cache key from a bundle's
/// header as if it were a C string, which ends inside the version. No bundle that HIP reads can avoid that.
pub fn is_faulty_comgr(file_name: &str, data: &[u8]) -> bool {
    let uses_llvm_21 = || {
        let image = HostImage::parse(data, DeviceSection::Hip).ok().flatten();
        image.is_some_and(|image| image.library_names().iter().any(|name| name.starts_with(b"libLLVM.so.21.")))
    };
    let contains = |needle: &str| memmem::find(data, needle.as_bytes()).is_some();
    may_be_comgr(file_name)
        && uses_llvm_21()
        && contains("AMD_COMGR_CACHE")
        && (contains("Debian clang version") || contains("Ubuntu clang version"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_is_dated_by_its_name_and_else_by_its_content() {
        let old = b"__hipRegisterFatBinary";
        let new = b"__hipRegisterFatBinary amd_comgr_action_info_set_bundle_entry_ids";
        for (name, data, is_too_old) in [
            ("libamdhip64.so.5.7.31921", &old[..], true),
            ("libamdhip64.so.6.1.60100", old, true),
            ("libamdhip64.so.6.2.60200", old, false),
            ("libamdhip64.so.10.0.1", old, false),
            ("libamdhip64.so", old, true),
            ("libamdhip64.so", new, false),
            ("amdhip64_6.dll", old, true),
            ("amdhip64_6.dll", new, false),
        ] {
            assert_eq!(Runtime::read(name, data).unwrap().is_older_than(Release::COMPRESSED), is_too_old, "{name}");
        }
        assert!(Runtime::read("libamdhip64.so", b"INPUT(libamdhip64.so.6)").is_none());
    }
}
