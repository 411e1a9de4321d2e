//! Zip files: wheels, and `.zip`, `.jar` and `.nupkg`.

mod container;
mod expand;
mod read;
mod wheel;
mod write;

pub use read::{Member, Zipped, unreadable};
pub use wheel::{Draft, Item, Source, zip_time};
pub(super) use write::{end_zip, start_zip, zip_failed};
