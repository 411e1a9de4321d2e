//! Writes fatbins, and entries with zstd as nvcc's `--compress-mode=size` writes them.

use super::cubin;
use super::fatbin::{ALIGNMENT, CODECS, Coding, EntryHeader, FIXED_SIZE, MAGIC, ZSTD};
use crate::base::bytes;
use crate::base::error::{Result, error};
use crate::base::plan::{Piece, Plan};

/// With this level, zstd 1.6 gives the very bytes of nvcc 13.5.
pub const NVCC_LEVEL: i32 = 19;

/// A fatbin of these entries, each with its header.
pub fn fatbin(entries: &[Plan]) -> Plan {
    let size: u64 = entries.iter().map(Plan::size).sum();
    let mut plan = Plan::from(Piece::from([&MAGIC[..], &size.to_le_bytes()].concat()));
    entries.iter().for_each(|entry| plan.append(entry));
    plan
}

/// What becomes of a stored entry. `kept` has its one coding, or for a group those of the members that stay.
pub fn compressed_entry(stored: &[u8], kept: &[&Coding], level: i32) -> Result<Vec<u8>> {
    let expanded = kept[0].expand(stored)?;
    let parts_of = |coding: &Coding| match &coding.member {
        Some(member) => (
            &stored[member.header.start as usize..member.header.end as usize],
            &expanded[member.offset as usize..][..coding.size as usize],
        ),
        None => (&stored[..coding.payload.start as usize], &expanded[..]),
    };
    if let [only] = kept {
        let (header, code) = parts_of(only);
        return entry(header, without_padding(code, only), level);
    }

    let mut table = Vec::new();
    let mut codes = bytes::buffer(expanded.len() as u64)?;
    for (header, code) in kept.iter().map(|coding| parts_of(coding)) {
        table.extend(edited(header, |header| header.header_size = (codes.len() as u32).into()));
        codes.extend(code);
    }
    let counts = [kept.len() as u32, table.len() as u32 + 8].map(u32::to_le_bytes).concat();
    entry(&[&stored[..FIXED_SIZE as usize], &counts, &table].concat(), &codes, level)
}

/// nvcc pads only what it stores plain.
fn without_padding<'a>(code: &'a [u8], coding: &Coding) -> &'a [u8] {
    let end = if coding.ptx_version.is_some() { memchr::memchr(0, code).map(|at| at + 1) } else { cubin::end(code) };
    match end.and_then(|end| code.split_at_checked(end)) {
        Some((own, rest)) if (rest.len() as u64) < ALIGNMENT && rest.iter().all(|&byte| byte == 0) => own,
        _ => code,
    }
}

fn entry(header: &[u8], code: &[u8], level: i32) -> Result<Vec<u8>> {
    let frame = zstd::bulk::compress(code, level)?;
    let frame_size =
        u32::try_from(frame.len()).map_err(|_| error!(Obstacle, "a CUDA entry is too large to compress"))?;
    let padded = u64::from(frame_size).next_multiple_of(ALIGNMENT);
    let mut entry = edited(header, |new| {
        new.header_size = (header.len() as u32).into();
        new.padded_size = padded.into();
        new.compressed_size = frame_size.into();
        new.flags = (new.flags.get() & !CODECS | ZSTD).into();
        new.expanded_size = (code.len() as u64).into();
    });
    entry.extend(frame);
    entry.resize(header.len() + padded as usize, 0);
    Ok(entry)
}

fn edited(header: &[u8], edit: impl FnOnce(&mut EntryHeader)) -> Vec<u8> {
    let mut bytes = header.to_vec();
    edit(bytemuck::from_bytes_mut(&mut bytes[..FIXED_SIZE as usize]));
    bytes
}
