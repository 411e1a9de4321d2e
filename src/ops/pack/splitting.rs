//! What the splitters of artifacts and of wheels have in common.

use std::collections::BTreeSet;

use super::hosts::PackFile;
use super::items::{self, AliasPolicy, ArchiveItem};
use crate::base::error::{Result, error};
use crate::gpu::Vendor;
use crate::job::Options;
use crate::ops::keep::{Decisions, Method};
use crate::ops::summary::Summary;
use crate::scan::{Location, ScannedFile};

/// Decides as `pack` does, for an input that must not be split already.
pub fn decide_to_split<'a>(files: &'a [ScannedFile<'a>], options: &'a Options) -> Result<Decisions<'a>> {
    crate::ops::keep::check_damage(files, &options.selection)?;
    if let Some(file) = files.iter().find(|file| file.content.packed().is_some()) {
        return Err(error!(Refused, "it is already split")
            .with_hint("start from the unsplit build")
            .in_file(&file.path()));
    }
    let keep = Decisions::decide(files, Method::Split, options);
    let mut present = keep.targets();
    present.retain(|target| target.vendor() == Vendor::Amd);
    if !present.is_empty() && !present.iter().any(|target| options.selection.may_use(target)) {
        return Err(options.selection.no_match(&present).in_file(&files[0].tree.path));
    }
    Ok(keep)
}

/// AMD's layout has one archive for each full target, and no entries for old loaders; where those would be needed,
/// this warns.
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
