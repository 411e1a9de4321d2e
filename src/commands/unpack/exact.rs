//! Rebuilds the original file from a restore record, and proves it by the record's digests.

use std::ops::Range;

use super::binary::BinaryToUnpack;
use super::code::{self, Assembly};
use crate::base::error::Result;
use crate::base::plan::Piece;
use crate::formats::bundle::Purpose;
use crate::formats::clang::{CompressionForm, Compressor, write};
use crate::formats::kpack::restore::{BundleFraming, RestoreRecord, RestoreStep};
use crate::system::files::{Mapped, NewFile};
use crate::system::workers::Workers;

pub struct Original<'a> {
    record: &'a RestoreRecord,
    assembly: Assembly,
    /// Where its compressed bundles lie.
    compressed: Vec<Range<u64>>,
}

fn framings(record: &RestoreRecord) -> impl Iterator<Item = &BundleFraming> {
    record.steps.iter().filter_map(|step| if let RestoreStep::Bundle(framing) = step { Some(framing) } else { None })
}

/// How the original's bundles were compressed, if they all were.
pub fn form(record: &RestoreRecord) -> Option<CompressionForm> {
    framings(record).map(|framing| Some(framing.compressed?.0)).collect::<Option<Vec<_>>>()?.pop()
}

/// `None` if the binary has changed since it was packed, or some of its code is not there.
pub fn prepare<'a>(
    binary: &BinaryToUnpack<'_>,
    record: &'a RestoreRecord,
    packed: &[u8],
    level: i32,
    workers: &Workers<'_>,
) -> Result<Option<Original<'a>>> {
    let plain = framings(record).map(|framing| plain_bundle(framing, binary)).collect::<Option<Vec<_>>>();
    let Some(plain) = plain.filter(|_| packed.len() as u64 == record.packed_size) else { return Ok(None) };
    let mut stay_plain = Vec::new();
    let mut to_compress = Vec::new();
    for (framing, bundle) in framings(record).zip(plain) {
        match framing.compressed {
            Some((form, _)) => {
                to_compress.push((bundle, Compressor { room: framing.size, ..Compressor::new(form, level, 0) }));
            }
            None => stay_plain.push(bundle),
        }
    }
    if is_worth_imitating(&to_compress, workers)? {
        to_compress.iter_mut().for_each(|(_, compressor)| compressor.imitates_clang = true);
    }
    let mut plain = stay_plain.into_iter();
    let mut compressed = code::compress(&to_compress, workers)?.into_iter();

    let mut original = Original { record, assembly: Assembly::default(), compressed: Vec::new() };
    let mut own = &record.bytes[..];
    let mut take = |size: u64| own.split_off(..size as usize).expect("the record was checked when it was read");
    for step in &record.steps {
        let plan = &mut original.assembly.plan;
        match *step {
            RestoreStep::Same(offset, size) => plan.copy(offset..offset + size),
            RestoreStep::Changed(offset, size) => {
                plan.bytes(Vec::from_iter(take(size).iter().zip(&packed[offset as usize..]).map(|(a, b)| a ^ b)))
            }
            RestoreStep::Literal(size) => plan.bytes(take(size)),
            RestoreStep::Zeros(size) => plan.push(Piece::Zeros(size)),
            RestoreStep::Bundle(BundleFraming { compressed: None, .. }) => {
                original.assembly.append(plain.next().expect("one for each framing"))
            }
            RestoreStep::Bundle(BundleFraming { compressed: Some((_, recorded)), size, .. }) => {
                let (bytes, hash) = compressed.next().expect("one for each framing");
                if bytes.len() as u64 > size || (hash != recorded && recorded != [0; 8]) {
                    return Ok(None);
                }
                let start = plan.size();
                plan.bytes(bytes);
                plan.pad_to(start + size);
                original.compressed.push(start..start + size);
            }
        }
    }
    Ok(Some(original))
}

/// Whether clang's settings give the smallest bundles their old sizes. If not, the original had another libzstd, and
/// those settings would only give bundles that are a little too large, and must be made again.
fn is_worth_imitating(bundles: &[(Assembly, Compressor)], workers: &Workers<'_>) -> Result<bool> {
    let mut smallest = Vec::from_iter(bundles);
    smallest.sort_by_key(|(plain, _)| plain.plan.size());
    let mut allowance = bundles.iter().map(|(plain, _)| plain.plan.size()).sum::<u64>() / 64;
    let mut trials = Vec::new();
    for (plain, compressor) in &smallest {
        let Some(rest) = allowance.checked_sub(plain.plan.size()) else { break };
        allowance = rest;
        trials.push((plain.clone(), Compressor { room: u64::MAX, imitates_clang: true, ..*compressor }));
    }
    let results = code::compress(&trials, workers)?;
    Ok(results.iter().zip(smallest).all(|((bytes, _), (_, compressor))| bytes.len() as u64 == compressor.room))
}

fn plain_bundle(framing: &BundleFraming, binary: &BinaryToUnpack<'_>) -> Option<Assembly> {
    let unit = binary.wrappers.get(framing.wrapper as usize)?;
    let mut entries = Vec::new();
    let mut code = Vec::new();
    for (id, offset, size) in &framing.entries {
        if let Purpose::Device(target) = Purpose::of(id) {
            code.push((*offset, *size, unit.get(&target).filter(|code| code.size() == *size)?.clone()));
            entries.push((&**id, *offset, Piece::Later(*size)));
        } else {
            entries.push((&**id, *offset, Piece::Zeros(0)));
        }
    }
    // Archives from another build may have added targets, which the original's framing would lose.
    let plan = write::placed(entries).ok().filter(|_| code.len() == unit.len())?;
    code.sort_by_key(|(offset, size, _)| (*offset, *size));
    Some(Assembly { plan, code: code.into_iter().map(|(.., code)| code).collect() })
}

impl Original<'_> {
    /// Says how close it came, or `None` if the result is not the original.
    pub fn write(&self, packed: &Mapped, file: &mut NewFile, workers: &Workers<'_>) -> Result<Option<&'static str>> {
        let mut hashers = [blake3::Hasher::new(), blake3::Hasher::new()];
        self.assembly.write(packed, file, workers, |mut offset, mut bytes| {
            while !bytes.is_empty() {
                let next = self.compressed.get(self.compressed.partition_point(|range| range.end <= offset));
                let is_inside = next.is_some_and(|range| range.start <= offset);
                let stop = next.map_or(u64::MAX, |range| if is_inside { range.end } else { range.start });
                let part =
                    bytes.split_off(..(stop - offset).min(bytes.len() as u64) as usize).expect("it is no longer");
                hashers[usize::from(is_inside)].update(part);
                offset += part.len() as u64;
            }
        })?;
        let [digest, compressed] = hashers.map(|hasher| hasher.finalize().to_hex());
        let fidelity = if *compressed == self.record.compressed_digest { "identical" } else { "recompressed" };
        Ok((*digest == self.record.digest).then_some(fidelity))
    }
}
