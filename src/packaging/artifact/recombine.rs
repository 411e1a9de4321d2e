//! `recombine`: the artifacts of several shards into one generic artifact for each component, and one for each group.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::config::{Config, Group};
use super::shards::{self, Artifact};
use super::{GENERIC, MANIFEST, Prefix, manifest_text};
use crate::base::error::{ErrorKind, InFile, Result, ensure, error};
use crate::formats::kpack::archive::EXTENSION;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::gpu;
use crate::gpu::{Selection, database};
use crate::ops::verify;
use crate::runtime::loader::Loader;
use crate::system::files::{Entry, Kind, Output, Tree, slashed};
use crate::system::workers::Workers;

pub struct RecombineOptions {
    pub output: PathBuf,
    pub component: Option<String>,
    /// Replaces a generic artifact that is there already.
    pub force: bool,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Recombined {
    pub artifacts: Vec<Written>,
    /// Each stops one artifact, and no other.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Written {
    pub name: String,
    /// The artifacts that it was made of.
    pub sources: Vec<String>,
    /// The targets of those. A generic artifact has none.
    pub architectures: Vec<String>,
    pub files: Vec<String>,
    pub size: u64,
}

type Targets<'a> = BTreeMap<String, Vec<Artifact<'a>>>;

/// An artifact to be written.
#[derive(Default)]
struct Draft<'a> {
    sources: Vec<String>,
    architectures: Vec<String>,
    prefixes: Vec<&'a Prefix>,
    entries: BTreeMap<&'a Path, &'a Entry>,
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
    let primary = &config.primary_shard;
    if !collection.values().any(|targets| recombiner.generic(targets).is_some()) {
        let names = tree
            .entries
            .iter()
            .filter(|entry| entry.kind == Kind::Directory && entry.path.iter().count() == 1)
            .map(Entry::name);
        let hint = Some(gpu::list(names))
            .filter(|names| !names.is_empty())
            .map_or("it has no shard".to_owned(), |names| format!("its shards are {names}"));
        return Err(error!(NoMatch, "the primary shard '{primary}' is absent, or has no generic artifact")
            .with_hint(hint)
            .in_file(shards));
    }
    if let Some(wanted) = &options.component {
        let known = format!("the components are {}", gpu::list(collection.keys()));
        collection.retain(|component, _| component == wanted);
        if collection.is_empty() {
            return Err(error!(NoMatch, "no component '{wanted}'").with_hint(known).in_file(shards));
        }
    }
    let is_linked =
        |entry: &&Entry| entry.kind == Kind::Symlink && entry.path.iter().count() <= 2 && tree.path_of(entry).is_dir();
    if let Some(link) = tree.entries.iter().find(is_linked) {
        let linked = error!(Refused, "a shard or an artifact must be a directory, not a symlink to one");
        return Err(linked.with_hint("`cp -al` makes a copy that takes no room").in_file(&tree.path_of(link)));
    }
    // Refuses an output inside the input, once and not for each artifact.
    Output::among(&tree, &options.output, true)?;
    for (component, targets) in &collection {
        recombiner.component(component, targets)?;
    }
    Ok(recombiner.result)
}

