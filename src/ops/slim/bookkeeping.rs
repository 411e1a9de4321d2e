//! Keeps a tree's manifests true, and leaves the records that say that it was slimmed.
//!
//! In place, all of these are published before the files, so that a second run after a crash arrives at both.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::tree_job::TreeJob;
use crate::base::digest::Wanted;
use crate::base::error::{InFile, Result};
use crate::containers::{Change, Changes, Fingerprint, ManifestKind, Role, thin, variant};
use crate::formats::content::ContentKind;
use crate::gpu::{Target, database};
use crate::job::{Options, SlimRecord};
use crate::ops::keep::{FileAction, FileDecision, WhyKept, targets_of_changed};
use crate::ops::summary::Summary;
use crate::system::files::{Entry, Phase, read_text, slashed};
use crate::system::workers::Workers;
use crate::workload::ProfileRecord;

/// Whether the file is a manifest or a record that stays, and so is written here.
pub fn concerns(decision: &FileDecision<'_>) -> bool {
    let entry = decision.file.entry;
    let is_variant = || entry.has_content() && variant::may_be_at(&entry.path);
    matches!(decision.fate, FileAction::Stays(_))
        && (decision.file.lists_files() || SlimRecord::is_one(entry) || is_variant())
}

fn depth_of(entry: &Entry) -> usize {
    entry.path.components().count()
}

pub struct Bookkeeper<'a, 'd> {
    job: &'a TreeJob<'a>,
    options: &'a Options,
    /// One for each entry of the tree. All but those that are written here are settled.
    decisions: &'a mut [FileDecision<'d>],
    summary: &'a mut Summary,
    changes: Changes,
}

