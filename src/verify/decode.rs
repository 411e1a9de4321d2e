//! Decodes every archived code object. Also checks that the objects stored under one key are the same translation unit,
//! built for different GPUs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::RandomState;
use std::path::PathBuf;
use std::sync::Arc;

use super::finding::{Finding, Findings, shown};
use crate::base::error::{Result, ensure};
use crate::formats::amdgpu::code_object;
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::kpack::marker;
use crate::gpu::{Selection, Target};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::budget::{self, BUDGET_PER_WORKER};
use crate::system::files::{Spares, Tree};
use crate::system::workers::Workers;
use std::hash::BuildHasher;

/// The most damaged entries that are listed for one archive. Any further damaged entries are only counted.
const MOST_LISTED: usize = 5;

pub struct Decoded {
    pub records: u64,
    pub findings: Vec<Finding>,
}

/// An index entry, with the archive that it is in.
#[derive(Clone, Copy)]
struct EntryInArchive<'a> {
    archive: &'a ArchiveFile,
    /// The index of the archive among all archives, which is also the index of its findings.
    archive_number: usize,
    entry: &'a IndexEntry,
}

/// Identifies a stored record by the archive's number, the record's ordinal in that archive, and the size that an index
/// entry states for the record.
type RecordId = (usize, u32, Option<u64>);

/// The hashes of the names of one code object's kernels, sorted.
type KernelHashes = Vec<u64>;

impl EntryInArchive<'_> {
    fn record_id(&self) -> RecordId {
        (self.archive_number, self.entry.ordinal, self.entry.size)
    }

    fn listed_size(&self) -> u64 {
        self.entry.size.unwrap_or(0)
    }
}

pub fn all(
    tree: &Tree,
    archives: &[Arc<ArchiveFile>],
    loader: &Loader,
    selection: &Selection,
    workers: &Workers<'_>,
) -> Result<Decoded> {
    let mut archives: Vec<_> = archives.iter().map(Arc::as_ref).collect();
    // An archive's `place` is the path that some thread first opened it by. Sorting by real directory makes the order
    // the same on every run.
    let real_directory = |archive: &ArchiveFile| archive.place.parent().map(|parent| loader.paths.real_place(parent));
    archives.sort_by_cached_key(|&archive| (real_directory(archive), archive.place.file_name()));
    let entries = selected_entries(&archives, selection);
    // Several entries may share a record. If they agree on its size, the record is decoded only once.
    let by_record: BTreeMap<_, _> = entries.iter().map(|entry| (entry.record_id(), *entry)).collect();
    let records: Vec<_> = by_record.into_values().collect();
    let results = decode_records(&records, workers)?;

    let mut findings: Vec<_> = archives.iter().map(|archive| Findings::about(shown(tree, &archive.place))).collect();
    let kernels = report_damage(&records, results, &mut findings);
    // The archives of overlaid artifacts are all installed into one directory, so their directories are ignored.
    let directory_of = |archive: &&ArchiveFile| real_directory(archive).filter(|_| !loader.is_overlaying());
    let directories: Vec<_> = archives.iter().map(directory_of).collect();
    check_common_kernels(&entries, &kernels, &directories, &mut findings);
    Ok(Decoded {
        records: records.len() as u64,
        findings: findings.into_iter().flat_map(|findings| findings.list).collect(),
    })
}

fn selected_entries<'a>(archives: &[&'a ArchiveFile], selection: &Selection) -> Vec<EntryInArchive<'a>> {
    let mut entries = Vec::new();
    for (archive_number, &archive) in archives.iter().enumerate() {
        for entry in archive.entries() {
            if Target::parse(&entry.arch).is_none_or(|target| selection.keeps(&target)) {
                entries.push(EntryInArchive { archive, archive_number, entry });
            }
        }
    }
    entries
}

