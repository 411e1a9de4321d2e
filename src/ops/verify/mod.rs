//! `verify`: proves without a GPU that each binary will find its code.
//!
//! Binaries are read with goblin and as a loader sees them, sharing no code with `host/`, so that a mistake there
//! cannot approve itself.

mod binary;
mod cuda;
mod decode;
mod elf;
mod fat;
mod finding;
mod missing;
mod pe;
mod resolve;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use binary::Binary;
pub use finding::{Finding, Findings, Severity};
use resolve::PackedBinary;
use serde::Serialize;

use crate::base::error::{Obstacle, Result, error};
use crate::formats::amdgpu::code_object;
use crate::formats::bundle;
use crate::formats::kpack::{archive, marker};
use crate::gpu::{Selection, Target};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::{Entry, Kind, Mapped, Tree};
use crate::system::workers::Workers;

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub packed_binaries: u64,
    pub fat_binaries: u64,
    pub bundles: u64,
    pub archives: u64,
    pub wrappers: u64,
    /// Archive records that were decoded.
    pub code_objects: u64,
    pub gpus: Vec<String>,
    pub findings: Vec<Finding>,
    /// The paths of the fat binaries.
    #[serde(skip)]
    pub fat: Vec<String>,
}

impl Report {
    pub fn add(&mut self, findings: Findings) {
        self.ok &= findings.list.iter().all(|finding| finding.severity != Severity::Fault);
        self.findings.extend(findings.list);
        self.findings.sort_by(|a, b| (a.severity, &a.path).cmp(&(b.severity, &b.path)));
    }
}

enum Examined {
    Packed(Box<PackedBinary>),
    Fat {
        wrappers: usize,
        targets: BTreeSet<Target>,
    },
    Bundle(BTreeSet<Target>),
    Archive(Arc<ArchiveFile>),
    /// A HIP runtime that cannot load archives.
    OldRuntime,
    Host,
    Other,
}

pub fn verify(input: &Path, selection: &Selection, workers: &Workers<'_>) -> Result<Report> {
    verify_tree(&Tree::read(input)?, &Loader::default(), selection, workers)
}

