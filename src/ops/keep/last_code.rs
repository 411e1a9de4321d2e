//! Finds the binaries that would be left with no device code, wherever that code lies.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::decision::{Decision, Fate, Keep};
use super::verdict::Verdict;
use crate::formats::kpack::marker;
use crate::ops::scan::Scanned;
use crate::runtime::loader::ArchiveFile;

pub struct Emptied<'a> {
    /// The binary, or one of its archives if the binary itself is not in the input.
    pub file: &'a Scanned<'a>,
    pub code: CodePlace<'a>,
}

pub enum CodePlace<'a> {
    OwnFile,
    Archives,
    /// The input has only archives of the binary with this kernel name.
    ArchivesOf(&'a str),
}

/// One binary's share of one archive.
type Share<'a> = (*const ArchiveFile, &'a str);

impl Decision<'_> {
    /// Whether the file stays, but its own bundles lose all their code, and would without profiles too.
    pub fn loses_all_code(&self) -> bool {
        matches!(self.fate, Fate::ToPlan | Fate::Rewritten(_))
            && self.bundles().any(|bundle| bundle.drops_any())
            && self.bundles().all(|bundle| {
                let could_run = |verdict: Verdict| verdict.is_for_chosen_gpus() || verdict == Verdict::Unused;
                bundle.kept_code().next().is_none() && bundle.bytes_with(could_run) == 0
            })
    }
}

impl<'a> Keep<'a> {
    pub fn emptied(&self) -> Vec<Emptied<'a>> {
        let keeps_some = self.shares_of_archives();
        let mut reached = HashSet::new();
        let mut emptied = Vec::new();
        for decision in &self.files {
            let file = decision.file;
            if decision.loses_all_code() {
                emptied.push(Emptied { file, code: CodePlace::OwnFile });
            }
            let shares = shares_of_packed_binary(file);
            // An archive outside the input keeps all that it has.
            if !shares.is_empty() && shares.iter().all(|share| keeps_some.get(share) == Some(&false)) {
                emptied.push(Emptied { file, code: CodePlace::Archives });
            }
            reached.extend(shares);
        }

        // The other binaries are elsewhere, or will find their archives only once wheels or artifacts are installed.
        let mut others = BTreeMap::new();
        for decision in &self.files {
            let Some(archive) = &decision.file.archive else { continue };
            for (entry, _) in &decision.archived {
                let share = (Arc::as_ptr(&archive.file), marker::split_key(&entry.key).0);
                if !reached.contains(&share) {
                    let (_, has_code) = others.entry((&archive.file.group, share.1)).or_insert((decision.file, false));
                    *has_code |= keeps_some[&share];
                }
            }
        }
        for ((_, name), (file, has_code)) in others {
            if !has_code {
                emptied.push(Emptied { file, code: CodePlace::ArchivesOf(name) });
            }
        }
        emptied.retain(|emptied| !emptied.file.is_hidden);
        emptied
    }

    /// For each share of the input's archives, whether some of it stays, or would without profiles.
    fn shares_of_archives(&self) -> HashMap<Share<'a>, bool> {
        let mut keeps_some = HashMap::new();
        for decision in &self.files {
            let Some(archive) = &decision.file.archive else { continue };
            for (entry, verdict) in &decision.archived {
                let share = (Arc::as_ptr(&archive.file), marker::split_key(&entry.key).0);
                *keeps_some.entry(share).or_default() |= *verdict != Verdict::Unneeded
                    || !(decision.is_changed() || matches!(decision.fate, Fate::ToLink | Fate::Linked(_)));
            }
        }
        keeps_some
    }
}

/// The shares that the binary's marker leads to. A binary that is not packed has none.
fn shares_of_packed_binary<'a>(file: &'a Scanned<'_>) -> Vec<Share<'a>> {
    let Some(packed) = file.content.packed() else { return Vec::new() };
    let name = packed.marker.kernel_name.as_str();
    let prefix = format!("{name}#");
    let archives = file.marker_archives.iter().filter_map(|(_, archive)| archive.as_ref().ok());
    let with_code = archives.filter(|archive| archive.entries_from(&prefix).next().is_some());
    with_code.map(|archive| (Arc::as_ptr(archive), name)).collect()
}
