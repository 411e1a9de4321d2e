//! Connects packed binaries with their code, which lies in archives and so in other files.

use std::collections::HashSet;
use std::sync::Arc;

use super::code::{CodeAction, FileCode};
use crate::formats::kpack::archive::IndexEntry;
use crate::formats::kpack::marker;
use crate::job::Patterns;
use crate::runtime::loader::ArchiveFile;
use crate::scan::{OwnArchive, ScannedFile};

/// Stands for one binary's entries in one archive. The string is the binary's kernel name.
pub type ArchivePart<'a> = (*const ArchiveFile, &'a str);

pub fn part_of<'a>(archive: &OwnArchive, entry: &'a IndexEntry) -> ArchivePart<'a> {
    (Arc::as_ptr(&archive.file), marker::split_key(&entry.key).0)
}

/// The archive parts that the binary's marker leads to. A binary that is not packed has none.
pub fn parts_of_packed_binary<'a>(file: &'a ScannedFile<'_>) -> Vec<ArchivePart<'a>> {
    let Some(packed) = file.content.packed() else { return Vec::new() };
    let name = packed.marker.kernel_name.as_str();
    let prefix = format!("{name}#");
    let archives = file.marker_archives.iter().filter_map(|(_, archive)| archive.as_ref().ok());
    let with_code = archives.filter(|archive| archive.entries_from(&prefix).next().is_some());
    with_code.map(|archive| (Arc::as_ptr(archive), name)).collect()
}

/// Keeps all archived code of the packed binaries that the user has excluded. A pattern for a binary does not cover
/// its archives, which it shares with other binaries.
pub fn keep_excluded_code(files: &mut [FileCode<'_>], patterns: &Patterns) {
    let mut parts = HashSet::new();
    for tree in files.chunk_by(|a, b| std::ptr::eq(a.file.tree, b.file.tree)) {
        let is_excluded = patterns.excluded_among(tree.iter().map(|code| code.file));
        parts.extend(
            tree.iter().filter(|code| is_excluded(code.file.entry)).flat_map(|code| parts_of_packed_binary(code.file)),
        );
    }
    for code in files {
        let Some(archive) = &code.file.archive else { continue };
        for (entry, action) in code.archived.iter_mut().filter(|(_, action)| !action.stays()) {
            if parts.contains(&part_of(archive, entry)) {
                *action = CodeAction::Excluded;
                if let Some(usage) = &mut code.usage {
                    usage.thinned.remove(marker::split_key(&entry.key).0);
                }
            }
        }
    }
}