pub fn verify_tree(tree: &Tree, loader: &Loader, selection: &Selection, workers: &Workers<'_>) -> Result<Report> {
    let input = &tree.path;
    let files: Vec<_> = tree.entries.iter().filter(|entry| entry.kind == Kind::File).collect();
    let examined = workers.map_largest_first(
        &files,
        |entry| entry.size(),
        |entry| {
            let mut findings =
                Findings::about(if tree.is_directory() { entry.name() } else { input.display().to_string() });
            let examined = examine(tree, entry, selection, loader, &mut findings);
            let examined = examined.map_err(|error| findings.damage(&error)).unwrap_or(Examined::Other);
            let is_binary = matches!(examined, Examined::Host | Examined::Fat { .. } | Examined::Packed(_));
            let cuda = is_binary.then(|| examine_cuda(&tree.map(entry)?, selection, &mut findings)).transpose();
            Ok((examined, cuda.map_err(|error| findings.damage(&error)).unwrap_or(None).flatten(), findings))
        },
    )?;
    if let [(Examined::Other, _, findings)] = &examined[..]
        && findings.list.is_empty()
        && !tree.is_directory()
    {
        return Err(error!(Malformed, "not an ELF or PE binary, an offload bundle or a kpack archive").in_file(input));
    }

    let mut report = Report::default();
    let mut packed = Vec::new();
    let mut archives = Vec::new();
    let mut runtimes = Vec::new();
    let mut present = BTreeSet::new();
    for (examined, cuda, mut findings) in examined {
        let is_emptied = matches!(&examined, Examined::Fat { targets, .. } if targets.is_empty())
            || cuda.as_ref().is_some_and(|(_, targets)| targets.is_empty());
        if is_emptied && findings.list.is_empty() {
            findings.warning("no-code", "its wrappers lead to no code for any GPU");
        }
        if let Some((wrappers, targets)) = cuda {
            report.fat_binaries += u64::from(matches!(examined, Examined::Host));
            report.wrappers += wrappers as u64;
            present.extend(targets);
        }
        match examined {
            Examined::Packed(binary) => packed.push(*binary),
            Examined::Fat { wrappers, targets } => {
                report.fat_binaries += 1;
                report.fat.push(findings.path.clone());
                report.wrappers += wrappers as u64;
                present.extend(targets);
            }
            Examined::Bundle(targets) => {
                report.bundles += 1;
                present.extend(targets);
            }
            Examined::Archive(archive) => {
                resolve::check_index(&archive, &mut findings);
                archives.push(archive);
            }
            Examined::OldRuntime => runtimes.push(Findings::about(findings.path.clone())),
            Examined::Host | Examined::Other => {}
        }
        report.findings.extend(findings.list);
    }
    for mut runtime in runtimes.into_iter().filter(|_| !packed.is_empty()) {
        runtime
            .fault("old-runtime", "this HIP runtime cannot load archives, so it will refuse every packed binary")
            .hint("make the tree with `kpack slim` instead, which any runtime loads, or use a HIP built with ROCM_KPACK_ENABLED");
        report.findings.extend(runtime.list);
    }

    let resolver = resolve::Resolver::new(tree, loader, selection, &packed);
    let resolved = workers.map(&packed, |binary| Ok(resolver.resolve(binary)))?;
    archives.extend(packed.iter().flat_map(|binary| binary.archives.iter().cloned()));
    archives.sort_by_key(Arc::as_ptr);
    archives.dedup_by_key(|archive| Arc::as_ptr(archive));
    let decoded = decode::all(tree, &archives, loader.is_overlaying(), selection, workers)?;
    present.extend(archives.iter().flat_map(|archive| &archive.arches).filter_map(|arch| Target::parse(arch)));
    report.findings.extend(resolved.into_iter().flat_map(|findings| findings.list).chain(decoded.findings));
    // On a machine with GPUs of both vendors, `native` names one that a tree may have nothing to do with.
    let has_vendor = |gpu: &Target| {
        (!packed.is_empty() && !gpu.is_nvidia()) || present.iter().any(|code| code.is_nvidia() == gpu.is_nvidia())
    };
    let concerned: Vec<_> =
        selection.gpus().iter().filter(|gpu| has_vendor(gpu) || !selection.gpus().iter().any(has_vendor)).collect();
    for gpu in selection.gpus().iter().filter(|gpu| !concerned.contains(gpu)) {
        let mut findings = Findings::about(input.display().to_string());
        findings.warning("no-code", format!("{gpu} is not checked, since there is no code for any GPU of its vendor"));
        report.findings.extend(findings.list);
    }
    if report.findings.iter().all(|finding| finding.severity != Severity::Fault) {
        let is_served =
            |gpu: &Target| (!packed.is_empty() && !gpu.is_nvidia()) || present.iter().any(|code| code.serves(gpu));
        for gpu in concerned.iter().filter(|gpu| !is_served(gpu)) {
            let mut findings = Findings::about(input.display().to_string());
            findings
                .fault("no-code", format!("no code for {gpu}"))
                .hint(selection.no_match(&present).hint().unwrap_or_default());
            report.findings.extend(findings.list);
        }
    }

    report.findings.sort_by(|a, b| (a.severity, &a.path).cmp(&(b.severity, &b.path)));
    report.findings.dedup();
    let gpus = if selection.is_everything() { present.iter().collect() } else { concerned };
    Ok(Report {
        ok: report.findings.iter().all(|finding| finding.severity != Severity::Fault),
        packed_binaries: packed.len() as u64,
        archives: archives.len() as u64,
        wrappers: report.wrappers + packed.iter().map(|binary| binary.indices.len() as u64).sum::<u64>(),
        code_objects: decoded.records,
        gpus: gpus.into_iter().map(Target::to_string).collect(),
        ..report
    })
}

/// `None` if it is neither ELF nor PE.
fn read_binary(data: &[u8], is_cuda: bool, findings: &mut Findings) -> Option<Result<Option<Binary>>> {
    match data {
        [0x7f, b'E', b'L', b'F', ..] => Some(elf::read(data, is_cuda, findings)),
        [b'M', b'Z', ..] if pe::has_signature(data) => Some(pe::read(data, is_cuda, findings)),
        _ => None,
    }
}