impl<'a, 'd> Bookkeeper<'a, 'd> {
    /// `changes` are those to the containers in the tree.
    pub fn new(
        job: &'a TreeJob<'a>,
        options: &'a Options,
        decisions: &'a mut [FileDecision<'d>],
        mut changes: Changes,
        summary: &'a mut Summary,
    ) -> Self {
        for decision in decisions.iter() {
            let change = match &decision.fate {
                FileAction::Removed => Change::Removed,
                FileAction::Rewritten(new) | FileAction::Linked(new) => {
                    Change::Rewritten(Fingerprint { size: new.size, digests: new.digests })
                }
                _ => continue,
            };
            changes.insert(decision.file.entry.name(), change);
        }
        Self { job, options, decisions, summary, changes }
    }

    /// Returns the size of the files that the tree did not have before.
    pub fn write(&mut self, workers: &Workers<'_>) -> Result<u64> {
        let mut own: Vec<_> =
            (0..self.decisions.len()).filter(|&position| concerns(&self.decisions[position])).collect();
        // A package's RECORD lists those of the packages that it vendors, which lie deeper.
        own.sort_by_key(|&position| {
            let entry = self.decisions[position].file.entry;
            (ManifestKind::of(entry), Reverse(depth_of(entry)))
        });
        let role = self.job.part.role;
        // pip would leave an unlisted record behind, and with it a directory that Python still imports.
        let is_part_of_package = role == Role::Loose
            && self.options.is_in_place()
            && !self.changes.is_empty()
            && self.lies_in_site_packages();
        if is_part_of_package {
            let message = "its package's RECORD is outside the input, and is not updated; name the whole environment to keep that true";
            self.summary.warn(self.job.part.tree.path.display().to_string(), message);
        }
        let has_no_record = self.options.is_step || is_part_of_package || role == Role::Hidden;
        let added_bytes = if has_no_record { 0 } else { self.write_records(&own)? };
        for &position in &own {
            self.write_manifest(position)?;
        }
        for decision in own.iter().map(|&position| &self.decisions[position]) {
            if !matches!(decision.fate, FileAction::Updated(_)) {
                self.job.output.keep(decision.file.entry, workers)?;
            }
        }
        Ok(added_bytes)
    }

    fn lies_in_site_packages(&self) -> bool {
        let is_site = |directory: &Path| directory.ends_with("site-packages") || directory.ends_with("dist-packages");
        self.job.part.tree.path.canonicalize().is_ok_and(|path| path.ancestors().skip(1).any(is_site))
    }

    fn write_manifest(&mut self, position: usize) -> Result<()> {
        let file = self.decisions[position].file;
        let found = self.job.manifests.at(file.entry);
        let is_excluded = matches!(self.decisions[position].fate, FileAction::Stays(WhyKept::Excluded));
        if let Some(found) = found.filter(|_| !is_excluded) {
            found.manifest.check(&self.changes).in_file(file.path())?;
        }
        if let Some(complaint) = found.and_then(|found| found.manifest.complaint()) {
            self.summary.warn(file.name(), complaint);
        }
        let text = match file.content.kind {
            ContentKind::ThinLibrary => thin::updated(file.tree, file.entry, &self.changes).in_file(file.path())?,
            _ => found.and_then(|found| found.updated(&self.changes)),
        };
        let Some(text) = text else { return Ok(()) };
        if is_excluded {
            self.summary.warn(file.name(), "it is excluded, so it still lists the changed files as they were");
            return Ok(());
        }
        let phase = if ManifestKind::is_python_record(file.entry) { Phase::PackageLists } else { Phase::Dependencies };
        self.replace(position, phase, &text)?;
        self.summary.cache_commands.extend(found.and_then(|found| found.manifest.cache_command()));
        Ok(())
    }

    /// Each changed Python package gets a record, and the root gets one for all other changes.
    fn write_records(&mut self, own: &[usize]) -> Result<u64> {
        let changed = self.decisions.iter().filter(|decision| self.changes.contains_key(&decision.file.entry.name()));
        let losses: HashMap<_, _> =
            changed.map(|decision| (decision.file.entry.name(), decision.lost_targets())).collect();
        let present = targets_of_changed(self.decisions.iter());
        let mut unlisted = losses.clone();
        // The files that profiles speak of, until a package's record has taken them.
        let judged = (0..self.decisions.len()).filter(|&position| self.decisions[position].usage.is_some());
        let mut judged: HashMap<_, _> = judged.map(|at| (self.decisions[at].file.entry.name(), at)).collect();
        let mut added_bytes = 0;
        // For each changed file, the depth of the outermost RECORD that lists it. A vendored package gets no record.
        let mut outermost = HashMap::new();
        for &position in own.iter().rev() {
            let FileDecision { file, fate, .. } = &self.decisions[position];
            let entry = file.entry;
            let Some(manifest) = self.job.manifests.at(entry) else { continue };
            if !ManifestKind::is_python_record(entry) || matches!(fate, FileAction::Stays(WhyKept::Excluded)) {
                continue;
            }
            let record = entry.path.with_file_name(crate::containers::slim_record_path::IN_PACKAGE);
            let listed = manifest.files();
            let mut names: Vec<_> = listed.iter().filter(|name| losses.contains_key(*name)).collect();
            names.retain(|name| *outermost.entry(name.to_string()).or_insert(depth_of(entry)) == depth_of(entry));
            let judged_here = listed.iter().filter_map(|name| judged.remove(name)).collect();
            if !names.is_empty() {
                let removed = names.iter().flat_map(|name| &losses[*name]).cloned().collect();
                self.write_variant(&entry.path.with_file_name(variant::NAME), &removed)?;
                added_bytes += self.write_record(&record, removed, judged_here, &present, Some(entry))?;
            }
            for name in names {
                unlisted.remove(name);
            }
            // A run that was killed may have taken files off the list, and not yet removed them.
            if self.position_of(&record).is_some() {
                let base = entry.path.ancestors().nth(2).unwrap_or(Path::new(""));
                let top = |name: &str| Path::new(name).strip_prefix(base).ok()?.iter().next().map(ToOwned::to_owned);
                let tops: HashSet<_> = listed.iter().filter_map(|name| top(name)).collect();
                unlisted.retain(|name, _| !top(name).is_some_and(|top| tops.contains(&top)));
            }
        }
        // A file that was named on its own has no root, and a package's root is not its own once it is installed.
        if !unlisted.is_empty() && self.job.part.tree.is_directory() && self.job.part.role != Role::Package {
            let removed = unlisted.into_values().flatten().collect();
            let judged = judged.into_values().collect();
            added_bytes += self.write_record(
                Path::new(crate::containers::slim_record_path::AT_ROOT),
                removed,
                judged,
                &present,
                None,
            )?;
        }
        Ok(added_bytes)
    }

    /// Installers pick a variant wheel by the GPUs that its `variant.json` lists, so those that lose their code leave it.
    fn write_variant(&mut self, path: &Path, removed: &BTreeSet<String>) -> Result<()> {
        let Some(position) = self.position_of(path) else { return Ok(()) };
        let decision = &self.decisions[position];
        let file = decision.file;
        if !concerns(decision) || matches!(decision.fate, FileAction::Stays(WhyKept::Excluded)) {
            return Ok(());
        }
        let old = read_text(&file.tree.location_of(file.entry));
        let new = old.and_then(|old| variant::without_lost_gpus(&old, removed, &self.options.selection));
        match new {
            Ok(Some(text)) => {
                self.replace(position, Phase::Dependencies, &text)?;
                let note = "now lists only the GPUs that still have code; an index's variants.json must say the same";
                self.summary.notes.push(format!("{} {note}", file.name()));
            }
            Ok(None) => {}
            Err(error) => self.summary.warn(file.name(), format!("left as it is: {}", error.cause())),
        }
        Ok(())
    }

    /// Gives the file at this position a new text.
    fn replace(&mut self, position: usize, phase: Phase, text: &[u8]) -> Result<()> {
        let entry = self.decisions[position].file.entry;
        let fingerprint = self.write_file(&entry.path, phase, text, Some(entry))?;
        self.decisions[position].fate = FileAction::Updated(fingerprint.size);
        self.changes.insert(entry.name(), Change::Rewritten(fingerprint));
        Ok(())
    }

    fn position_of(&self, path: &Path) -> Option<usize> {
        self.decisions.binary_search_by(|decision| decision.file.entry.path.as_path().cmp(path)).ok()
    }

    /// `judged` are the positions of the files whose use it notes, and `present` is what the changed files had code for.
    /// Returns the record's size if it is a new file.
    fn write_record(
        &mut self,
        path: &Path,
        removed: BTreeSet<String>,
        judged: Vec<usize>,
        present: &BTreeSet<String>,
        like: Option<&Entry>,
    ) -> Result<u64> {
        let position = self.position_of(path);
        let mut record = SlimRecord::default();
        if let Some(earlier) = position.map(|position| &self.decisions[position]) {
            if !concerns(earlier) || matches!(earlier.fate, FileAction::Stays(WhyKept::Excluded)) {
                return Ok(0);
            }
            let hint = "remove that file, and run the command again";
            record = SlimRecord::read(earlier.file.tree, earlier.file.entry).map_err(|error| error.with_hint(hint))?;
        }
        let selection = &self.options.selection;
        record.note_kept_gpus(selection, present);
        let profiles = &self.options.profiles;
        let is_for_recorded_gpu = |code: &String| {
            let mut gpus = record.profile.iter().flat_map(|used| &used.gpus);
            gpus.any(|gpu| !selection.keeps(&Target::bare(gpu)) && database::is_needed_by(code, &Target::bare(gpu)))
        };
        // Once the user drops a recorded GPU, its used code need no longer be there.
        if !profiles.is_empty() || removed.iter().any(is_for_recorded_gpu) {
            let used = record.profile.insert(ProfileRecord::new(&profiles, record.profile.clone()));
            judged.into_iter().for_each(|position| self.decisions[position].add_usage_to(used));
        }
        record.removed.extend(removed);
        record.device_debug_stripped |= self.options.strips_debug();

        let fingerprint = self.write_file(path, Phase::Dependencies, &record.to_bytes(), like)?;
        self.changes.insert(slashed(path), Change::Added(fingerprint));
        let Some(position) = position else { return Ok(fingerprint.size) };
        self.decisions[position].fate = FileAction::Updated(fingerprint.size);
        Ok(0)
    }

    /// The file gets the mode and the time of `like`.
    fn write_file(&self, path: &Path, phase: Phase, text: &[u8], like: Option<&Entry>) -> Result<Fingerprint> {
        let mut file = self.job.output.create(path, phase)?;
        file.write_bytes(text)?;
        match like {
            Some(entry) => file.finish_like(&self.job.part.tree.open(entry)?, &entry.metadata)?,
            None => file.finish_with_mode(0o644)?,
        }
        Ok(Fingerprint { size: text.len() as u64, digests: Wanted::ALL.digests_of(|output| output.write_all(text))? })
    }
}
