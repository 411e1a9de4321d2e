//! Checks, before anything is published, that the archives of a prefix will fit its binaries.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::transaction::Prefix;
use crate::base::error::{Result, error};
use crate::containers::ReadOptions;
use crate::containers::receipt::Receipt;
use crate::formats::kpack::marker;
use crate::runtime::loader::ArchiveFile;
use crate::scan;
use crate::system::files::Tree;
use crate::system::workers::Workers;

/// Reads headers and indexes only; checksums vouch for the rest.
pub fn check(
    prefix: &Prefix,
    receipt: &Receipt,
    staged: &HashMap<String, PathBuf>,
    workers: &Workers<'_>,
) -> Result<()> {
    let place = |path: &str| staged.get(path).map_or_else(|| prefix.root.join(path), |from| prefix.work().join(from));
    let paths: Vec<_> = receipt.files().into_keys().collect();
    let archives: Vec<_> = paths
        .iter()
        .copied()
        .filter(|path| marker::is_archive_path(path))
        .filter_map(|path| Some((path, ArchiveFile::open(&place(path)).ok()?)))
        .collect();
    if archives.is_empty() || staged.is_empty() {
        return Ok(());
    }
    // The rest of the prefix is none of our business, and may be all of /usr.
    let from_root = |path| place(path).strip_prefix(&prefix.root).map(Path::to_owned).ok();
    let tree = Tree::of_paths(&prefix.root, paths.into_iter().filter_map(from_root))?;
    let mut described = HashMap::<_, Vec<_>>::new();
    for (path, archive) in &archives {
        for (name, facts) in archive.binaries() {
            described.entry(name).or_default().push((path, facts.wrappers as usize));
        }
    }
    for file in scan::scan(&tree, ReadOptions::BINARIES, workers)? {
        let Some(packed) = file.content.packed() else { continue };
        let name = &packed.marker.kernel_name;
        let count = packed.indices.len();
        if let Some((path, _)) = described.get(name).into_iter().flatten().find(|(_, wrappers)| *wrappers != count) {
            let misfit =
                error!(Refused, "{name} has {count} wrappers, but {path} was made from a binary with another number");
            return Err(misfit.with_hint("install host and device code from the same sources"));
        }
    }
    Ok(())
}

/// The GPUs that a staged tree has nothing for, though it has code for others.
pub fn lacking(tree: &Path, gpus: &BTreeSet<String>, workers: &Workers<'_>) -> Result<Vec<String>> {
    let report = crate::commands::inspect::inspect(&[tree.to_owned()], &Default::default(), workers)?;
    // A GPU's database may be only a symlink to another's files or directory.
    let names = Tree::read(tree)?.entries.into_iter().flat_map(|entry| [entry.name(), entry.name() + "/"]);
    let code = report.totals.present();
    let databases = BTreeSet::from_iter(names.filter_map(|name| crate::gpu::database::owner(&name)));
    let is_served = |gpu: &&String| {
        let selection = super::gpus::selection_of([*gpu]);
        code.iter().any(|code| selection.keeps(code))
            || databases.iter().any(|owner| crate::gpu::database::is_needed(owner, &selection))
    };
    let (served, lacking): (Vec<_>, Vec<_>) = gpus.iter().partition(is_served);
    Ok(lacking.into_iter().filter(|_| !served.is_empty()).cloned().collect())
}
