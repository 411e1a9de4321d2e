//! Updates the files of a tree that list other files, such as `RECORD` and `md5sums`, and writes its records of slimming.
//!
//! In place, all of these are published before the files, so that after a crash a second run completes both.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::outcome::{FileOutcome, FileResult, Outcomes};
use super::slim_record::{self, RecordContent};
use super::tree_job::TreeJob;
use crate::base::digest::Wanted;
use crate::base::error::{InFile, Result};
use crate::containers::{Change, Changes, Fingerprint, ManifestKind, Role, slim_record_path, thin, variant};
use crate::decide::{FileAction, FileDecision, WhyKept};
use crate::formats::content::ContentKind;
use crate::job::{Options, Remarks, SlimRecord};
use crate::system::files::{Entry, Phase, read_text, slashed};
use crate::system::workers::Workers;

/// Whether a file lists other files or GPUs, and so is staged here and not with the other files.
pub fn is_list(decision: &FileDecision<'_>) -> bool {
    let entry = decision.file.entry;
    let is_variant = || entry.has_content() && variant::may_be_at(&entry.path);
    matches!(decision.action, FileAction::Keep(_))
        && (decision.file.lists_files() || SlimRecord::is_one(entry) || is_variant())
}

fn may_update(decision: &FileDecision<'_>) -> bool {
    is_list(decision) && !decision.is_kept_because(WhyKept::Excluded)
}

fn depth_of(entry: &Entry) -> usize {
    entry.path.components().count()
}

/// What updating the lists has done.
#[derive(Default)]
pub struct ListUpdates {
    /// The new size of each updated file, by its position among the job's files.
    new_sizes: HashMap<usize, u64>,
    /// The size of the records that the input did not have.
    added_bytes: u64,
    pub cache_commands: BTreeSet<&'static str>,
}

impl ListUpdates {
    /// Gives the outcomes of the whole job, from those of the files that were staged before the lists.
    pub fn added_to<'a>(&self, files: Outcomes<'a>) -> Outcomes<'a> {
        let result_of = |result: FileResult<'a>| match self.new_sizes.get(&result.decision.position) {
            Some(&size) => FileResult { outcome: FileOutcome::Updated(size), ..result },
            None => result,
        };
        Outcomes {
            decisions: files.decisions,
            files: files.files.into_iter().map(result_of).collect(),
            added_bytes: self.added_bytes,
        }
    }
}

/// Stages the lists of one tree.
pub struct ListWriter<'a> {
    job: &'a TreeJob<'a>,
    options: &'a Options,
    /// One result for each entry of the tree.
    results: &'a [FileResult<'a>],
    /// What has changed in the tree so far, by path.
    changes: Changes,
    updates: &'a mut ListUpdates,
    remarks: &'a mut Remarks,
}

