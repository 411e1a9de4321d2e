//! What a job did, as data, and the conditions under which it stops.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Serialize;

use super::Options;
use crate::base::error::{Error, Result, error};
use crate::formats::bundle::Bundle;
use crate::gpu;
use crate::gpu::{Target, Vendor};
use crate::system::files::{Entry, Kind, Tree, os};

/// What a job did. Serialised, it is the `--json` output of the command.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub(crate) output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<String>,
    pub(crate) dry_run: bool,
    /// Those that were rewritten.
    pub(crate) binaries: Vec<BinarySummary>,
    /// Files and symlinks that stay as they are.
    pub(crate) other_files: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) already_packed: Option<u64>,
    /// Those that the rewritten files keep.
    pub(crate) code_objects: u64,
    pub(crate) bytes_before: u64,
    pub(crate) bytes_after: u64,
    /// Those that were written.
    pub(crate) archives: Vec<ArchiveSummary>,
    pub(crate) dropped: BTreeMap<String, Dropped>,
    pub(crate) dropped_files: Vec<DroppedFile>,
    /// Bytes of debug information that the kept code lost, uncompressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) device_debug_removed: Option<u64>,
    /// The artifacts or wheels that were written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) outputs: Vec<String>,
    /// The `RECORD` files of Python packages that were updated.
    pub(crate) records: Vec<String>,
    /// The size of a wheel's own file, before and after. The other sizes are of its members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) wheel_bytes: Option<(u64, u64)>,
    pub(crate) left_alone: Vec<Remark>,
    pub(crate) warnings: Vec<Remark>,
    /// The size of the compressed bundles that were packed, if the archives are larger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) outweighed_bundles: Option<u64>,
    /// The first rewritten path of each file that has several.
    #[serde(skip)]
    pub(crate) linked: HashMap<(u64, u64), String>,
}

#[derive(Debug, Serialize)]
pub struct BinarySummary {
    pub path: String,
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// How close `unpack` came to the original.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<&'static str>,
}

#[derive(Debug, Default, Serialize)]
pub struct ArchiveSummary {
    pub path: String,
    pub size: u64,
    pub code_objects: u64,
    /// Entries that repeat other code, for old loaders.
    pub aliases: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Dropped {
    pub code_objects: u64,
    /// Uncompressed.
    pub size: u64,
}

#[derive(Debug, Serialize)]
pub struct DroppedFile {
    pub path: String,
    pub size: u64,
}

#[derive(Debug, Serialize)]
pub struct Remark {
    pub path: String,
    pub message: String,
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

    pub(crate) fn new(tree: &Tree, output: &Path, options: &Options) -> Self {
        Self {
            output: output.display().to_string(),
            dry_run: options.dry_run,
            bytes_before: tree.size(),
            device_debug_removed: options.strip_device_debug.then_some(0),
            ..Self::default()
        }
    }

    pub(crate) fn warn(&mut self, entry: &Entry, message: impl Into<String>) {
        self.warn_of(entry.name(), message);
    }

    pub(crate) fn warn_of(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.warnings.push(Remark { path: path.into(), message: message.into() });
    }

    pub(crate) fn kept(&mut self, entry: &Entry, options: &Options) {
        match entry.kind {
            Kind::Special if !options.is_in_place() => self.warn(entry, "left out: it is a pipe, a socket or a device"),
            Kind::Directory => {}
            _ => self.other_files += 1,
        }
        self.bytes_after += entry.size();
    }

    pub(crate) fn kept_cuda(&mut self, entry: &Entry) {
        self.warn(entry, "its CUDA code stays, since CUDA loads none from archives; `kpack slim` can trim it");
    }

    pub(crate) fn removed(&mut self, entry: &Entry) {
        self.dropped_files.push(DroppedFile { path: entry.name(), size: entry.size() });
    }

    pub(crate) fn rewrote(&mut self, entry: &Entry, size: u64, fidelity: Option<&'static str>, was_signed: bool) {
        self.bytes_after += size;
        self.binaries.push(BinarySummary {
            path: entry.name(),
            bytes_before: entry.size(),
            bytes_after: size,
            fidelity,
        });
        let first = os::linked_identity(&entry.metadata)
            .map(|identity| self.linked.entry(identity).or_insert_with(|| entry.name()).clone());
        if let Some(first) = first.filter(|first| *first != entry.name()) {
            self.warn(entry, format!("it was a hard link to {first}, and now takes room of its own"));
        }
        if was_signed {
            self.warn(entry, "its signature is removed; sign it again");
        }
    }

    pub(crate) fn refused(&mut self, tree: &Tree, entry: &Entry, reason: &Error, options: &Options) -> Result<()> {
        if options.strict {
            let refused = reason.clone().within("cannot be rewritten").in_file(&tree.path_of(entry));
            return Err(refused.with_hint("without --strict, it is kept unchanged"));
        }
        self.left_alone.push(Remark { path: entry.name(), message: reason.cause().to_owned() });
        self.kept(entry, options);
        Ok(())
    }

    pub(crate) fn stripped(&mut self, bytes: u64) {
        self.device_debug_removed.iter_mut().for_each(|total| *total += bytes);
    }

    pub(crate) fn dropped_code(&mut self, arch: String, size: u64) {
        let dropped = self.dropped.entry(arch).or_default();
        (dropped.code_objects, dropped.size) = (dropped.code_objects + 1, dropped.size + size);
    }

    /// Counts the code that a file keeps and loses, and warns of each GPU for which `serves` finds none in a bundle.
    pub(crate) fn filtered(
        &mut self,
        tree: &Tree,
        entry: &Entry,
        bundles: &[&Bundle],
        serves: fn(&Bundle, &Target) -> bool,
        options: &Options,
    ) -> Result<()> {
        let mut kept = 0;
        let mut dropped = 0;
        for bundle in bundles {
            let keeps = bundle.keeper(&options.selection);
            for (target, code) in bundle.device_entries() {
                if keeps(code) {
                    kept += 1;
                } else {
                    dropped += 1;
                    self.dropped_code(target.to_string(), code.code_size());
                }
            }
        }
        if kept == 0 && dropped > 0 {
            check_may_empty(tree, entry, options)?;
        }
        self.code_objects += kept;
        let mut lacking = BTreeMap::<(usize, usize), Vec<&Target>>::new();
        for gpu in options.selection.gpus() {
            // nvcc leaves empty containers of its own.
            let own = || {
                bundles.iter().filter(|bundle| {
                    (bundle.vendor == Vendor::Nvidia) == gpu.is_nvidia()
                        && !((bundle.vendor == Vendor::Nvidia) && bundle.entries.is_empty())
                })
            };
            lacking.entry((own().filter(|bundle| !serves(bundle, gpu)).count(), own().count())).or_default().push(gpu);
        }
        for ((count, total), gpus) in lacking.into_iter().filter(|((count, _), _)| *count > 0) {
            let which = if count == total { "has".to_owned() } else { format!("{count} of its {total} bundles have") };
            self.warn(entry, format!("{which} no code for {}", gpu::list(gpus)));
        }
        Ok(())
    }
}

/// For a file that is about to lose all its device code.
pub fn check_may_empty(tree: &Tree, entry: &Entry, options: &Options) -> Result<()> {
    if options.is_in_place() && !options.force && !options.dry_run {
        return Err(error!(Refused, "it would be left with no device code, which cannot be undone in place")
            .with_hint("see what would go with --dry-run; then add its GPU to --arch, or go ahead with --force")
            .in_file(&tree.path_of(entry)));
    }
    Ok(())
}
