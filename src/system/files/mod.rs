//! The file system: walking a tree, mapping inputs, and writing outputs that appear whole or not at all.

#[cfg(unix)]
mod attributes;
mod in_place;
mod map;
mod member;
mod memory;
mod new_file;
mod no_input;
#[cfg_attr(unix, path = "os_unix.rs")]
#[cfg_attr(windows, path = "os_windows.rs")]
pub mod os;
mod output;
mod place;
mod scratch_directory;
mod seen;
mod siblings;
mod staging;
mod store;
pub mod swap;
mod symlinks;
mod temporary;
mod text;
mod tree;

pub use in_place::Phase;
pub use map::Mapped;
pub use member::{Body, Member, Via};
pub use memory::{Spares, scratch};
pub use new_file::{Loss, NewFile};
pub use no_input::NoInput;
pub use output::{Destination, Output, Replaced};
pub use place::real_path;
pub use scratch_directory::{ScratchDirectory, remove_tree, sweep, temp_dir};
pub use seen::{FileSnapshot, metadata_at};
pub use siblings::Siblings;
pub use store::{Store, Stored};
pub use symlinks::resolve;
pub use text::{read_text, read_text_within, versioned_json};
pub use tree::{Entry, EntryKind, Tree, children, is_free, name_of, size_of_all};

pub use crate::base::relative_path::slashed;

/// The file that stands for a locked directory on Windows. Walks skip it.
const LOCK_NAME: &str = ".kpack-lock";
