//! The code objects of one file, whatever its kind, and the bytes that each target takes in it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::error::{Error, InFile, Result};
use crate::formats::bundle::{Bundle, Purpose};
use crate::formats::content::{Content, Fat, Packed};
use crate::formats::host::Device;
use crate::formats::kpack::{archive, marker};
use crate::gpu::{Selection, Vendor};
use crate::ops::scan::{Location, Scanned};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::{Entry, Tree};

pub struct Object<'a> {
    /// The wrapper's position.
    pub index: u32,
    pub arch: String,
    /// In its archive.
    pub key: Option<String>,
    pub location: Location<'a>,
    /// The chosen GPUs would load it.
    pub is_selected: bool,
    pub is_relocatable: bool,
}

/// Bytes of the file that hold one target's code.
pub struct Share {
    pub arch: String,
    pub stored: u64,
    /// The code's own size. None for a copy that is there for old loaders.
    pub expanded: Option<u64>,
}

#[derive(Default)]
pub struct Listing<'a> {
    /// Code that several wrappers share is here for each of them, and in `shares` once.
    pub objects: Vec<Object<'a>>,
    pub shares: Vec<Share>,
    pub device_size: u64,
    /// What a GPU needs of these depends on the rest of each.
    pub containers: Vec<&'a Bundle>,
    /// For a packed binary: the archives that exist, and why some do not open.
    pub archives: Vec<PathBuf>,
    pub errors: Vec<Error>,
}

impl<'a> Listing<'a> {
    pub fn of(tree: &Tree, file: &'a Scanned<'a>, loader: &Loader, selection: &Selection) -> Result<Self> {
        let entry = file.entry;
        let path = tree.path_of(file.entry);
        let mut listing = Self { device_size: entry.size(), ..Self::default() };
        match file.content.as_ref().map_err(Clone::clone)? {
            Content::Fat(fat) => {
                listing.device_size = 0;
                listing.add_section(entry, fat, selection);
            }
            Content::Bundles(bundles) => listing.add_bundles(entry, bundles, 0..bundles.len(), false, selection),
            Content::CodeObject(target) => {
                let location = Location::File { file: entry, compressed: None, range: 0..entry.size(), coding: None };
                listing.objects.push(Object {
                    index: 0,
                    arch: target.to_string(),
                    key: None,
                    location,
                    is_selected: true,
                    is_relocatable: false,
                });
                listing.shares.push(Share {
                    arch: target.to_string(),
                    stored: entry.size(),
                    expanded: Some(entry.size()),
                });
            }
            Content::Archive => listing.add_archive(&loader.open(&path)?).in_file(&path)?,
            Content::Packed(packed) => {
                listing = Self::of_packed(packed, &crate::runtime::loader::real_place(&path), loader)
            }
            Content::Other | Content::Host | Content::BrokenHost(_) | Content::Opaque(_) => listing.device_size = 0,
        }
        match &file.cuda {
            Ok(sections) => sections.iter().for_each(|fat| listing.add_section(entry, fat, selection)),
            Err(error) if error.kind() == crate::ErrorKind::Refused => {}
            Err(error) => listing.errors.push(error.clone()),
        }
        listing.objects.iter_mut().for_each(|object| object.is_selected &= super::is_selected(selection, &object.arch));
        Ok(listing)
    }

    fn add_section(&mut self, file: &'a Entry, fat: &'a Fat, selection: &Selection) {
        self.device_size += fat.section.end - fat.section.start;
        self.add_bundles(
            file,
            &fat.bundles,
            fat.units.iter().copied(),
            fat.device == Device::CudaRelocatable,
            selection,
        );
    }

    fn add_bundles(
        &mut self,
        file: &'a Entry,
        bundles: &'a [Bundle],
        units: impl Iterator<Item = usize>,
        is_relocatable: bool,
        selection: &Selection,
    ) {
        let named = |bundle: &'a Bundle| {
            bundle.entries.iter().filter_map(|entry| match &entry.purpose {
                Purpose::Host => None,
                Purpose::Device(target) => Some((target.to_string(), entry)),
                Purpose::Unknown => Some((entry.id.clone(), entry)),
            })
        };
        // The relocatable code is numbered on from the linked.
        let first = self.objects.last().filter(|_| is_relocatable).map_or(0, |object| object.index + 1);
        for (index, bundle) in (first..).zip(units.map(|unit| &bundles[unit])) {
            let keeps = bundle.keeper(selection);
            self.objects.extend(named(bundle).map(|(arch, entry)| {
                let location = Location::in_bundle(file, bundle, entry);
                Object { index, arch, key: None, location, is_selected: keeps(entry), is_relocatable }
            }));
        }
        self.containers.extend(bundles.iter().filter(|bundle| bundle.vendor == Vendor::Nvidia));
        for bundle in bundles {
            // Targets are compressed together, so each is charged in proportion to its size.
            let expanded = bundle.compressed.as_ref().map_or(bundle.size(), |compressed| compressed.expanded_size);
            let stored = |size: u64| (u128::from(size) * u128::from(bundle.size()) / u128::from(expanded)) as u64;
            self.shares.extend(named(bundle).map(|(arch, entry)| Share {
                arch,
                stored: stored(entry.size()),
                expanded: Some(entry.code_size()),
            }));
        }
    }

    fn add_archive(&mut self, archive: &Arc<ArchiveFile>) -> Result<()> {
        let (real, aliases): (Vec<_>, Vec<_>) = archive.entries().iter().partition(|entry| entry.alias_of.is_none());
        let mut counted = HashSet::new();
        let mut left = self.device_size;
        for entry in real.iter().chain(&aliases).filter(|entry| counted.insert(entry.ordinal)) {
            let record = archive.record(entry)?;
            // Records of an uncompressed archive may overlap.
            let stored = left.min(record.end - record.start);
            left -= stored;
            let expanded = entry.alias_of.is_none().then(|| archive.size_of(entry)).transpose()?;
            self.shares.push(Share { arch: entry.arch.clone(), stored, expanded });
        }
        self.objects = real
            .into_iter()
            .map(|entry| archived(archive, entry, marker::split_key(&entry.key).1.unwrap_or(0)))
            .collect();
        self.objects.sort_by_cached_key(|object| {
            object.key.as_deref().map(|key| (marker::split_key(key).0.to_owned(), object.index))
        });
        Ok(())
    }

    fn of_packed(packed: &Packed, binary: &std::path::Path, loader: &Loader) -> Self {
        let mut listing = Self { archives: loader.present(&packed.marker, binary), ..Self::default() };
        let opened =
            listing.archives.iter().filter_map(|path| loader.open(path).map_err(|e| listing.errors.push(e)).ok());
        let archives: Vec<_> = opened.collect();
        for (position, &index) in (0..).zip(&packed.indices) {
            let key = packed.marker.key(index);
            let mut seen = HashSet::new();
            for archive in &archives {
                let real = archive
                    .entries_of(&key)
                    .iter()
                    .filter(|entry| entry.alias_of.is_none() && seen.insert(&entry.arch));
                listing.objects.extend(real.map(|entry| archived(archive, entry, position)));
            }
        }
        listing
    }
}

fn archived<'a>(archive: &Arc<ArchiveFile>, entry: &archive::IndexEntry, index: u32) -> Object<'a> {
    let location = Location::Archive(archive.clone(), entry.clone());
    Object {
        index,
        arch: entry.arch.clone(),
        key: Some(entry.key.to_string()),
        location,
        is_selected: true,
        is_relocatable: false,
    }
}
