//! The names of temporary files and directories. Each carries a check of itself, which proves that we chose it: a
//! user's file may start alike, and is then a file like any other.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

const PREFIX: &str = ".kpack-tmp-";
/// After the prefix come the number of our process, random digits, and the check of both.
const PROCESS_DIGITS: usize = 8;
const RANDOM_DIGITS: usize = 12;

fn name_with(digits: &str) -> String {
    format!("{PREFIX}{digits}{:.8}", blake3::hash(digits.as_bytes()).to_hex())
}

/// A path in `directory` that nothing has yet.
pub fn path_in(directory: &Path) -> PathBuf {
    let process = std::process::id();
    let digits = format!("{process:0PROCESS_DIGITS$x}{:016x}", RandomState::new().hash_one(process));
    directory.join(name_with(&digits[..PROCESS_DIGITS + RANDOM_DIGITS]))
}

/// The process that chose the name, if it is one of ours.
pub fn maker(name: &OsStr) -> Option<u32> {
    let digits = name.to_str()?.strip_prefix(PREFIX)?.get(..PROCESS_DIGITS + RANDOM_DIGITS)?;
    u32::from_str_radix(digits.get(..PROCESS_DIGITS)?, 16).ok().filter(|_| *name == *name_with(digits))
}

pub fn is_ours(name: &OsStr) -> bool {
    maker(name).is_some()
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
        for name in
            [".kpack-tmp-", ".kpack-tmp-notes1", ".kpack-tmp-0123456789abcdef0123456789ab", &format!("{ours}.txt")]
        {
            assert!(!is_ours(name.as_ref()), "{name}");
        }
    }
}
