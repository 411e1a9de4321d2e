//! What a job did, as data.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use serde::Serialize;

use super::shares::Share;
use super::suggestions::Suggestion;
use crate::base::error::Obstacle;
use crate::containers::Unopened;
use crate::decide::RuntimeRequirements;
use crate::formats::cuda::Driver;
use crate::formats::hip::Release;
use crate::gpu::{self, Vendor, nvidia};
use crate::job::{Options, Remark, Remarks};
use crate::rewrite::{ArchiveSummary, Layers};
use crate::scan::ScannedFile;
use crate::system::files::{Entry, EntryKind, Loss, Tree, name_of, os};

/// What a job did. Serialised, it is the `--json` output of the command.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub(crate) output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<String>,
    pub(crate) dry_run: bool,
    /// The binaries that were rewritten.
    pub(crate) binaries: Vec<BinarySummary>,
    /// Files and symlinks that stay as they are.
    pub(crate) other_files: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) already_packed: Option<u64>,
    /// The code objects that the rewritten files keep.
    pub(crate) code_objects: u64,
    pub(crate) bytes_before: u64,
    pub(crate) bytes_after: u64,
    /// The archives that were written.
    pub(crate) archives: Vec<ArchiveSummary>,
    pub(crate) dropped: BTreeMap<String, Dropped>,
    pub(crate) dropped_files: Vec<DroppedFile>,
    /// The unused binaries that stubs have replaced, with their old sizes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) stubs: Vec<DroppedFile>,
    /// Tensile's unused tables, which stay as empty ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) emptied_files: Vec<String>,
    /// Bytes of debug information that the kept code lost, uncompressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) device_debug_removed: Option<u64>,
    /// With `--compress`: the oldest HIP that reads the compressed code of the result, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) oldest_hip: Option<Release>,
    /// With `--compress`: the oldest NVIDIA driver that reads the compressed code of the result, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) oldest_driver: Option<Driver>,
    /// The artifacts or wheels that were written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) outputs: Vec<String>,
    /// The manifests that were updated.
    pub(crate) records: Vec<String>,
    /// How many manifests of each kind were updated.
    #[serde(skip)]
    pub(crate) record_counts: BTreeMap<&'static str, u64>,
    /// The size of the wheels' own files, before and after. The other sizes are of their members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) wheel_bytes: Option<(u64, u64)>,
    /// The stored size of images, tarballs and other packages, before and after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) download_bytes: Option<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) layers: Option<Layers>,
    #[serde(skip_serializing_if = "Unopened::is_empty")]
    pub(crate) unopened: Unopened,
    pub(crate) left_alone: Vec<Remark>,
    pub(crate) warnings: Vec<Remark>,
    /// The size of the compressed bundles that were packed, if the archives are larger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) outweighed_bundles: Option<u64>,
    /// What became of each byte of `slim`'s input.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) shares: Vec<Share>,
    /// In place: the size of replaced and removed files that still take room under hard links outside the input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bytes_still_linked: Option<u64>,
    /// What is worth knowing, and no cause for alarm.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) notes: Vec<String>,
    /// Remarks on what is normal in healthy installs, which only `-v` prints.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) details: Vec<Remark>,
    /// The names of the profiles whose code was kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) profiles: Vec<String>,
    /// What other flags would remove from the result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) suggestions: Vec<Suggestion>,
    /// How many binaries `--strip` has left as they are, although they have something to strip.
    #[serde(skip)]
    pub(crate) not_stripped: u64,
    /// The vendors whose code was removed as a whole.
    #[serde(skip)]
    pub(crate) dropped_vendors: Vec<&'static str>,
    /// Whether those decide on device code, and not only on host binaries.
    #[serde(skip)]
    pub(crate) profiles_cover_code: bool,
    /// The GPUs that were named.
    #[serde(skip)]
    pub(crate) gpus: String,
    /// The commands that empty package managers' caches, and so free `bytes_still_linked`.
    #[serde(skip)]
    pub(crate) cache_commands: BTreeSet<&'static str>,
    /// The files with several names that `bytes_after` has counted.
    #[serde(skip)]
    counted: HashSet<os::Inode>,
    /// The first rewritten path of each file that has several.
    #[serde(skip)]
    linked: HashMap<os::Inode, String>,
}

#[derive(Debug, Serialize)]
pub struct BinarySummary {
    pub path: String,
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// For `unpack`: how close the binary is to the original.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<&'static str>,
}

#[derive(Debug, Default, Serialize)]
pub struct Dropped {
    pub code_objects: u64,
    /// The size of the code, uncompressed.
    pub size: u64,
}

#[derive(Debug, Serialize)]
pub struct DroppedFile {
    pub path: String,
    pub size: u64,
}

impl Summary {
    /// The size of all files in the input.
    pub fn bytes_before(&self) -> u64 {
        self.bytes_before
    }

    /// The size of all files in the output.
    pub fn bytes_after(&self) -> u64 {
        self.bytes_after
    }

    /// The path of each binary that was rewritten.
    pub fn rewritten(&self) -> impl Iterator<Item = &str> {
        self.binaries.iter().map(|binary| binary.path.as_str())
    }

