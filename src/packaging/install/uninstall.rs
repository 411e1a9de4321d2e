//! Takes parts, or some GPUs' share of them, out of a prefix.

use std::collections::{BTreeSet, HashMap};

use super::{Chosen, Options, Outcome, Repair, changes, open, owner_of, selection_of, transaction};
use crate::base::error::{Result, error};
use crate::gpu;
use crate::gpu::{Target, database};
use crate::system::workers::Workers;

/// Each name is a part or a component. None means all.
pub fn uninstall(names: &[String], options: &Options, workers: &Workers<'_>) -> Result<Outcome> {
    let mut outcome = Outcome { dry_run: options.dry_run, ..Outcome::default() };
    let (prefix, old) = open(&options.prefix, Repair::No, &mut outcome)?;
    let nothing = |what: String| {
        let hint = if old.parts.is_empty() {
            "nothing is installed there".to_owned()
        } else {
            format!("it has {}", gpu::list(old.parts.keys()))
        };
        Err(error!(NoMatch, "{what} is not installed").with_hint(hint).in_file(&options.prefix))
    };
    if let Some(name) =
        names.iter().find(|name| !old.parts.iter().any(|(own, part)| own == *name || part.component == **name))
    {
        return nothing(name.clone());
    }

    let mut new = old.clone();
    let leaving = &options.selection;
    let is_leaving = |gpu: &String| {
        Target::parse(gpu)
            .is_some_and(|gpu| leaving.all_gpus().any(|named| *named == gpu || *named == Target::bare(&gpu.processor)))
    };
    for (name, part) in new
        .parts
        .iter_mut()
        .filter(|(name, part)| names.is_empty() || names.contains(name) || names.contains(&part.component))
    {
        part.gpus.retain(|gpu| !is_leaving(gpu));
        if leaving.is_everything() || (part.is_device && part.gpus.is_empty()) {
            outcome.parts.push(Chosen {
                name: name.clone(),
                size: Some(part.files.values().map(|state| state.size()).sum()),
                action: "remove",
            });
        } else if part.gpus != old.parts[name].gpus {
            let staying = selection_of(&part.gpus);
            let stays = |path: &str| {
                owner_of(path).is_none_or(|owner| !part.gpus.is_empty() && database::is_needed(&owner, &staying))
            };
            // A GPU that stays may link its name to the files of one that goes.
            let links = part.files.iter().filter(|(path, _)| owner_of(path).is_some() && stays(path));
            let borrowed: BTreeSet<_> = links.filter_map(|(path, state)| state.link_beside(path)).collect();
            let kept = part.files.iter().filter(|(path, _)| stays(path) || borrowed.contains(*path));
            part.files = kept.map(|(path, state)| (path.clone(), state.clone())).collect();
            if part.files != old.parts[name].files {
                // It no longer has all of its tarball, so installing that again is not a no-op.
                part.sha256 = None;
                outcome.parts.push(Chosen { name: name.clone(), size: None, action: "update" });
            }
        }
    }
    let removed: BTreeSet<_> =
        outcome.parts.iter().filter(|part| part.action == "remove").map(|part| &part.name).collect();
    new.parts.retain(|name, _| !removed.contains(name));
    if new == old && !leaving.is_everything() {
        return nothing(gpu::list(leaving.gpus()));
    }
    if outcome.parts.is_empty() && !leaving.is_everything() {
        let gpus = gpu::list(leaving.gpus());
        outcome.warnings.push(format!("fat binaries keep their code for {gpus} until they are installed again"));
    }
    let steps = changes::steps(&prefix.root, &old, &mut new, &HashMap::new(), false, &mut outcome, workers)
        .map_err(transaction::recoverable)?;
    if !options.dry_run {
        changes::commit(&prefix, steps, &old, &new, workers)?;
    }
    Ok(outcome)
}
