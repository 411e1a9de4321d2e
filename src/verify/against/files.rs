//! Pairs the files of the original and of the result, and decides for each pair what must be the same.

use super::host::HostView;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::code::{self, CodeVerdict};
use super::units::{FileForm, FileUnits};
use super::{elf, pe};
use crate::base::digest::Sha256Sum;
use crate::base::error::{ErrorKind, Result};
use crate::base::host_facts::StubKind;
use crate::containers::zipped::{is_jar_manifest, is_signature};
use crate::containers::{ContainerFormat, ManifestKind, receipt, slim_record_path};
use crate::formats::amdgpu::debug;
use crate::formats::kpack::marker::{ARCHIVE_DIRECTORY, is_archive_path};
use crate::formats::static_library;
use crate::gpu::database::{self, Database};
use crate::gpu::{Selection, Target};
use crate::job::Patterns;
use crate::scan::{BinaryKind, LargeBinary};
use crate::system::files::{Entry, EntryKind, slashed};
use crate::system::workers::Workers;
use crate::verify::choice;
use crate::verify::finding::Findings;
use crate::verify::installed::InstalledTree;
use crate::verify::report::{Compared, VerifyReport};
use crate::workload::{BinaryUse, BinaryUses, Profiles, identity};

/// If two unrelated inputs are compared, every file differs. Further files are only counted.
const MOST_FILES_NAMED: usize = 50;

/// What the user has asked about.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub selection: &'a Selection,
    pub profiles: &'a Profiles,
    pub patterns: &'a Patterns,
}

#[derive(Clone, Copy)]
struct PlacedFile<'a> {
    tree: &'a InstalledTree<'a>,
    entry: &'a Entry,
}

impl<'a> PlacedFile<'a> {
    fn units(self) -> Result<Option<FileUnits<'a>>> {
        FileUnits::read(self.tree, self.entry)
    }

    /// Whether this symlink leads to something in its tree.
    fn leads_somewhere(self) -> bool {
        let tree = &self.tree.tree;
        tree.resolve(&self.entry.path).is_some_and(|path| tree.entry(&path).is_some() || !tree.below(&path).is_empty())
    }
}

