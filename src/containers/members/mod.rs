//! From a container's members to trees, and from the changes to those trees back to edits of members.
//!
//! A container has one or more *volumes*: a zip file, or a tarball. `intake` lists each. A *stack* names volumes that are
//! unpacked over one another, as the layers of an image are, and `merge` works out the *view* that this gives.

mod edits;
mod intake;
mod listing;
mod merge;
mod sharing;
mod translate;
mod trees;

pub use edits::{Edits, MemberAction};
pub use intake::{Allowance, MemberFilter, Needs, check_name};
pub use listing::{ListedMember, Listing, MemberKind, MemberSpan, path_of};
pub use merge::{Stack, View};
pub use sharing::share_layers;
pub use translate::{Fetched, translate};
pub use trees::{EntryBuilder, MemberTree};