/// What `verify` says of a binary's structure and, if it is packed, of the way to its marker.
#[cfg(any(test, feature = "internals"))]
pub fn structure(data: &[u8]) -> Result<Vec<Finding>> {
    let mut findings = Findings::about(String::new());
    let _ = read_binary(data, true, &mut findings);
    let binary = read_binary(data, false, &mut findings).transpose()?.flatten();
    if let Some(binary) = binary.filter(|binary| binary.wrappers.iter().any(|wrapper| wrapper.packed)) {
        binary.marker(data, &mut findings)?;
    }
    Ok(findings.list)
}

/// The number of a binary's CUDA wrappers, and their targets.
fn examine_cuda(
    data: &Mapped,
    selection: &Selection,
    findings: &mut Findings,
) -> Result<Option<(usize, BTreeSet<Target>)>> {
    match read_binary(data, true, findings) {
        Some(Ok(Some(binary))) => Ok(Some((binary.wrappers.len(), cuda::check(&binary, data, selection, findings)?))),
        // Damaged headers that hide no CUDA code have been reported already.
        Some(Err(error)) if memchr::memmem::find(data, crate::formats::cuda::MAGIC).is_some() => {
            if let Err(obstacle) = Obstacle::catch::<()>(Err(error))? {
                findings.not_checked(obstacle);
            }
            Ok(None)
        }
        _ => Ok(None),
    }
}

fn examine(
    tree: &Tree,
    entry: &Entry,
    selection: &Selection,
    loader: &Loader,
    findings: &mut Findings,
) -> Result<Examined> {
    let (file, start) = tree.peek(entry)?;
    let path = tree.path_of(entry);
    // An archive that has lost its first bytes is still meant to be one.
    let is_named_archive =
        entry.name().ends_with(archive::EXTENSION) && entry.path.iter().any(|part| part == marker::ARCHIVE_DIRECTORY);
    if start.starts_with(archive::MAGIC) || is_named_archive {
        return loader.open(&path).map(Examined::Archive);
    }
    if !bundle::starts_bundle(&start) && !start.starts_with(b"\x7fELF") && !start.starts_with(b"MZ") {
        return Ok(Examined::Other);
    }
    let data = Mapped::new(&file)?;
    if bundle::starts_bundle(&data) {
        return fat::check_bundles(&data, 0..data.len() as u64).map(|bundles| Examined::Bundle(fat::targets(&bundles)));
    }
    if let Some(target) = code_object::target(&data) {
        return Ok(Examined::Bundle([target].into()));
    }
    let Some(read) = read_binary(&data, false, findings) else { return Ok(Examined::Other) };
    let mentions = |text: &str| memchr::memmem::find(&data, text.as_bytes()).is_some();
    let binary: Binary = match read {
        Ok(Some(binary)) => binary,
        Ok(None) if entry.path.file_name().is_some_and(|name| name.to_string_lossy().contains("amdhip64")) => {
            let is_old = mentions("__hipRegisterFatBinary")
                && !mentions("kpack_load_code_object")
                && !mentions("ROCM_KPACK_PATH");
            return Ok(if is_old { Examined::OldRuntime } else { Examined::Host });
        }
        Ok(None) => return Ok(Examined::Host),
        Err(error) => {
            let concerns_us =
                mentions("kpack_search_paths") || bundle::seems_present(&data, &|range| data.release(range));
            match Obstacle::catch::<()>(Err(error)) {
                Ok(Err(obstacle)) if concerns_us => findings.not_checked(obstacle),
                Ok(_) => {}
                Err(error) if concerns_us || !tree.is_directory() => return Err(error),
                Err(error) => findings.not_checked(error),
            }
            return Ok(Examined::Host);
        }
    };
    if binary.wrappers.iter().any(|wrapper| wrapper.packed) {
        let Some(marker) = binary.marker(&data, findings)? else { return Ok(Examined::Host) };
        let real = crate::runtime::loader::real_place(&path);
        return Ok(Examined::Packed(PackedBinary::new(findings.path.clone(), real, marker, binary, loader).into()));
    }
    let targets = fat::check(&binary, &data, selection, findings)?;
    Ok(Examined::Fat { wrappers: binary.wrappers.len(), targets })
}
