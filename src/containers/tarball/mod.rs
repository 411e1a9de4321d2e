//! Compressed tarballs.

mod name;
mod read;
mod sparse;
mod write;

pub use name::stem;
pub use read::unpack;
pub use write::pack;