fn files_of<'a>(trees: &'a [InstalledTree<'a>], patterns: &Patterns) -> BTreeMap<PathBuf, PlacedFile<'a>> {
    let mut files = BTreeMap::new();
    for tree in trees {
        let is_excluded = patterns.excluded_in(&tree.tree);
        for entry in tree.tree.entries.iter().filter(|entry| matches!(entry.kind, EntryKind::File | EntryKind::Symlink))
        {
            if !is_excluded(entry) && !is_bookkeeping(&entry.path) {
                files.insert(tree.directory.join(without_local_version(tree, &entry.path)), PlacedFile { tree, entry });
            }
        }
    }
    files
}

/// A wheel's `NAME-VERSION.data` directory is renamed when the wheel gets a local version, but installs to the same places.
fn without_local_version(tree: &InstalledTree<'_>, path: &Path) -> PathBuf {
    let name = slashed(path);
    let renamed = name.split_once(".data/").and_then(|(stem, rest)| {
        let (release, _) = stem.split_once('+')?;
        tree.tree.entry(format!("{stem}.dist-info/WHEEL").as_ref())?;
        Some(format!("{release}.data/{rest}").into())
    });
    renamed.unwrap_or_else(|| path.to_owned())
}

/// Whether the file only describes other files, and so changes with them.
fn is_bookkeeping(path: &Path) -> bool {
    let name = slashed(path);
    let is_in = |is_meant: fn(&str) -> bool| name.split('/').rev().skip(1).any(is_meant);
    ManifestKind::is_needed_for_one(path)
        || slim_record_path::matches(path)
        || is_in(|directory| directory == receipt::DIRECTORY)
        || is_in(|directory| directory.ends_with(".dist-info"))
        || (is_in(|directory| directory == ARCHIVE_DIRECTORY) && !is_archive_path(&name))
        || is_signature(&name)
        || is_jar_manifest(&name)
        || name == "stargz.index.json"
}

/// Adds to the report a fault for each file from which the GPUs, or the host, would load something else.
pub fn compare(
    originals: &[InstalledTree<'_>],
    results: &[InstalledTree<'_>],
    question: Comparison<'_>,
    report: &mut VerifyReport,
    workers: &Workers<'_>,
) -> Result<()> {
    let [old, mut new] = [originals, results].map(|trees| files_of(trees, question.patterns));
    // Two single files are compared whatever their names.
    if let ([original], [result]) = (originals, results)
        && !original.tree.is_directory()
        && !result.tree.is_directory()
    {
        new = old.keys().cloned().zip(new.into_values()).collect();
    }
    let judge = Judge::new(&old, &new, question, workers)?;
    let pairs = Vec::from_iter(&old);
    workers.expect(old.values().map(|file| file.entry.size()).sum());
    let verdicts = workers.map_largest_first(
        &pairs,
        |(_, file)| file.entry.size(),
        |&(path, &file)| {
            let mut findings = Findings::about(slashed(path));
            let same = match judge.compare_file(path, file, &mut findings) {
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::OutOfMemory) => {
                    return Err(error);
                }
                Err(error) => {
                    findings.fault("differs", format!("it cannot be compared with the original: {}", error.cause()));
                    0
                }
                Ok(same) => same,
            };
            workers.step(file.entry.size())?;
            Ok((same, findings))
        },
    )?;
    let gpus = judge.gpus.iter().map(Target::to_string).collect();
    report.compared =
        Some(Compared { gpus, files: old.len() as u64, code_objects: verdicts.iter().map(|(same, _)| same).sum() });

    let mut all: Vec<_> =
        verdicts.into_iter().map(|(_, findings)| findings).filter(|findings| !findings.list.is_empty()).collect();
    for path in new.keys().filter(|path| !old.contains_key(*path) && !is_archive_path(&slashed(path))) {
        all.push_mut(Findings::about(slashed(path))).warning("added", "the original does not have this file");
    }
    all.sort_by_key(|findings| findings.list.iter().map(|finding| finding.severity).min());
    let unnamed = all.split_off(all.len().min(MOST_FILES_NAMED));
    if let Some(worst) = unnamed.first().map(|findings| findings.list[0].severity) {
        let mut findings = Findings::about(results[0].tree.path.display().to_string());
        findings.add(worst, "differs", format!("{} more files are not as in the original", unnamed.len()));
        all.push(findings);
    }
    all.into_iter().for_each(|findings| report.add(findings));
    Ok(())
}

struct Judge<'a> {
    question: Comparison<'a>,
    results: &'a BTreeMap<PathBuf, PlacedFile<'a>>,
    gpus: Vec<Target>,
    /// The packed binaries of the original. Their code can change although they stay the same.
    packed: HashSet<&'a Path>,
    /// Each kernel database of the original, with each GPU that has regular files of its own in it.
    databases: HashSet<(String, Target)>,
    used_code: HashSet<&'a Sha256Sum>,
    /// The [`identity`] of each file that a profile has opened.
    opened: HashSet<String>,
    binary_uses: BinaryUses<'a>,
    workers: &'a Workers<'a>,
}

impl<'a> Judge<'a> {
    fn new(
        originals: &'a BTreeMap<PathBuf, PlacedFile<'a>>,
        results: &'a BTreeMap<PathBuf, PlacedFile<'a>>,
        question: Comparison<'a>,
        workers: &'a Workers<'a>,
    ) -> Result<Self> {
        let files = Vec::from_iter(originals);
        let read = |&(_, file): &(_, &PlacedFile<'_>)| {
            Ok(file.units().ok().flatten().map(|units| (units.gpus(), units.is_packed())))
        };
        let mut present = BTreeSet::new();
        let mut packed = HashSet::new();
        for ((path, _), facts) in
            files.iter().zip(workers.map_largest_first(&files, |(_, file)| file.entry.size(), read)?)
        {
            let Some((gpus, is_packed)) = facts else { continue };
            present.extend(gpus);
            packed.extend(is_packed.then_some(path.as_path()));
        }
        let selection = question.selection;
        let gpus: Vec<_> = if selection.is_everything() {
            present.into_iter().collect()
        } else {
            selection.all_gpus().cloned().collect()
        };
        let mut databases = HashSet::new();
        for file in originals.values().filter(|file| file.entry.kind == EntryKind::File) {
            let Some(found) = database::of(&file.entry.name()).filter(|found| !found.owner.ends_with("-generic"))
            else {
                continue;
            };
            let users = gpus
                .iter()
                .filter(|gpu| choice::related_gpu(gpu).is_some() && database::is_needed_by(&found.owner, gpu));
            databases.extend(users.map(|gpu| (found.directory.clone(), gpu.clone())));
        }
        let profiles = || question.profiles.iter().map(|named| &named.profile);
        let used_code = profiles().flat_map(|profile| profile.all_digests()).collect();
        let opened = profiles().flat_map(|profile| &profile.files).map(|path| identity(path)).collect();
        Ok(Self {
            question,
            results,
            gpus,
            packed,
            databases,
            used_code,
            opened,
            binary_uses: BinaryUses::of(question.profiles.all()),
            workers,
        })
    }

    /// Returns how many code objects were compared and are the same.
    fn compare_file(&self, path: &Path, original: PlacedFile<'_>, findings: &mut Findings) -> Result<u64> {
        let result = self.results.get(path).copied();
        let name = original.entry.name();
        if original.entry.kind == EntryKind::Symlink {
            self.compare_symlink(original, result, findings);
            return Ok(0);
        }
        // The archives of packed binaries are compared through those binaries.
        if (is_archive_path(&name) && !self.packed.is_empty())
            || (!self.packed.contains(path) && are_identical(original, result)?)
        {
            return Ok(0);
        }
        if self.is_dropped_as_unused(original, result) {
            return Ok(0);
        }
        let database = database::of(&name);
        let users = database.as_ref().map(|database| self.users_of(&name, database));
        if users.as_ref().is_some_and(Vec::is_empty) && !self.question.selection.is_everything() {
            return Ok(0);
        }
        let is_opened = self.opened.contains(&identity(&name));
        let is_unused = |gpu: &Target| !is_opened && self.question.profiles.are_for(gpu);
        let is_unused_database =
            users.as_ref().is_some_and(|users| !users.is_empty() && users.iter().all(|gpu| is_unused(gpu)));
        let (old, new) = (original.units()?, result.map(PlacedFile::units).transpose()?.flatten());
        let is_comparable = |old: &&FileUnits<'_>| {
            new.as_ref().map_or(result.is_none() && old.form == FileForm::DeviceCode, |new| new.form == old.form)
        };
        let Some(old) = old.as_ref().filter(is_comparable) else {
            if !is_unused_database && !is_thin_library(original, result) {
                self.report_other_file(&name, result.is_some(), users.is_some(), findings);
            }
            return Ok(0);
        };
        // A library that opens a database file may load any of its code.
        let own_gpus = Vec::from_iter(old.gpus());
        let gpus = if users.is_some() && !is_unused_database { &own_gpus } else { &self.gpus };
        let matters = |gpu: &Target, code: &[u8]| {
            let is_used = || {
                let digests = debug::digests_of(code);
                self.used_code.contains(&digests.exact) || self.used_code.contains(&digests.stripped)
            };
            (users.is_some() && !is_unused_database) || !is_unused(gpu) || is_used()
        };
        let CodeVerdict { same, differences } = code::compare(old, new.as_ref(), gpus, &matters, self.workers)?;
        for (difference, count) in differences.into_values() {
            let more = if count > 1 { format!(" ({count} units differ)") } else { String::new() };
            match result {
                Some(_) => findings.fault("differs", difference + &more),
                None => findings.fault("differs", format!("the file is gone, so {difference}{more}")),
            };
        }
        if let Some(difference) = new.as_ref().map(|new| host_difference(old, new)).transpose()?.flatten() {
            findings.fault("differs", format!("its host code is not the original's: {difference}"));
        }
        Ok(same)
    }

    /// Whether the profiles did not use a binary, and the result has a stub that will let them run, or for a linker's file, nothing.
    fn is_dropped_as_unused(&self, original: PlacedFile<'_>, result: Option<PlacedFile<'_>>) -> bool {
        let Some(binary) = LargeBinary::of(&original.tree.tree, original.entry) else { return false };
        let stub_of = |file: PlacedFile<'_>| {
            let data = file.tree.tree.map(file.entry).ok()?;
            let elf = goblin::elf::Elf::parse(&data).ok()?;
            let has = |name| elf.section_headers.iter().any(|it| elf.shdr_strtab.get_at(it.sh_name) == Some(name));
            StubKind::ALL.into_iter().find(|kind| has(kind.section_name()))
        };
        match (self.binary_uses.of_binary(&original.entry.name(), &binary.identity), result) {
            (Ok(BinaryUse::Unopened), None) => binary.kind == BinaryKind::ForLinker,
            (Ok(BinaryUse::Unopened), Some(result)) => stub_of(result).is_some(),
            (Ok(BinaryUse::Loaded), Some(result)) => stub_of(result) == Some(StubKind::AbortsOnCall),
            _ => false,
        }
    }

    /// The GPUs that may open a file of a kernel database.
    fn users_of(&self, name: &str, database: &Database) -> Vec<&Target> {
        let may_open = |gpu: &&Target| {
            let has_own = || self.databases.contains(&(database.directory.clone(), (*gpu).clone()));
            database::is_needed_by(&database.owner, gpu)
                || database::second_user(name).is_some_and(|user| user.processor == gpu.processor)
                || choice::related_gpu(gpu)
                    .is_some_and(|related| database::is_needed_by(&database.owner, &related) && !has_own())
        };
        self.gpus.iter().filter(|gpu| !gpu.is_nvidia()).filter(may_open).collect()
    }

    /// A symlink may go with what it leads to, which has a verdict of its own. But a GPU must not lose the files of another
    /// GPU that it has reached through a symlink with its own name.
    fn compare_symlink(&self, original: PlacedFile<'_>, result: Option<PlacedFile<'_>>, findings: &mut Findings) {
        let name = original.entry.name();
        let users = (database::of(&name).or_else(|| database::of(&format!("{name}/"))))
            .map(|found| self.users_of(&name, &found));
        let is_opened = self.opened.contains(&identity(&name));
        let is_needed =
            users.as_ref().map(|users| users.iter().any(|gpu| is_opened || !self.question.profiles.are_for(gpu)));
        let text_of = |file: PlacedFile<'_>| file.tree.tree.link_text(file.entry);
        let has_target = || {
            let target = original.tree.tree.resolve(&original.entry.path);
            target.is_some_and(|target| self.results.contains_key(&original.tree.directory.join(target)))
        };
        match result {
            _ if is_needed == Some(false) => {}
            Some(result) if text_of(original) != text_of(result) => {
                findings.fault("differs", "the symlink does not lead where it does in the original");
            }
            _ if is_needed == Some(true)
                && original.leads_somewhere()
                && !result.is_some_and(PlacedFile::leads_somewhere) =>
            {
                findings.fault("differs", "this symlink of a kernel database no longer leads to its files");
            }
            None if has_target() => self.report_other_file(&name, false, false, findings),
            _ => {}
        }
    }

    /// Reports a file that is gone or has changed, and whose content we cannot take apart.
    fn report_other_file(&self, name: &str, is_there: bool, is_database: bool, findings: &mut Findings) {
        let what = if is_database { "this kernel database file" } else { "the file" };
        let mut named = database::mentions(name).filter_map(|mention| Target::parse(&mention.owner));
        // Of the code that would run on an NVIDIA GPU, `--drop` keeps only the newest, so only the GPU's own name counts.
        let is_chosen = |named: &Target| self.gpus.iter().any(|gpu| gpu.processor == named.as_gpu().processor);
        match named.next().filter(|named| !is_there && !is_database && !is_chosen(named)) {
            Some(gpu) if !self.question.selection.is_everything() => {
                findings.warning("dropped", format!("the file is gone; only its name says that it is for {gpu}"));
            }
            _ if is_there => {
                let fault = findings.fault("differs", format!("{what} is not the same as in the original"));
                if ContainerFormat::may_be_named(name.as_ref()) {
                    fault.hint("add --nested to compare the files inside it");
                }
            }
            _ => drop(findings.fault("differs", format!("{what} is gone"))),
        }
    }
}

