//! Checks a whole tree in three steps: each file on its own, then the packed binaries against their archives, and then
//! whether the GPUs that the user named have code.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::examine::{Examined, HipContent, examine};
use super::finding::Findings;
use super::packed::PackedBinary;
use super::report::VerifyReport;
use super::resolve::{self, LoaderCheck};
use super::support::DeviceSizes;
use super::{choice, decode, install};
use crate::base::error::Result;
use crate::containers::unknown_input;
use crate::formats::hip::{FAULTY_COMGR, Release, Runtime};
use crate::gpu::{Selection, Target, database};
use crate::job::{Patterns, SlimRecord};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::{Entry, Tree};
use crate::system::workers::Workers;

/// Which GPUs and files to check, and which missing code to accept.
#[derive(Clone, Copy)]
pub struct CheckScope<'a> {
    pub selection: &'a Selection,
    /// The patterns that the user passed with `--exclude`.
    pub patterns: &'a Patterns,
    /// Tells whether the binary at a path is meant to lack code for a GPU. `None` as the GPU stands for every GPU.
    pub may_lack: &'a dyn Fn(&str, Option<&Target>) -> bool,
}

/// Trees that are installed together, and so share a runtime. An install must have at least one tree.
pub struct Install<'a> {
    pub trees: Vec<(&'a Tree, &'a Loader)>,
    /// For an image, the environment variables that its programs start with, as `NAME=value` strings.
    pub environment: &'a [String],
}

pub fn verify_tree(
    tree: &Tree,
    loader: &Loader,
    selection: &Selection,
    patterns: &Patterns,
    workers: &Workers<'_>,
) -> Result<VerifyReport> {
    let install = Install { trees: vec![(tree, loader)], environment: &[] };
    verify_installs(&[install], CheckScope { selection, patterns, may_lack: &|_, _| false }, workers)
}

