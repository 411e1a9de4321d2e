//! Lists every code object that goes into an archive, with the names that it is filed under.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use super::choose::Fate;
use super::names::Names;
use super::{File, old_loader};
use crate::base::error::{InFile, Result, error};
use crate::formats::content;
use crate::formats::content::Content;
use crate::formats::kpack::archive::{BinaryFacts, Origin};
use crate::formats::kpack::marker;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::gpu::{Selection, Target};
use crate::ops::scan;
use crate::ops::scan::Location;
use crate::runtime::loader::ArchiveFile;
use crate::system::files;
use crate::system::files::{Entry, Tree};
use crate::system::workers::Workers;

/// One bundle's worth of code, and the keys of the wrappers that share it.
pub struct Unit {
    pub kernel_name: String,
    pub keys: Vec<String>,
    pub facts: Option<Arc<BinaryFacts>>,
}

pub struct Filing {
    pub unit: Arc<Unit>,
    pub target: Target,
    /// Other targets to file the same code under, for old loaders.
    pub aliases: Vec<Target>,
    /// In its bundle, if it comes from one.
    pub id: Option<String>,
    /// For those who want that in the archive.
    pub origin: Option<Origin>,
}

/// Whether to add [entries for old loaders](old_loader).
pub enum Gaps<'a> {
    /// Also those that these targets open, which are listed without code.
    Closed(&'a [String]),
    /// Each is reported instead: the target that shadows, and the one that it hides.
    Open(&'a mut BTreeSet<(Target, Target)>),
}

type Code<'a> = BTreeMap<Target, (Location<'a>, Option<String>)>;

/// The archives of this group that the tree already has, by their paths from its root. They are written anew, with
/// the entries of binaries that are packed already, so a half-packed tree loses nothing and keeps nothing stale.
pub fn earlier_archives(
    tree: &Tree,
    files: &[File<'_>],
    names: &Names,
    in_place: bool,
    workers: &Workers<'_>,
) -> Result<Vec<(PathBuf, Arc<ArchiveFile>)>> {
    let directory = tree.root.join(ARCHIVE_DIRECTORY);
    let packs = files.iter().any(|file| matches!(file.fate, Fate::Pack(_))) || names.family.is_some();
    let Some(metadata) = fs::symlink_metadata(&directory).ok().filter(|_| packs && (tree.is_directory() || in_place))
    else {
        return Ok(Vec::new());
    };
    if !metadata.is_dir() {
        return Err(error!(Refused, "archives go here, but this is not a directory").in_file(&directory));
    }
    let mut archives = Vec::new();
    for path in files::children(&directory)?.iter().filter_map(|path| names.claims(&files::name_of(path))) {
        let archive = ArchiveFile::open(&tree.root.join(&path));
        archives
            .push((path, Arc::new(archive.map_err(|error| error.with_hint("restore it, or choose another --group"))?)));
    }
    let new = new_kernel_names(files);
    check_keys_are_free(tree, files.iter().map(|file| (file.entry, file.content)), &new, names)?;
    let is_replaced = |(_, archive): &(_, Arc<ArchiveFile>)| {
        new.iter().any(|name| archive.entries_from(&format!("{name}#")).next().is_some())
    };
    if !tree.is_directory() && archives.iter().any(is_replaced) {
        let neighbours = Tree::read(&tree.root.join("."))?.subset(|entry| entry.path.iter().count() == 1);
        let scanned = scan::scan(&neighbours, &|_, start| content::may_be_binary(start), workers)?;
        check_keys_are_free(
            &neighbours,
            scanned.iter().filter_map(|file| Some((file.entry, file.content.as_ref().ok()?))),
            &new,
            names,
        )?;
    }
    Ok(archives)
}

/// A packed library that was renamed still has its old key. A new library at the old path must not take that over.
fn check_keys_are_free<'a>(
    tree: &Tree,
    files: impl Iterator<Item = (&'a Entry, &'a Content)>,
    new: &HashSet<String>,
    names: &Names,
) -> Result<()> {
    for (entry, content) in files {
        if let Content::Packed(packed) = content
            && new.contains(&packed.marker.kernel_name)
            && packed.marker == names.marker_at(&packed.marker.kernel_name)
        {
            let taken =
                error!(Refused, "it was packed as {}, and would get that file's code", packed.marker.kernel_name);
            return Err(taken.with_hint("choose another --group").in_file(&tree.path_of(entry)));
        }
    }
    Ok(())
}

