//! `recombine`: the artifacts of several shards into one generic artifact for each component, and one for each group.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::config::{Config, Group};
use super::shards::{self, Artifact, ByTarget};
use crate::base::error::{Error, ErrorKind, InFile, Result, ensure, error};
use crate::containers::artifact::{ArtifactPrefix, GENERIC, MANIFEST, manifest_text};
use crate::formats::kpack::archive::EXTENSION;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::gpu;
use crate::gpu::{Selection, database};
use crate::runtime::loader::Loader;
use crate::system::files::{Entry, EntryKind, Output, Tree, slashed};
use crate::system::workers::Workers;
use crate::verify;

pub struct RecombineOptions {
    pub output: PathBuf,
    pub component: Option<String>,
    /// Whether to replace a generic artifact that is there already.
    pub force: bool,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Recombined {
    pub artifacts: Vec<WrittenArtifact>,
    /// The failures, each of which has stopped one artifact and no other.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct WrittenArtifact {
    pub name: String,
    /// The artifacts that this one was made of.
    pub sources: Vec<String>,
    /// The targets of the sources. A generic artifact has none.
    pub architectures: Vec<String>,
    pub files: Vec<String>,
    pub size: u64,
}

/// What an artifact that is yet to be written will hold.
#[derive(Default)]
struct ArtifactPlan<'a> {
    sources: Vec<String>,
    architectures: Vec<String>,
    prefixes: Vec<&'a ArtifactPrefix>,
    entries: BTreeMap<&'a Path, &'a Entry>,
    /// The output must not have any of its prefixes yet.
    must_be_new: bool,
}

struct Recombiner<'a> {
    tree: &'a Tree,
    config: &'a Config,
    options: &'a RecombineOptions,
    workers: &'a Workers<'a>,
    result: Recombined,
}

pub fn recombine(
    shards: &Path,
    config: &Config,
    options: &RecombineOptions,
    workers: &Workers<'_>,
) -> Result<Recombined> {
    if !shards.is_dir() {
        return Err(error!(InvalidArgument, "not a directory of shards").in_file(shards));
    }
    let tree = Tree::read(shards)?;
    let mut collection = shards::collect(&tree)?;
    let mut recombiner = Recombiner { tree: &tree, config, options, workers, result: Recombined::default() };
    if !collection.values().any(|targets| recombiner.primary_generic(targets).is_some()) {
        return Err(no_primary_shard(&tree, &config.primary_shard).in_file(shards));
    }
    if let Some(wanted) = &options.component {
        let known = format!("the components are {}", gpu::list(collection.keys()));
        collection.retain(|component, _| component == wanted);
        if collection.is_empty() {
            return Err(error!(NoMatch, "no component '{wanted}'").with_hint(known).in_file(shards));
        }
    }
    refuse_linked_directories(&tree)?;
    // This dry run refuses an output inside the input, once and not for each artifact.
    Output::among(&tree, &options.output, true)?;
    for (component, targets) in &collection {
        recombiner.write_component(component, targets)?;
    }
    Ok(recombiner.result)
}

fn no_primary_shard(tree: &Tree, primary: &str) -> Error {
    let shards =
        tree.entries.iter().filter(|entry| entry.kind == EntryKind::Directory && entry.path.iter().count() == 1);
    let names = gpu::list(shards.map(Entry::name));
    let hint = if names.is_empty() { "it has no shard".to_owned() } else { format!("its shards are {names}") };
    error!(NoMatch, "the primary shard '{primary}' is absent, or has no generic artifact").with_hint(hint)
}

/// A walk follows no symlink, so a linked shard or artifact would silently be left out.
fn refuse_linked_directories(tree: &Tree) -> Result<()> {
    for entry in &tree.entries {
        if entry.kind == EntryKind::Symlink && entry.path.iter().count() <= 2 && tree.path_of(entry).is_dir() {
            let linked = error!(Refused, "a shard or an artifact must be a directory, not a symlink to one");
            return Err(linked.with_hint("`cp -al` makes a copy that takes no room").in_file(&tree.path_of(entry)));
        }
    }
    Ok(())
}

/// Whether an architecture in the config stands for an artifact's target. A bare one takes all its feature variants.
fn takes(architecture: &str, target: &str) -> bool {
    if architecture == target || architecture == database::base_name(target) {
        return true;
    }
    if architecture.ends_with("-generic") || target.ends_with("-generic") {
        return false;
    }
    let members = gpu::members_of(architecture);
    members.is_some() && members == gpu::members_of(target)
}

fn group_takes(group: &Group, target: &str) -> bool {
    group.architectures.iter().any(|architecture| takes(architecture, target))
}

/// Whether `name` occurs in the path with no letter or digit next to it.
fn holds_name(path: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    path.match_indices(name)
        .any(|(at, _)| !path[..at].ends_with(is_word) && !path[at + name.len()..].starts_with(is_word))
}

fn is_archive(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with(ARCHIVE_DIRECTORY))
        && path.as_os_str().as_encoded_bytes().ends_with(EXTENSION.as_bytes())
}