/// A bare architecture takes all its feature variants.
fn takes(architecture: &str, target: &str) -> bool {
    let same_family = || gpu::members_of(architecture).is_some_and(|members| Some(members) == gpu::members_of(target));
    let is_generic = architecture.ends_with("-generic") || target.ends_with("-generic");
    architecture == target || architecture == database::base_name(target) || (!is_generic && same_family())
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

impl<'a> Recombiner<'a> {
    fn generic(&self, targets: &'a Targets<'a>) -> Option<&'a Artifact<'a>> {
        targets.get(GENERIC)?.iter().find(|artifact| artifact.shard == self.config.primary_shard)
    }

    fn component(&mut self, component: &str, targets: &'a Targets<'a>) -> Result<()> {
        let name = format!("{component}_{GENERIC}");
        let Some(generic) = self.generic(targets) else {
            return self.write(name, Err(error!(NoMatch, "the primary shard has no generic artifact for {component}")));
        };
        let draft = self.draft_generic(&name, generic, &targets[GENERIC]);
        let failures = self.result.failures.len();
        self.write(name, draft.map(Some))?;
        // New device code beside an old generic artifact would not fit it.
        if self.result.failures.len() > failures {
            return Ok(());
        }
        for group in &self.config.groups {
            let draft = self.draft_group(group, generic, targets);
            self.write(format!("{component}_{}", group.name), draft)?;
        }
        let is_taken = |target: &str| {
            self.config.groups.iter().flat_map(|group| &group.architectures).any(|arch| takes(arch, target))
        };
        for target in targets.keys().filter(|target| *target != GENERIC && !is_taken(target)) {
            self.result.warnings.push(format!("{component}_{target}: left out: no group lists {target}"));
        }
        Ok(())
    }

    fn draft_generic(&mut self, name: &str, generic: &'a Artifact<'a>, all: &'a [Artifact<'a>]) -> Result<Draft<'a>> {
        for other in all.iter().filter(|other| self.config.compares_generic && other.shard != generic.shard) {
            if let Some(path) = generic.difference(other, self.tree)? {
                return Err(error!(
                    Refused,
                    "shards {} and {} differ at {}",
                    generic.shard,
                    other.shard,
                    slashed(path)
                ));
            }
        }
        let mut seen = BTreeSet::new();
        for prefix in &generic.prefixes {
            ensure!(seen.insert(&prefix.path), Malformed, "its manifest lists {} twice", prefix.text);
            let is_there = self.options.output.join(name).join(&prefix.path).exists() && !self.options.force;
            ensure!(!is_there, Refused, "the output already has {}; --force replaces it", prefix.text);
        }
        let mut draft = Draft {
            sources: vec![slashed(&generic.path)],
            prefixes: generic.prefixes.iter().collect(),
            ..Draft::default()
        };
        for (path, entry) in generic.contents() {
            if generic.within_prefix(path).is_some() && !path.iter().any(|part| part == ARCHIVE_DIRECTORY) {
                draft.entries.insert(path, entry);
            } else {
                self.leave_behind(path, entry);
            }
        }
        Ok(draft)
    }

    fn leave_behind(&mut self, path: &Path, entry: &Entry) {
        let warning = format!("{}: left behind", entry.name());
        if entry.kind != Kind::Directory && path != MANIFEST && !self.result.warnings.contains(&warning) {
            self.result.warnings.push(warning);
        }
    }

    /// `None` if the component has no code for the group.
    fn draft_group(
        &mut self,
        group: &Group,
        generic: &Artifact<'_>,
        targets: &'a Targets<'a>,
    ) -> Result<Option<Draft<'a>>> {
        let missing: Vec<_> =
            group.architectures.iter().filter(|arch| !targets.keys().any(|target| takes(arch, target))).collect();
        let may_lack = missing.is_empty() || !self.config.fails_on_missing || targets.len() == 1;
        ensure!(may_lack, NoMatch, "no shard has an artifact for {}", gpu::list(missing));

        let mut draft = Draft::default();
        for (target, artifacts) in
            targets.iter().filter(|(target, _)| group.architectures.iter().any(|arch| takes(arch, target)))
        {
            let artifact = self.choose(artifacts)?;
            draft.sources.push(slashed(&artifact.path));
            draft.architectures.push(target.clone());
            draft.prefixes.extend(&artifact.prefixes);
            for (path, entry) in self.device_files(artifact, &database::base_name(target)) {
                ensure!(
                    !is_archive(path) || entry.kind != Kind::File || entry.size() > 0,
                    Malformed,
                    "{} is empty",
                    entry.name()
                );
                if let Some(other) = draft.entries.insert(path, entry) {
                    ensure!(
                        shards::are_equal(self.tree, other, entry)?,
                        Refused,
                        "{} and {} differ, and have one path",
                        other.name(),
                        entry.name()
                    );
                }
            }
        }
        draft.prefixes.sort();
        draft.prefixes.dedup();
        self.check_fit(generic, &draft)?;
        Ok(Some(draft).filter(|draft| !draft.sources.is_empty()))
    }

    /// The first shard's, if several have built it.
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

    fn device_files(&mut self, artifact: &'a Artifact<'a>, base: &str) -> Vec<(&'a Path, &'a Entry)> {
        let is_ours = |path: &Path| {
            artifact.within_prefix(path).map(slashed).is_some_and(|name| {
                is_archive(path)
                    || holds_name(&name, base)
                    || database::owner(&name).is_some_and(|owner| database::base_name(&owner) == base)
            })
        };
        let leads_to_ours =
            |link: &Entry| self.tree.chain(link).any(|path| path.strip_prefix(&artifact.path).is_ok_and(is_ours));
        let files = artifact.contents().filter(|(_, entry)| entry.kind != Kind::Directory);
        let (ours, others): (Vec<_>, Vec<_>) = files.partition(|(path, entry)| is_ours(path) || leads_to_ours(entry));
        others.into_iter().for_each(|(path, entry)| self.leave_behind(path, entry));
        ours
    }

    /// Shards are separate builds, whose archives serve the primary shard's binaries only if the wrappers agree.
    fn check_fit(&self, generic: &Artifact<'_>, draft: &Draft<'_>) -> Result<()> {
        let archives: Vec<_> = draft
            .entries
            .iter()
            .filter(|(path, _)| is_archive(path))
            .map(|(_, entry)| self.tree.path_of(entry))
            .collect();
        if archives.is_empty() {
            return Ok(());
        }
        let binaries = self.tree.subset(|entry| entry.path.starts_with(&generic.path) && !is_archive(&entry.path));
        let report = verify::verify_tree(
            &binaries,
            &Loader::overlaying(archives.into_iter()),
            &Selection::default(),
            self.workers,
        )?;
        let misfit =
            report.findings.iter().find(|finding| ["wrong-wrapper", "damaged", "unsupported"].contains(&finding.code));
        misfit.map_or(Ok(()), |finding| Err(error!(Refused, "{}: {}", finding.path, finding.message)))
    }

    /// Publishes the artifact whole, or records why not.
    fn write(&mut self, name: String, draft: Result<Option<Draft<'_>>>) -> Result<()> {
        let written = draft.and_then(|draft| {
            let Some(draft) = draft else { return Ok(None) };
            let output = Output::among(self.tree, &self.options.output, self.options.dry_run)?;
            let root = Path::new(&name);
            let entries: Vec<_> = draft.entries.into_iter().collect();
            let size = entries.iter().map(|(_, entry)| entry.size()).sum();
            self.workers.expect(size);
            self.workers.map(&entries, |(path, entry)| output.copy_to(entry, &root.join(path), self.workers))?;
            output.write(&root.join(MANIFEST), &manifest_text(draft.prefixes))?;
            output.publish(self.workers).in_file(&self.options.output)?;
            let files = entries
                .iter()
                .filter(|(_, entry)| entry.kind != Kind::Directory)
                .map(|(path, _)| slashed(path))
                .collect();
            Ok(Some(Written {
                name: name.clone(),
                sources: draft.sources,
                architectures: draft.architectures,
                files,
                size,
            }))
        });
        match written {
            Ok(written) => self.result.artifacts.extend(written),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => self.result.failures.push(format!("{name}: {error}")),
        }
        Ok(())
    }
}
