//! Code shared by `split`, which splits artifacts, and `split-wheel`, which splits wheels.

use std::collections::BTreeSet;

use super::hosts::PackFile;
use super::items::{self, AliasPolicy, ArchiveItem};
use crate::base::error::{Result, error};
use crate::report::Summary;
use crate::scan::Location;

/// Lists the code objects that go into the archives of a split.
///
/// AMD's layout has one archive for each full target, including its features, and has no entries for old loaders. This
/// function warns wherever an old loader would need such an entry. If `old_loaders` is set, it adds the entries
/// instead.
pub fn items_to_split<'a>(
    files: &[PackFile<'a>],
    old_loaders: bool,
    summary: &mut Summary,
) -> Result<Vec<(Location<'a>, ArchiveItem)>> {
    if old_loaders {
        return items::list(files, &[], AliasPolicy::Add(&[]));
    }
    let mut missing = BTreeSet::new();
    let items = items::list(files, &[], AliasPolicy::Report(&mut missing))?;
    for (shadow, hidden) in missing {
        let message = format!(
            "shadows {hidden} code: AMD's loader of July 2026 stops searching there, and does not find that code. Add --old-loaders to fix this"
        );
        summary.warn(format!("the archive for {shadow}"), message);
    }
    if cfg!(windows)
        && let Some((_, item)) = items.iter().find(|(_, item)| item.target.features != [None; 2])
    {
        let refused = error!(Refused, "a file for {} cannot be named on Windows", item.target);
        return Err(refused.with_hint("--old-loaders names files by processor"));
    }
    Ok(items)
}
