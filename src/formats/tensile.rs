//! Tensile's library files (`.dat`), the MessagePack tables that choose a kernel for each problem.
//!
//! The master file names the others, and Tensile follows a null pointer if one of those is missing
//! (`loadPlaceholderLibrary` in `PlaceholderLibrary.hpp`). So one that must go is replaced by a library with no solutions.
//! The call then returns an error, unless another table has a kernel for the same problem. That kernel could round
//! differently, so such a table is never emptied.

#![cfg(feature = "tools")]

/// `{"solutions": [], "library": {"type": "Problem", "rows": []}}`
pub const EMPTY_LIBRARY: &[u8] = b"\x82\xa9solutions\x90\xa7library\x82\xa4type\xa7Problem\xa4rows\x90";

/// Whether a file that starts like this is a map with one of a library's keys first.
pub fn starts_library(start: &[u8]) -> bool {
    let [0x81..=0x8f, key @ ..] = start else { return false };
    [&b"\xa9solutions"[..], b"\xa7library", b"\xa7version", b"\xaeformat_version"]
        .iter()
        .any(|known| key.starts_with(known))
}

/// The data types and the operation in a file's name, which the tables that compete for one call have in common. For
/// `TensileLibrary_Type_SS_HPA_Contraction_l_Ailk_Bljk_Cijk_Dijk_CU104_gfx90a.dat`, they are `SS` and `l_Ailk_Bljk_Cijk`.
pub fn problem_of(path: &str) -> Option<(&str, &str)> {
    let (_, rest) = path.rsplit('/').next()?.split_once("_Type_")?;
    let (types, rest) = rest.split_once('_')?;
    Some((types, rest.split_once("Contraction_")?.1.split_once("_D")?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_empty_library_is_what_its_comment_says() {
        let decoded: serde_json::Value = rmp_serde::from_slice(EMPTY_LIBRARY).unwrap();
        assert_eq!(decoded, serde_json::json!({"solutions": [], "library": {"type": "Problem", "rows": []}}));
        assert!(starts_library(EMPTY_LIBRARY) && !starts_library(b"\x81\x01\xa1a") && !starts_library(b""));
    }
}
