//! What is to be done to the members of one volume.

use std::collections::BTreeMap;

use super::listing::Listing;
use crate::system::files::Stored;

/// The keys are ordinals.
#[derive(Clone, Default, PartialEq)]
pub struct Edits {
    pub actions: BTreeMap<usize, MemberAction>,
    /// New files. Each comes before a member, and gets that one's owner, mode and time.
    pub beside: BTreeMap<usize, Added>,
    /// A new file that follows all members.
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

    /// About how large a tarball will be before it is compressed. It is for showing progress.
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