/// Whether a file of the artifact is an archive, or is named for the processor or family `base`.
fn is_device_file(artifact: &Artifact<'_>, path: &Path, base: &str) -> bool {
    let Some(within_prefix) = artifact.within_prefix(path) else { return false };
    let name = slashed(within_prefix);
    is_archive(path)
        || holds_name(&name, base)
        || database::owner(&name).is_some_and(|owner| database::base_name(&owner) == base)
}

impl<'a> Recombiner<'a> {
    fn primary_generic(&self, targets: &'a ByTarget<'a>) -> Option<&'a Artifact<'a>> {
        targets.get(GENERIC)?.iter().find(|artifact| artifact.shard == self.config.primary_shard)
    }

    fn write_component(&mut self, component: &str, targets: &'a ByTarget<'a>) -> Result<()> {
        let name = format!("{component}_{GENERIC}");
        let Some(generic) = self.primary_generic(targets) else {
            let missing = error!(NoMatch, "the primary shard has no generic artifact for {component}");
            return self.record_failure(&name, missing);
        };
        if let Err(error) = self.write_generic(&name, generic, &targets[GENERIC]) {
            // The groups are not written either: new device code would not fit an old generic artifact.
            return self.record_failure(&name, error);
        }
        for group in &self.config.groups {
            let name = format!("{component}_{}", group.name);
            if let Err(error) = self.write_group(&name, group, generic, targets) {
                self.record_failure(&name, error)?;
            }
        }
        for target in targets.keys() {
            if target != GENERIC && !self.config.groups.iter().any(|group| group_takes(group, target)) {
                self.result.warnings.push(format!("{component}_{target}: left out: no group lists {target}"));
            }
        }
        Ok(())
    }

    /// A failure stops only its own artifact, but an interruption stops them all.
    fn record_failure(&mut self, name: &str, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Interrupted {
            return Err(error);
        }
        self.result.failures.push(format!("{name}: {error}"));
        Ok(())
    }

