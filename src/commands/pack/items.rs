//! Lists every code object that goes into an archive, with the keys and targets that it is stored under.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::earlier::EarlierArchive;
use super::hosts::PackFile;
use super::old_loader;
use crate::base::error::{InFile, Result, error};
use crate::formats::kpack::archive::{BinaryFacts, IndexEntry, Metadata};
use crate::formats::kpack::marker;
use crate::gpu::Target;
use crate::scan::Location;

/// The archive keys of the wrappers that point at the same bundle, and so share its code.
pub struct CodeKeys {
    pub kernel_name: String,
    /// The archive key of each wrapper, in the form `<kernel name>#<index>`.
    pub keys: Vec<String>,
    pub facts: Option<Arc<BinaryFacts>>,
}

/// The keys and targets that one code object is stored under.
pub struct ArchiveItem {
    pub owner: Arc<CodeKeys>,
    pub target: Target,
    /// Other targets to store the same code under, so that old loaders find it.
    pub aliases: Vec<Target>,
    /// The ID of the bundle entry that the code comes from. This is `None` for code from an earlier archive.
    pub id: Option<String>,
    /// What the archive notes about where the code came from.
    pub metadata: Option<Metadata>,
}

/// Whether to add [entries for old loaders](old_loader).
pub enum AliasPolicy<'a> {
    /// Adds the entries. The given targets, which the archive lists even without code, are taken into account too.
    Add(&'a [String]),
    /// Adds no entries, and collects a pair for each one that would be needed: the target that an old loader stops at,
    /// and the target whose code it then misses.
    Report(&'a mut BTreeSet<(Target, Target)>),
}

struct CodeSource<'a> {
    location: Location<'a>,
    id: Option<String>,
    metadata: Option<Metadata>,
}

type KeyedCode<'a> = (CodeKeys, BTreeMap<Target, CodeSource<'a>>);

/// Lists the code of the binaries being packed, and the code carried over from earlier archives. The order of the list
/// depends only on keys and targets.
pub fn list<'a>(
    files: &[PackFile<'a>],
    earlier: &[EarlierArchive],
    aliases: AliasPolicy<'_>,
) -> Result<Vec<(Location<'a>, ArchiveItem)>> {
    let mut all = carried_over(earlier)?;
    all.extend(files.iter().flat_map(code_of_binary));
    all.sort_by(|(a, _), (b, _)| marker::split_key(&a.keys[0]).cmp(&marker::split_key(&b.keys[0])));

    let mut target_lists: BTreeSet<Vec<Target>> = all.iter().map(|(_, code)| code.keys().cloned().collect()).collect();
    if let AliasPolicy::Add(listed) = &aliases {
        target_lists.insert(listed.iter().filter_map(|arch| Target::parse(arch)).collect());
    }
    let mut needed = old_loader::aliases(target_lists);
    if let AliasPolicy::Report(found) = aliases {
        found.extend(needed.values_mut().flat_map(std::mem::take));
    }
    let mut items = Vec::new();
    for (owner, code) in all {
        let owner = Arc::new(owner);
        let needed = &needed[&Vec::from_iter(code.keys().cloned())];
        for (target, CodeSource { location, id, metadata }) in code {
            let aliases = needed.iter().filter(|(_, real)| **real == target).map(|(alias, _)| alias.clone()).collect();
            items.push((location, ArchiveItem { owner: owner.clone(), target, aliases, id, metadata }));
        }
    }
    Ok(items)
}

/// Returns the code that is kept from each bundle of a file. Returns nothing if this run does not pack the file.
fn code_of_binary<'a>(file: &PackFile<'a>) -> Vec<KeyedCode<'a>> {
    let Some((region, marker)) = file.packed() else { return Vec::new() };
    let scanned = file.result.file;
    let mut keys = vec![Vec::new(); region.bundles.len()];
    for (index, &bundle) in (0..).zip(&region.wrappers) {
        keys[bundle].push(marker.key(index));
    }
    let targets: BTreeSet<_> =
        file.result.decision.code.bundles().flat_map(|bundle| bundle.kept_code()).map(|(target, _)| target).collect();
    let facts = Arc::new(BinaryFacts {
        wrappers: region.wrappers.len() as u32,
        targets: targets.into_iter().map(Target::to_string).collect(),
        build_id: scanned.content.host().and_then(|host| host.facts.build_id.clone()),
        empty_wrappers: (0..)
            .zip(&region.wrappers)
            .filter(|(_, bundle)| region.bundles[**bundle].is_host_only())
            .map(|(index, _)| index)
            .collect(),
    });
    let mut all = Vec::new();
    for (decided, keys) in file.result.decision.code.bundles().zip(keys) {
        let mut code = BTreeMap::new();
        for (target, entry) in decided.kept_code() {
            let location = Location::in_bundle(scanned, decided.bundle, entry);
            code.insert(target.clone(), CodeSource { location, id: Some(entry.id.clone()), metadata: None });
        }
        all.push((CodeKeys { kernel_name: marker.kernel_name.clone(), keys, facts: Some(facts.clone()) }, code));
    }
    all
}

/// Returns the code in the earlier archives, except for the code of the binaries that this run replaces.
fn carried_over<'a>(earlier: &[EarlierArchive]) -> Result<Vec<KeyedCode<'a>>> {
    // For each key and target, the index of the archive that has the code, and the code's entry in that archive.
    let mut by_key = BTreeMap::<_, BTreeMap<Target, (usize, &IndexEntry)>>::new();
    let mut all_metadata = Vec::new();
    for (position, EarlierArchive { file, replaced, .. }) in earlier.iter().enumerate() {
        all_metadata.push(file.metadata().in_file(&file.path)?);
        for entry in file.entries().iter().filter(|entry| entry.alias_of.is_none()) {
            let key = marker::split_key(&entry.key);
            if !replaced.contains(key.0) {
                let unknown =
                    || error!(Refused, "it holds code for '{}', which is not a GPU that kpack knows", entry.arch);
                let target = Target::parse(&entry.arch).ok_or_else(unknown).in_file(&file.path)?;
                by_key.entry(key).or_default().entry(target).or_insert((position, entry));
            }
        }
    }
    // Keys that refer to the same records came from wrappers that shared one bundle, so they are grouped again.
    let mut by_records = BTreeMap::<_, KeyedCode<'a>>::new();
    for ((name, _), entries) in by_key {
        let records: Vec<_> =
            entries.iter().map(|(target, (archive, entry))| (target.clone(), *archive, entry.ordinal)).collect();
        let (first_archive, first) = *entries.values().next().expect("a key is there for an entry");
        let (owner, _) = by_records.entry((name, records)).or_insert_with(|| {
            let mut code = BTreeMap::new();
            for (target, (archive, entry)) in entries {
                let location = Location::Archive(earlier[archive].file.clone(), entry.clone());
                let metadata = all_metadata[archive].remove(&(entry.key.to_string(), entry.arch.clone()));
                code.insert(target, CodeSource { location, id: None, metadata });
            }
            let facts = earlier[first_archive].file.facts(name).cloned().map(Arc::new);
            (CodeKeys { kernel_name: name.to_owned(), keys: Vec::new(), facts }, code)
        });
        owner.keys.push(first.key.to_string());
    }
    Ok(by_records.into_values().collect())
}