impl<'a> ListWriter<'a> {
    /// `changes` has the changes to the packages and images that lie in the tree.
    pub fn new(
        job: &'a TreeJob<'a>,
        options: &'a Options,
        results: &'a [FileResult<'a>],
        mut changes: Changes,
        updates: &'a mut ListUpdates,
        remarks: &'a mut Remarks,
    ) -> Self {
        for result in results {
            let change = match &result.outcome {
                FileOutcome::Removed => Change::Removed,
                FileOutcome::Rewritten(new) => Change::Rewritten(Fingerprint { size: new.size, digests: new.digests }),
                _ => continue,
            };
            changes.insert(result.file.entry.name(), change);
        }
        Self { job, options, results, changes, updates, remarks }
    }

    pub fn write(mut self, workers: &Workers<'_>) -> Result<()> {
        let mut lists: Vec<_> =
            self.results.iter().map(|result| result.decision).filter(|decision| is_list(decision)).collect();
        // A package's RECORD lists the RECORDs of the packages that it vendors, which lie deeper.
        lists.sort_by_key(|list| (ManifestKind::of(list.file.entry), Reverse(depth_of(list.file.entry))));
        let role = self.job.part.role;
        // pip would leave an unlisted record behind, and with it a directory that Python still imports.
        let is_part_of_package = role == Role::Loose
            && self.options.is_in_place()
            && !self.changes.is_empty()
            && self.lies_in_site_packages();
        if is_part_of_package {
            let message = "its package's RECORD is outside the input, and is not updated; slim the whole environment to keep RECORD correct";
            self.remarks.warn(self.job.part.tree.path.display().to_string(), message);
        }
        let has_no_record = self.options.is_step || is_part_of_package || role == Role::Hidden;
        if !has_no_record {
            self.write_records(&lists)?;
        }
        for list in &lists {
            self.write_manifest(list)?;
        }
        for list in lists.iter().filter(|list| !self.updates.new_sizes.contains_key(&list.position)) {
            self.job.output.keep(list.file.entry, workers)?;
        }
        Ok(())
    }

    fn lies_in_site_packages(&self) -> bool {
        let is_site = |directory: &Path| directory.ends_with("site-packages") || directory.ends_with("dist-packages");
        self.job.part.tree.path.canonicalize().is_ok_and(|path| path.ancestors().skip(1).any(is_site))
    }

    fn write_manifest(&mut self, list: &FileDecision<'_>) -> Result<()> {
        let file = list.file;
        let found = self.job.manifests.at(file.entry);
        let is_excluded = list.is_kept_because(WhyKept::Excluded);
        if let Some(found) = found.filter(|_| !is_excluded) {
            found.manifest.check(&self.changes).in_file(file.path())?;
        }
        if let Some(complaint) = found.and_then(|found| found.manifest.complaint()) {
            self.remarks.warn(file.name(), complaint);
        }
        let text = match file.content.kind {
            ContentKind::ThinLibrary => thin::updated(file.tree, file.entry, &self.changes).in_file(file.path())?,
            _ => found.and_then(|found| found.updated(&self.changes)),
        };
        let Some(text) = text else { return Ok(()) };
        if is_excluded {
            self.remarks.warn(file.name(), "it is excluded, so it still lists the changed files as they were");
            return Ok(());
        }
        let phase = if ManifestKind::is_python_record(file.entry) { Phase::PackageLists } else { Phase::Dependencies };
        self.replace(list, phase, &text)?;
        self.updates.cache_commands.extend(found.and_then(|found| found.manifest.cache_command()));
        Ok(())
    }

    /// Writes the records of slimming. Each changed Python package gets one, and the root gets one for all other changes.
    fn write_records(&mut self, lists: &[&FileDecision<'_>]) -> Result<()> {
        let name_of = |result: &FileResult<'_>| result.file.entry.name();
        let changed = self.results.iter().filter(|result| self.changes.contains_key(&name_of(result)));
        let losses: HashMap<_, _> = changed.map(|result| (name_of(result), result.lost_targets())).collect();
        let present = &slim_record::targets_of_changed(self.results);
        // These two shrink as the packages' records take their files. The root's record gets what is left.
        let mut unlisted = losses.clone();
        let profiled =
            self.results.iter().filter(|result| result.decision.code.usage.is_some() || result.is_unused_binary());
        let mut profiled: HashMap<_, _> = profiled.map(|result| (name_of(result), result)).collect();
        // For each changed file, the depth of the outermost RECORD that lists it. A vendored package gets no record.
        let mut outermost = HashMap::new();
        for list in lists.iter().rev() {
            let entry = list.file.entry;
            let Some(manifest) = self.job.manifests.at(entry) else { continue };
            if !ManifestKind::is_python_record(entry) || list.is_kept_because(WhyKept::Excluded) {
                continue;
            }
            let record = entry.path.with_file_name(slim_record_path::IN_PACKAGE);
            let listed = manifest.files();
            let mut names: Vec<_> = listed.iter().filter(|name| losses.contains_key(*name)).collect();
            names.retain(|name| *outermost.entry(name.to_string()).or_insert(depth_of(entry)) == depth_of(entry));
            let files = listed.iter().filter_map(|name| profiled.remove(name)).collect();
            if !names.is_empty() {
                let removed = names.iter().flat_map(|name| &losses[*name]).cloned().collect();
                self.write_variant(&entry.path.with_file_name(variant::NAME), &removed)?;
                self.write_record(&record, RecordContent { removed, present, files }, Some(entry))?;
            }
            for name in names {
                unlisted.remove(name);
            }
            // A run that was killed may have taken files off the list, and not yet removed them.
            if self.decision_at(&record).is_some() {
                let base = entry.path.ancestors().nth(2).unwrap_or(Path::new(""));
                let top = |name: &str| Path::new(name).strip_prefix(base).ok()?.iter().next().map(ToOwned::to_owned);
                let tops: HashSet<_> = listed.iter().filter_map(|name| top(name)).collect();
                unlisted.retain(|name, _| !top(name).is_some_and(|top| tops.contains(&top)));
            }
        }
        // A file that was named on its own has no root, and a package's root is not its own once it is installed.
        if !unlisted.is_empty() && self.job.part.tree.is_directory() && self.job.part.role != Role::Package {
            let removed = unlisted.into_values().flatten().collect();
            let content = RecordContent { removed, present, files: profiled.into_values().collect() };
            self.write_record(Path::new(slim_record_path::AT_ROOT), content, None)?;
        }
        Ok(())
    }

    /// Installers pick a variant wheel by the GPUs that its `variant.json` lists, so a GPU that loses its code is taken out.
    fn write_variant(&mut self, path: &Path, removed: &BTreeSet<String>) -> Result<()> {
        let Some(list) = self.decision_at(path).filter(|list| may_update(list)) else { return Ok(()) };
        let file = list.file;
        let old = read_text(&file.tree.location_of(file.entry));
        let new = old.and_then(|old| variant::without_lost_gpus(&old, removed, &self.options.selection));
        match new {
            Ok(Some(text)) => {
                self.replace(list, Phase::Dependencies, &text)?;
                let note = "now lists only the GPUs that still have code; an index's variants.json must say the same";
                self.remarks.notes.push(format!("{} {note}", file.name()));
            }
            Ok(None) => {}
            Err(error) => self.remarks.warn(file.name(), format!("left as it is: {}", error.cause())),
        }
        Ok(())
    }

    /// Gives a list a new text.
    fn replace(&mut self, list: &FileDecision<'_>, phase: Phase, text: &[u8]) -> Result<()> {
        let entry = list.file.entry;
        let fingerprint = self.write_file(&entry.path, phase, text, Some(entry))?;
        self.updates.new_sizes.insert(list.position, fingerprint.size);
        self.changes.insert(entry.name(), Change::Rewritten(fingerprint));
        Ok(())
    }

    fn decision_at(&self, path: &Path) -> Option<&'a FileDecision<'a>> {
        let position = self.results.binary_search_by(|result| result.file.entry.path.as_path().cmp(path)).ok()?;
        Some(self.results[position].decision)
    }

    fn write_record(&mut self, path: &Path, content: RecordContent<'_>, like: Option<&Entry>) -> Result<()> {
        let earlier = self.decision_at(path);
        if earlier.is_some_and(|earlier| !may_update(earlier)) {
            return Ok(());
        }
        let text = slim_record::text_for(&self.job.part.tree, path, content, self.options)?;
        let fingerprint = self.write_file(path, Phase::Dependencies, &text, like)?;
        self.changes.insert(slashed(path), Change::Added(fingerprint));
        match earlier {
            Some(earlier) => _ = self.updates.new_sizes.insert(earlier.position, fingerprint.size),
            None => self.updates.added_bytes += fingerprint.size,
        }
        Ok(())
    }

    /// Stages a file with this text. It gets the mode and the time of `like`.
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
