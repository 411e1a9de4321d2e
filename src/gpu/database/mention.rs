//! Finds GPUs' names in a path, in every spelling that packages use.

use std::ops::Range;

use crate::gpu::members_of;
use crate::gpu::nvidia::Capability;

/// Stands for a GPU's name, in a pattern and in the path that it is tried on. No real path has it.
pub const BLANK: &str = "\0";

/// One GPU's name in a path.
pub struct Mention<'a> {
    path: &'a str,
    range: Range<usize>,
    /// The target or family: `gfx908` for `gfx90878`.
    pub owner: String,
}

impl Mention<'_> {
    /// The path with `stand_in` wherever it has this name.
    pub fn replaced_by(&self, stand_in: &str) -> String {
        let mut replaced = String::new();
        let mut end = 0;
        for same in mentions(self.path).filter(|other| other.owner == self.owner) {
            replaced += &self.path[end..same.range.start];
            replaced += stand_in;
            end = same.range.end;
        }
        replaced + &self.path[end..]
    }
}

/// The names in a path, from left to right.
pub fn mentions(path: &str) -> impl Iterator<Item = Mention<'_>> {
    path.match_indices(['g', 's', 'c']).filter_map(move |(start, _)| {
        let starts_word = !path[..start].ends_with(|c: char| c.is_ascii_alphanumeric());
        let text = &path[start..];
        let (owner, rest) = amd_name(text).or_else(|| if starts_word { nvidia_name(text) } else { None })?;
        Some(Mention { path, range: start..path.len() - rest.len(), owner })
    })
}

/// Splits off the small letters and digits that `text` starts with. CMake's names run on: `gfx942Targets.cmake`.
fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_lowercase() && !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// The owner that `text` starts with, and the rest of the text.
fn amd_name(text: &str) -> Option<(String, &str)> {
    text.strip_prefix("gfx").filter(|version| version.starts_with(|c: char| c.is_ascii_digit()))?;
    let (word, mut rest) = split_word(text);
    let mut owner = match generic_suffix(rest) {
        Some(suffix) => {
            rest = &rest[suffix.len()..];
            format!("{word}{suffix}")
        }
        None => processor_or_family(word)?.to_owned(),
    };
    // Composable Kernel spells suffixes as CMake's names allow, and its features do not decide.
    const SUFFIXES: [(&str, &str); 12] = [
        ("-strict", "-strict"),
        ("_strict", "-strict"),
        ("-sramecc+", "-sramecc+"),
        ("-sramecc-", "-sramecc-"),
        ("_srameccp", ""),
        ("_sramecc_", ""),
        ("-xnack+", "-xnack+"),
        ("-xnack-", "-xnack-"),
        (":xnack+", "-xnack+"),
        (":xnack-", "-xnack-"),
        ("_xnackp", ""),
        ("_xnack_", ""),
    ];
    for (spelled, canonical) in SUFFIXES {
        if let Some(after) = rest.strip_prefix(spelled) {
            owner += canonical;
            rest = after;
        }
    }
    Some((owner, rest))
}

/// The `-3-generic` of `gfx10-3-generic`.
fn generic_suffix(text: &str) -> Option<&str> {
    let minor = text.strip_prefix('-').and_then(|after| after.strip_prefix(|c: char| c.is_ascii_digit()));
    let rest = minor.unwrap_or(text).strip_prefix("-generic")?;
    Some(&text[..text.len() - rest.len()])
}

fn processor_or_family(word: &str) -> Option<&str> {
    match word {
        // AOTriton's directories, by the names that AMD's tools give their artifacts.
        "gfx11xx" => return Some("gfx11"),
        "gfx120x" => return Some("gfx12_0"),
        _ if word.ends_with('x') || members_of(word).is_some() => return Some(word),
        _ => {}
    }
    let (processor, tail) = word.split_at_checked(if word.starts_with("gfx1") { 7 } else { 6 })?;
    let is_hex = |text: &str| text.bytes().all(|c| c.is_ascii_hexdigit());
    // MIOpen appends more than 64 compute units in hex: gfx90878 is gfx908 with 120.
    let is_compute_units = (2..=3).contains(&tail.len()) && is_hex(tail);
    // hipBLASLt has a directory for a chip's first revision: gfx1250v0.
    let is_revision = tail.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
    (is_hex(&processor[3..]) && (tail.is_empty() || is_compute_units || is_revision)).then_some(processor)
}

fn nvidia_name(text: &str) -> Option<(String, &str)> {
    let (kind, after) = ["sm", "compute"].into_iter().find_map(|kind| Some((kind, text.strip_prefix(kind)?)))?;
    let (version, rest) = split_word(after.strip_prefix('_').unwrap_or(after));
    let owner = format!("{kind}_{version}");
    Capability::parse(&owner).map(|_| (owner, rest))
}
