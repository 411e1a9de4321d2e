//! The search that takes a packed binary's marker to its code.

mod order;
mod paths;
mod search;

pub use order::search_order;
pub use paths::{FileSystem, shown};
pub use search::{ArchiveFile, Loader, Route};
