//! Checks a whole tree: each file alone, then packed binaries against their archives, then the GPUs that were named.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::examine::{Examined, FileKind, examine};
use super::finding::Findings;
use super::packed::PackedBinary;
use super::report::Report;
use super::resolve::{self, Resolver};
use super::{decode, install};
use crate::base::error::{Result, error};
use crate::formats::hip::{FAULTY_COMGR, Release, Runtime};
use crate::gpu::{Selection, Target};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::{Kind, Tree};
use crate::system::workers::Workers;

pub fn verify_tree(tree: &Tree, loader: &Loader, selection: &Selection, workers: &Workers<'_>) -> Result<Report> {
    verify_trees(tree, None, loader, selection, workers)
}

/// The files of `beside` count as if they were in `tree` too.
pub fn verify_trees(
    tree: &Tree,
    beside: Option<&Tree>,
    loader: &Loader,
    selection: &Selection,
    workers: &Workers<'_>,
) -> Result<Report> {
    let mut report = Report::default();
    let mut inventory = Inventory::default();
    let trees: Vec<_> = [tree].into_iter().chain(beside).collect();
    for part in &trees {
        for file in examine_files(part, loader, selection, workers)? {
            inventory.add(file, &mut report);
        }
        for name in part.unreadable_names() {
            let mut findings = Findings::about(name);
            findings.not_checked("we may not read this directory");
            report.findings.extend(findings.list);
        }
    }
    inventory.add_archives_of_binaries();
    report.packed_binaries = inventory.packed.len() as u64;
    report.archives = inventory.archives.len() as u64;

    check_runtimes(&inventory, &mut report);

    let resolver = Resolver::new(tree, loader, selection, &inventory.packed);
    for findings in workers.map(&inventory.packed, |binary| Ok(resolver.resolve(binary)))? {
        report.findings.extend(findings.list);
    }

    let decoded = decode::all(tree, &inventory.archives, loader.is_overlaying(), selection, workers)?;
    report.code_objects = decoded.records;
    report.findings.extend(decoded.findings);

    check_gpus(tree, &inventory, selection, &mut report);
    report.findings.extend(install::check_databases(&trees, loader.is_overlaying(), selection));
    let lacks_code =
        report.findings.iter().any(|finding| ["no-code", "no-database", "missing-archive"].contains(&finding.code));
    report.findings.extend(install::check_slimming(&trees, selection, lacks_code));
    report.finish();
    Ok(report)
}

fn examine_files(tree: &Tree, loader: &Loader, selection: &Selection, workers: &Workers<'_>) -> Result<Vec<Examined>> {
    let files: Vec<_> = tree.entries.iter().filter(|entry| entry.kind == Kind::File).collect();
    let examined =
        workers.map_largest_first(&files, |entry| entry.size(), |entry| Ok(examine(tree, entry, selection, loader)))?;
    if let [file] = &examined[..]
        && matches!(file.kind, FileKind::Other)
        && file.findings.list.is_empty()
        && !tree.is_directory()
    {
        let unknown = error!(Malformed, "not an ELF or PE binary, an offload bundle or a kpack archive");
        return Err(unknown.in_file(&tree.path));
    }
    Ok(examined)
}

/// What the checks that span several files need to know about a tree.
#[derive(Default)]
struct Inventory {
    packed: Vec<PackedBinary>,
    archives: Vec<Arc<ArchiveFile>>,
    /// The HIP runtimes, with their paths.
    runtimes: Vec<(String, Runtime)>,
    faulty_comgrs: Vec<String>,
    has_compressed_code: bool,
    /// The targets that any binary, bundle or archive has code for.
    targets: BTreeSet<Target>,
}

