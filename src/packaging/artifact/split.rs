//! `split`: one artifact into a generic one and one for each target.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::{GENERIC, MANIFEST, Prefix, manifest_text, read_manifest};
use crate::base::error::{InFile, Result, error};
use crate::formats::content;
use crate::formats::kpack::archive::{EXTENSION, Origin};
use crate::formats::kpack::marker::{ARCHIVE_DIRECTORY, Marker, PLACEHOLDER};
use crate::gpu::{Target, database};
use crate::ops::job::{Options, Summary};
use crate::ops::pack::{Fate, File, Packer, Place};
use crate::ops::{job, pack};
use crate::system::files;
use crate::system::files::{Entry, Kind, Output, Tree, slashed};
use crate::system::workers::Workers;

pub struct SplitOptions {
    pub output: PathBuf,
    /// The names of database rules, in the order in which they are tried.
    pub handlers: Vec<String>,
    /// `pack`'s layout: one archive for each processor, with entries for old loaders.
    pub old_loaders: bool,
    pub job: Options,
}

/// Where an entry lies in the input.
struct Home<'a> {
    prefix: &'a Prefix,
    /// From the prefix.
    name: String,
    /// The target or family whose database it is.
    owner: Option<String>,
}

/// `name` starts the name of each artifact that is written.
pub fn split(input: &Path, name: &str, options: &SplitOptions, workers: &Workers<'_>) -> Result<Summary> {
    pack::check_label(name)?;
    let listed = read_manifest(input)?;
    let whole = Tree::read(input)?;
    let job = &options.job;
    let prefixes = existing(&whole, listed)?;
    let homes = homes(&whole, &prefixes, &options.handlers);
    let tree = whole.subset(|entry| homes.contains_key(&*entry.path));
    let output = Output::among(&tree, &options.output, job.dry_run)?;
    let mut summary = Summary::new(&tree, &options.output, job);
    let is_stray =
        |entry: &&Entry| entry.kind != Kind::Directory && !homes.contains_key(&*entry.path) && entry.path != *MANIFEST;
    whole
        .entries
        .iter()
        .filter(is_stray)
        .for_each(|entry| summary.warn(entry, "left out: it is in no prefix of the manifest"));

    let home = |entry: &Entry| &homes[&*entry.path];
    for link in tree.entries.iter().filter(|entry| entry.kind == Kind::Symlink) {
        let named_for = database::base_owner(&home(link).name, &options.handlers);
        if let Some((named_for, owner)) =
            named_for.zip(home(link).owner.as_ref()).filter(|(named_for, owner)| named_for != *owner)
        {
            summary.warn(
                link,
                format!("it is named for {named_for}, but goes with its target into the artifact for {owner}"),
            );
        }
    }
    let contents = job::survey(
        &tree,
        &|entry, start| content::may_be_binary(start) && home(entry).owner.is_none(),
        workers,
        |entry| summary.kept_cuda(entry),
    )?;
    pack::check_splittable(&tree, &contents, &job.selection)?;
    let pattern = format!("{name}_{PLACEHOLDER}{EXTENSION}");
    let is_dropped =
        |entry: &Entry| home(entry).owner.as_ref().is_some_and(|owner| !database::is_needed(owner, &job.selection));
    let marker = |entry: &Entry| Marker::for_binary(&home(entry).name, &pattern).within(&home(entry).prefix.text);
    let files = pack::choose(&tree, &contents, is_dropped, marker, &job.selection, workers)?;
    pack::account(&tree, &Vec::from_iter(&files), job, &mut summary)?;

    let mut filings = pack::filings_to_split(&files, job, options.old_loaders, &mut summary)?;
    let prefix_of: HashMap<_, _> =
        files.iter().filter_map(|file| Some((&file.packed()?.1.kernel_name, home(file.entry).prefix))).collect();
    let artifact_of = |target: &Target| if options.old_loaders { target.processor.clone() } else { target.to_string() };
    // For each artifact, the prefixes that gave it code.
    let mut with_code = BTreeMap::<String, BTreeSet<&Prefix>>::new();
    for (_, filing) in &mut filings {
        let prefix = prefix_of[&filing.unit.kernel_name];
        filing.origin = filing.id.clone().map(|target| Origin { target, source_prefix: prefix.text.clone() });
        [&filing.target]
            .into_iter()
            .chain(&filing.aliases)
            .for_each(|target| _ = with_code.entry(artifact_of(target)).or_default().insert(prefix));
    }
    let place = |target: &Target| {
        let key = artifact_of(target);
        let directory = Path::new(&format!("{name}_{key}"))
            .join(&with_code[&key].first().expect("it has code").path)
            .join(ARCHIVE_DIRECTORY);
        Place {
            path: format!("{}/{name}_{key}{EXTENSION}", slashed(&directory)),
            group: name.to_owned(),
            family: key,
            listed: Vec::new(),
        }
    };

    let kept: Vec<_> = files.iter().filter(|file| !matches!(file.fate, Fate::Drop)).collect();
    let write = |file: &File<'_>| {
        let artifact = format!("{name}_{}", home(file.entry).owner.as_deref().unwrap_or(GENERIC));
        let path = Path::new(&artifact).join(&file.entry.path);
        match file.plan(&tree)? {
            Some(plan) => output.rewrite_to(file.entry, &plan, &path, workers),
            None => output.copy_to(file.entry, &path, workers),
        }
        .map(|()| 0)
    };
    let packer = Packer { tree: &tree, options: job, output: &output, workers, place: &place, required: None };
    packer.write(&filings, &kept, write, &mut summary)?;

    let mut manifests = with_code.clone();
    for Home { prefix, owner, .. } in kept.iter().map(|file| home(file.entry)) {
        owner.iter().for_each(|owner| _ = manifests.entry(owner.clone()).or_default().insert(prefix));
    }
    for (key, used) in &manifests {
        // AMD's tool sorts the prefixes only of an artifact that has an archive.
        let in_order: Vec<_> = if with_code.contains_key(key) {
            used.iter().copied().collect()
        } else {
            prefixes.iter().filter(|p| used.contains(p)).collect()
        };
        output.write(&Path::new(&format!("{name}_{key}")).join(MANIFEST), &manifest_text(in_order))?;
    }
    let generic = PathBuf::from(format!("{name}_{GENERIC}"));
    prefixes
        .iter()
        .filter_map(|prefix| whole.entry(&prefix.path))
        .try_for_each(|entry| output.copy_to(entry, &generic.join(&entry.path), workers))?;
    output.write(&generic.join(MANIFEST), &manifest_text(&prefixes))?;
    summary.outputs =
        manifests.keys().map(String::as_str).chain([GENERIC]).map(|key| format!("{name}_{key}")).collect();
    output.publish(workers)?;
    warn_of_stale(&options.output, name, input, &mut summary);
    Ok(summary)
}

