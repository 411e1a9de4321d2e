//! The small file that says that an install was slimmed. `docs/formats.md` has the format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::ledgers::record::is_in_dist_info;
use super::profile::{CodeByFile, NamedProfile, ProfileName};
use crate::base::error::{Error, InFile, Result};
use crate::gpu::{self, Selection, Target, database};
use crate::system::files::{Entry, Tree, name_of, read_text, versioned_json};

/// The record's name in a `.dist-info`.
pub const IN_PACKAGE: &str = "kpack-slim.json";
/// The record's name at the root of a tree.
pub const AT_ROOT: &str = ".kpack-slim.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct SlimRecord {
    version: u64,
    /// The GPUs whose code was kept. With none, all were.
    pub gpus: Vec<String>,
    /// The targets and families whose code was removed.
    pub removed: BTreeSet<String>,
    pub device_debug_stripped: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<ProfileRecord>,
}

/// What `--profile` has done to the files that a record speaks for. It is all that `verify` needs of the profiles.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProfileRecord {
    pub names: BTreeSet<ProfileName>,
    /// The processors that the profiles were recorded on.
    pub gpus: BTreeSet<String>,
    /// The binaries that have lost unused code.
    pub thinned: BTreeSet<String>,
    /// The used code and the opened files, which must be there.
    pub code: CodeByFile,
    pub files: BTreeSet<String>,
}

impl ProfileRecord {
    /// What an `earlier` run has removed is still gone, but what it kept need not stay.
    pub fn new<'a>(profiles: impl Iterator<Item = &'a NamedProfile>, earlier: Option<Self>) -> Self {
        let mut record = Self { code: CodeByFile::new(), files: BTreeSet::new(), ..earlier.unwrap_or_default() };
        for profile in profiles {
            record.names.insert(profile.name.clone());
            record.gpus.extend(profile.gpus.iter().map(|gpu| gpu.processor.clone()));
        }
        record
    }
}

impl Default for SlimRecord {
    fn default() -> Self {
        Self { version: 1, gpus: Vec::new(), removed: BTreeSet::new(), device_debug_stripped: false, profile: None }
    }
}

impl SlimRecord {
    pub fn is_one(entry: &Entry) -> bool {
        entry.has_content() && Self::may_be_at(&entry.path)
    }

    pub fn may_be_at(path: &Path) -> bool {
        path.ends_with(AT_ROOT) || (path.ends_with(IN_PACKAGE) && is_in_dist_info(path))
    }

    pub fn read(tree: &Tree, entry: &Entry) -> Result<Self> {
        let location = tree.location_of(entry);
        let path = tree.path_of(entry);
        let text = read_text(&location).map_err(|error| error.relocated(&location, &path))?;
        versioned_json(&text, "record of slimming", 1).in_file(path)
    }

    /// Notes the GPUs that a job keeps. `present` is what the files that it changes had code for.
    pub fn note_kept_gpus(&mut self, selection: &Selection, present: &BTreeSet<String>) {
        let kept_before = self.gpus.clone();
        // What an earlier run kept for another vendor's GPUs is still there.
        self.gpus.retain(|gpu| Target::parse(gpu).is_some_and(|gpu| !selection.names_vendor(gpu.vendor())));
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

/// What the records of a tree say about one choice of GPUs.
#[derive(Default, Serialize)]
pub struct Slimming {
    pub gpus: Vec<String>,
    pub removed: BTreeSet<String>,
    /// The Python packages, as `name==version`. With none, the tree itself was slimmed.
    pub packages: Vec<String>,
    /// The profiles whose code alone was kept.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub profiles: BTreeSet<String>,
}

impl Slimming {
    /// Also gives why some records cannot be read.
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
        format!("{subject} slimmed for {}, which removed {}", gpu::list(&self.gpus), losses.join(", and "))
    }

    pub fn how_to_undo(&self) -> String {
        if self.packages.is_empty() {
            "to get that code back, install or copy the original again".to_owned()
        } else {
            format!(
                "to get that code back, run `pip install --force-reinstall --no-deps {}`, with the index that you first used",
                self.packages.join(" ")
            )
        }
    }

    /// Lets an error about missing code say why it is missing, if the records show that.
    pub fn explain(all: &[Self], selection: &Selection, error: Error) -> Error {
        match all.iter().find(|slimming| slimming.has_cost(selection)) {
            Some(slimming) => error.with_hint(format!("{}; {}", slimming.what_happened(), slimming.how_to_undo())),
            None => error,
        }
    }
}
