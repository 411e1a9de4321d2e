//! Splits a file's bytes by what they are, and measures each part.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::base::error::Result;
use crate::decide::{CodeAction, FileDecision};
use crate::formats::bundle::Bundle;
use crate::formats::content::ContentKind;
use crate::formats::region::Region;
use crate::gpu::{Selection, database};
use crate::scan::{CodeRef, ScannedFile};

/// What some bytes of a file are.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ByteKind {
    /// A host binary's own code and data.
    Host,
    HostDebug,
    SymbolTables,
    /// All of a static library that is not device code.
    StaticLibrary,
    /// Long gaps between a host binary's segments.
    Padding,
    /// Device code for the target of this name, and the job's action for that code.
    DeviceCode(String, CodeAction),
    /// Padding between code objects, and the headers and indexes of bundles and archives.
    Framing,
    /// A file of a kernel database, for the target or family of this name.
    Database(String),
    Sources,
    Other,
}

impl ByteKind {
    pub const DEVICE_CODE: &str = "device code";
    pub const DATABASE: &str = "kernel database";

    /// The label of these bytes under `--by kind`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::DeviceCode(..) | Self::Framing => Self::DEVICE_CODE,
            Self::Database(_) => Self::DATABASE,
            Self::Host => "host code",
            Self::HostDebug => "host debug information",
            Self::SymbolTables => "symbol tables",
            Self::StaticLibrary => "static library",
            Self::Sources => "sources and headers",
            Self::Other | Self::Padding => "other",
        }
    }
}

/// The columns of a report. `inspect --json` gives these fields for each target.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Sizes {
    pub code_objects: u64,
    /// The bytes that the part takes in its file.
    pub stored: u64,
    /// The size of the code objects once they are decompressed.
    pub size: u64,
}

impl Sizes {
    /// Measures one code object that takes `stored` bytes in its file, and `size` bytes once it is decompressed.
    fn of_code(stored: u64, size: u64) -> Self {
        Self { code_objects: 1, stored, size }
    }

    /// Measures bytes that are no code object.
    pub fn of_bytes(stored: u64) -> Self {
        Self { stored, ..Self::default() }
    }
}

impl std::ops::AddAssign for Sizes {
    fn add_assign(&mut self, Self { code_objects, stored, size }: Self) {
        self.code_objects += code_objects;
        self.stored += stored;
        self.size += size;
    }
}

/// Whether the file is of a kind that we know, and at least some of it can be read.
pub fn is_readable(file: &ScannedFile<'_>) -> bool {
    let content = &file.content;
    let is_lost = !content.damage.is_empty() && content.regions.is_empty() && content.packed().is_none();
    !is_lost && !matches!(content.kind, ContentKind::Other | ContentKind::ThinLibrary)
}

/// How many bytes of a file are device code, with the framing around it.
pub fn device_size(file: &ScannedFile<'_>) -> u64 {
    let content = &file.content;
    if matches!(content.kind, ContentKind::CodeObject(_)) || file.archive.is_some() {
        return file.entry.size();
    }
    let sizes = content.regions.iter().map(Region::size).chain(content.embedded.iter().map(Bundle::size));
    // The sections of a damaged file may overlap.
    sizes.sum::<u64>().min(file.entry.size())
}

/// The parts of a file. Their stored sizes add up to the file's size.
pub fn parts_of(decision: &FileDecision<'_>, selection: &Selection) -> Vec<(ByteKind, Sizes)> {
    let file = decision.file;
    let size = file.entry.size();
    if let Some(database) = &file.database {
        return vec![(ByteKind::Database(database.owner.clone()), Sizes::of_bytes(size))];
    }
    let Some(code) = is_readable(file).then(|| measure_code(file).ok()).flatten() else {
        let is_source = database::is_source(&file.entry.path.to_string_lossy());
        return vec![(if is_source { ByteKind::Sources } else { ByteKind::Other }, Sizes::of_bytes(size))];
    };
    let mut parts = BTreeMap::<_, Sizes>::new();
    for (code, sizes) in code {
        *parts.entry(ByteKind::DeviceCode(code.arch(), decision.action_for(code, selection))).or_default() += sizes;
    }
    let device = device_size(file);
    let framing = device - parts.values().map(|sizes| sizes.stored).sum::<u64>();

    // A damaged file's headers may claim more bytes than it has, so each part gets at most what is left.
    let mut left = size - device;
    let mut take = |bytes: u64| {
        let taken = bytes.min(left);
        left -= taken;
        taken
    };
    let host = file.content.host();
    let others = [
        (ByteKind::Framing, framing),
        (ByteKind::Padding, take(host.map_or(0, |host| host.padding))),
        (ByteKind::StaticLibrary, take(if host.is_some_and(|host| host.facts.is_static_library) { size } else { 0 })),
        (ByteKind::HostDebug, take(host.map_or(0, |host| host.facts.debug_bytes))),
        (ByteKind::SymbolTables, take(host.map_or(0, |host| host.facts.symbol_table_bytes))),
        (ByteKind::Host, take(u64::MAX)),
    ];
    parts
        .extend(others.into_iter().filter(|(_, bytes)| *bytes > 0).map(|(kind, bytes)| (kind, Sizes::of_bytes(bytes))));
    parts.into_iter().collect()
}

/// Measures each code object whose bytes are in the file. Code with several names counts under the first that is no alias.
/// This fails if an archive's index is damaged.
pub fn measure_code<'a>(file: &'a ScannedFile<'a>) -> Result<Vec<(CodeRef<'a>, Sizes)>> {
    let mut all: Vec<_> = file.stored_code_objects().collect();
    all.sort_by_key(CodeRef::is_alias);
    let mut records = HashSet::new();
    let mut left = device_size(file);
    let mut measured = Vec::new();
    for code in all {
        let sizes = match (code.in_bundle(), code.in_archive()) {
            (Some((bundle, entry)), _) => Sizes::of_code(bundle.stored_size(entry), entry.code_size()),
            (_, Some((_, entry))) if !records.insert(entry.ordinal) => continue,
            (_, Some((archive, entry))) => {
                let record = archive.record(entry)?;
                let stored = record.end - record.start;
                if code.is_alias() { Sizes::of_bytes(stored) } else { Sizes::of_code(stored, archive.size_of(entry)?) }
            }
            _ => Sizes::of_code(file.entry.size(), file.entry.size()),
        };
        // The records of an uncompressed archive may overlap.
        let stored = sizes.stored.min(left);
        left -= stored;
        measured.push((code, Sizes { stored, ..sizes }));
    }
    Ok(measured)
}
