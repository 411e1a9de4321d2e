//! The changes to make to the members of one volume when it is rewritten.

use std::collections::BTreeMap;

use super::listing::Listing;
use crate::system::files::Stored;

/// The edits of one volume. Both maps are keyed by ordinal, which is a member's position in the volume.
#[derive(Clone, Default, PartialEq)]
pub struct Edits {
    pub actions: BTreeMap<usize, MemberAction>,
    /// New files. Each is written just before the member with that ordinal, and gets that member's owner, mode and
    /// time.
    pub beside: BTreeMap<usize, Added>,
    /// A new file that is written after all members.
    pub last: Option<Added>,
}

#[derive(Clone, PartialEq)]
pub enum MemberAction {
    Drop,
    /// The member becomes a regular file with this content.
    Fill(Stored),
    HardLink(Box<[u8]>),
    Symlink(Box<[u8]>),
}

#[derive(Clone, PartialEq)]
pub struct Added {
    pub name: Vec<u8>,
    pub content: Stored,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    pub fn count(&self) -> usize {
        self.actions.len() + self.beside.len() + usize::from(self.last.is_some())
    }

    /// Estimates the uncompressed size of a tarball after these edits, for showing progress.
    pub fn size_after(&self, listing: &Listing) -> u64 {
        let mut size = listing.end;
        for (&ordinal, action) in &self.actions {
            let span = listing.members[ordinal].span;
            size -= span.end - span.data;
            if let MemberAction::Fill(content) = action {
                size += content.size;
            }
        }
        size
    }
}
