//! Lets a run finish the work of one that was killed while it changed a layout in place.
//!
//! The new blobs arrive first, then the new index, and last the old blobs are removed. A kill between those steps leaves
//! blobs that no index lists. A layout may have such blobs for reasons of its own, so a run first writes down which
//! blobs it adds and removes. The next run removes those of them that no image needs.

use std::collections::BTreeSet;

use crate::base::error::Result;
use crate::containers::format::digest_in;
use crate::system::files::{Output, Tree, read_text};

/// It sorts before `blobs`, so it is published first.
pub const NAME: &str = ".kpack-unfinished";

pub fn write<'a>(output: &Output<'_>, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let lines: BTreeSet<_> = names.map(|name| format!("{name}\n")).collect();
    output.write_journal(NAME.as_ref(), String::from_iter(lines).as_bytes())
}

pub fn is_in(tree: &Tree) -> bool {
    tree.entry(NAME.as_ref()).is_some()
}

/// The blobs that an unfinished run has added, or was about to remove.
pub fn read(tree: &Tree) -> Result<BTreeSet<String>> {
    if !is_in(tree) {
        return Ok(BTreeSet::new());
    }
    let text = read_text(&tree.root.join(NAME))?;
    Ok(text.lines().filter(|name| digest_in(name).is_some()).map(str::to_owned).collect())
}
