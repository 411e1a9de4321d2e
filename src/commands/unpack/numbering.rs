//! Works out which archived code belongs to which wrapper.
//!
//! In our archives, the number in a key is the number of the wrapper. AMD's tool instead counts each target's code
//! objects in the order of their bundles. The two numberings agree only if every wrapper has a bundle of its own, the
//! bundles are in the order of the wrappers, and all bundles have the same targets. For AMD's archives, code is
//! therefore matched to wrappers by the names of its kernels.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::code::{ArchivedCode, WrapperCode};
use super::registrations::{self, KernelNames};
use crate::base::error::{Result, ensure, error};
use crate::formats::amdgpu::code_object;
use crate::formats::content::Packed;
use crate::formats::kpack::marker;
use crate::gpu::{self, Target};
use crate::runtime::loader::ArchiveFile;

/// The code objects of one target, by the number in their keys.
type Numbered = BTreeMap<u32, ArchivedCode>;

pub fn code_by_wrapper(packed: &Packed, archives: &[Arc<ArchiveFile>], binary: &[u8]) -> Result<Vec<WrapperCode>> {
    let name = &packed.marker.kernel_name;
    let count = packed.indices.len();
    let mut ours = BTreeMap::<Target, Numbered>::new();
    let mut theirs = BTreeMap::<Target, Numbered>::new();
    for archive in archives {
        let facts = archive.facts(name);
        let other = facts.map(|facts| facts.wrappers as usize).filter(|&other| other != count);
        ensure!(
            other.is_none(),
            Obstacle,
            "it has {count} wrappers, but {} is from a binary with another number",
            archive.path.display()
        );
        // AMD's `pack_tree` writes keys without a number, for binaries with one bundle.
        let entries = archive.entries_of(name).iter().chain(archive.entries_from(&format!("{name}#")));
        for entry in entries.filter(|entry| entry.alias_of.is_none()) {
            let index = match marker::split_key(&entry.key) {
                _ if *entry.key == **name => 0,
                (stem, Some(index)) if stem == name => index,
                _ => continue,
            };
            let target = Target::parse(&entry.arch).ok_or_else(|| {
                error!(Obstacle, "it has code for '{}', which is not a GPU that kpack knows", entry.arch)
            })?;
            let by_target = if facts.is_some() { &mut ours } else { &mut theirs };
            let numbered = by_target.entry(target).or_default();
            numbered.entry(index).or_insert(ArchivedCode::new(archive, entry)?);
        }
    }
    let looked = || gpu::list(&packed.marker.search_paths);
    ensure!(!ours.is_empty() || !theirs.is_empty(), Obstacle, "no archive with its code is at {}", looked());

    for code in theirs.values().flat_map(BTreeMap::values) {
        ensure!(
            !code_object::is_cut_short(&code.fetch()?),
            Obstacle,
            "AMD's tool has truncated {} for {}",
            code.entry.key,
            code.entry.arch
        );
    }
    let is_plain = count == 1 && theirs.values().all(|numbered| numbered.keys().eq(&packed.indices));
    let mut units = if theirs.is_empty() || is_plain {
        by_number(packed, &theirs)
    } else {
        by_kernel_names(packed, &theirs, binary)?
    };
    for (unit, ours) in units.iter_mut().zip(by_number(packed, &ours)) {
        unit.extend(ours);
    }
    Ok(units)
}

fn by_number(packed: &Packed, code: &BTreeMap<Target, Numbered>) -> Vec<WrapperCode> {
    let unit = |index| {
        code.iter().filter_map(|(target, numbered)| Some((target.clone(), numbered.get(index)?.clone()))).collect()
    };
    packed.indices.iter().map(unit).collect()
}

fn by_kernel_names(packed: &Packed, code: &BTreeMap<Target, Numbered>, binary: &[u8]) -> Result<Vec<WrapperCode>> {
    // For each target and kernel name, the numbers of the code objects that contain that kernel.
    let mut holders = BTreeMap::<&Target, HashMap<Vec<u8>, Vec<u32>>>::new();
    for (target, numbered) in code {
        let holders = holders.entry(target).or_default();
        for (&number, object) in numbered {
            for name in code_object::kernel_names(&object.fetch()?) {
                holders.entry(name.to_vec()).or_default().push(number);
            }
        }
    }
    let all: KernelNames = holders.values().flat_map(HashMap::keys).cloned().collect();
    let holding = |target: &Target, names: &KernelNames| -> Vec<u32> {
        let lists: Option<Vec<_>> = names.iter().map(|name| holders[target].get(name)).collect();
        let shortest = lists.as_ref().and_then(|lists| lists.iter().min_by_key(|list| list.len()));
        let in_all = |number: &u32| lists.iter().flatten().all(|list| list.binary_search(number).is_ok());
        shortest.map_or_else(Vec::new, |list| list.iter().copied().filter(in_all).collect())
    };
    // If no single code object contains all the kernels of a wrapper, the names were attributed to the wrong wrapper
    // and prove nothing.
    let is_coherent =
        |names: &KernelNames| names.is_empty() || code.keys().any(|target| !holding(target, names).is_empty());
    let registered =
        registrations::kernels_by_wrapper(binary, &all)?.filter(|wrappers| wrappers.iter().all(is_coherent));
    let registered = registered.unwrap_or_else(|| vec![KernelNames::new(); packed.indices.len()]);

    let doubt = |why: String| {
        error!(Obstacle, "AMD's tool may have misnumbered its code, and kernel names do not settle it: {why}")
    };
    let mut units = vec![WrapperCode::new(); packed.indices.len()];
    for (target, numbered) in code {
        let found: Vec<_> = registered.iter().map(|names| holding(target, names)).collect();
        let agrees = |((index, names), found): ((&u32, &KernelNames), &Vec<u32>)| {
            names.is_empty() || found.is_empty() || found.contains(index)
        };
        let is_as_numbered =
            numbered.keys().eq(&packed.indices) && packed.indices.iter().zip(&registered).zip(&found).all(agrees);
        for (wrapper, (names, found)) in registered.iter().zip(found).enumerate() {
            let number = match found[..] {
                _ if is_as_numbered => packed.indices[wrapper],
                [] if !names.is_empty() => continue,
                [number] => number,
                _ => {
                    return Err(doubt(format!(
                        "it has {} wrappers and {} objects for {target}",
                        units.len(),
                        numbered.len()
                    )));
                }
            };
            units[wrapper].insert(target.clone(), numbered[&number].clone());
        }
    }

    // Two targets can have equally many objects and still each skip a different wrapper. So where a wrapper's kernel
    // names are unknown, check that its objects have a kernel in common.
    for (wrapper, unit) in units.iter().enumerate() {
        let number = |target: &Target| marker::split_key(&unit[target].entry.key).1.unwrap_or(0);
        let kernels = |target: &Target| {
            Vec::from_iter(
                holders[target]
                    .iter()
                    .filter(|(_, list)| list.binary_search(&number(target)).is_ok())
                    .map(|(name, _)| name),
            )
        };
        let mut with_kernels = unit
            .keys()
            .filter(|_| registered[wrapper].is_empty())
            .map(|target| (target, kernels(target)))
            .filter(|(_, names)| !names.is_empty());
        if let Some((first, names)) = with_kernels.next()
            && let Some((other, _)) = with_kernels.find(|(_, others)| !others.iter().any(|name| names.contains(name)))
        {
            return Err(doubt(format!("wrapper {wrapper} has other kernels for {first} than for {other}")));
        }
    }
    Ok(units)
}