pub fn verify_installs(installs: &[Install<'_>], scope: CheckScope<'_>, workers: &Workers<'_>) -> Result<VerifyReport> {
    let selection = scope.selection;
    let mut report = VerifyReport::default();
    let mut offer = PresentCode::default();
    let mut of_earlier_installs = Vec::new();
    for install in installs {
        let mut inventory = InstallFacts::default();
        let mut all_entries = Vec::new();
        for (tree, loader) in &install.trees {
            let is_excluded = scope.patterns.excluded_in(tree);
            let entries: Vec<_> = tree.entries.iter().filter(|entry| !is_excluded(entry)).collect();
            check_tree(tree, &entries, loader, selection, &mut inventory, &mut report, workers)?;
            all_entries.extend(entries);
        }
        check_runtimes(&inventory, install.environment, &mut report);
        let holds_artifacts = install.trees.iter().any(|(_, loader)| loader.is_overlaying());
        report.findings.extend(install::check_databases(&all_entries, holds_artifacts, selection));
        report.findings.retain(|finding| match finding.lacks.as_deref() {
            None => true,
            Some([]) => !(scope.may_lack)(&finding.path, None),
            Some(gpus) => !gpus.iter().all(|gpu| (scope.may_lack)(&finding.path, Some(gpu))),
        });
        inventory.sizes.judge(install.trees[0].0.path.display().to_string(), selection, &mut report.findings);
        of_earlier_installs.append(&mut report.findings);
        offer.has_packed |= inventory.has_packed;
        offer.targets.extend(inventory.targets);
    }
    report.findings = of_earlier_installs;

    let trees: Vec<_> = installs.iter().flat_map(|install| &install.trees).map(|(tree, _)| *tree).collect();
    for flag in scope.patterns.unmatched(trees.iter().flat_map(|tree| &tree.entries).map(Entry::name)) {
        let mut findings = Findings::about(flag);
        findings.warning("unmatched", Patterns::UNMATCHED);
        report.findings.extend(findings.list);
    }
    check_gpus(trees[0], &offer, selection, &mut report);
    let lacks_code =
        report.findings.iter().any(|finding| ["no-code", "no-database", "missing-archive"].contains(&finding.code));
    report.findings.extend(install::check_slimming(&trees, selection, lacks_code));
    report.finish();
    Ok(report)
}

/// Checks one tree of an install. `entries` are the tree's entries that the user has not excluded.
fn check_tree(
    tree: &Tree,
    entries: &[&Entry],
    loader: &Loader,
    selection: &Selection,
    inventory: &mut InstallFacts,
    report: &mut VerifyReport,
    workers: &Workers<'_>,
) -> Result<()> {
    let files: Vec<_> = entries.iter().copied().filter(|entry| entry.has_content()).collect();
    let mut inodes = HashSet::new();
    let has_record = tree.entries.iter().any(SlimRecord::is_one);
    for (entry, mut file) in files.iter().zip(examine_files(tree, &files, loader, selection, workers)?) {
        if !has_record {
            file.doubt_that_it_is_optional();
        }
        let sizes = file.sizes();
        let is_binary = sizes != [0; 2] && database::of(&entry.name()).is_none();
        if is_binary && entry.inode().is_none_or(|inode| inodes.insert(inode)) {
            inventory.sizes.add(&file.findings.path, sizes);
        }
        inventory.add(file, report);
    }
    for name in tree.unreadable_names() {
        let mut findings = Findings::about(name);
        findings.not_checked("kpack has no permission to read this directory");
        report.findings.extend(findings.list);
    }
    inventory.add_archives_of_binaries();
    let packed = std::mem::take(&mut inventory.packed);
    let archives = std::mem::take(&mut inventory.archives);
    inventory.has_packed |= !packed.is_empty();
    report.packed_binaries += packed.len() as u64;
    report.archives += archives.len() as u64;

    let resolver = LoaderCheck::new(tree, loader, selection, &packed);
    for findings in workers.map(&packed, |binary| Ok(resolver.resolve(binary)))? {
        report.findings.extend(findings.list);
    }
    let decoded = decode::all(tree, &archives, loader, selection, workers)?;
    report.code_objects += decoded.records;
    report.findings.extend(decoded.findings);
    Ok(())
}

fn examine_files(
    tree: &Tree,
    files: &[&Entry],
    loader: &Loader,
    selection: &Selection,
    workers: &Workers<'_>,
) -> Result<Vec<Examined>> {
    let examined =
        workers.map_largest_first(files, |entry| entry.size(), |entry| Ok(examine(tree, entry, selection, loader)))?;
    if let [file] = &examined[..]
        && matches!(file.kind, HipContent::Other)
        && file.findings.list.is_empty()
        && !tree.is_directory()
    {
        let (_, start) = tree.peek(&tree.entries[0])?;
        return Err(unknown_input(&tree.path, &start).in_file(&tree.path));
    }
    Ok(examined)
}

/// What the checks that span several files need to know about an install.
#[derive(Default)]
struct InstallFacts {
    /// `packed` and `archives` cover only the tree that is being checked, and are emptied after each tree.
    packed: Vec<PackedBinary>,
    archives: Vec<Arc<ArchiveFile>>,
    has_packed: bool,
    /// The HIP runtimes, with their paths.
    runtimes: Vec<(String, Runtime)>,
    faulty_comgrs: Vec<String>,
    has_compressed_code: bool,
    sizes: DeviceSizes,
    /// The targets that any binary, bundle or archive has code for.
    targets: BTreeSet<Target>,
}

impl InstallFacts {
    /// Records the facts about one file, and adds the file's counts and findings to the report.
    fn add(&mut self, file: Examined, report: &mut VerifyReport) {
        let Examined { kind, cuda, mut findings } = file;
        let lacks_hip_code = matches!(&kind, HipContent::Fat(code) if code.targets.is_empty());
        let lacks_cuda_code = cuda.as_ref().is_some_and(|code| code.targets.is_empty());
        if (lacks_hip_code || lacks_cuda_code) && findings.list.is_empty() {
            let finding = findings.warning("no-code", "its wrappers lead to no code for any GPU");
            if !lacks_cuda_code {
                finding.lacks_code_for([]);
            }
        }
        if let Some(code) = cuda {
            // A binary that also has HIP code is counted once, below.
            if matches!(kind, HipContent::Host) {
                report.fat_binaries += 1;
            }
            report.wrappers += code.wrappers as u64;
            report.oldest_driver.add(code.driver);
            self.targets.extend(code.targets);
        }
        match kind {
            HipContent::Packed(binary) => {
                report.wrappers += binary.indices.len() as u64;
                self.packed.push(*binary);
            }
            HipContent::Fat(code) => {
                report.fat_binaries += 1;
                if !code.targets.is_empty() {
                    report.fat.push(findings.path.clone());
                }
                self.has_compressed_code |= code.is_compressed;
                report.wrappers += code.wrappers as u64;
                self.targets.extend(code.targets);
            }
            HipContent::Unlinked(Some(code)) => {
                report.unlinked += 1;
                report.wrappers += code.wrappers as u64;
                report.oldest_driver.add(code.driver);
                self.targets.extend(code.targets);
            }
            HipContent::Bundle(code) => {
                report.bundles += 1;
                report.oldest_driver.add(code.driver);
                self.has_compressed_code |= code.is_compressed;
                self.targets.extend(code.targets);
            }
            HipContent::Archive(archive) => {
                resolve::check_index(&archive, &mut findings);
                self.archives.push(archive);
            }
            HipContent::Runtime(runtime) => self.runtimes.push((findings.path.clone(), runtime)),
            HipContent::FaultyComgr => self.faulty_comgrs.push(findings.path.clone()),
            HipContent::Host | HipContent::Unlinked(None) | HipContent::Other => {}
        }
        report.findings.extend(findings.list);
    }

    /// Adds the archives that the binaries' markers lead to, since those may be outside the tree. Then records the
    /// targets of all archives.
    fn add_archives_of_binaries(&mut self) {
        for binary in &self.packed {
            self.archives.extend_from_slice(&binary.archives);
        }
        self.archives.sort_by_key(Arc::as_ptr);
        self.archives.dedup_by_key(|archive| Arc::as_ptr(archive));
        for archive in &self.archives {
            self.targets.extend(archive.arches.iter().filter_map(|arch| Target::parse(arch)));
        }
    }
}

/// The device code that is present in all the installs together.
#[derive(Default)]
struct PresentCode {
    has_packed: bool,
    targets: BTreeSet<Target>,
}

impl PresentCode {
    /// Whether `LoaderCheck` has searched for this GPU's code, and so has already reported any that is missing.
    fn is_resolved(&self, gpu: &Target) -> bool {
        self.has_packed && !gpu.is_nvidia()
    }

    fn has_vendor_of(&self, gpu: &Target) -> bool {
        self.is_resolved(gpu) || self.targets.iter().any(|code| code.vendor() == gpu.vendor())
    }

    fn has_code_for(&self, gpu: &Target) -> bool {
        self.is_resolved(gpu) || self.targets.iter().any(|code| choice::runs(code, gpu))
    }
}

fn check_runtimes(inventory: &InstallFacts, environment: &[String], report: &mut VerifyReport) {
    // If an image sets a variable more than once, container engines such as Docker use the last value.
    let has_cache = environment.iter().rev().find_map(|pair| pair.strip_prefix("AMD_COMGR_CACHE=")) != Some("0");
    for path in inventory.faulty_comgrs.iter().filter(|_| inventory.has_compressed_code && has_cache) {
        let mut findings = Findings::about(path.clone());
        findings
            .fault("faulty-runtime", FAULTY_COMGR)
            .hint("upgrade comgr, make the tree without --compress, or set that variable in the image");
        report.findings.extend(findings.list);
    }
    for (path, runtime) in &inventory.runtimes {
        let mut findings = Findings::about(path.clone());
        if inventory.has_packed && !runtime.loads_archives {
            findings
                .fault("old-runtime", "this HIP runtime cannot load archives, so it will refuse every packed binary")
                .hint("make the tree with `kpack slim` instead, which any runtime loads, or use a HIP built with ROCM_KPACK_ENABLED");
        }
        if inventory.has_compressed_code && runtime.is_older_than(Release::COMPRESSED) {
            findings
                .fault("old-runtime", "this HIP runtime is too old to read the tree's compressed code")
                .hint(format!("make the tree without --compress, or use HIP {} or later", Release::COMPRESSED));
        }
        report.findings.extend(findings.list);
    }
}

/// Checks that the tree has code for each GPU that was named, and lists in the report the GPUs that were checked.
fn check_gpus(tree: &Tree, offer: &PresentCode, selection: &Selection, report: &mut VerifyReport) {
    if selection.is_everything() {
        report.gpus = offer.targets.iter().map(Target::to_string).collect();
        return;
    }
    let mut findings = Findings::about(tree.path.display().to_string());
    // On a machine with GPUs from both vendors, `native` may name a GPU whose vendor the tree has no code for.
    let has_any_vendor = selection.gpus().iter().any(|gpu| offer.has_vendor_of(gpu));
    let has_other_faults = report.has_fault();
    for gpu in selection.gpus() {
        if has_any_vendor && !offer.has_vendor_of(gpu) {
            let message = format!("{gpu} is not checked, since there is no code for any GPU of its vendor");
            findings.warning("no-code", message);
            continue;
        }
        report.gpus.push(gpu.to_string());
        if !has_other_faults && !offer.has_code_for(gpu) {
            let no_match = selection.no_match(&offer.targets);
            findings.fault("no-code", format!("no code for {gpu}")).hint(no_match.hint().unwrap_or_default());
        }
    }
    report.findings.extend(findings.list);
}
