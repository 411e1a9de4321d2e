//! A new file, described as pieces of an old one. Planners make a [`Plan`] without I/O; `NewFile::splice` runs it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::base::error::{Result, ensure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// These bytes of the input.
    Copy(Range<u64>),
    /// Plans are copied into larger plans, and may hold all of a file's compressed code, so they share it.
    Bytes(Arc<Vec<u8>>),
    Zeros(u64),
    /// The input's bytes at this offset, some of them changed.
    Patch(u64, Arc<Vec<u8>>),
    /// This many bytes that whoever runs the plan supplies.
    Later(u64),
}

impl From<Vec<u8>> for Piece {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(Arc::new(bytes))
    }
}

impl Piece {
    /// The piece's output, as slices of `input` and of itself. What comes later reads as zeros.
    pub fn chunks<'a>(&'a self, input: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
        let (whole, zeros): (&[u8], usize) = match self {
            Piece::Copy(range) => (&input[range.start as usize..range.end as usize], 0),
            Piece::Bytes(bytes) | Piece::Patch(_, bytes) => (bytes, 0),
            Piece::Zeros(count) | Piece::Later(count) => {
                (&ZEROS[..*count as usize % ZEROS.len()], *count as usize / ZEROS.len())
            }
        };
        std::iter::once(whole).chain(std::iter::repeat_n(&ZEROS[..], zeros))
    }

    fn part(&self, Range { start, end }: Range<u64>) -> Piece {
        match self {
            _ if end - start == self.size() => self.clone(),
            Piece::Copy(range) => Piece::Copy(range.start + start..range.start + end),
            Piece::Bytes(bytes) => bytes[start as usize..end as usize].to_vec().into(),
            Piece::Patch(at, bytes) => Piece::Patch(at + start, bytes[start as usize..end as usize].to_vec().into()),
            Piece::Zeros(_) => Piece::Zeros(end - start),
            Piece::Later(_) => Piece::Later(end - start),
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Piece::Copy(range) => range.end - range.start,
            Piece::Bytes(bytes) | Piece::Patch(_, bytes) => bytes.len() as u64,
            Piece::Zeros(count) | Piece::Later(count) => *count,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pieces: Vec<Piece>,
    size: u64,
}

impl From<Piece> for Plan {
    fn from(piece: Piece) -> Self {
        let mut plan = Self::default();
        plan.push(piece);
        plan
    }
}

impl Plan {
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, piece: Piece) {
        self.size += piece.size();
        match (self.pieces.last_mut(), piece) {
            (_, piece) if piece.size() == 0 && !matches!(piece, Piece::Later(_)) => {}
            (Some(Piece::Copy(last)), Piece::Copy(next)) if last.end == next.start => last.end = next.end,
            (Some(Piece::Zeros(last)), Piece::Zeros(next)) => *last += next,
            (_, piece) => self.pieces.push(piece),
        }
    }

    pub fn copy(&mut self, range: Range<u64>) {
        self.push(Piece::Copy(range));
    }

    pub fn bytes(&mut self, bytes: impl Into<Vec<u8>>) {
        self.push(Piece::from(bytes.into()));
    }

    /// Fills with zeros up to `size`, which the plan has not passed.
    pub fn pad_to(&mut self, size: u64) {
        self.push(Piece::Zeros(size - self.size));
    }

    pub fn align(&mut self, alignment: u64) {
        self.pad_to(self.size.next_multiple_of(alignment));
    }

    pub fn append(&mut self, other: &Plan) {
        for piece in &other.pieces {
            self.push(piece.clone());
        }
    }

    /// This plan, with `bytes` in place of as many bytes at the start of its output.
    pub fn starting_with(&self, bytes: Vec<u8>) -> Plan {
        let rest = (bytes.len() as u64).min(self.size)..self.size;
        let mut result = Plan::from(Piece::from(bytes));
        result.append(&self.part(rest));
        result
    }

    /// The plan for this range of the output.
    pub fn part(&self, range: Range<u64>) -> Plan {
        if range == (0..self.size) { self.clone() } else { Plan::from(Piece::Copy(range)).after(self) }
    }

    /// One plan for running `first`, and then this one on its output.
    pub fn after(&self, first: &Plan) -> Plan {
        // Where each piece of `first` ends in its output.
        let mut ends = Vec::with_capacity(first.pieces.len());
        let mut position = 0;
        for piece in &first.pieces {
            position += piece.size();
            ends.push(position);
        }
        let mut result = Plan::default();
        for piece in &self.pieces {
            match piece {
                Piece::Copy(range) => {
                    let skipped = ends.partition_point(|&end| end <= range.start);
                    for (source, &end) in first.pieces.iter().zip(&ends).skip(skipped) {
                        let start = end - source.size();
                        if start >= range.end {
                            break;
                        }
                        result.push(source.part(range.start.max(start) - start..range.end.min(end) - start));
                    }
                }
                Piece::Patch(_, bytes) => result.push(Piece::Bytes(bytes.clone())),
                piece => result.push(piece.clone()),
            }
        }
        result
    }

    /// This plan, for an input whose bytes have moved by `distance`, which wraps.
    pub fn shifted(mut self, distance: u64) -> Plan {
        for piece in &mut self.pieces {
            if let Piece::Copy(range) = piece {
                *range = range.start.wrapping_add(distance)..range.end.wrapping_add(distance);
            }
        }
        self
    }

    /// The output, with zeros for what it would copy from `unread`. Pages that stay zero cost no memory.
    pub fn sketch(&self, input: &[u8], unread: &[Range<u64>]) -> Vec<u8> {
        let mut output = vec![0; self.size as usize];
        let mut position = 0;
        for piece in &self.pieces {
            let mut put = |offset: u64, bytes: &[u8]| {
                output[(position + offset) as usize..][..bytes.len()].copy_from_slice(bytes)
            };
            match piece {
                Piece::Copy(range) => {
                    let mut from = range.start;
                    let last = range.end..range.end;
                    for gap in unread.iter().chain([&last]) {
                        let to = gap.start.clamp(from, range.end);
                        put(from - range.start, &input[from as usize..to as usize]);
                        from = gap.end.clamp(to, range.end);
                    }
                }
                Piece::Bytes(bytes) | Piece::Patch(_, bytes) => put(0, bytes),
                Piece::Zeros(_) | Piece::Later(_) => {}
            }
            position += piece.size();
        }
        output
    }

    /// This plan, run on an input that has had `patches` applied.
    pub fn patched(self, patches: &Patches) -> Plan {
        let mut result = Plan::default();
        for piece in self.pieces {
            let Piece::Copy(Range { mut start, end }) = piece else {
                result.push(piece);
                continue;
            };
            let first = patches.0.range(..=start).next_back().map_or(start, |(at, _)| *at);
            for (&at, bytes) in patches.0.range(first..end) {
                let from = at.max(start);
                let to = (at + bytes.len() as u64).min(end);
                if from < to {
                    result.copy(start..from);
                    result.push(Piece::Patch(from, bytes[(from - at) as usize..(to - at) as usize].to_vec().into()));
                    start = to;
                }
            }
            result.copy(start..end);
        }
        result
    }

    pub fn run(&self, input: &[u8]) -> Result<Vec<u8>> {
        super::bytes::joined(&Vec::from_iter(self.pieces.iter().flat_map(|piece| piece.chunks(input))))
    }
}

