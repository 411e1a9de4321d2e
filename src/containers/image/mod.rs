//! Container images in a file or a directory: `docker save`, in its old and its OCI form, OCI archives and OCI layouts.
//!
//! Docker's `manifest.json` and OCI's `index.json` both lead to images, each a configuration and some layers. A file may
//! have both lists, and then they share those.

mod attachments;
mod catalog;
mod container;
mod descriptor;
mod files;
mod journal;
mod links;
mod rewrite;
mod sink;
mod tag;

pub use container::ImageFile;
pub use files::{DOCKER_LIST, INDEX, LAYOUT, is_layout, layers_in_docker_list, refuse_directory_transport};
pub use links::{follow_links, refuse_linked_directory};
pub use tag::Tag;
