//! From a container's members to trees, and from the changes to those trees back to edits of members.
//!
//! A container has one or more *volumes*: a zip file, or a tarball. `filter` lists each. A *stack* names volumes that are
//! unpacked over one another, as the layers of an image are, and `merge` works out the *view* that this gives.

mod edits;
mod filter;
mod listing;
mod merge;
mod sharing;
mod translate;
mod trees;

pub use edits::{Edits, MemberAction};
pub use filter::{Allowance, MemberFilter, check_name, missed_members};
pub use listing::{ListedMember, Listing, MemberKind, MemberSpan, path_of};
pub use merge::{Stack, View};
pub use sharing::share_layers;
pub use translate::{Fetched, translate};
pub use trees::{EntryBuilder, MemberTree};