fn are_identical(original: PlacedFile<'_>, result: Option<PlacedFile<'_>>) -> Result<bool> {
    let digest = |file: PlacedFile<'_>| file.tree.tree.digest_of(file.entry);
    match result.filter(|result| result.entry.kind == EntryKind::File && result.entry.size() == original.entry.size()) {
        Some(result) => Ok(digest(original)? == digest(result)?),
        None => Ok(false),
    }
}

/// A thin library has only the names and the sizes of its members, which are compared as the files that they are.
fn is_thin_library(original: PlacedFile<'_>, result: Option<PlacedFile<'_>>) -> bool {
    let is_thin = |file: PlacedFile<'_>| {
        file.tree.tree.peek(file.entry).is_ok_and(|(_, start)| start.starts_with(static_library::THIN_MAGIC))
    };
    is_thin(original) && result.is_some_and(is_thin)
}

fn host_difference(old: &FileUnits<'_>, new: &FileUnits<'_>) -> Result<Option<String>> {
    let view = |file| match old.form {
        FileForm::DeviceCode => Ok(HostView::new(&old.data)),
        FileForm::Unlinked => elf::unlinked(file),
        FileForm::Linked if old.data.starts_with(crate::verify::elf::MAGIC) => elf::linked(file),
        FileForm::Linked => pe::linked(file),
    };
    Ok(view(old)?.difference(&view(new)?))
}