/// Ranges of the input, each to be replaced by a plan of any size. Everything between them is copied.
#[derive(Default)]
pub struct Replacements(Vec<(Range<u64>, Plan)>);

impl Replacements {
    pub fn replace(&mut self, range: Range<u64>, with: Plan) {
        self.0.push((range, with));
    }

    /// The end of the last replaced range.
    pub fn end(&self) -> u64 {
        self.0.iter().map(|(range, _)| range.end).max().unwrap_or(0)
    }

    /// Where the input's byte at `offset` will be, if it is outside the replaced ranges.
    pub fn moved(&self, offset: u64) -> u64 {
        let mut moved = offset;
        for (range, with) in &self.0 {
            if range.end <= offset {
                moved = moved.wrapping_add(with.size()).wrapping_sub(range.end - range.start);
            }
        }
        moved
    }

    pub fn into_plan(mut self, input_size: u64) -> Result<Plan> {
        self.0.sort_by_key(|(range, _)| (range.start, range.end));
        let mut plan = Plan::default();
        let mut position = 0;
        for (range, with) in &self.0 {
            let apart = position <= range.start && range.end <= input_size;
            ensure!(apart, Obstacle, "its headers and sections overlap at offset {:#x}", range.start);
            plan.copy(position..range.start);
            plan.append(with);
            position = range.end;
        }
        plan.copy(position..input_size);
        Ok(plan)
    }
}

/// Bytes that replace as many bytes of the input, wherever a plan puts those.
#[derive(Default)]
pub struct Patches(BTreeMap<u64, Vec<u8>>);

impl Patches {
    /// Two structures that share bytes cannot both be updated, so an overlap is refused.
    pub fn set(&mut self, offset: u64, bytes: impl Into<Vec<u8>>) -> Result<()> {
        let bytes = bytes.into();
        if bytes.is_empty() {
            return Ok(());
        }
        let before_end = self.0.range(..offset + bytes.len() as u64).next_back();
        let free = before_end.is_none_or(|(at, other)| at + other.len() as u64 <= offset);
        ensure!(free, Obstacle, "two of its tables overlap at offset {offset:#x}");
        self.0.insert(offset, bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_follow_bytes_that_move_or_are_split() {
        let mut plan = Plan::default();
        plan.copy(5..10);
        plan.pad_to(7);
        plan.copy(0..5);
        let mut patches = Patches::default();
        patches.set(4, *b"XY").unwrap();
        patches.set(9, *b"Z").unwrap();
        assert!(patches.set(3, *b"ab").is_err());
        let output: Vec<u8> = plan.patched(&patches).run(b"0123456789").unwrap();
        assert_eq!(output, b"Y678Z\x00\x000123X");
    }
}
