//! A tarball with edits, as a stream. Every byte that no edit concerns is the old one.

use std::collections::{BTreeSet, VecDeque, btree_set};
use std::io::{self, Cursor, Read};

use super::header::{self, NewMemberKind, new_header, padding};
use crate::base::error::Result;
use crate::containers::members::{Edits, Listing, MemberAction};
use crate::system::files::Stored;
use crate::system::stream::{Stream, ends_early};

pub struct Spliced<'a> {
    old: Box<dyn Stream + 'a>,
    /// How far `old` has been read.
    position: u64,
    listing: &'a Listing,
    edits: &'a Edits,
    /// The members at which something is still to be done. The number after the last member's stands for the end.
    stops: std::iter::Peekable<btree_set::IntoIter<usize>>,
    /// The last of those numbers at which the new tarball has a member.
    last_staying: Option<usize>,
    /// New bytes, which come before any more of the old.
    waiting: VecDeque<Box<dyn Read>>,
}

impl<'a> Spliced<'a> {
    pub fn new(old: Box<dyn Stream + 'a>, listing: &'a Listing, edits: &'a Edits) -> Self {
        let mut stops: BTreeSet<_> = edits.actions.keys().chain(edits.beside.keys()).copied().collect();
        stops.insert(listing.members.len());
        let stays = |ordinal: &usize| {
            edits.actions.get(ordinal) != Some(&MemberAction::Drop) || edits.beside.contains_key(ordinal)
        };
        let last_staying = (0..listing.members.len() + usize::from(edits.last.is_some())).rfind(stays);
        Self {
            old,
            position: 0,
            listing,
            edits,
            stops: stops.into_iter().peekable(),
            last_staying,
            waiting: VecDeque::new(),
        }
    }

    fn offset_of(&self, stop: usize) -> u64 {
        self.listing.members.get(stop).map_or(self.listing.end, |member| member.span.header)
    }

    fn edit(&mut self, stop: usize) -> Result<()> {
        let edits = self.edits;
        let Some(span) = self.listing.members.get(stop).map(|member| member.span) else {
            let Some(added) = &edits.last else { return Ok(()) };
            return self.push(new_header(&added.name, added.content.size)?, Some(&added.content));
        };
        let mut old = vec![0; (span.data - span.header) as usize];
        self.old.read_exact(&mut old)?;
        self.position = span.data;
        if let Some(added) = edits.beside.get(&stop) {
            let new = header::edited(&old, Some(&added.name), NewMemberKind::File { size: added.content.size })?;
            self.push(new, Some(&added.content))?;
        }
        let Some(action) = edits.actions.get(&stop) else { return self.push(old, None) };
        self.old.skip(span.end - span.data)?;
        self.position = span.end;
        match action {
            // Python fails at a global header that no member follows.
            MemberAction::Drop if self.last_staying.is_none_or(|last| last < stop) => Ok(()),
            MemberAction::Drop => self.push(header::globals(&old)?, None),
            MemberAction::Fill(content) => {
                self.push(header::edited(&old, None, NewMemberKind::File { size: content.size })?, Some(content))
            }
            MemberAction::HardLink(link) => self.push(header::edited(&old, None, NewMemberKind::HardLink(link))?, None),
            MemberAction::Symlink(link) => self.push(header::edited(&old, None, NewMemberKind::Symlink(link))?, None),
        }
    }

    fn push(&mut self, headers: Vec<u8>, content: Option<&Stored>) -> Result<()> {
        self.waiting.push_back(Box::new(Cursor::new(headers)));
        if let Some(content) = content {
            self.waiting.push_back(Box::new(content.open()?.chain(padding(content.size))));
        }
        Ok(())
    }
}

impl Read for Spliced<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() {
            if let Some(next) = self.waiting.front_mut() {
                match next.read(buffer)? {
                    0 => drop(self.waiting.pop_front()),
                    count => return Ok(count),
                }
                continue;
            }
            let Some(&stop) = self.stops.peek() else { return self.old.read(buffer) };
            let before_stop = self.offset_of(stop) - self.position;
            if before_stop > 0 {
                let count = (&mut self.old).take(before_stop).read(buffer)?;
                self.position += count as u64;
                return if count > 0 { Ok(count) } else { Err(ends_early()) };
            }
            self.stops.next();
            self.edit(stop).map_err(io::Error::other)?;
        }
        Ok(0)
    }
}
