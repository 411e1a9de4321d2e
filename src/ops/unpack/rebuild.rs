//! Makes a working fat binary from whatever code the archives hold.

use std::collections::HashMap;

use super::binary::Binary;
use super::code::{self, Assembly, WrapperCode};
use crate::base::error::Result;
use crate::base::plan::Piece;
use crate::formats::clang::{Form, write};
use crate::formats::host::{Device, Edit, Image};
use crate::system::workers::Workers;

/// Bundles are plain, which every runtime reads, unless the original is known to have had this `form`.
pub fn plan(
    binary: &Binary<'_>,
    packed: &[u8],
    form: Option<Form>,
    level: i32,
    workers: &Workers<'_>,
) -> Result<Assembly> {
    let mut known = HashMap::new();
    let mut bundles = Vec::new();
    let mut bundle_of = Vec::new();
    for unit in &binary.wrappers {
        let records: Vec<_> = unit.iter().map(|(target, code)| (target, code.identity())).collect();
        bundle_of.push(*known.entry(records).or_insert(bundles.len()));
        if known.len() > bundles.len() {
            bundles.push(bundle(unit)?);
        }
    }
    if let Some(form) = form {
        let plain: Vec<_> = bundles.into_iter().map(|bundle| (bundle, form, u64::MAX)).collect();
        let compressed = code::compress(&plain, level, workers)?.into_iter();
        bundles =
            compressed.map(|(bytes, _)| Assembly { plan: Piece::Bytes(bytes).into(), code: Vec::new() }).collect();
    }

    let mut payload = Assembly::default();
    let mut places = Vec::new();
    for bundle in bundles {
        payload.plan.align(write::USUAL_ALIGNMENT);
        let start = payload.plan.size();
        payload.append(bundle);
        places.push(start..payload.plan.size());
    }
    let image = Image::parse_again(packed, Device::Hip)?;
    let targets = bundle_of.into_iter().map(|bundle| places[bundle].clone()).collect();
    let plan = image.rewrite(&image.links()?, &Edit { payload: payload.plan, targets, is_marker: false })?;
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
