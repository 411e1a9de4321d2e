//! What a file's name says about the tarball in it.

/// The extensions of tarballs, in the order of preference.
const EXTENSIONS: [&str; 5] = [".tar.zst", ".tar.xz", ".tar.gz", ".tgz", ".tar"];

/// The name without its extension, and that extension's rank, if it is a tarball's.
pub fn stem(name: &str) -> Option<(&str, usize)> {
    for (rank, extension) in EXTENSIONS.iter().enumerate() {
        if let Some(stem) = name.strip_suffix(extension) {
            return Some((stem, rank));
        }
    }
    None
}
