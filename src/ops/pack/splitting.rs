//! What the splitters of artifacts and of wheels have in common.

use std::collections::BTreeSet;

use super::File;
use super::units::{Filing, Gaps, filings};
use crate::base::error::{Result, error};
use crate::formats::bundle::Bundle;
use crate::formats::content::Content;
use crate::gpu::Selection;
use crate::ops::job::{Options, Summary};
use crate::ops::scan::Location;
use crate::system::files::{Entry, Tree};

pub fn check_splittable(tree: &Tree, contents: &[(&Entry, Content)], selection: &Selection) -> Result<()> {
    if let Some((entry, _)) = contents.iter().find(|(_, content)| matches!(content, Content::Packed(_))) {
        return Err(error!(Refused, "it is already split")
            .with_hint("start from the unsplit build")
            .in_file(&tree.path_of(entry)));
    }
    let bundles = contents.iter().flat_map(|(_, content)| content.bundles());
    let present: Vec<_> = bundles.flat_map(Bundle::device_entries).map(|(target, _)| target).collect();
    let matches = present.is_empty() || present.iter().any(|target| selection.keeps(target));
    if matches { Ok(()) } else { Err(selection.no_match(present).in_file(&tree.path)) }
}

/// AMD's layout has one archive for each full target, and no entries for old loaders; where those would be needed,
/// this warns.
pub fn filings_to_split<'a>(
    files: &[File<'a>],
    options: &Options,
    old_loaders: bool,
    summary: &mut Summary,
) -> Result<Vec<(Location<'a>, Filing)>> {
    let mut open = BTreeSet::new();
    let filings =
        filings(files, &[], &options.selection, if old_loaders { Gaps::Closed(&[]) } else { Gaps::Open(&mut open) })?;
    for (shadow, hidden) in open {
        let message = format!("shadows {hidden} code under AMD's loader of July 2026; --old-loaders closes that gap");
        summary.warn_of(format!("the archive for {shadow}"), message);
    }
    if let Some((_, filing)) =
        filings.iter().find(|(_, filing)| cfg!(windows) && !old_loaders && filing.target.features != [None; 2])
    {
        return Err(error!(Refused, "a file for {} cannot be named on Windows", filing.target)
            .with_hint("--old-loaders names files by processor"));
    }
    Ok(filings)
}
