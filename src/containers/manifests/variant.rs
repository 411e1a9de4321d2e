//! Updates the `variant.json` of a variant wheel (PEP 825), which tells installers which GPUs the wheel is for.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::record::is_in_dist_info;
use crate::base::error::{Result, error};
use crate::gpu::{Selection, Target, Vendor};

pub const NAME: &str = "variant.json";

pub fn may_be_at(path: &Path) -> bool {
    path.ends_with(NAME) && is_in_dist_info(path)
}

/// Returns the name that a vendor's variant provider uses for a target or GPU: `86_real`, `86_virtual` or `gfx942`.
fn property_value(target: &Target) -> String {
    match target.capability() {
        Some(code) => format!("{}_{}", code.version, if code.is_ptx { "virtual" } else { "real" }),
        None => target.processor.clone(),
    }
}

/// Returns the text of `variant.json` without the GPUs whose code is among the `removed` targets. Returns `None` if the
/// text names none of those GPUs.
pub fn without_lost_gpus(text: &str, removed: &BTreeSet<String>, selection: &Selection) -> Result<Option<Vec<u8>>> {
    let old: Value = serde_json::from_str(text).map_err(|cause| error!(Malformed, "it is not JSON: {cause}"))?;
    let mut new = old.clone();
    let removed: Vec<_> = removed.iter().filter_map(|name| Target::parse(name)).collect();
    let variants = new.get_mut("variants").and_then(Value::as_object_mut).into_iter().flat_map(|all| all.values_mut());
    for variant in variants {
        for (vendor, property) in [(Vendor::Nvidia, "/nvidia/sm_arch"), (Vendor::Amd, "/amd/gfx_arch")] {
            let Some(values) = variant.pointer_mut(property).and_then(Value::as_array_mut) else { continue };
            let chosen: BTreeSet<_> = selection.gpus_of(vendor).map(property_value).collect();
            let is_lost = |code: &&Target| {
                let value = property_value(code);
                !chosen.contains(&value) && values.contains(&value.into())
            };
            let lost: Vec<_> = removed.iter().filter(is_lost).collect();
            values.retain(|value| !lost.iter().any(|code| *value == property_value(code)));
            // A selected GPU may have matched the wheel through a removed value. It now needs a value of its own.
            for gpu in selection.gpus_of(vendor).filter(|gpu| lost.iter().any(|code| code.serves(gpu))) {
                let value = property_value(gpu).into();
                if !values.contains(&value) {
                    values.push(value);
                }
            }
        }
    }
    Ok((new != old).then(|| format!("{new:#}\n").into_bytes()))
}
