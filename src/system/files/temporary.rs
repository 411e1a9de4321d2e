//! The names of temporary files and directories. Each carries a check of itself, which proves that we chose it: a
//! user's file may start alike, and is then a file like any other.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

const PREFIX: &str = ".kpack-tmp-";
const RANDOM_DIGITS: usize = 12;

fn name_with(random: &str) -> String {
    format!("{PREFIX}{random}{:.8}", blake3::hash(random.as_bytes()).to_hex())
}

/// A path in `directory` that nothing has yet.
pub fn path_in(directory: &Path) -> PathBuf {
    let random = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
    directory.join(name_with(&random[..RANDOM_DIGITS]))
}

pub fn is_ours(name: &OsStr) -> bool {
    let random = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.get(..RANDOM_DIGITS));
    random.is_some_and(|random| *name == *name_with(random))
}

/// The temporary files and directories in `directory`, as far as it can be listed.
pub fn all_in(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| is_ours(&entry.file_name())).map(|entry| entry.path()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_we_chose_are_ours() {
        let ours = path_in(Path::new("")).into_os_string().into_string().unwrap();
        assert!(is_ours(ours.as_ref()) && path_in(Path::new("")) != *ours);
        for name in [".kpack-tmp-", ".kpack-tmp-notes1", ".kpack-tmp-0123456789abcdef0123", &format!("{ours}.txt")] {
            assert!(!is_ours(name.as_ref()), "{name}");
        }
    }
}