fn new_kernel_names(files: &[File<'_>]) -> HashSet<String> {
    files.iter().filter_map(File::packed).map(|(_, marker)| marker.kernel_name.clone()).collect()
}

/// In an order that depends on keys and targets alone.
pub fn filings<'a>(
    files: &[File<'a>],
    earlier: &[(PathBuf, Arc<ArchiveFile>)],
    selection: &Selection,
    gaps: Gaps<'_>,
) -> Result<Vec<(Location<'a>, Filing)>> {
    let mut units = carried_units(earlier, &new_kernel_names(files))?;
    for (entry, (fat, marker)) in files.iter().filter_map(|file| Some((file.entry, file.packed()?))) {
        let name = &marker.kernel_name;
        let mut keys = vec![Vec::new(); fat.bundles.len()];
        (0..).zip(&fat.units).for_each(|(index, &bundle)| keys[bundle].push(marker.key(index)));
        let present = fat.bundles.iter().flat_map(|bundle| bundle.device_entries()).map(|(target, _)| target);
        let targets: BTreeSet<_> = present.filter(|target| selection.keeps(target)).collect();
        let targets = targets.into_iter().map(Target::to_string).collect();
        let facts = Arc::new(BinaryFacts { wrappers: fat.units.len() as u32, targets, build_id: fat.build_id.clone() });
        for (bundle, keys) in fat.bundles.iter().zip(keys) {
            let kept = bundle.device_entries().filter(|(target, _)| selection.keeps(target));
            let code = kept
                .map(|(target, code)| {
                    (target.clone(), (Location::in_bundle(entry, bundle, code), Some(code.id.clone())))
                })
                .collect();
            units.push((Unit { kernel_name: name.clone(), keys, facts: Some(facts.clone()) }, code));
        }
    }
    units.sort_by(|(a, _), (b, _)| marker::split_key(&a.keys[0]).cmp(&marker::split_key(&b.keys[0])));

    let targets = |code: &Code<'_>| code.keys().cloned().collect::<Vec<_>>();
    let mut kinds: BTreeSet<_> = units.iter().map(|(_, code)| targets(code)).collect();
    if let Gaps::Closed(listed) = &gaps {
        kinds.insert(listed.iter().filter_map(|arch| Target::parse(arch)).collect());
    }
    let mut aliases = old_loader::aliases(kinds);
    if let Gaps::Open(found) = gaps {
        found.extend(aliases.values_mut().flat_map(std::mem::take));
    }
    let mut filings = Vec::new();
    for (unit, code) in units {
        let unit = Arc::new(unit);
        let aliases = &aliases[&targets(&code)];
        filings.extend(code.into_iter().map(|(target, (location, id))| {
            let aliases = aliases.iter().filter(|(_, real)| **real == target).map(|(alias, _)| alias.clone()).collect();
            (location, Filing { unit: unit.clone(), target, aliases, id, origin: None })
        }));
    }
    Ok(filings)
}

fn carried_units<'a>(
    earlier: &[(PathBuf, Arc<ArchiveFile>)],
    replaced: &HashSet<String>,
) -> Result<Vec<(Unit, Code<'a>)>> {
    let mut by_key = BTreeMap::<_, BTreeMap<Target, (usize, &crate::formats::kpack::archive::IndexEntry)>>::new();
    for (number, (_, archive)) in earlier.iter().enumerate() {
        for entry in archive.entries().iter().filter(|entry| entry.alias_of.is_none()) {
            let key = marker::split_key(&entry.key);
            if !replaced.contains(key.0) {
                let unknown =
                    || error!(Refused, "it holds code for '{}', which is not a target that we know", entry.arch);
                let target = Target::parse(&entry.arch).ok_or_else(unknown).in_file(&archive.path)?;
                by_key.entry(key).or_default().entry(target).or_insert((number, entry));
            }
        }
    }
    // Keys that name the same records were one unit.
    let mut units = BTreeMap::<_, (Unit, Code<'a>)>::new();
    for ((name, _), code) in by_key {
        let records: Vec<_> =
            code.iter().map(|(target, (archive, entry))| (target.clone(), *archive, entry.ordinal)).collect();
        let (first_archive, first) = code.values().next().copied().expect("a key is there for an entry");
        let (unit, _) = units.entry((name, records)).or_insert_with(|| {
            let facts = earlier[first_archive].1.facts(name).cloned().map(Arc::new);
            let locate =
                |(target, (archive, entry)): (Target, (usize, &crate::formats::kpack::archive::IndexEntry))| {
                    (target, (Location::Archive(earlier[archive].1.clone(), entry.clone()), None))
                };
            (Unit { kernel_name: name.to_owned(), keys: Vec::new(), facts }, code.into_iter().map(locate).collect())
        });
        unit.keys.push(first.key.to_string());
    }
    Ok(units.into_values().collect())
}
