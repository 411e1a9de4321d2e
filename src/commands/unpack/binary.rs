//! A packed binary, together with the archived code that `unpack` will put back into it.

use std::path::PathBuf;
use std::sync::Arc;

use super::code::{ArchivedCode, WrapperCode};
use super::numbering;
use crate::base::error::Result;
use crate::decide::{self, BinaryCode, CodeAction, Storage};
use crate::formats::content::Packed;
use crate::formats::kpack::restore;
use crate::gpu::{self, Selection, Target};
use crate::job::Options;
use crate::report::Summary;
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::scan::ScannedFile;

pub struct BinaryToUnpack<'a> {
    pub file: &'a ScannedFile<'a>,
    pub packed: &'a Packed,
    pub wrappers: Vec<WrapperCode>,
    /// The target and size of each code object that the chosen GPUs do not need.
    pub dropped: Vec<(Target, u64)>,
    pub archives: Vec<Arc<ArchiveFile>>,
    /// The path of the binary's restore record, with symlinks resolved. This is `None` if there is no record.
    pub record: Option<PathBuf>,
}

impl<'a> BinaryToUnpack<'a> {
    pub fn find_code(
        file: &'a ScannedFile<'a>,
        packed: &'a Packed,
        selection: &Selection,
        loader: &Loader,
    ) -> Result<Self> {
        let paths = loader.present(&packed.marker, &loader.paths.real_place(&file.path()));
        let archives = paths.iter().map(|path| loader.open(path)).collect::<Result<Vec<_>>>()?;
        let mut wrappers = numbering::code_by_wrapper(packed, &archives, &file.map()?)?;
        let mut dropped = Vec::new();
        for code in &mut wrappers {
            let mut actions = CodeAction::of_alternatives(&Vec::from_iter(code.keys()), selection).into_iter();
            let unneeded = code.extract_if(.., |_, _| actions.next().is_some_and(|action| !action.stays()));
            dropped.extend(unneeded.map(|(target, code)| (target, code.size())));
        }
        let record = match (paths.first(), restore::path_for(&packed.marker).file_name()) {
            (Some(archive), Some(name)) => archive.with_file_name(name).canonicalize().ok(),
            _ => None,
        };
        Ok(Self { file, packed, wrappers, dropped, archives, record })
    }

    /// Decides whether one wrapper's bundle is compressed, according to `--compress`.
    pub fn storage_of(&self, unit: &WrapperCode, options: &Options) -> Storage {
        if !options.compress {
            return Storage::AsItWas;
        }
        let hip_major = self.file.content.host().and_then(|host| host.hip_major);
        decide::storage_of(&Vec::from_iter(unit.keys()), hip_major, options)
    }

    pub fn is_emptied(&self) -> bool {
        self.wrappers.iter().all(WrapperCode::is_empty)
    }

    pub fn code(&self) -> BinaryCode {
        let kept = self.wrappers.iter().flat_map(WrapperCode::values).map(ArchivedCode::size);
        let bytes: u64 = kept.chain(self.dropped.iter().map(|(_, size)| *size)).sum();
        BinaryCode {
            name: self.file.name(),
            bytes: bytes.max(self.packed.bytes_cut),
            is_for_other_gpus: self.is_emptied() && !self.dropped.is_empty(),
        }
    }

    /// Adds to the summary the code that the binary gets back and the code that is dropped, and warns about code that
    /// is missing or comes from another build.
    pub fn account_for_code(&self, selection: &Selection, summary: &mut Summary) {
        summary.code_objects += self.wrappers.iter().map(|code| code.len() as u64).sum::<u64>();
        for (target, size) in &self.dropped {
            summary.add_dropped_code(target.to_string(), *size);
        }
        let name = self.file.name();
        let build_id = self.file.content.host().and_then(|host| host.facts.build_id.as_ref());
        let mut facts = self.archives.iter().filter_map(|archive| archive.facts(&self.packed.marker.kernel_name));
        if facts.any(|facts| facts.build_id.as_ref() != build_id) {
            summary.warn(&name, "some of its code is from a build with another build id");
        }
        let lacks = |gpu: &&Target| self.wrappers.iter().any(|code| !code.keys().any(|target| target.serves(gpu)));
        let lacking: Vec<_> = selection.gpus().iter().filter(lacks).collect();
        if !lacking.is_empty() {
            summary.warn(name, format!("some or all of its wrappers have no code for {}", gpu::list(lacking)));
        } else if self.wrappers.iter().any(WrapperCode::is_empty) {
            summary.warn(name, "some of its wrappers have no code in the archives present, and get empty bundles");
        }
    }
}
