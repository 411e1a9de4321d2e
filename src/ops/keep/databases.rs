//! Which files of a tree are other GPUs' kernel databases, or links to those.

use std::collections::HashSet;
use std::path::Path;

use crate::gpu::{Vendor, database};
use crate::ops::job::Options;
use crate::ops::scan::Scanned;

/// Takes the files of one tree, and gives the paths of those that go.
pub fn unneeded<'a>(files: &'a [Scanned<'_>], options: &Options) -> HashSet<&'a Path> {
    if options.keep_databases || !options.selection.names_vendor(Vendor::Amd) {
        return HashSet::new();
    }
    let is_needed = |owner: &String| database::is_needed(owner, &options.selection);
    let links = || files.iter().filter_map(|file| Some((file, file.link.as_ref()?)));

    // People link their GPU's name to a close relative's files or directory. Those must then stay.
    let mut borrowed = HashSet::new();
    for (file, link) in links() {
        if file.database.iter().chain(&link.database).any(is_needed) {
            borrowed.extend(link.chain.iter().map(|path| path.as_path()));
        }
    }
    let mut unneeded = HashSet::new();
    for file in files.iter().filter(|file| file.database.as_ref().is_some_and(|owner| !is_needed(owner))) {
        if !file.entry.path.ancestors().any(|path| borrowed.contains(path)) {
            unneeded.insert(file.entry.path.as_path());
        }
    }
    // A link to a file that goes would dangle.
    let dangling = links().filter(|(_, link)| link.chain.iter().any(|path| unneeded.contains(path.as_path())));
    let dangling: Vec<_> = dangling.map(|(file, _)| file.entry.path.as_path()).collect();
    unneeded.extend(dangling);
    unneeded
}
