//! The record of slimming: a small file that says which GPUs an install was slimmed for. Later commands read it to
//! explain why code is missing. `docs/reference/formats.md` has the format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, InFile, Result};
use crate::base::host_facts::Strip;
use crate::containers::slim_record_path;
use crate::gpu::{self, Selection, Target, database};
use crate::system::files::{Entry, Tree, name_of, read_text, versioned_json};
use crate::workload::ProfileRecord;

#[derive(Clone, Serialize, Deserialize)]
pub struct SlimRecord {
    version: u64,
    /// The GPUs whose code was kept. If the list is empty, every GPU's code was kept.
    pub gpus: Vec<String>,
    /// The targets and families whose code was removed.
    pub removed: BTreeSet<String>,
    pub device_debug_stripped: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_stripped: Option<Strip>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<ProfileRecord>,
}

impl Default for SlimRecord {
    fn default() -> Self {
        Self {
            version: 1,
            gpus: Vec::new(),
            removed: BTreeSet::new(),
            device_debug_stripped: false,
            host_stripped: None,
            profile: None,
        }
    }
}

impl SlimRecord {
    pub fn is_one(entry: &Entry) -> bool {
        entry.has_content() && slim_record_path::matches(&entry.path)
    }

    pub fn read(tree: &Tree, entry: &Entry) -> Result<Self> {
        let location = tree.location_of(entry);
        let path = tree.path_of(entry);
        let text = read_text(&location).map_err(|error| error.relocated(&location, &path))?;
        versioned_json(&text, "record of slimming", 1).in_file(path)
    }

    /// Notes the GPUs that a job keeps. `present` has the targets that the job's changed files had code for.
    pub fn note_kept_gpus(&mut self, selection: &Selection, present: &BTreeSet<String>) {
        let kept_before = self.gpus.clone();
        // What an earlier run kept for another vendor's GPUs is still there.
        self.gpus.retain(|gpu| {
            Target::parse(gpu)
                .is_some_and(|gpu| !selection.names_vendor(gpu.vendor()) && !selection.drops(gpu.vendor()))
        });
        // Code that an earlier run removed is back if the files were installed again. Otherwise its GPU is not kept now.
        self.removed.retain(|code| !present.contains(code));
        for gpu in selection.gpus() {
            let serves = |code: &String| database::is_needed_by(code, gpu);
            if kept_before.contains(&gpu.to_string()) || present.iter().any(serves) || !self.removed.iter().any(serves)
            {
                self.gpus.push(gpu.to_string());
            }
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = serde_json::to_vec(self).expect("strings always encode");
        text.push(b'\n');
        text
    }
}

/// What all records that name the same GPUs say together.
#[derive(Default, Serialize)]
pub struct Slimming {
    pub gpus: Vec<String>,
    pub removed: BTreeSet<String>,
    /// The Python packages, as `name==version`. If the list is empty, the tree as a whole was slimmed.
    pub packages: Vec<String>,
    /// The names of the profiles, if only the code that those used was kept.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub profiles: BTreeSet<String>,
}

impl Slimming {
    /// Reads the records of these trees. The second list has an error for each record that cannot be read.
    pub fn all_of<'a>(trees: impl IntoIterator<Item = &'a Tree>) -> (Vec<Self>, Vec<Error>) {
        let mut all = BTreeMap::<_, Self>::new();
        let mut errors = Vec::new();
        for tree in trees {
            for entry in tree.entries.iter().filter(|entry| SlimRecord::is_one(entry)) {
                let record = match SlimRecord::read(tree, entry) {
                    Ok(record) if record.removed.is_empty() && record.profile.is_none() => continue,
                    Ok(record) => record,
                    Err(error) => {
                        errors.push(error);
                        continue;
                    }
                };
                let directory = name_of(entry.path.parent().unwrap_or(&entry.path));
                let package = directory.strip_suffix(".dist-info").map(|stem| stem.replacen('-', "==", 1));
                let slimming = all.entry((record.gpus.clone(), package.is_some())).or_default();
                slimming.gpus = record.gpus;
                slimming.removed.extend(record.removed);
                slimming.packages.extend(package);
                slimming
                    .profiles
                    .extend(record.profile.into_iter().flat_map(|used| used.names).map(|named| named.name));
            }
        }
        (all.into_values().collect(), errors)
    }

    /// Whether one of these GPUs was not kept, and has lost code that it could use.
    pub fn has_cost(&self, selection: &Selection) -> bool {
        let mut others = selection.gpus().iter().filter(|gpu| !self.gpus.contains(&gpu.to_string()));
        others.any(|gpu| self.removed.iter().any(|code| database::is_needed_by(code, gpu)))
    }

    pub fn what_happened(&self) -> String {
        let subject = match &self.packages[..] {
            [] => "this tree was".to_owned(),
            [package] => format!("{package} was"),
            packages => format!("{} Python packages were", packages.len()),
        };
        let mut losses = Vec::new();
        if !self.removed.is_empty() {
            losses.push(format!("the code for {}", gpu::list(&self.removed)));
        }
        if !self.profiles.is_empty() {
            losses.push(format!("all code that {} did not use", gpu::list(&self.profiles)));
        }
        let gpus = if self.gpus.is_empty() { String::new() } else { format!(" for {}", gpu::list(&self.gpus)) };
        format!("{subject} slimmed{gpus}, which removed {}", losses.join(", and "))
    }

    pub fn how_to_undo(&self) -> String {
        if self.packages.is_empty() {
            "to get that code back, install or copy the original again".to_owned()
        } else {
            format!(
                "to get that code back, run `pip install --force-reinstall --no-deps {}`, with the index that you first used",
                Vec::from_iter(self.packages.iter().map(|package| self.without_gpu_label(package))).join(" ")
            )
        }
    }

    /// `--per-gpu local-version` has added the GPU to the version, and only the original version has all the code.
    fn without_gpu_label<'a>(&self, package: &'a str) -> &'a str {
        let split = package.rsplit_once(['+', '.']);
        let labelled = split.filter(|(_, label)| self.gpus.iter().any(|gpu| gpu.replace('_', "") == *label));
        labelled.map_or(package, |(original, _)| original)
    }

    /// Adds a hint to an error about missing code, if the records show that an earlier run removed that code.
    pub fn explain(all: &[Self], selection: &Selection, error: Error) -> Error {
        match all.iter().find(|slimming| slimming.has_cost(selection)) {
            Some(slimming) => error.with_hint(format!("{}; {}", slimming.what_happened(), slimming.how_to_undo())),
            None => error,
        }
    }
}
