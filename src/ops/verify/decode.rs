//! Decodes every archived code object, and checks that each key's objects are one unit built for several GPUs.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::finding::{Finding, Findings, shown};
use crate::base::error::{Result, ensure};
use crate::formats::amdgpu::code_object;
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::kpack::marker;
use crate::gpu::{Selection, Target};
use crate::runtime::loader::ArchiveFile;
use crate::system::files::{Spares, Tree};
use crate::system::workers::{BUDGET_PER_WORKER, Workers};

/// More damaged entries of one archive than this are counted, not listed.
const MOST_LISTED: usize = 5;

pub struct Decoded {
    pub records: u64,
    pub findings: Vec<Finding>,
}

pub fn all(
    tree: &Tree,
    archives: &[Arc<ArchiveFile>],
    are_merged: bool,
    selection: &Selection,
    workers: &Workers<'_>,
) -> Result<Decoded> {
    let mut archives: Vec<_> = archives.iter().collect();
    archives.sort_by_key(|archive| &archive.path);
    let is_wanted = |entry: &&IndexEntry| Target::parse(&entry.arch).is_none_or(|target| selection.keeps(&target));
    let entries = || {
        archives
            .iter()
            .enumerate()
            .flat_map(|(at, archive)| archive.entries().iter().filter(is_wanted).map(move |entry| (at, entry)))
    };
    // Entries that share a record and agree on its size need it decoded once.
    let record_of = |(archive, entry): (usize, &IndexEntry)| (archive, entry.ordinal, entry.size);
    let records: Vec<_> =
        entries().map(|item| (record_of(item), item)).collect::<BTreeMap<_, _>>().into_values().collect();
    workers.expect(records.iter().fold(0, |sum, (_, entry)| entry.size.unwrap_or(0).saturating_add(sum)));

    let hasher = RandomState::new();
    let size = |&(archive, entry): &(usize, &IndexEntry)| archives[archive].size_of(entry);
    let spares =
        Spares::new(records.iter().filter_map(|(_, entry)| entry.size).max().unwrap_or(0).min(BUDGET_PER_WORKER));
    let kernels = workers.map_largest_first(
        &records,
        |(_, entry)| entry.size.unwrap_or(0),
        |record @ &(archive, entry)| {
            let kernels = size(record).and_then(|size| {
                let mut memory = spares.take(size)?;
                let code = &mut memory[..size as usize];
                archives[archive].fetch_to(entry, code)?;
                let is_ours = archives[archive].facts(marker::split_key(&entry.key).0).is_some();
                let key = &entry.key;
                let arch = &entry.arch;
                ensure!(
                    is_ours || !code_object::is_cut_short(code),
                    Damaged,
                    "entry {key} for {arch} was truncated before it was archived"
                );
                let mut names: Vec<_> =
                    code_object::kernel_names(code).into_iter().map(|name| hasher.hash_one(name)).collect();
                names.sort_unstable();
                spares.give_back(memory, size);
                Ok(names)
            });
            workers.step(entry.size.unwrap_or(0)).map(|()| kernels)
        },
    )?;

    let mut findings: Vec<_> = archives.iter().map(|archive| Findings::about(shown(tree, &archive.path))).collect();
    let mut names = HashMap::new();
    let mut damaged = vec![0; archives.len()];
    for (&item, kernels) in records.iter().zip(&kernels) {
        match kernels {
            Ok(kernels) => _ = names.insert(record_of(item), &kernels[..]),
            Err(error) => {
                damaged[item.0] += 1;
                if damaged[item.0] <= MOST_LISTED {
                    findings[item.0].damage(error);
                }
            }
        }
    }
    for (findings, count) in findings.iter_mut().zip(damaged).filter(|(_, count)| *count > MOST_LISTED) {
        findings.fault("damaged", format!("{} more of its entries are damaged", count - MOST_LISTED));
    }

    // Two groups in one directory, or one group in two directories, may use a key for different things.
    let mut first_of_key = HashMap::new();
    let mut reported = std::collections::HashSet::new();
    for (at, entry) in entries() {
        let Some(kernels) = names.get(&record_of((at, entry))).filter(|kernels| !kernels.is_empty()) else { continue };
        let scope = (archives[at].path.parent().filter(|_| !are_merged), &archives[at].group);
        let (other, other_kernels) = *first_of_key.entry((scope, &entry.key)).or_insert((entry, *kernels));
        if !kernels.iter().any(|name| other_kernels.binary_search(name).is_ok())
            && reported.insert((at, marker::split_key(&entry.key).0))
        {
            let message = format!(
                "the code of {} for {} and for {} has no kernel in common, so one of them is another wrapper's",
                entry.key, other.arch, entry.arch
            );
            findings[at].fault("wrong-wrapper", message).hint(
                "AMD's tool misnumbers units that were built for different targets; pack the original with kpack",
            );
        }
    }
    Ok(Decoded {
        records: records.len() as u64,
        findings: findings.into_iter().flat_map(|findings| findings.list).collect(),
    })
}
