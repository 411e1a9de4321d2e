//! `split`: one artifact into a generic one and one for each target.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::base::error::{InFile, Result, error};
use crate::commands::pack::{self, PackFile, Packer};
use crate::commands::{AnalysisRequest, analyze};
use crate::containers::artifact::{ArtifactPrefix, GENERIC, MANIFEST, manifest_text, read_manifest};
use crate::containers::{Part, ReadOptions};
use crate::decide::{Decisions, Method};
use crate::formats::kpack::archive::{EXTENSION, Metadata};
use crate::formats::kpack::marker::{ARCHIVE_DIRECTORY, Marker, PLACEHOLDER};
use crate::gpu::Target;
use crate::gpu::database::{self, Database};
use crate::job::Options;
use crate::report::Summary;
use crate::rewrite::ArchiveLabel;
use crate::system::files::{self, Entry, EntryKind, Output, Tree, slashed};
use crate::system::workers::Workers;

pub struct ArtifactSplitOptions {
    pub output: PathBuf,
    /// The names of database rules, in the order in which they are tried.
    pub handlers: Vec<String>,
    /// `pack`'s layout: one archive for each processor, with entries for old loaders.
    pub old_loaders: bool,
    pub job: Options,
}

/// Where an entry lies in the input.
struct EntryPlace<'a> {
    prefix: &'a ArtifactPrefix,
    /// The entry's path from the prefix.
    name: String,
    /// The target or family whose database it is.
    owner: Option<String>,
}

/// `name` starts the name of each artifact that is written.
pub fn split(input: &Path, name: &str, options: &ArtifactSplitOptions, workers: &Workers<'_>) -> Result<Summary> {
    pack::check_label(name)?;
    let listed = read_manifest(input)?;
    let whole = Tree::read(input)?;
    let job = &options.job;
    let prefixes = existing(&whole, listed)?;
    let homes = homes(&whole, &prefixes, &options.handlers);
    let tree = whole.subset(|entry| homes.contains_key(&*entry.path));
    let output = Output::among(&tree, &options.output, job.dry_run)?;
    let mut summary = Summary::new(tree.size(), &options.output, job);
    let is_stray = |entry: &&Entry| {
        entry.kind != EntryKind::Directory && !homes.contains_key(&*entry.path) && entry.path != *MANIFEST
    };
    for entry in whole.entries.iter().filter(is_stray) {
        summary.warn(entry.name(), "left out: it is in no prefix of the manifest");
    }

    let home = |entry: &Entry| &homes[&*entry.path];
    for link in tree.entries.iter().filter(|entry| entry.kind == EntryKind::Symlink) {
        let named_for = database::base_owner(&home(link).name, &options.handlers);
        if let Some((named_for, owner)) =
            named_for.zip(home(link).owner.as_ref()).filter(|(named_for, owner)| named_for != *owner)
        {
            summary.warn(
                link.name(),
                format!("it is named for {named_for}, but goes with its target into the artifact for {owner}"),
            );
        }
    }
    let database_of = |name: &str| homes.get(Path::new(name))?.owner.clone().map(Database::of_owner);
    let read = ReadOptions { database_of: &database_of, ..ReadOptions::BINARIES };
    let splitter =
        ArtifactSplitter { name, options, whole: &whole, prefixes: &prefixes, homes: &homes, output: &output };
    let request = AnalysisRequest::to_write(Method::Split, job, read, &tree.path);
    analyze(&[Part::loose(&tree)], request, workers, |analysis| {
        splitter.write(analysis.decisions, &mut summary, workers)
    })?;
    output.publish(workers)?;
    warn_of_stale(&options.output, name, input, &mut summary);
    Ok(summary)
}

struct ArtifactSplitter<'a> {
    name: &'a str,
    options: &'a ArtifactSplitOptions,
    /// The input, with the files that are in no prefix too.
    whole: &'a Tree,
    prefixes: &'a [ArtifactPrefix],
    homes: &'a HashMap<&'a Path, EntryPlace<'a>>,
    output: &'a Output<'a>,
}

