//! Lists a file's code objects as `inspect` and `extract` show them: once for each wrapper, with the wrapper's number.

use super::contents;
use crate::base::error::{Error, InFile, Result};
use crate::formats::kpack::marker;
use crate::formats::region::Region;
use crate::gpu::Selection;
use crate::rewrite::FileResult;
use crate::scan::{CodePlace, CodeRef};

pub struct ListedCode<'a> {
    pub code: CodeRef<'a>,
    /// The number of the wrapper that leads to the code.
    pub index: u32,
    /// Whether the chosen GPUs would load the code.
    pub is_selected: bool,
}

impl ListedCode<'_> {
    pub fn is_bitcode(&self) -> bool {
        self.code.in_bundle().is_some_and(|(_, entry)| entry.is_bitcode)
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self.code.place, CodePlace::Embedded { .. })
    }

    /// The code's key, if it is in an archive.
    pub fn key(&self) -> Option<String> {
        self.code.in_archive().map(|(_, entry)| entry.key.to_string())
    }
}

pub struct CodeListing<'a> {
    pub objects: Vec<ListedCode<'a>>,
    /// Why a part of the file's code, or an archive of a packed binary, cannot be read.
    pub errors: Vec<Error>,
}

impl<'a> CodeListing<'a> {
    /// Fails if the file is damaged, and nothing of it can be listed.
    pub fn of(result: &FileResult<'a>, selection: &Selection) -> Result<Self> {
        let file = result.file;
        let mut errors: Vec<_> = file.content.damage.iter().map(|damage| damage.error.clone()).collect();
        if !errors.is_empty() && !contents::is_readable(file) {
            return Err(errors.remove(0));
        }
        if file.archive.is_some() {
            contents::measure_code(file).in_file(file.path())?;
        }
        errors.extend(file.marker_archives.iter().filter_map(|(_, opened)| opened.as_ref().err().cloned()));

        let (numbers, first_embedded) = wrapper_numbers(&file.content.regions);
        let mut objects = Vec::new();
        for code in file.code_objects().filter(|code| !code.is_alias()) {
            // Code that we do not understand is taken for what was asked for only if everything was.
            let is_wanted =
                selection.is_everything() || result.decision.action_for(code, selection).is_for_chosen_gpus();
            let indices: &[u32] = match code.place {
                CodePlace::WholeFile(_) => &[0],
                CodePlace::Region { region, bundle, .. } => &numbers[region][bundle],
                CodePlace::Embedded { bundle, .. } => &[first_embedded + bundle as u32],
                CodePlace::Archive(archive, at) => &[marker::split_key(&archive.entries()[at].key).1.unwrap_or(0)],
                CodePlace::Packed { wrapper, .. } => &[wrapper],
            };
            let is_selected = is_wanted && !result.is_unused_file();
            objects.extend(indices.iter().map(|&index| ListedCode { code, index, is_selected }));
        }
        objects.sort_by_key(|listed| match listed.code.place {
            CodePlace::WholeFile(_) | CodePlace::Packed { .. } => (0, "", listed.index),
            CodePlace::Archive(archive, at) => (0, marker::split_key(&archive.entries()[at].key).0, listed.index),
            CodePlace::Region { region, .. } => (1 + region, "", listed.index),
            CodePlace::Embedded { .. } => (usize::MAX, "", listed.index),
        });
        Ok(Self { objects, errors })
    }
}

/// For each bundle of each region, the numbers of the wrappers that lead to it. Also returns the next free number.
fn wrapper_numbers(regions: &[Region]) -> (Vec<Vec<Vec<u32>>>, u32) {
    let mut all = Vec::new();
    let mut next = 0;
    let mut last_vendor = None;
    for region in regions {
        // In a linked binary, each vendor numbers its own wrappers.
        if last_vendor.replace(region.vendor) != Some(region.vendor) && region.object.is_none() {
            next = 0;
        }
        let mut numbers = vec![Vec::new(); region.bundles.len()];
        for bundle in region.units() {
            numbers[bundle].push(next);
            next += 1;
        }
        all.push(numbers);
    }
    (all, next)
}
