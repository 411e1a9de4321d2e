//! Hashes the code objects that AMD's runtime can load. A profile names the code that it has used by these digests.

use std::collections::{HashMap, HashSet};

use super::code_objects::{CodePlace, CodeRef};
use super::files::ScannedFile;
use super::read::read_each;
use super::read::{CodeUse, Location};
use crate::base::digest::CodeDigests;
use crate::base::error::Result;
use crate::formats::amdgpu::debug;
use crate::formats::kpack::marker;
use crate::gpu::Target;
use crate::system::workers::Workers;

/// One of AMD's code objects, which a runtime would give to ROCr as it is.
pub struct LoadableCode<'a> {
    pub file: &'a ScannedFile<'a>,
    pub target: Target,
    pub location: Location<'a>,
    /// For code in an archive, the path of its binary.
    kernel_name: Option<&'a str>,
}

impl LoadableCode<'_> {
    /// The path of the binary that the code belongs to. It is the same before and after packing.
    pub fn binary(&self) -> String {
        self.kernel_name.map_or_else(|| self.file.entry.name(), str::to_owned)
    }

    /// Whether two code objects of one file belong to the same binary. An archive has the code of several.
    pub fn is_of_same_binary(&self, other: &Self) -> bool {
        self.kernel_name == other.kernel_name
    }

    /// `None` unless [`add_digests`] has hashed this code.
    pub fn digests(&self) -> Option<CodeDigests> {
        self.file.digests_at(&self.location)
    }
}

impl<'a> ScannedFile<'a> {
    /// The file's code that ROCr could be given as it is. SPIR-V, bitcode and unlinked code are compiled or linked first.
    /// Embedded code is left out because it never changes, and a packed binary's code counts under its archives.
    pub fn loadable_code(&'a self) -> Vec<LoadableCode<'a>> {
        let is_loadable = |code: &CodeRef<'_>| match code.place {
            CodePlace::WholeFile(_) | CodePlace::Archive(..) => true,
            CodePlace::Embedded { .. } | CodePlace::Packed { .. } => false,
            CodePlace::Region { .. } => code.region().zip(code.in_bundle()).is_some_and(|(region, (bundle, entry))| {
                let is_linked = region.object.is_none() && !bundle.is_unlinked;
                is_linked && entry.is_for_hip() && !entry.is_bitcode && entry.size() > 0
            }),
        };
        let describe = |code: CodeRef<'a>| {
            let target = code.target().filter(|target| !target.is_nvidia() && !target.is_spirv())?.into_owned();
            let kernel_name = code.in_archive().map(|(_, entry)| marker::split_key(&entry.key).0);
            Some(LoadableCode { file: self, target, location: code.location(), kernel_name })
        };
        self.stored_code_objects().filter(is_loadable).filter_map(describe).collect()
    }

    /// The digests of the code at this location of the file, if [`add_digests`] has hashed it.
    pub fn digests_at(&self, location: &Location<'_>) -> Option<CodeDigests> {
        self.digests.get(&location.identity()).copied()
    }
}

/// Completes a scan with the digests of the wanted code. If `sizes` is given, code of any other size cannot match a
/// profile, so it is not hashed and gets digests of zeros.
pub fn add_digests(
    files: &mut [ScannedFile<'_>],
    is_wanted: impl Fn(&LoadableCode<'_>) -> bool,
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
    read_each(&items, workers, CodeUse::Examined, hash, |&(position, identity), digests| {
        found[position].insert(identity, digests);
        Ok(())
    })?;
    drop(items);
    for (file, digests) in files.iter_mut().zip(found) {
        file.digests = digests;
    }
    Ok(())
}
