//! Rebuilds the original binary from its restore record, and checks the result against the record's digests.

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
    /// The ranges of the original binary that hold compressed bundles.
    compressed: Vec<Range<u64>>,
}

fn framings(record: &RestoreRecord) -> impl Iterator<Item = &BundleFraming> {
    record.steps.iter().filter_map(|step| if let RestoreStep::Bundle(framing) = step { Some(framing) } else { None })
}

/// Returns the form in which the original's bundles were compressed, or `None` unless all of them were compressed.
pub fn form(record: &RestoreRecord) -> Option<CompressionForm> {
    framings(record).map(|framing| Some(framing.compressed?.0)).collect::<Option<Vec<_>>>()?.pop()
}

/// Plans the original binary from its restore record. Returns `None` if the binary has changed since it was packed, if
/// some of its code is missing, or if a recompressed bundle does not fit or has the wrong hash.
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

/// Whether clang's compression settings reproduce the original sizes of the smallest bundles.
///
/// If they do not, the original was built with another version of libzstd. Those settings would then only give bundles
/// that are slightly too large, and that must be compressed again.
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
    // Archives from another build may have added targets, which the original bundle's layout has no place for.
    let plan = write::placed(entries).ok().filter(|_| code.len() == unit.len())?;
    code.sort_by_key(|(offset, size, _)| (*offset, *size));
    Some(Assembly { plan, code: code.into_iter().map(|(.., code)| code).collect() })
}

impl Original<'_> {
    /// Writes the binary, and returns how closely it matches the original: "identical", or "recompressed" if only the
    /// compressed bundles differ. Returns `None` if any other bytes differ.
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
