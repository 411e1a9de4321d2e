//! Makes the restore record, which lets `unpack` rebuild the original binary exactly. The record's steps come from
//! inverting the plan that packs the binary.

use std::ops::Range;

use crate::base::error::Result;
use crate::base::plan::{Piece, Plan};
use crate::base::{bytes, limits};
use crate::formats::bundle::Purpose;
use crate::formats::kpack::restore::{BundleFraming, RestoreRecord, RestoreStep};
use crate::formats::region::Region;
use crate::system::files::Mapped;
use crate::system::workers::Workers;

/// Where `unpack` can get a range of the original binary from: the packed binary, or a bundle of archived code.
enum RangeSource<'a> {
    Packed { offset: u64, changed_to: Option<&'a [u8]> },
    Bundle(BundleFraming),
}

/// Returns the encoded restore record, or `None` if it would exceed the size limit for a record.
pub fn make(original: &Mapped, region: &Region, plan: &Plan, workers: &Workers<'_>) -> Result<Option<Vec<u8>>> {
    let mut sources = Vec::new();
    let mut offset = 0;
    for piece in plan.pieces() {
        match piece {
            Piece::Copy(range) => sources.push((range.clone(), RangeSource::Packed { offset, changed_to: None })),
            Piece::Patch(at, new) => {
                sources.push((*at..at + piece.size(), RangeSource::Packed { offset, changed_to: Some(new) }))
            }
            _ => {}
        }
        offset += piece.size();
    }
    let mut wrappers = vec![0; region.bundles.len()];
    for (wrapper, &bundle) in (0..).zip(&region.wrappers) {
        wrappers[bundle] = wrapper;
    }
    for (bundle, wrapper) in region.bundles.iter().zip(wrappers) {
        // Archives do not hold the bytes of a bundle's host entry, which clang leaves empty. If a host entry does have
        // bytes, the record stores the whole bundle.
        if bundle.entries.iter().all(|entry| entry.purpose != Purpose::Host || entry.size() == 0) {
            let entries =
                bundle.entries.iter().map(|entry| (entry.id.clone(), entry.range.start, entry.size())).collect();
            let compressed = bundle.compressed.as_ref().map(|compressed| (compressed.form, compressed.hash));
            sources.push((
                bundle.range.clone(),
                RangeSource::Bundle(BundleFraming { wrapper, size: bundle.size(), compressed, entries }),
            ));
        }
    }
    sources.sort_by_key(|(range, _)| range.start);

    let mut record = RestoreRecord {
        packed_size: plan.size(),
        digest: String::new(),
        compressed_digest: String::new(),
        steps: Vec::new(),
        bytes: Vec::new(),
    };
    let mut position = 0;
    let mut compressed = Vec::new();
    for (range, source) in sources {
        if range.start < position {
            continue;
        }
        record.add_literal(original, position..range.start)?;
        let size = range.end - range.start;
        record.steps.push(match source {
            RangeSource::Packed { offset, changed_to: None } => RestoreStep::Same(offset, size),
            RangeSource::Packed { offset, changed_to: Some(new) } => {
                record.bytes.extend(
                    bytes::slice(original, range.start, size, "a table")?.iter().zip(new).map(|(old, new)| old ^ new),
                );
                RestoreStep::Changed(offset, size)
            }
            RangeSource::Bundle(framing) => {
                compressed.extend(framing.compressed.map(|_| range.clone()));
                RestoreStep::Bundle(framing)
            }
        });
        position = range.end;
    }
    record.add_literal(original, position..original.len() as u64)?;

    let mut hashers = [blake3::Hasher::new(), blake3::Hasher::new()];
    let mut position = 0;
    let end = original.len() as u64;
    for bundle in compressed.into_iter().chain(std::iter::once(end..end)) {
        for (hasher, range) in hashers.iter_mut().zip([position..bundle.start, bundle.clone()]) {
            original.stream(range, |bytes| {
                hasher.update_rayon(bytes);
                workers.step(0)
            })?;
        }
        position = bundle.end;
    }
    [record.digest, record.compressed_digest] = hashers.map(|hasher| hasher.finalize().to_hex().to_string());
    record.to_bytes()
}

impl RestoreRecord {
    fn add_literal(&mut self, original: &Mapped, range: Range<u64>) -> Result<()> {
        original.stream(range, |part| {
            if bytes::first_nonzero(part).is_none() {
                self.steps.push(RestoreStep::Zeros(part.len() as u64));
            } else if self.bytes.len() as u64 <= limits::RESTORE_RECORD_BYTES {
                self.steps.push(RestoreStep::Literal(part.len() as u64));
                self.bytes.extend(part);
            }
            Ok(())
        })
    }
}
