//! Tells a damaged index from a sound one. A key with one wrong bit still parses, and its code is then lost in silence.

use super::index::{BinaryFacts, IndexEntry};
use crate::base::error::{Result, ensure};
use crate::formats::kpack::marker;

/// The encoded key that ends our indexes, and the tag of its value. Only the four bytes of the value follow.
const LAST_KEY: &[u8] = b"\xafgpu_kpack_crc32\xce";
/// A value that takes all four bytes.
pub const UNSEALED: u32 = u32::MAX;

/// Writes the checksum of an encoded index into its last bytes.
pub fn seal(index: &mut [u8]) {
    let (covered, sum) = index.split_last_chunk_mut().expect("the index ends with its checksum");
    *sum = crc32fast::hash(covered).to_be_bytes();
}

/// Returns whether the index has a checksum.
pub fn check_sum(index: &[u8]) -> Result<bool> {
    let Some((covered, sum)) = index.split_last_chunk().filter(|(covered, _)| covered.ends_with(LAST_KEY)) else {
        return Ok(false);
    };
    ensure!(crc32fast::hash(covered).to_be_bytes() == *sum, Damaged, "the index is damaged: its checksum is wrong");
    Ok(true)
}

/// For an index without a checksum: its entries must agree with what it says about their binaries, which only ours
/// do. Both lists are sorted.
pub fn check_agreement(entries: &[IndexEntry], binaries: &[(String, BinaryFacts)], records: usize) -> Result<()> {
    if binaries.is_empty() {
        return Ok(());
    }
    let what = "the index is damaged";
    let mut has_code = vec![false; binaries.len()];
    let mut is_named = vec![false; records];
    for IndexEntry { key, arch, ordinal, .. } in entries {
        if let Some(is_named) = is_named.get_mut(*ordinal as usize) {
            *is_named = true;
        }
        // Code that came from one of AMD's archives has no facts.
        let (name, wrapper) = marker::split_key(key);
        let Ok(position) = binaries.binary_search_by(|(known, _)| known.as_str().cmp(name)) else { continue };
        has_code[position] = true;
        let wrappers = binaries[position].1.wrappers;
        let fits = wrapper.is_some_and(|wrapper| wrapper < wrappers);
        ensure!(fits, Damaged, "{what}: it has {key} for {arch}, but says that {name} has {wrappers} wrappers");
    }
    for [first, second] in entries.array_windows() {
        let IndexEntry { key, arch, .. } = first;
        ensure!((key, arch) != (&second.key, &second.arch), Damaged, "{what}: it has {key} twice for {arch}");
    }
    for ((name, _), has_code) in binaries.iter().zip(has_code) {
        ensure!(has_code, Damaged, "{what}: it describes {name}, but has no entry for it");
    }
    ensure!(!is_named.contains(&false), Damaged, "{what}: some of the archive's code has no entry");
    Ok(())
}
