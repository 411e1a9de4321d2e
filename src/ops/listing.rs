//! The code objects of one file, whatever its kind, and the bytes that each target takes in it.

use std::collections::HashSet;
use std::sync::Arc;

use super::keep::{BundleDecision, CodeAction, FileDecision, RegionDecision};
use crate::base::error::{Error, InFile, Result};
use crate::formats::bundle::Bundle;
use crate::formats::content::{ContentKind, Packed};
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::kpack::marker;
use crate::gpu::Selection;
use crate::runtime::loader::ArchiveFile;
use crate::scan::{Location, ScannedFile};

pub struct ListedCode<'a> {
    /// The wrapper's position.
    pub index: u32,
    pub arch: String,
    /// The object's key, if it is in an archive.
    pub key: Option<String>,
    pub location: Location<'a>,
    /// The chosen GPUs would load it.
    pub is_selected: bool,
    pub traits: Traits<'a>,
}

/// What sets an object apart from a linked binary's ordinary code.
#[derive(Clone, Copy, Default)]
pub struct Traits<'a> {
    pub is_relocatable: bool,
    pub is_embedded: bool,
    pub is_bitcode: bool,
    /// The member of a static library that it is in.
    pub member: Option<&'a str>,
}

/// Bytes of the file that hold one target's code.
pub struct TargetShare {
    pub arch: String,
    pub stored: u64,
    /// The code's own size. None for a copy that is there for old loaders.
    pub expanded: Option<u64>,
}

#[derive(Default)]
pub struct CodeListing<'a> {
    /// Code that several wrappers share is here for each of them, and in `shares` once.
    pub objects: Vec<ListedCode<'a>>,
    pub shares: Vec<TargetShare>,
    pub device_size: u64,
    /// The bytes outside the device code that only align segments.
    pub padding: u64,
    /// Why a part of the file's code, or an archive of a packed binary, cannot be read.
    pub errors: Vec<Error>,
}

impl<'a> CodeListing<'a> {
    /// Fails if the file is damaged, and nothing of it can be listed.
    pub fn of(decision: &FileDecision<'a>, selection: &Selection) -> Result<Self> {
        let file = decision.file;
        let content = &file.content;
        let mut listing =
            Self { errors: content.damage.iter().map(|damage| damage.error.clone()).collect(), ..Self::default() };
        if !listing.errors.is_empty() && content.regions.is_empty() && content.packed().is_none() {
            return Err(listing.errors.remove(0));
        }
        if let ContentKind::CodeObject(target) = &content.kind {
            let size = file.entry.size();
            let location = Location::File { file, compressed: None, range: 0..size, coding: None };
            let is_selected = decision
                .claim
                .as_ref()
                .map_or(CodeAction::of_target(target, selection), |claim| claim.verdict)
                .is_for_chosen_gpus();
            listing.objects.push(ListedCode {
                index: 0,
                arch: target.to_string(),
                key: None,
                location,
                is_selected,
                traits: Traits::default(),
            });
            listing.shares.push(TargetShare { arch: target.to_string(), stored: size, expanded: Some(size) });
            listing.device_size = size;
        }
        if let Some(archive) = &file.archive {
            listing.device_size = file.entry.size();
            listing.add_archive(&archive.file, &decision.archived).in_file(file.path())?;
        }
        if let Some(packed) = content.packed() {
            listing.add_packed(file, packed, selection);
        }
        // The decision may also have the bundle that is to wrap a bare code object.
        let mut next_index = 0;
        let mut last_vendor = None;
        for decided in decision.regions.iter().take(content.regions.len()) {
            // In a linked binary, each vendor numbers its own wrappers.
            if last_vendor.replace(decided.region.vendor) != Some(decided.region.vendor)
                && decided.region.object.is_none()
            {
                next_index = 0;
            }
            next_index = listing.add_region(file, decided, next_index);
        }
        for (index, bundle) in (next_index..).zip(&content.embedded) {
            listing.device_size += bundle.size();
            listing.add_shares(bundle);
            let traits = Traits { is_embedded: true, ..Traits::default() };
            listing.add_objects(file, &BundleDecision::new(bundle, selection), index, traits);
        }
        // The sections of a damaged file may overlap.
        listing.device_size = listing.device_size.min(file.entry.size());
        listing.padding = content.host().map_or(0, |host| host.padding).min(file.entry.size() - listing.device_size);
        // Code that we do not understand is never taken for what was asked for, unless everything was.
        for object in &mut listing.objects {
            object.is_selected |= selection.is_everything();
            object.is_selected &= !decision.is_unused_file();
        }
        Ok(listing)
    }