/// The prefixes that are on the disk, each once.
fn existing(tree: &Tree, listed: Vec<Prefix>) -> Result<Vec<Prefix>> {
    let mut prefixes = Vec::new();
    let mut seen = BTreeSet::new();
    for prefix in listed.into_iter().filter(|prefix| seen.insert(prefix.path.clone())) {
        if prefix.path == *"" || tree.entry(&prefix.path).is_some_and(|entry| entry.kind == Kind::Directory) {
            prefixes.push(prefix);
        } else if tree.root.join(&prefix.path).exists() {
            return Err(error!(Malformed, "the prefix '{}' is a file, or lies behind a symlink", prefix.text))
                .in_file(tree.root.join(MANIFEST));
        }
    }
    Ok(prefixes)
}

/// Each file and symlink that lies in a prefix. If prefixes are nested, the inner one has it.
fn homes<'a>(tree: &'a Tree, prefixes: &'a [Prefix], handlers: &[String]) -> HashMap<&'a Path, Home<'a>> {
    let by_path: HashMap<_, _> = prefixes.iter().map(|prefix| (&*prefix.path, prefix)).collect();
    let mut homes = HashMap::new();
    for entry in tree.entries.iter().filter(|entry| entry.kind != Kind::Directory && entry.path != *MANIFEST) {
        if let Some(prefix) = entry.path.ancestors().skip(1).find_map(|directory| by_path.get(directory).copied()) {
            let name = slashed(entry.path.strip_prefix(&prefix.path).expect("the prefix is an ancestor"));
            let owner = database::base_owner(&name, handlers).filter(|_| entry.kind == Kind::File);
            homes.insert(&*entry.path, Home { prefix, name, owner });
        }
    }
    // A symlink goes where the file that it leads to goes.
    for link in tree.entries.iter().filter(|entry| entry.kind == Kind::Symlink) {
        let owner = tree.chain(link).last().and_then(|path| homes.get(&*path)?.owner.clone());
        homes.get_mut(&*link.path).into_iter().for_each(|home| home.owner.clone_from(&owner));
    }
    homes
}

/// TheRock installs every artifact of this name that it finds, also one that an earlier run made for another GPU.
fn warn_of_stale(directory: &Path, name: &str, input: &Path, summary: &mut Summary) {
    let is_input = |path: &Path| path.canonicalize().ok() == input.canonicalize().ok();
    let found = files::children(directory).into_iter().flatten().filter(|path| path.is_dir() && !is_input(path));
    let found: Vec<_> = found.map(|path| files::name_of(&path)).collect();
    for other in found.iter().filter(|other| super::split_name(other).is_some_and(|(component, _)| component == name)) {
        if !summary.outputs.contains(other) {
            summary.warn_of(other, "this run did not write it; remove it unless it is meant to be installed too");
        }
    }
}
