//! What holds files: the input of a command, images, tarballs and packages, and the manifests that list their files.

#![cfg(feature = "tools")]

pub mod artifact;
mod checksums;
mod compression;
mod conda;
mod container;
mod contents;
mod deb;
mod foreign;
mod format;
mod image;
mod input;
mod lookup;
mod manifests;
mod members;
mod open_container;
mod read_options;
pub mod receipt;
pub mod tarball;
pub mod thin;
mod unopened;
pub mod zipped;

pub use checksums::checksums_of;
pub use container::{Labels, RebuildTarget, Rebuilt};
pub use contents::{Contents, Part, Role};
pub use format::{ContainerFormat, unknown_input};
pub use image::Tag;
pub use input::{Input, PIPE};
pub use lookup::{loader_for, place_of};
pub use manifests::{
    Change, Changes, FileManifests, Fingerprint, ManifestKind, PackageKind, Packages, record, slim_record_path, variant,
};
pub use open_container::{LayerFacts, OpenContainer};
pub use read_options::ReadOptions;
pub use unopened::Unopened;