    /// The path of each binary that could not be rewritten safely, and the reason.
    pub fn left_alone(&self) -> impl Iterator<Item = (&str, &str)> {
        self.left_alone.iter().map(|remark| (remark.path.as_str(), remark.message.as_str()))
    }

    /// A path, and what the user should know about that file.
    pub fn warnings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.warnings.iter().map(|remark| (remark.path.as_str(), remark.message.as_str()))
    }

    /// What is worth knowing about the result, but is no cause for alarm.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }

    pub(crate) fn new(bytes_before: u64, output: &Path, options: &Options) -> Self {
        Self {
            output: output.display().to_string(),
            dry_run: options.dry_run,
            bytes_before,
            profiles: options.profiles.names(),
            profiles_cover_code: !options.profiles.is_empty(),
            gpus: gpu::list(options.selection.gpus()),
            dropped_vendors: Vendor::BOTH
                .into_iter()
                .filter(|&vendor| options.selection.drops(vendor))
                .map(Vendor::name)
                .collect(),
            device_debug_removed: options.strip_device_debug.then_some(0),
            ..Self::default()
        }
    }

    pub(crate) fn warn(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.warnings.push(Remark { path: path.into(), message: message.into(), is_usual: false });
    }

    pub(crate) fn add_remarks(&mut self, remarks: Remarks) {
        self.warnings.extend(remarks.warnings);
        self.notes.extend(remarks.notes);
    }

    /// For a job with `--compress`: says which runtimes can read the result.
    pub(crate) fn add_requirements<'a>(
        &mut self,
        requirements: &RuntimeRequirements<'a>,
        files: impl Iterator<Item = &'a ScannedFile<'a>>,
        options: &Options,
    ) {
        self.oldest_hip = requirements.oldest_hip();
        self.oldest_driver = requirements.oldest_driver;
        self.add_remarks(requirements.remarks(files, options));
    }

    /// Warns of the wheels in the input of a command that does not open them.
    pub(crate) fn warn_of_unopened(&mut self, wheels: Vec<String>) {
        for name in wheels {
            self.warn(
                name,
                "left unchanged: this command does not open wheels; `kpack slim` and `kpack split-wheel` do",
            );
        }
    }

    pub(crate) fn warn_of_losses(&mut self, losses: Vec<Loss>) {
        losses.into_iter().for_each(|(path, message)| self.warn(path.display().to_string(), message));
    }

    pub(crate) fn warn_of_unreadable(&mut self, tree: &Tree) {
        for name in tree.unreadable_names() {
            self.warn(name, "left unchanged, and not counted: kpack has no permission to read this directory");
        }
    }

    pub(crate) fn add_unchanged(&mut self, tree: &Tree, entry: &Entry, options: &Options) {
        match entry.kind {
            EntryKind::Special if !options.is_in_place() => {
                self.warn(tree.name_of(entry), "left out: it is a pipe, a socket or a device")
            }
            EntryKind::Directory => {}
            _ => self.other_files += 1,
        }
        if entry.inode().is_none_or(|inode| self.counted.insert(inode)) {
            self.bytes_after += entry.size();
        }
    }

    pub(crate) fn note_left_alone(&mut self, tree: &Tree, entry: &Entry, obstacle: &Obstacle) {
        let is_usual = nvidia::is_library(&name_of(&entry.path));
        self.left_alone.push(Remark { path: tree.name_of(entry), message: obstacle.to_string(), is_usual });
    }

    pub(crate) fn add_removed(&mut self, tree: &Tree, entry: &Entry) {
        self.dropped_files.push(DroppedFile { path: tree.name_of(entry), size: entry.size() });
    }

    pub(crate) fn add_binary(
        &mut self,
        tree: &Tree,
        entry: &Entry,
        size: u64,
        fidelity: Option<&'static str>,
        was_signed: bool,
    ) {
        let name = tree.name_of(entry);
        self.bytes_after += size;
        self.binaries.push(BinarySummary {
            path: name.clone(),
            bytes_before: entry.size(),
            bytes_after: size,
            fidelity,
        });
        if let Some(identity) = entry.inode() {
            let first = self.linked.entry(identity).or_insert_with(|| name.clone()).clone();
            if first != name {
                self.warn(&name, format!("it was a hard link to {first}, and now takes room of its own"));
            }
        }
        if was_signed {
            self.warn(name, "its signature is removed; sign it again");
        }
    }

    /// Enters a further name of a binary that has been rewritten.
    pub(crate) fn add_link(&mut self, tree: &Tree, entry: &Entry, size: u64, fidelity: Option<&'static str>) {
        self.binaries.push(BinarySummary {
            path: tree.name_of(entry),
            bytes_before: entry.size(),
            bytes_after: size,
            fidelity,
        });
    }

    pub(crate) fn add_detail(&mut self, path: String, message: String) {
        self.details.push(Remark { path, message, is_usual: true });
    }

    pub(crate) fn add_stripped(&mut self, bytes: u64) {
        if let Some(total) = &mut self.device_debug_removed {
            *total += bytes;
        }
    }

    pub(crate) fn add_dropped_code(&mut self, arch: String, size: u64) {
        let dropped = self.dropped.entry(arch).or_default();
        dropped.code_objects += 1;
        dropped.size += size;
    }
}
