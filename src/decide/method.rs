//! The kinds of job that share one set of rules.

/// What the job does with the code that it keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The code stays in its file.
    Slim,
    /// HIP code moves into archives.
    Pack,
    /// HIP code moves into archives, and the files are shared out among several packages. Only kernel databases are
    /// removed whole, and each hard link to a binary is packed separately.
    Split,
    /// No code is removed. The code stays in its file, and is compressed.
    Compress,
}

impl Method {
    pub fn makes_archives(self) -> bool {
        matches!(self, Self::Pack | Self::Split)
    }
}