impl Inventory {
    /// Takes in one file, and adds its counts and findings to the report.
    fn add(&mut self, file: Examined, report: &mut Report) {
        let Examined { kind, cuda, mut findings } = file;
        let lacks_hip_code = matches!(&kind, FileKind::Fat(code) if code.targets.is_empty());
        let lacks_cuda_code = cuda.as_ref().is_some_and(|code| code.targets.is_empty());
        if (lacks_hip_code || lacks_cuda_code) && findings.list.is_empty() {
            findings.warning("no-code", "its wrappers lead to no code for any GPU");
        }
        if let Some(code) = cuda {
            // A binary that also has HIP code is counted once, below.
            if matches!(kind, FileKind::Host) {
                report.fat_binaries += 1;
            }
            report.wrappers += code.wrappers as u64;
            self.targets.extend(code.targets);
        }
        match kind {
            FileKind::Packed(binary) => {
                report.wrappers += binary.indices.len() as u64;
                self.packed.push(*binary);
            }
            FileKind::Fat(code) => {
                report.fat_binaries += 1;
                if !code.targets.is_empty() {
                    report.fat.push(findings.path.clone());
                }
                self.has_compressed_code |= code.is_compressed;
                report.wrappers += code.wrappers as u64;
                self.targets.extend(code.targets);
            }
            FileKind::Bundle(code) => {
                report.bundles += 1;
                self.has_compressed_code |= code.is_compressed;
                self.targets.extend(code.targets);
            }
            FileKind::Archive(archive) => {
                resolve::check_index(&archive, &mut findings);
                self.archives.push(archive);
            }
            FileKind::Runtime(runtime) => self.runtimes.push((findings.path.clone(), runtime)),
            FileKind::FaultyComgr => self.faulty_comgrs.push(findings.path.clone()),
            FileKind::Host | FileKind::Other => {}
        }
        report.findings.extend(findings.list);
    }

    /// Markers may lead to archives outside the tree. Adds those, and then the targets of all archives.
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

    /// Whether the resolver has looked for this GPU's code, and so has reported any that is missing.
    fn is_resolved(&self, gpu: &Target) -> bool {
        !self.packed.is_empty() && !gpu.is_nvidia()
    }

    fn has_vendor_of(&self, gpu: &Target) -> bool {
        self.is_resolved(gpu) || self.targets.iter().any(|code| code.vendor() == gpu.vendor())
    }

    fn serves(&self, gpu: &Target) -> bool {
        self.is_resolved(gpu) || self.targets.iter().any(|code| code.serves(gpu))
    }
}

fn check_runtimes(inventory: &Inventory, report: &mut Report) {
    for path in inventory.faulty_comgrs.iter().filter(|_| inventory.has_compressed_code) {
        let mut findings = Findings::about(path.clone());
        findings.warning("faulty-runtime", FAULTY_COMGR);
        report.findings.extend(findings.list);
    }
    for (path, runtime) in &inventory.runtimes {
        let mut findings = Findings::about(path.clone());
        if !inventory.packed.is_empty() && !runtime.loads_archives {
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
fn check_gpus(tree: &Tree, inventory: &Inventory, selection: &Selection, report: &mut Report) {
    if selection.is_everything() {
        report.gpus = inventory.targets.iter().map(Target::to_string).collect();
        return;
    }
    let mut findings = Findings::about(tree.path.display().to_string());
    // On a machine with GPUs of both vendors, `native` names one that a tree may have nothing to do with.
    let has_any_vendor = selection.gpus().iter().any(|gpu| inventory.has_vendor_of(gpu));
    let has_other_faults = report.has_fault();
    for gpu in selection.gpus() {
        if has_any_vendor && !inventory.has_vendor_of(gpu) {
            let message = format!("{gpu} is not checked, since there is no code for any GPU of its vendor");
            findings.warning("no-code", message);
            continue;
        }
        report.gpus.push(gpu.to_string());
        if !has_other_faults && !inventory.serves(gpu) {
            let no_match = selection.no_match(&inventory.targets);
            findings.fault("no-code", format!("no code for {gpu}")).hint(no_match.hint().unwrap_or_default());
        }
    }
    report.findings.extend(findings.list);
}