impl ArtifactSplitter<'_> {
    /// Stages all the new artifacts.
    fn write(&self, decisions: &Decisions<'_>, summary: &mut Summary, workers: &Workers<'_>) -> Result<()> {
        let Self { name, options, whole, prefixes, homes, output } = *self;
        let job = &options.job;
        let home = |entry: &Entry| &homes[&*entry.path];
        let pattern = format!("{name}_{PLACEHOLDER}{EXTENSION}");
        let marker = |entry: &Entry| Marker::for_binary(&home(entry).name, &pattern).within(&home(entry).prefix.text);
        let planned = pack::plan_hosts(decisions, marker, workers)?;
        let files = planned.files();
        pack::account(&Vec::from_iter(&files), job, summary);

        let mut items = pack::items_to_split(&files, options.old_loaders, summary)?;
        let prefix_of: HashMap<_, _> =
            files.iter().filter_map(|file| Some((&file.packed()?.1.kernel_name, home(file.entry).prefix))).collect();
        let artifact_of =
            |target: &Target| if options.old_loaders { target.processor.clone() } else { target.to_string() };
        // For each artifact, the prefixes that gave it code.
        let mut with_code = BTreeMap::<String, BTreeSet<&ArtifactPrefix>>::new();
        for (_, item) in &mut items {
            let prefix = prefix_of[&item.owner.kernel_name];
            // AMD's splitter notes the same with each entry.
            let noted =
                |id: &str| vec![("target".into(), id.into()), ("source_prefix".into(), prefix.text.as_str().into())];
            item.metadata = item.id.as_deref().map(noted).map(Metadata::Map);
            for target in [&item.target].into_iter().chain(&item.aliases) {
                with_code.entry(artifact_of(target)).or_default().insert(prefix);
            }
        }
        let archive_of = |target: &Target| {
            let key = artifact_of(target);
            let directory = Path::new(&format!("{name}_{key}"))
                .join(&with_code[&key].first().expect("it has code").path)
                .join(ARCHIVE_DIRECTORY);
            ArchiveLabel {
                path: format!("{}/{name}_{key}{EXTENSION}", slashed(&directory)),
                group: name.to_owned(),
                family: key,
                listed: Vec::new(),
            }
        };

        let kept: Vec<_> = files.iter().filter(|file| !file.is_removed()).collect();
        let write = |file: &PackFile<'_>, workers: &Workers<'_>| {
            let artifact = format!("{name}_{}", home(file.entry).owner.as_deref().unwrap_or(GENERIC));
            let path = Path::new(&artifact).join(&file.entry.path);
            match file.plan()? {
                Some(plan) => output.rewrite_to(file.entry, &plan, &path, workers)?,
                None => output.copy_to(file.entry, &path, workers)?,
            }
            Ok(0)
        };
        let packer = Packer { options: job, output, archive_of: &archive_of, required: None };
        packer.write(&items, &kept, write, summary, workers)?;

        let mut manifests = with_code.clone();
        for EntryPlace { prefix, owner, .. } in kept.iter().map(|file| home(file.entry)) {
            if let Some(owner) = owner {
                manifests.entry(owner.clone()).or_default().insert(prefix);
            }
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
        output.write(&generic.join(MANIFEST), &manifest_text(prefixes))?;
        summary.outputs =
            manifests.keys().map(String::as_str).chain([GENERIC]).map(|key| format!("{name}_{key}")).collect();
        Ok(())
    }
}

/// The prefixes that are on the disk, each once.
fn existing(tree: &Tree, listed: Vec<ArtifactPrefix>) -> Result<Vec<ArtifactPrefix>> {
    let mut prefixes = Vec::new();
    let mut seen = BTreeSet::new();
    for prefix in listed.into_iter().filter(|prefix| seen.insert(prefix.path.clone())) {
        if prefix.path == *"" || tree.entry(&prefix.path).is_some_and(|entry| entry.kind == EntryKind::Directory) {
            prefixes.push(prefix);
        } else if tree.root.join(&prefix.path).exists() {
            return Err(error!(Malformed, "the prefix '{}' is a file, or lies behind a symlink", prefix.text))
                .in_file(tree.root.join(MANIFEST));
        }
    }
    Ok(prefixes)
}

/// Each file and symlink that lies in a prefix. If prefixes are nested, the inner one has it.
fn homes<'a>(tree: &'a Tree, prefixes: &'a [ArtifactPrefix], handlers: &[String]) -> HashMap<&'a Path, EntryPlace<'a>> {
    let by_path: HashMap<_, _> = prefixes.iter().map(|prefix| (&*prefix.path, prefix)).collect();
    let mut homes = HashMap::new();
    for entry in tree.entries.iter().filter(|entry| entry.kind != EntryKind::Directory && entry.path != *MANIFEST) {
        if let Some(prefix) = entry.path.ancestors().skip(1).find_map(|directory| by_path.get(directory).copied()) {
            let name = slashed(entry.path.strip_prefix(&prefix.path).expect("the prefix is an ancestor"));
            let owner = database::base_owner(&name, handlers).filter(|_| entry.kind == EntryKind::File);
            homes.insert(&*entry.path, EntryPlace { prefix, name, owner });
        }
    }
    // A symlink goes where the file that it leads to goes.
    for link in tree.entries.iter().filter(|entry| entry.kind == EntryKind::Symlink) {
        let owner = tree.chain(link).last().and_then(|path| homes.get(&*path)?.owner.clone());
        if let Some(home) = homes.get_mut(&*link.path) {
            home.owner = owner;
        }
    }
    homes
}

/// TheRock installs every artifact of this name that it finds, also one that an earlier run made for another GPU.
fn warn_of_stale(directory: &Path, name: &str, input: &Path, summary: &mut Summary) {
    let is_input = |path: &Path| path.canonicalize().ok() == input.canonicalize().ok();
    let found = files::children(directory).into_iter().flatten().filter(|path| path.is_dir() && !is_input(path));
    let found: Vec<_> = found.map(|path| files::name_of(&path)).collect();
    for other in found
        .iter()
        .filter(|other| crate::containers::artifact::split_name(other).is_some_and(|(component, _)| component == name))
    {
        if !summary.outputs.contains(other) {
            summary.warn(other, "this run did not write it; remove it unless it is meant to be installed too");
        }
    }
}