    /// `generic` is the primary shard's generic artifact, and `all` has those of all shards.
    fn write_generic(&mut self, name: &str, generic: &'a Artifact<'a>, all: &'a [Artifact<'a>]) -> Result<()> {
        if self.config.compares_generic {
            for other in all.iter().filter(|other| other.shard != generic.shard) {
                if let Some(path) = generic.difference(other, self.tree)? {
                    let path = slashed(path);
                    return Err(error!(Refused, "shards {} and {} differ at {path}", generic.shard, other.shard));
                }
            }
        }
        for other in all.iter().filter(|other| other.shard != generic.shard) {
            let lost = other.paths_not_in(generic);
            if let Some(first) = lost.first() {
                let more = if lost.len() > 1 { format!(" and {} more", lost.len() - 1) } else { String::new() };
                self.result.warnings.push(format!(
                    "{name}: {}{more} will be in no package: the shard {} has that, and the primary shard does not",
                    slashed(first),
                    other.shard
                ));
            }
        }
        let mut seen = BTreeSet::new();
        for prefix in &generic.prefixes {
            ensure!(seen.insert(&prefix.path), Malformed, "its manifest lists {} twice", prefix.text);
        }
        let mut plan = ArtifactPlan {
            sources: vec![slashed(&generic.path)],
            prefixes: generic.prefixes.iter().collect(),
            // A dry run replaces nothing, so it does not mind an existing output.
            must_be_new: !self.options.force && !self.options.dry_run,
            ..ArtifactPlan::default()
        };
        for (path, entry) in generic.contents() {
            if generic.within_prefix(path).is_some() && !path.iter().any(|part| part == ARCHIVE_DIRECTORY) {
                plan.entries.insert(path, entry);
            } else {
                self.leave_behind(path, entry);
            }
        }
        self.write(name, plan)
    }

    fn leave_behind(&mut self, path: &Path, entry: &Entry) {
        let warning = format!("{}: left behind", entry.name());
        if entry.kind != EntryKind::Directory && path != MANIFEST && !self.result.warnings.contains(&warning) {
            self.result.warnings.push(warning);
        }
    }

    /// Writes nothing if the component has no code for the group.
    fn write_group(
        &mut self,
        name: &str,
        group: &Group,
        generic: &Artifact<'_>,
        targets: &'a ByTarget<'a>,
    ) -> Result<()> {
        let is_host_only = targets.len() == 1;
        if self.config.fails_on_missing && !is_host_only {
            let is_built = |architecture: &str| targets.keys().any(|target| takes(architecture, target));
            let missing: Vec<_> = group.architectures.iter().filter(|architecture| !is_built(architecture)).collect();
            ensure!(missing.is_empty(), NoMatch, "no shard has an artifact for {}", gpu::list(missing));
        }
        let mut plan = ArtifactPlan::default();
        for (target, artifacts) in targets {
            if group_takes(group, target) {
                let artifact = self.choose(artifacts)?;
                self.add_to_plan(&mut plan, target, artifact)?;
            }
        }
        if plan.sources.is_empty() {
            return Ok(());
        }
        plan.prefixes.sort();
        plan.prefixes.dedup();
        self.check_fit(generic, &plan)?;
        self.write(name, plan)
    }

    fn add_to_plan(&mut self, plan: &mut ArtifactPlan<'a>, target: &str, artifact: &'a Artifact<'a>) -> Result<()> {
        plan.sources.push(slashed(&artifact.path));
        plan.architectures.push(target.to_owned());
        plan.prefixes.extend(&artifact.prefixes);
        for (path, entry) in self.device_files(artifact, &database::base_name(target)) {
            if is_archive(path) && entry.kind == EntryKind::File && entry.size() == 0 {
                return Err(error!(Malformed, "{} is empty", entry.name()));
            }
            if let Some(other) = plan.entries.insert(path, entry)
                && !shards::are_equal(self.tree, other, entry)?
            {
                return Err(error!(Refused, "{} and {} differ, and have one path", other.name(), entry.name()));
            }
        }
        Ok(())
    }

    /// Takes the first shard's artifact, if several shards have built one for the same target.
    fn choose(&mut self, artifacts: &'a [Artifact<'a>]) -> Result<&'a Artifact<'a>> {
        let first = &artifacts[0];
        for other in &artifacts[1..] {
            if let Some(path) = first.difference(other, self.tree)? {
                let differ =
                    format!("{} and {} differ at {}", slashed(&first.path), slashed(&other.path), slashed(path));
                ensure!(!self.config.fails_on_duplicates, Refused, "{differ}");
                self.result.warnings.push(format!("{differ}; the first is used"));
            }
        }
        Ok(first)
    }

    /// The artifact's device files and the symlinks that lead to them. Any other file gets a warning.
    fn device_files(&mut self, artifact: &'a Artifact<'a>, base: &str) -> Vec<(&'a Path, &'a Entry)> {
        let mut files = Vec::new();
        for (path, entry) in artifact.files() {
            if is_device_file(artifact, path, base) || self.leads_to_device_file(artifact, entry, base) {
                files.push((path, entry));
            } else {
                self.leave_behind(path, entry);
            }
        }
        files
    }

    fn leads_to_device_file(&self, artifact: &Artifact<'_>, link: &Entry, base: &str) -> bool {
        for target in self.tree.chain(link) {
            if let Ok(path) = target.strip_prefix(&artifact.path)
                && is_device_file(artifact, path, base)
            {
                return true;
            }
        }
        false
    }

    /// Shards are separate builds, whose archives serve the primary shard's binaries only if the wrappers agree.
    fn check_fit(&self, generic: &Artifact<'_>, plan: &ArtifactPlan<'_>) -> Result<()> {
        let archives: Vec<_> = plan
            .entries
            .iter()
            .filter(|(path, _)| is_archive(path))
            .map(|(_, entry)| self.tree.path_of(entry))
            .collect();
        if archives.is_empty() {
            return Ok(());
        }
        let binaries = self.tree.subset(|entry| entry.path.starts_with(&generic.path) && !is_archive(&entry.path));
        let loader = Loader::overlaying(archives.into_iter());
        let report = verify::verify_tree(&binaries, &loader, &Selection::default(), &Default::default(), self.workers)?;
        for finding in &report.findings {
            if matches!(finding.code, "wrong-wrapper" | "damaged" | "unsupported") {
                return Err(error!(Refused, "{}: {}", finding.path, finding.message));
            }
        }
        Ok(())
    }

    /// Publishes the artifact whole, and adds it to the result.
    fn write(&mut self, name: &str, plan: ArtifactPlan<'_>) -> Result<()> {
        // Publishing looks at each file of its input again, so that must not be all the shards each time.
        let mut sources: Vec<_> = plan.entries.values().map(|&entry| entry.clone()).collect();
        sources.sort_by(|a, b| a.path.cmp(&b.path));
        let sources = self.tree.with_entries(sources);
        let output = Output::among(&sources, &self.options.output, self.options.dry_run)?;
        let root = Path::new(name);
        // From here on, the output itself notices whatever appears.
        for prefix in plan.prefixes.iter().filter(|_| plan.must_be_new) {
            let is_there = self.options.output.join(root).join(&prefix.path).exists();
            ensure!(!is_there, Refused, "the output already has {}; --force replaces it", prefix.text);
        }
        let entries: Vec<_> = plan.entries.into_iter().collect();
        let size = entries.iter().map(|(_, entry)| entry.size()).sum();
        self.workers.expect(size);
        self.workers.map(&entries, |(path, entry)| output.copy_to(entry, &root.join(path), self.workers))?;
        output.write(&root.join(MANIFEST), &manifest_text(plan.prefixes))?;
        output.publish(self.workers).in_file(&self.options.output)?;

        let files = entries.iter().filter(|(_, entry)| entry.kind != EntryKind::Directory);
        self.result.artifacts.push(WrittenArtifact {
            name: name.to_owned(),
            sources: plan.sources,
            architectures: plan.architectures,
            files: files.map(|(path, _)| slashed(path)).collect(),
            size,
        });
        Ok(())
    }
}
