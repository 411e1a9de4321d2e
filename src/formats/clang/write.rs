//! Plans plain bundles. The entries' bytes are pieces, so they may come from a file, from memory or from an archive.

use super::table::{BundleHeader, Descriptor, MAGIC};
use crate::base::error::{Result, ensure};
use crate::base::plan::{Piece, Plan};
use crate::gpu::Target;

/// How clang aligns entries, and linkers bundles.
pub const USUAL_ALIGNMENT: u64 = 4096;
/// HIP copies a compressed bundle before it reads it, so only its header's fields need aligning.
pub const COMPRESSED_ALIGNMENT: u64 = 8;
pub const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";

/// The ID that today's clang gives code for this target.
pub fn entry_id(target: &Target) -> String {
    format!("{}-amd-amdhsa--{target}", if target.is_spirv() { "hip-spirv64" } else { "hipv4-amdgcn" })
}

/// The ID for an entry of a bundle that is to be compressed. HIP leaves those to LLVM's bundler, which wants five parts
/// in every ID, and is asked for the kind `hipv4`. Older compilers wrote four parts, or the kind `hip`.
pub fn id_when_compressed(id: &str, target: Option<&Target>) -> String {
    match target {
        Some(target) if !target.is_spirv() => entry_id(target),
        _ => id.to_owned() + &"-".repeat(4usize.saturating_sub(id.matches('-').count())),
    }
}

/// The alignment that something at each of these offsets is known to have.
pub fn alignment_of(offsets: impl IntoIterator<Item = u64>) -> u64 {
    1 << offsets.into_iter().fold(USUAL_ALIGNMENT, |bits, offset| bits | offset).trailing_zeros()
}

fn table_size<'a>(ids: impl Iterator<Item = &'a str>) -> u64 {
    ids.map(|id| size_of::<Descriptor>() + id.len()).sum::<usize>() as u64 + size_of::<BundleHeader>() as u64
}

/// A bundle with these entries, one after the other.
pub fn aligned(entries: Vec<(&str, impl Into<Plan>)>, alignment: u64) -> Result<Plan> {
    let mut end = table_size(entries.iter().map(|(id, _)| *id));
    let mut rows = Vec::new();
    for (id, content) in entries {
        let content: Plan = content.into();
        let offset = end.next_multiple_of(alignment);
        end = offset + content.size();
        rows.push((id, offset, content));
    }
    placed(rows)
}

/// A bundle with each entry at its given offset.
pub fn placed(entries: Vec<(&str, u64, impl Into<Plan>)>) -> Result<Plan> {
    let mut entries: Vec<(_, _, Plan)> =
        entries.into_iter().map(|(id, at, content)| (id, at, content.into())).collect();
    let mut table = bytemuck::bytes_of(&BundleHeader { magic: *MAGIC, count: (entries.len() as u64).into() }).to_vec();
    for (id, offset, content) in &entries {
        let descriptor =
            Descriptor { offset: (*offset).into(), size: content.size().into(), id_size: (id.len() as u64).into() };
        table.extend([bytemuck::bytes_of(&descriptor), id.as_bytes()].concat());
    }
    let mut plan = Plan::from(Piece::from(table));
    entries.sort_by_key(|(_, offset, content)| (*offset, content.size()));
    for (_, offset, content) in entries {
        ensure!(offset >= plan.size() || content.size() == 0, Malformed, "a bundle's entries overlap");
        plan.pad_to(offset.max(plan.size()));
        plan.append(&content);
    }
    Ok(plan)
}
