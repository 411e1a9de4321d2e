//! What the splitters of artifacts and of wheels have in common.

use std::collections::BTreeSet;

use super::hosts::PackFile;
use super::items::{self, AliasPolicy, ArchiveItem};
use crate::base::error::{Result, error};
use crate::report::Summary;
use crate::scan::Location;

/// AMD's layout has one archive for each full target, and no entries for old loaders. This lists the code for that
/// layout, and warns where an old loader would need such an entry.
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
        let message = format!("shadows {hidden} code under AMD's loader of July 2026; --old-loaders closes that gap");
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
