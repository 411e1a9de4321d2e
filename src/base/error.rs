//! The one error type: a kind for programs; a file, a cause and a hint for people.

use std::io;
use std::path::{Path, PathBuf};

/// Stands between a container and its member in the name of a file.
pub(crate) const THROUGH: &str = " > ";

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file does not exist.
    NotFound,
    /// Reading or writing failed.
    Io,
    /// An allocation failed.
    OutOfMemory,
    /// A file breaks the rules of its format, or one of our limits.
    Malformed,
    /// A file has a version or a method that this release does not know.
    Unsupported,
    /// Compressed data does not decode, or fails its checksum.
    Damaged,
    /// The input is sound, but doing what was asked would be unsafe.
    Refused,
    /// Nothing in the input is what was asked for.
    NoMatch,
    /// An argument makes no sense.
    InvalidArgument,
    /// The caller asked the work to stop.
    Interrupted,
}

/// A failure, with the file that it concerns.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}", .0.file.as_ref().map(|file| format!("{}: ", file.display())).unwrap_or_default(), .0.message)]
pub struct Error(Box<Facts>);

/// Boxed, since a tree's scan holds a `Result` for each file.
#[derive(Clone, Debug)]
struct Facts {
    kind: ErrorKind,
    file: Option<PathBuf>,
    message: String,
    details: Vec<String>,
    hint: Option<String>,
    /// The error carries an [`Obstacle`], whose reason is `message`.
    is_obstacle: bool,
    is_disk_full: bool,
}

/// Why a sound file is left as it is: rewriting it might break it.
///
/// A reader or planner raises one with `error!(Obstacle, ...)`, so that `?` carries it along with real failures.
/// Whoever decides about the file takes it out again with [`Obstacle::catch`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Obstacle(String);

impl Obstacle {
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }

    /// Separates an obstacle, on the inside, from a failure that must stop the job, on the outside.
    pub fn catch<T>(result: Result<T>) -> Result<Result<T, Obstacle>> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(error) if error.0.is_obstacle => Ok(Err(Self(error.0.message))),
            Err(error) => Err(error),
        }
    }
}

impl From<Obstacle> for Error {
    fn from(obstacle: Obstacle) -> Self {
        let mut error = Self::new(ErrorKind::Refused, obstacle.0);
        error.0.is_obstacle = true;
        error
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Facts {
            kind,
            file: None,
            message: message.into(),
            details: Vec::new(),
            hint: None,
            is_obstacle: false,
            is_disk_full: false,
        }))
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What the user might do about it.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The message without the file's name.
    pub(crate) fn cause(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.0.is_disk_full
    }

    /// Lines that belong under the message.
    pub(crate) fn details(&self) -> &[String] {
        &self.0.details
    }

    pub(crate) fn with_details(mut self, details: Vec<String>) -> Self {
        self.0.details = details;
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Names the file, unless code closer to the cause already has.
    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        self.0.file.get_or_insert_with(|| file.to_owned());
        self
    }

    /// For a file below `from`, names the same one below `to`.
    pub(crate) fn relocated(mut self, from: &Path, to: &Path) -> Self {
        if let Some(rest) = self.0.file.as_deref().and_then(|file| file.strip_prefix(from).ok()) {
            self.0.file = Some(if rest == "" { to.to_owned() } else { to.join(rest) });
        }
        self
    }

    /// For a file below `root`, where `container` is laid out, names it by its path through that: `x.whl > lib/a.so`.
    pub(crate) fn inside_container(mut self, root: &Path, container: &Path) -> Self {
        if let Some(member) = self.0.file.as_deref().and_then(|file| file.strip_prefix(root).ok()) {
            let mut path = container.as_os_str().to_owned();
            if member != "" {
                path.push(THROUGH);
                path.push(member);
            }
            self.0.file = Some(path.into());
        }
        self
    }

    /// Names the place within the file.
    pub(crate) fn within(mut self, place: impl std::fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // A reader or a writer of ours can fail only with an `io::Error`, and wraps its own error in that.
        let error = match error.downcast::<Self>() {
            Ok(ours) => return ours,
            Err(error) => error,
        };
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        let mut converted = Self::new(kind, error.to_string());
        if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
            converted = converted.with_hint("free some space, or write to another file system");
            converted.0.is_disk_full = true;
        }
        converted
    }
}

/// A failure to read `what`, which is its content's fault unless the system or our own code has raised it.
pub(crate) fn damaged(what: &str, cause: io::Error) -> Error {
    if cause.raw_os_error().is_some() || cause.get_ref().is_some_and(|inner| inner.is::<Error>()) {
        return cause.into();
    }
    Error::new(ErrorKind::Damaged, format!("{what} is truncated or damaged: {cause}"))
}

/// Escapes control characters, and the characters that reorder text.
pub(crate) fn printable(text: impl std::fmt::Display) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut printable = String::new();
    for c in text.to_string().chars() {
        if is_unsafe(c) {
            printable.extend(c.escape_default());
        } else {
            printable.push(c);
        }
    }
    printable
}

pub(crate) trait InFile<T> {
    fn in_file(self, file: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, file: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| error.into().in_file(file.as_ref()))
    }
}

/// `error!(Malformed, "...", ..)` makes an [`Error`] of that kind. `error!(Obstacle, ...)` raises an [`Obstacle`].
macro_rules! error {
    (Obstacle, $($format:tt)+) => {
        $crate::base::error::Error::from($crate::base::error::Obstacle::new(format!($($format)+)))
    };
    ($kind:ident, $($format:tt)+) => {
        $crate::base::error::Error::new($crate::base::error::ErrorKind::$kind, format!($($format)+))
    };
}

/// `ensure!(condition, Malformed, "...", ..)` returns that error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($format:tt)+) => {
        if !$condition {
            return Err($crate::base::error::error!($kind, $($format)+));
        }
    };
}

pub(crate) use ensure;
pub(crate) use error;