    /// Numbers the region's units from `first`, and returns the next number.
    fn add_region(&mut self, file: &'a ScannedFile<'a>, decided: &RegionDecision<'a>, first: u32) -> u32 {
        let region = decided.region;
        self.device_size += region.size();
        let traits = Traits {
            is_relocatable: region.is_relocatable(),
            member: region.object.as_ref().and_then(|object| object.member.as_deref()),
            ..Traits::default()
        };
        let units = region.units();
        for (index, &position) in (first..).zip(&units) {
            self.add_objects(file, &decided.bundles[position], index, traits);
        }
        region.bundles.iter().for_each(|bundle| self.add_shares(bundle));
        first + units.len() as u32
    }

    fn add_objects(&mut self, file: &'a ScannedFile<'a>, decided: &BundleDecision<'a>, index: u32, traits: Traits<'a>) {
        for (entry, verdict) in decided.entries() {
            let Some(arch) = entry.arch() else { continue };
            let location = Location::in_bundle(file, decided.bundle, entry);
            let traits = Traits { is_bitcode: entry.is_bitcode, ..traits };
            self.objects.push(ListedCode {
                index,
                arch,
                key: None,
                location,
                is_selected: verdict.is_for_chosen_gpus(),
                traits,
            });
        }
    }

    fn add_shares(&mut self, bundle: &Bundle) {
        for entry in &bundle.entries {
            let Some(arch) = entry.arch() else { continue };
            self.shares.push(TargetShare {
                arch,
                stored: bundle.stored_size(entry),
                expanded: Some(entry.code_size()),
            });
        }
    }

    fn add_archive(&mut self, archive: &Arc<ArchiveFile>, entries: &[(&IndexEntry, CodeAction)]) -> Result<()> {
        let (real, aliases): (Vec<_>, Vec<_>) =
            entries.iter().copied().partition(|(entry, _)| entry.alias_of.is_none());
        let mut counted = HashSet::new();
        let mut left = self.device_size;
        for (entry, _) in real.iter().chain(&aliases).filter(|(entry, _)| counted.insert(entry.ordinal)) {
            let record = archive.record(entry)?;
            // Records of an uncompressed archive may overlap.
            let stored = left.min(record.end - record.start);
            left -= stored;
            let expanded = if entry.alias_of.is_none() { Some(archive.size_of(entry)?) } else { None };
            self.shares.push(TargetShare { arch: entry.arch.clone(), stored, expanded });
        }
        let position = |entry: &IndexEntry| marker::split_key(&entry.key).1.unwrap_or(0);
        let mut sorted = real;
        sorted.sort_by_key(|(entry, _)| (marker::split_key(&entry.key).0, position(entry)));
        self.objects
            .extend(sorted.into_iter().map(|(entry, verdict)| archived(archive, entry, position(entry), verdict)));
        Ok(())
    }

    fn add_packed(&mut self, file: &ScannedFile<'_>, packed: &Packed, selection: &Selection) {
        let mut archives = Vec::new();
        for (_, opened) in &file.marker_archives {
            match opened {
                Ok(archive) => archives.push(archive),
                Err(error) => self.errors.push(error.clone()),
            }
        }
        for (position, &index) in (0..).zip(&packed.indices) {
            let key = packed.marker.key(index);
            let mut seen = HashSet::new();
            for archive in &archives {
                for entry in archive.entries_of(&key) {
                    if entry.alias_of.is_none() && seen.insert(&entry.arch) {
                        self.objects.push(archived(
                            archive,
                            entry,
                            position,
                            CodeAction::of_name(&entry.arch, selection),
                        ));
                    }
                }
            }
        }
    }
}

fn archived<'a>(archive: &Arc<ArchiveFile>, entry: &IndexEntry, index: u32, verdict: CodeAction) -> ListedCode<'a> {
    ListedCode {
        index,
        arch: entry.arch.clone(),
        key: Some(entry.key.to_string()),
        location: Location::Archive(archive.clone(), entry.clone()),
        is_selected: verdict.is_for_chosen_gpus(),
        traits: Traits::default(),
    }
}
