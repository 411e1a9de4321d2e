//! The user's `--profile`s.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::error::{Result, error};
use crate::containers::profile::NamedProfile;
use crate::gpu::{self, Selection, Target};

/// With none, all code of the chosen GPUs counts as used.
#[derive(Clone, Debug, Default)]
pub struct Profiles(Arc<[NamedProfile]>);

impl Profiles {
    /// Gives the profiles that matter, and the GPUs to keep: for each vendor those that are `named`, or else the profiles'.
    pub fn read(paths: &[PathBuf], named: Selection) -> Result<(Self, Selection)> {
        Self::of(paths.iter().map(|path| NamedProfile::read(path)).collect::<Result<_>>()?, named)
    }

    pub fn of(mut all: Vec<NamedProfile>, named: Selection) -> Result<(Self, Selection)> {
        let mut recorded = Selection::default();
        recorded.add(all.iter().flat_map(|profile| profile.gpus.clone()));
        let mut selection = named.clone();
        selection.add(recorded.gpus().iter().filter(|gpu| !named.names_vendor(gpu.vendor())).cloned());
        all.retain(|profile| selection.all_gpus().any(|gpu| profile.is_for(gpu)));
        if all.is_empty() && !recorded.is_everything() {
            let others = error!(NoMatch, "no profile was recorded on {}", gpu::list(named.gpus()));
            return Err(others.with_hint(format!("leave out --arch, or add {} to it", gpu::list(recorded.gpus()))));
        }
        Ok((Self(all.into()), selection))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &NamedProfile> {
        self.0.iter()
    }

    pub fn are_for(&self, gpu: &Target) -> bool {
        self.iter().any(|profile| profile.is_for(gpu))
    }

    /// The recorded GPUs whose processors have not been chosen.
    pub fn gpus_left_out_of(&self, selection: &Selection) -> BTreeSet<&Target> {
        let is_chosen = |gpu: &Target| selection.all_gpus().any(|chosen| chosen.processor == gpu.processor);
        self.iter().flat_map(|profile| &profile.gpus).filter(|gpu| !is_chosen(gpu)).collect()
    }

    /// The sizes of all used code. `None` if a profile lacks one.
    pub fn sizes(&self) -> Option<HashSet<u64>> {
        let all = self.iter().map(|named| &named.profile);
        all.flat_map(|profile| profile.all_digests().map(|digest| profile.sizes.get(digest).copied())).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.iter().map(|profile| profile.name.name.clone()).collect()
    }
}
