//! The status that each function returns, and which of our errors gives which.

use crate::base::error::{Error, ErrorKind};

/// `kpack_error_t`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum ErrorCode {
    Success = 0,
    InvalidArgument = 1,
    FileNotFound = 2,
    InvalidFormat = 3,
    UnsupportedVersion = 4,
    KernelNotFound = 5,
    DecompressionFailed = 6,
    OutOfMemory = 7,
    NotImplemented = 8,
    IoError = 9,
    MsgpackParseFailed = 10,
    PathDiscoveryFailed = 11,
    InvalidMetadata = 12,
    ArchiveNotFound = 13,
    ArchNotFound = 14,
}

impl ErrorCode {
    pub fn of_opening(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::FileNotFound,
            ErrorKind::Unsupported => Self::UnsupportedVersion,
            ErrorKind::Damaged => Self::MsgpackParseFailed,
            _ => Self::of_fetching(error),
        }
    }

    pub fn of_fetching(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NoMatch | ErrorKind::Unsupported => Self::KernelNotFound,
            ErrorKind::Damaged => Self::DecompressionFailed,
            ErrorKind::Malformed => Self::InvalidFormat,
            ErrorKind::OutOfMemory => Self::OutOfMemory,
            _ => Self::IoError,
        }
    }
}
