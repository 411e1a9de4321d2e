//! The files in which package managers list what they have installed. They must stay true when those files change.

mod changes;
mod conda_meta;
mod conda_paths;
mod find;
mod kind;
mod lines;
mod manifest;
pub mod record;
pub mod slim_record_path;
mod unreadable;
pub mod variant;

pub use changes::{Change, Changes, Fingerprint};
pub use find::FileManifests;
pub use kind::ManifestKind;
