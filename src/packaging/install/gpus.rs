//! Which GPUs need which files. GPUs are named by text here, as they are in receipts.

use crate::formats::kpack::archive::EXTENSION;
use crate::gpu::{Selection, Target, database};

pub fn selection_of<'a>(gpus: impl IntoIterator<Item = &'a String>) -> Selection {
    let mut selection = Selection::default();
    selection.add(gpus.into_iter().filter_map(|gpu| Target::parse(gpu)));
    selection
}

/// The target or family that an archive or a database file is for.
pub fn owner_of(path: &str) -> Option<String> {
    if let Some(owner) = database::owner(path) {
        return Some(owner);
    }
    let (_, target) = path.strip_suffix(EXTENSION)?.rsplit_once('_')?;
    if Target::parse(target).is_some() { Some(target.to_owned()) } else { None }
}

/// Whether the GPU needs the files of any of these targets and families.
pub fn needs_any<'a>(gpu: &'a String, owners: impl IntoIterator<Item = &'a String>) -> bool {
    let selection = selection_of([gpu]);
    owners.into_iter().any(|owner| database::is_needed(owner, &selection))
}