/// Returns, for each record, either its kernels or the error from decoding it. The function itself fails only if the
/// run is interrupted.
fn decode_records(records: &[EntryInArchive<'_>], workers: &Workers<'_>) -> Result<Vec<Result<KernelHashes>>> {
    let sizes = records.iter().map(EntryInArchive::listed_size);
    workers.expect(sizes.clone().fold(0, u64::saturating_add));
    let spares = Spares::new(sizes.max().unwrap_or(0).min(BUDGET_PER_WORKER));
    let hasher = RandomState::new();
    workers.map_largest_first(records, EntryInArchive::listed_size, |record| {
        let kernels = decode_record(record.archive, record.entry, &spares, &hasher);
        workers.step(record.listed_size())?;
        Ok(kernels)
    })
}

fn decode_record(
    archive: &ArchiveFile,
    entry: &IndexEntry,
    spares: &Spares,
    hasher: &RandomState,
) -> Result<KernelHashes> {
    let size = archive.size_of(entry)?;
    let _admission = budget::admit(size);
    let mut memory = spares.take(size)?;
    let code = &mut memory[..size as usize];
    archive.fetch_to(entry, code)?;
    let IndexEntry { key, arch, .. } = entry;
    let (kernel_name, _) = marker::split_key(key);
    let is_ours = archive.facts(kernel_name).is_some();
    ensure!(
        is_ours || !code_object::is_cut_short(code),
        Damaged,
        "entry {key} for {arch} was truncated before it was archived"
    );
    let mut hashes: Vec<_> = code_object::kernel_names(code).into_iter().map(|name| hasher.hash_one(name)).collect();
    hashes.sort_unstable();
    spares.give_back(memory, size);
    Ok(hashes)
}

/// Reports the records that failed to decode, and returns the kernels of the others.
fn report_damage(
    records: &[EntryInArchive<'_>],
    results: Vec<Result<KernelHashes>>,
    findings: &mut [Findings],
) -> HashMap<RecordId, KernelHashes> {
    let mut kernels = HashMap::new();
    let mut damaged = vec![0; findings.len()];
    for (record, result) in records.iter().zip(results) {
        match result {
            Ok(hashes) => {
                kernels.insert(record.record_id(), hashes);
            }
            Err(error) => {
                damaged[record.archive_number] += 1;
                if damaged[record.archive_number] <= MOST_LISTED {
                    findings[record.archive_number].damage(&error);
                }
            }
        }
    }
    for (findings, count) in findings.iter_mut().zip(damaged) {
        if count > MOST_LISTED {
            findings.fault("damaged", format!("{} more of its entries are damaged", count - MOST_LISTED));
        }
    }
    kernels
}

/// Checks that each code object has a kernel in common with the first object stored under the same key. A binary is
/// reported at most once for each archive.
fn check_common_kernels(
    entries: &[EntryInArchive<'_>],
    kernels_by_record: &HashMap<RecordId, KernelHashes>,
    directories: &[Option<PathBuf>],
    findings: &mut [Findings],
) {
    let mut first_of_key = HashMap::new();
    let mut reported = HashSet::new();
    for located in entries {
        let EntryInArchive { archive, archive_number, entry } = *located;
        let Some(kernels) = kernels_by_record.get(&located.record_id()) else { continue };
        if kernels.is_empty() {
            continue;
        }
        // Two groups in one directory, or one group in two directories, may use a key for different things.
        let scoped_key = (&directories[archive_number], &archive.group, &entry.key);
        let (first, first_kernels) = *first_of_key.entry(scoped_key).or_insert((entry, kernels));
        if kernels.iter().any(|hash| first_kernels.binary_search(hash).is_ok()) {
            continue;
        }
        let (kernel_name, _) = marker::split_key(&entry.key);
        if reported.insert((archive_number, kernel_name)) {
            let message = format!(
                "the code of {} for {} and for {} has no kernel in common, so one of them is another wrapper's",
                entry.key, first.arch, entry.arch
            );
            findings[archive_number].fault("wrong-wrapper", message).hint(
                "AMD's tool misnumbers units that were built for different targets; pack the original with kpack",
            );
        }
    }
}
