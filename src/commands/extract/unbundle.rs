//! Writes bundle entries under the names that AMD's `bulk_unbundle` gives them.

use crate::decide::guards;
use std::collections::HashSet;
use std::path::Path;

use super::files::escape;
use crate::base::error::{InFile, Result, error};
use crate::containers::{Input, ReadOptions};
use crate::formats::bundle::Purpose;
use crate::gpu::{Selection, Target, Vendor};
use crate::scan::{self, Location};
use crate::system::files::Output;
use crate::system::workers::Workers;

/// Writes the bundle entries of `input` into `directory`, and returns the ID and the file name of each. Other files in
/// the directory are kept.
pub fn unbundle(
    input: &Path,
    directory: &Path,
    processor: Option<&str>,
    workers: &Workers<'_>,
) -> Result<Vec<(String, String)>> {
    let (tree, _) = Input::open(input)?.into_tree()?;
    let scanned = scan::scan(&tree, ReadOptions::READ_ONLY, workers)?;
    let [file] = &scanned[..] else { return Err(error!(InvalidArgument, "not a file").in_file(input)) };
    guards::check_damage(&scanned, &Selection::default())?;
    let is_wanted = |purpose: &Purpose| match purpose {
        Purpose::Device(target) => processor.is_none_or(|processor| target.processor == processor),
        Purpose::Host => false,
        Purpose::Lto(_) | Purpose::TileIr | Purpose::Unknown => processor.is_none(),
    };
    let mut entries = Vec::new();
    for bundle in file.content.bundles().filter(|bundle| bundle.vendor == Vendor::Amd) {
        entries.extend(bundle.entries.iter().filter(|entry| is_wanted(&entry.purpose)).map(|entry| (bundle, entry)));
    }
    if entries.is_empty() {
        return Err(error!(NoMatch, "it holds no code for {}", processor.unwrap_or("any AMD GPU"))).in_file(input);
    }

    let mut seen = HashSet::new();
    let repeats = !entries.iter().all(|(_, entry)| seen.insert(&entry.id));
    let name = |number: usize, id: &str| {
        // The colon in a target such as `gfx90a:xnack-` is kept on systems that allow colons in file names.
        let has_target = id.rsplit_once("--").is_some_and(|(_, target)| Target::parse(target).is_some()) && cfg!(unix);
        let stem = if has_target { id.split(':').map(escape).collect::<Vec<_>>().join(":") } else { escape(id) };
        format!(
            "{stem}{}.{}",
            if repeats { format!("_{number}") } else { String::new() },
            if id.starts_with("hip") { "hsaco" } else { "elf" }
        )
    };
    let items = entries
        .iter()
        .enumerate()
        .map(|(number, (bundle, entry))| (Location::in_bundle(file, bundle, entry), name(number, &entry.id)));
    let items: Vec<_> = items.collect();
    let output = Output::merged(&tree, directory, workers.progress())?;
    scan::read_each(
        &items,
        workers,
        scan::CodeUse::Written,
        |code, name| output.write(Path::new(name), code),
        |_, ()| Ok(()),
    )?;
    output.publish(workers)?;
    Ok(entries.iter().zip(items).map(|((_, entry), (_, name))| (entry.id.clone(), name)).collect())
}
