//! Paths from archives, manifests and recipes, which must not lead out of the directory that they are joined to.

#![cfg(feature = "tools")]

use std::ops::Deref;
use std::path::{Component, Path, PathBuf};

/// A path of plain names only: no root, drive, `.` or `..`. The empty path is the directory itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelativePath(PathBuf);

impl RelativePath {
    /// Reads a path by this system's rules, and drops its `.` parts. `None` if it could lead outside.
    pub fn new(path: impl AsRef<Path>) -> Option<Self> {
        // On Windows, a colon starts a drive or an alternate stream.
        let is_forbidden = |byte: &u8| *byte == 0 || (cfg!(windows) && *byte == b':');
        let mut plain = PathBuf::new();
        for part in path.as_ref().components() {
            match part {
                Component::CurDir => {}
                Component::Normal(name) if !name.as_encoded_bytes().iter().any(is_forbidden) => plain.push(name),
                _ => return None,
            }
        }
        Some(Self(plain))
    }

    /// Reads a path that either Unix or Windows may have written, so `\` separates parts and `C:` is a drive.
    pub fn from_any_system(text: &str) -> Option<Self> {
        let has_drive = matches!(text.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
        if has_drive { None } else { Self::new(text.replace('\\', "/")) }
    }

    /// Takes only the one spelling that every system reads alike: plain names with one `/` between them.
    pub fn from_canonical(text: &str) -> Option<Self> {
        Self::from_any_system(text).filter(|path| !text.is_empty() && slashed(path) == text)
    }

    /// Whether the text names a file in the directory itself.
    pub fn is_file_name(text: &str) -> bool {
        !text.contains('/') && Self::from_canonical(text).is_some()
    }
}

impl Deref for RelativePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl From<RelativePath> for PathBuf {
    fn from(path: RelativePath) -> Self {
        path.0
    }
}

/// The path with `/` between its parts, on any system.
pub fn slashed(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_leads_outside() {
        for text in ["..", "a/../../b", "/etc", "a/\0"] {
            assert_eq!(RelativePath::new(text), None, "{text}");
        }
        for text in ["..\\a", "\\a", "C:\\a", "c:a", "a/.."] {
            assert_eq!(RelativePath::from_any_system(text), None, "{text}");
        }
        assert_eq!(slashed(&RelativePath::from_any_system(".\\a//b/").unwrap()), "a/b");
    }

    #[test]
    fn a_canonical_path_has_one_spelling() {
        for text in ["", ".", "./a", "a//b", "a/", "a\\b"] {
            assert_eq!(RelativePath::from_canonical(text), None, "{text}");
        }
        assert!(RelativePath::from_canonical("a/b").is_some());
        assert!(RelativePath::is_file_name("x_gfx90a-xnack+.tar") && !RelativePath::is_file_name("a/b"));
    }
}
