//! Makes a working fat binary from whatever code the archives hold. `unpack` does this when it cannot restore the exact
//! original.

use std::collections::HashMap;

use super::binary::BinaryToUnpack;
use super::code::{self, Assembly, WrapperCode};
use crate::base::error::Result;
use crate::base::plan::Piece;
use crate::decide::Storage;
use crate::formats::clang::{CompressionForm, Compressor, write};
use crate::formats::host::{DeviceSection, Edit, HostImage};
use crate::job::Options;
use crate::system::workers::Workers;

/// Plans the fat binary. Bundles are left uncompressed, because every runtime can read those. They are compressed only
/// if the user asks, or if the original is known to have been compressed, in which case `form` says how.
pub fn plan(
    binary: &BinaryToUnpack<'_>,
    packed: &[u8],
    form: Option<CompressionForm>,
    options: &Options,
    workers: &Workers<'_>,
) -> Result<Assembly> {
    let mut known = HashMap::new();
    // One element for each distinct bundle. The element is `None` if the bundle is in `to_compress`.
    let mut plain = Vec::new();
    let mut to_compress = Vec::new();
    let mut bundle_of = Vec::new();
    for unit in &binary.wrappers {
        let records: Vec<_> = unit.iter().map(|(target, code)| (target, code.identity())).collect();
        bundle_of.push(*known.entry(records).or_insert(plain.len()));
        if known.len() == plain.len() {
            continue;
        }
        let bundle = bundle(unit)?;
        let is_asked = matches!(binary.storage_of(unit, options), Storage::Compressed(_));
        match form.or_else(|| is_asked.then(|| CompressionForm::oldest_for(bundle.plan.size()))) {
            Some(form) => {
                let compressor = Compressor::new(form, options.level(), workers.count());
                to_compress.push((bundle, compressor));
                plain.push(None);
            }
            None => plain.push(Some(bundle)),
        }
    }
    let mut compressed = code::compress(&to_compress, workers)?.into_iter();

    let mut payload = Assembly::default();
    let mut places = Vec::new();
    for bundle in plain {
        let is_tight = bundle.is_none() && options.compress;
        payload.plan.align(if is_tight { write::COMPRESSED_ALIGNMENT } else { write::USUAL_ALIGNMENT });
        let start = payload.plan.size();
        match bundle {
            Some(bundle) => payload.append(bundle),
            None => payload.plan.bytes(compressed.next().expect("each was compressed").0),
        }
        places.push(start..payload.plan.size());
    }
    let image = HostImage::parse_again(packed, DeviceSection::Hip)?;
    let targets = bundle_of.into_iter().map(|bundle| places[bundle].clone()).collect();
    let plan = image.rewrite(&image.links()?, &Edit::new(payload.plan, targets))?;
    Ok(Assembly { plan, code: payload.code })
}

fn bundle(unit: &WrapperCode) -> Result<Assembly> {
    let ids: Vec<_> = unit.keys().map(write::entry_id).collect();
    let device = ids.iter().zip(unit.values()).map(|(id, code)| (&**id, Piece::Later(code.size())));
    let plan = write::aligned(
        [(write::HOST_ID, Piece::Zeros(0))].into_iter().chain(device).collect(),
        write::USUAL_ALIGNMENT,
    )?;
    Ok(Assembly { plan, code: unit.values().cloned().collect() })
}
