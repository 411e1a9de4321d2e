//! What holds files: the input of a command, images, tarballs and packages, and the ledgers that list their files.

#![cfg(feature = "tools")]

mod compression;
mod conda;
mod container;
mod contents;
mod deb;
mod foreign;
mod format;
mod holder;
mod image;
mod input;
mod ledgers;
mod lookup;
mod members;
pub mod profile;
pub mod slim_record;
pub mod tarball;
pub mod thin;
mod unopened;
pub mod zipped;

pub use container::{Labels, RebuildTarget, Rebuilt};
pub use contents::{Contents, Opening, Part, Role};
pub use format::WHAT_WE_TAKE;
pub use holder::{LayerFacts, OpenContainer};
pub use image::Tag;
pub use input::{ARTIFACT_MANIFEST, Input, PIPE};
#[cfg(any(test, feature = "internals"))]
pub use ledgers::record;
pub use ledgers::{Change, Changes, FileManifests, Fingerprint, ManifestKind, variant};
pub use lookup::{loader_for, place_of};
pub use unopened::Unopened;
