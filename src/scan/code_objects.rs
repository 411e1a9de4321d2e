//! Lists every code object of a file, wherever it is stored.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use super::files::ScannedFile;
use super::read::Location;
use crate::formats::bundle::{Bundle, BundleEntry, Purpose};
use crate::formats::content::ContentKind;
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::region::Region;
use crate::gpu::Target;
use crate::runtime::loader::ArchiveFile;

/// One code object of a scanned file. It is cheap to copy, and [`Self::location`] says where to read the code.
#[derive(Clone, Copy)]
pub struct CodeRef<'a> {
    pub file: &'a ScannedFile<'a>,
    pub place: CodePlace<'a>,
}

/// The ways in which a file can have a code object.
#[derive(Clone, Copy)]
pub enum CodePlace<'a> {
    /// The file is a bare code object for this target.
    WholeFile(&'a Target),
    /// The code is an entry of a bundle in one of the file's regions. The numbers are positions.
    Region { region: usize, bundle: usize, entry: usize },
    /// The code is an entry of a bundle that the binary keeps among its own data.
    Embedded { bundle: usize, entry: usize },
    /// The file is an archive, and the code is the entry at this position of its index.
    Archive(&'a Arc<ArchiveFile>, usize),
    /// The file is a packed binary, and this entry of another file's archive has the code for one of its wrappers.
    Packed { archive: &'a Arc<ArchiveFile>, entry: &'a IndexEntry, wrapper: u32 },
}

impl<'a> ScannedFile<'a> {
    /// Every code object of the file, including those that a packed binary has in archives.
    pub fn code_objects(&'a self) -> impl Iterator<Item = CodeRef<'a>> {
        let packed = self.packed_code().into_iter().map(|place| CodeRef { file: self, place });
        packed.chain(self.stored_code_objects())
    }

    /// The code objects whose bytes are in this file. A bundle's entry for the host is no code object.
    pub fn stored_code_objects(&'a self) -> impl Iterator<Item = CodeRef<'a>> {
        let content = &self.content;
        let whole_file = match &content.kind {
            ContentKind::CodeObject(target) => Some(CodePlace::WholeFile(target)),
            _ => None,
        };
        let in_regions = content.regions.iter().enumerate().flat_map(|(region, stored)| {
            device_entries(&stored.bundles).map(move |(bundle, entry)| CodePlace::Region { region, bundle, entry })
        });
        let embedded = device_entries(&content.embedded).map(|(bundle, entry)| CodePlace::Embedded { bundle, entry });
        let archived = self.archive.iter().flat_map(|archive| {
            (0..archive.file.entries().len()).map(|position| CodePlace::Archive(&archive.file, position))
        });
        let places = whole_file.into_iter().chain(in_regions).chain(embedded).chain(archived);
        places.map(|place| CodeRef { file: self, place })
    }

    /// For each wrapper of a packed binary, the first entry for each target that its archives have.
    fn packed_code(&'a self) -> Vec<CodePlace<'a>> {
        let Some(packed) = self.content.packed() else { return Vec::new() };
        let mut places = Vec::new();
        for (wrapper, &index) in (0..).zip(&packed.indices) {
            let key = packed.marker.key(index);
            let mut seen = HashSet::new();
            for archive in self.marker_archives.iter().filter_map(|(_, opened)| opened.as_ref().ok()) {
                for entry in archive.entries_of(&key) {
                    if entry.alias_of.is_none() && seen.insert(&entry.arch) {
                        places.push(CodePlace::Packed { archive, entry, wrapper });
                    }
                }
            }
        }
        places
    }
}

/// The position of each bundle, with that of each of its entries that is not for the host.
fn device_entries(bundles: &[Bundle]) -> impl Iterator<Item = (usize, usize)> {
    bundles.iter().enumerate().flat_map(|(position, bundle)| {
        let entries = bundle.entries.iter().enumerate();
        entries.filter(|(_, entry)| entry.purpose != Purpose::Host).map(move |(entry, _)| (position, entry))
    })
}

impl<'a> CodeRef<'a> {
    pub fn region(&self) -> Option<&'a Region> {
        if let CodePlace::Region { region, .. } = self.place { Some(&self.file.content.regions[region]) } else { None }
    }

    /// The bundle that holds the code, and the code's entry in it.
    pub fn in_bundle(&self) -> Option<(&'a Bundle, &'a BundleEntry)> {
        let content = &self.file.content;
        let (bundle, entry) = match self.place {
            CodePlace::Region { region, bundle, entry } => (&content.regions[region].bundles[bundle], entry),
            CodePlace::Embedded { bundle, entry } => (&content.embedded[bundle], entry),
            _ => return None,
        };
        Some((bundle, &bundle.entries[entry]))
    }

    /// The archive that holds the code, and the code's entry in it.
    pub fn in_archive(&self) -> Option<(&'a Arc<ArchiveFile>, &'a IndexEntry)> {
        match self.place {
            CodePlace::Archive(archive, position) => Some((archive, &archive.entries()[position])),
            CodePlace::Packed { archive, entry, .. } => Some((archive, entry)),
            _ => None,
        }
    }

    /// Whether the code is an archive's second name for other code, which only old loaders need.
    pub fn is_alias(&self) -> bool {
        self.in_archive().is_some_and(|(_, entry)| entry.alias_of.is_some())
    }

    /// `None` for code that only a linker reads, and for code that we do not understand.
    pub fn target(&self) -> Option<Cow<'a, Target>> {
        if let CodePlace::WholeFile(target) = self.place {
            return Some(Cow::Borrowed(target));
        }
        match self.in_bundle() {
            Some((_, entry)) => entry.target().map(Cow::Borrowed),
            None => Target::parse(&self.in_archive()?.1.arch).map(Cow::Owned),
        }
    }

    /// What a report calls the code's target.
    pub fn arch(&self) -> String {
        match (self.in_bundle(), self.in_archive()) {
            (Some((_, entry)), _) => entry.arch().expect("the host's entry is not listed"),
            (_, Some((_, entry))) => entry.arch.clone(),
            _ => self.target().expect("a bare code object has a target").to_string(),
        }
    }

    pub fn location(&self) -> Location<'a> {
        let file = self.file;
        match (self.in_bundle(), self.in_archive()) {
            (Some((bundle, entry)), _) => Location::in_bundle(file, bundle, entry),
            (_, Some((archive, entry))) => Location::Archive(archive.clone(), entry.clone()),
            _ => Location::File { file, compressed: None, range: 0..file.entry.size(), coding: None },
        }
    }
}
