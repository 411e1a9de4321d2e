//! The code that a profile can speak of, and the digests that name it there.

use std::collections::{HashMap, HashSet};

use super::code::{CodeUse, Location, read_each};
use super::files::ScannedFile;
use crate::base::digest::CodeDigests;
use crate::base::error::Result;
use crate::formats::amdgpu::debug;
use crate::formats::bundle::BundleEntry;
use crate::formats::content::ContentKind;
use crate::formats::kpack::marker;
use crate::gpu::Target;
use crate::ops::job::Options;
use crate::system::workers::Workers;

/// One of AMD's code objects, which a runtime would give to ROCr as it is.
pub struct Loadable<'a> {
    pub file: &'a ScannedFile<'a>,
    pub target: Target,
    pub location: Location<'a>,
    /// For code in an archive, the path of its binary.
    kernel_name: Option<&'a str>,
}

impl Loadable<'_> {
    /// The path of the file that the code belongs to, which is the same whether or not that is packed.
    pub fn binary(&self) -> String {
        self.kernel_name.map_or_else(|| self.file.entry.name(), str::to_owned)
    }

    /// For two code objects of one file.
    pub fn is_of_same_binary(&self, other: &Self) -> bool {
        self.kernel_name == other.kernel_name
    }

    /// `None` unless [`add_digests`] has wanted this code.
    pub fn digests(&self) -> Option<CodeDigests> {
        self.file.digests_at(&self.location)
    }
}

impl<'a> ScannedFile<'a> {
    /// SPIR-V and bitcode are compiled before they are loaded, and embedded code never changes, so they are left out.
    pub fn loadable_code(&'a self) -> Vec<Loadable<'a>> {
        let mut all = Vec::new();
        let mut add = |target: Target, location, kernel_name| {
            if !target.is_nvidia() && !target.is_spirv() {
                all.push(Loadable { file: self, target, location, kernel_name });
            }
        };
        if let ContentKind::CodeObject(target) = &self.content.kind {
            let range = 0..self.entry.size();
            add(target.clone(), Location::File { file: self, compressed: None, range, coding: None }, None);
        }
        let is_loaded = |entry: &BundleEntry| entry.is_for_hip() && !entry.is_bitcode && entry.size() > 0;
        let linked = self.content.regions.iter().filter(|region| region.object.is_none());
        for bundle in linked.flat_map(|region| &region.bundles).filter(|bundle| !bundle.is_unlinked) {
            for (target, entry) in bundle.device_entries().filter(|(_, entry)| is_loaded(entry)) {
                add(target.clone(), Location::in_bundle(self, bundle, entry), None);
            }
        }
        if let Some(archive) = &self.archive {
            for entry in archive.file.entries() {
                if let Some(target) = Target::parse(&entry.arch) {
                    let location = Location::Archive(archive.file.clone(), entry.clone());
                    add(target, location, Some(marker::split_key(&entry.key).0));
                }
            }
        }
        all
    }

    pub fn digests_at(&self, location: &Location<'_>) -> Option<CodeDigests> {
        self.digests.get(&location.identity()).copied()
    }
}

/// Hashes the wanted code of these files, and leaves the digests with them. With `sizes`, code of other sizes gets zeros.
pub fn add_digests(
    files: &mut [ScannedFile<'_>],
    is_wanted: impl Fn(&Loadable<'_>) -> bool,
    sizes: Option<&HashSet<u64>>,
    workers: &Workers<'_>,
) -> Result<()> {
    let mut found = vec![HashMap::new(); files.len()];
    let mut items = Vec::new();
    for (position, file) in files.iter().enumerate() {
        let mut seen = HashSet::new();
        for code in file.loadable_code() {
            let identity = code.location.identity();
            if is_wanted(&code) && seen.insert(identity) {
                items.push((code.location, (position, identity)));
            }
        }
    }
    workers.expect(items.iter().map(|(location, _)| location.size()).sum());
    let hash = |code: &[u8], _: &_| {
        let may_match = sizes.is_none_or(|sizes| debug::sizes_of(code).iter().any(|size| sizes.contains(size)));
        Ok(if may_match { debug::digests_of(code) } else { CodeDigests::default() })
    };
    read_each(&items, workers, CodeUse::Looked, hash, |&(position, identity), digests| {
        found[position].insert(identity, digests);
        Ok(())
    })?;
    drop(items);
    for (file, digests) in files.iter_mut().zip(found) {
        file.digests = digests;
    }
    Ok(())
}

/// Hashes what a job's profiles may have used, if it has any. Damage is for the job's own guard to report.
pub fn add_digests_for(files: &mut [ScannedFile<'_>], options: &Options, workers: &Workers<'_>) -> Result<()> {
    if options.profiles.is_empty() {
        return Ok(());
    }
    let selection = &options.selection;
    // The code of GPUs that are left out goes in any case. But it is not missing, as that of another build would be.
    let left_out = options.profiles.gpus_left_out_of(selection);
    let is_wanted = |code: &Loadable<'_>| {
        let is_for_recorded_gpu =
            selection.may_use(&code.target) || left_out.iter().any(|gpu| code.target.may_run_on(gpu));
        is_for_recorded_gpu && code.file.damage_for(selection).is_none()
    };
    add_digests(files, is_wanted, options.profiles.sizes().as_ref(), workers)
}
