//! `inspect` and `extract`: what device code an input holds, what it costs, and the code itself.

mod extract;
mod listing;
mod totals;
mod unbundle;

use std::collections::HashSet;
use std::path::Path;

pub use extract::{ExtractOptions, extract};
use listing::Listing;
use serde::Serialize;
pub use totals::{TargetTotal, Totals};
pub use unbundle::unbundle;

use crate::base::error::{Error, Result};
use crate::formats::amdgpu::{code_object, debug};
use crate::formats::content;
use crate::formats::content::Content;
use crate::gpu::{Selection, Target, database};
use crate::ops::scan;
use crate::runtime::loader;
use crate::runtime::loader::Loader;
use crate::system::files::{Kind, Tree};
use crate::system::workers::Workers;

#[derive(Default, Serialize)]
pub struct Report {
    pub files: Vec<FileReport>,
    pub totals: Totals,
    /// Files that could not be read. They count as other files.
    #[serde(skip)]
    pub errors: Vec<Error>,
}

/// What a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FileKind {
    /// An ELF or PE file that holds its device code.
    Fat,
    /// An ELF or PE file whose device code is in archives.
    Packed,
    /// An offload bundle on its own.
    Bundle,
    /// A `.kpack` file.
    Archive,
    /// One GPU's code on its own.
    CodeObject,
    /// An ELF or PE file without device code.
    Host,
}

#[derive(Serialize)]
pub struct FileReport {
    /// The argument that led to it.
    pub input: String,
    pub path: String,
    pub kind: FileKind,
    pub size: u64,
    /// How many of those bytes are device code, with its padding.
    pub device_size: u64,
    pub code_objects: Vec<CodeObjectReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marker: Option<MarkerReport>,
    /// Why it cannot be rewritten, or why its code cannot be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Serialize)]
pub struct MarkerReport {
    pub kernel_name: String,
    pub search_paths: Vec<String>,
    pub wrappers: usize,
    /// Those that exist.
    pub archives: Vec<String>,
}

#[derive(Serialize)]
pub struct CodeObjectReport {
    pub index: u32,
    pub arch: String,
    pub size: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub relocatable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Vec<KernelReport>>,
}

#[derive(Serialize)]
pub struct KernelReport {
    pub name: String,
    pub symbol: String,
    pub sgprs: u64,
    pub vgprs: u64,
    pub agprs: u64,
    pub lds: u64,
    pub scratch: u64,
}

/// What to report.
#[derive(Default)]
pub struct Request {
    pub selection: Selection,
    pub kernels: bool,
    pub debug: DebugSearch,
}

/// Which code is searched for debug information.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum DebugSearch {
    #[default]
    None,
    /// What can be read where it lies.
    Plain,
    All,
}

/// A target that we cannot parse is never taken for one that was asked for, unless everything was.
fn is_selected(selection: &Selection, arch: &str) -> bool {
    selection.is_everything() || Target::parse(arch).is_some_and(|target| selection.keeps(&target))
}

impl Report {
    /// Adds one input.
    pub fn add(&mut self, input: &Path, request: &Request, workers: &Workers<'_>) -> Result<()> {
        let selection = &request.selection;
        let tree = Tree::read(input)?;
        let loader = Loader::default();
        let scanned = scan::scan(&tree, &|_, start| content::may_be_known(start), workers)?;
        let listings = workers.map(&scanned, |file| Ok(Listing::of(&tree, file, &loader, selection)))?;
        let mut wanted = Vec::new();
        let mut strippable = Vec::new();
        for (file, listing) in scanned.iter().zip(listings).filter(|(file, _)| file.entry.kind == Kind::File) {
            let owner = database::owner(&file.entry.name()).filter(|_| tree.is_directory());
            let listing = listing.map_err(|error| self.errors.push(error)).ok();
            let Some((listing, content)) =
                listing.zip(file.content.as_ref().ok()).filter(|(_, c)| !matches!(c, Content::Other))
            else {
                match owner {
                    Some(owner) => self.totals.add_database(owner, file.entry.size()),
                    None => self.totals.add_other(file.entry.size()),
                }
                continue;
            };
            if owner.is_none() && matches!(content, Content::Fat(_) | Content::Bundles(_) | Content::Archive) {
                let mut seen = HashSet::new();
                let selected = listing.objects.iter().filter(|object| object.is_selected);
                let own =
                    selected.map(|object| &object.location).filter(|at| at.is_amd() && seen.insert(at.identity()));
                strippable.extend(own.map(|location| (location.clone(), ())));
            }
            match owner {
                Some(owner) => self.totals.add_database(owner, file.entry.size()),
                None => self.totals.add(file.entry.size(), &listing),
            }
            let path = if tree.is_directory() { file.entry.name() } else { input.display().to_string() };
            let mut report = FileReport::new(input, path, file, content, &listing);
            for object in listing.objects.into_iter().filter(|object| object.is_selected) {
                let index = object.index;
                let arch = object.arch;
                let size = object.location.size();
                wanted.push((object.location, (self.files.len(), report.code_objects.len())));
                let key = object.key.filter(|_| matches!(content, Content::Archive));
                report.code_objects.push(CodeObjectReport {
                    index,
                    arch,
                    size,
                    key,
                    relocatable: object.is_relocatable,
                    kernels: None,
                });
            }
            self.errors.extend(listing.errors);
            self.files.push(report);
        }
        let count = strippable.len();
        strippable.retain(|(location, ())| match request.debug {
            DebugSearch::None => false,
            DebugSearch::Plain => location.is_plain(),
            DebugSearch::All => true,
        });
        self.totals.unsearched_code_objects += (count - strippable.len()) as u64;
        let debug_size =
            |code: &[u8], (): &()| Ok(debug::stripped(code).map_or(0, |plan| code.len() as u64 - plan.size()));
        scan::read_each(&tree, &strippable, workers, false, debug_size, |(), size| {
            self.totals.device_debug += size;
            Ok(())
        })?;
        if request.kernels {
            workers.expect(wanted.iter().map(|(location, _)| location.size()).sum());
            let read =
                |code: &[u8], _: &_| Ok(code_object::kernels(code)?.into_iter().map(KernelReport::new).collect());
            scan::read_each(&tree, &wanted, workers, false, read, |&(file, object), kernels| {
                self.files[file].code_objects[object].kernels = Some(kernels);
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl FileReport {
    fn new(input: &Path, path: String, file: &scan::Scanned<'_>, content: &Content, listing: &Listing<'_>) -> Self {
        let (kind, note) = match content {
            Content::Fat(fat) => (FileKind::Fat, fat.obstacle.as_ref()),
            Content::Opaque(reason) => (FileKind::Fat, Some(reason)),
            Content::Packed(_) => (FileKind::Packed, None),
            Content::Bundles(_) => (FileKind::Bundle, None),
            Content::CodeObject(_) => (FileKind::CodeObject, None),
            Content::Archive => (FileKind::Archive, None),
            Content::BrokenHost(reason) => (FileKind::Host, Some(reason)),
            Content::Host | Content::Other => match &file.cuda {
                Ok(sections) if sections.is_empty() => (FileKind::Host, None),
                Ok(sections) => (FileKind::Fat, sections.iter().find_map(|fat| fat.obstacle.as_ref())),
                Err(reason) => (FileKind::Fat, Some(reason).filter(|_| listing.errors.is_empty())),
            },
        };
        let marker =
            if let Content::Packed(packed) = content { Some(packed) } else { None }.map(|packed| MarkerReport {
                kernel_name: packed.marker.kernel_name.clone(),
                search_paths: packed.marker.search_paths.clone(),
                wrappers: packed.indices.len(),
                archives: listing.archives.iter().map(|path| loader::shown(path).display().to_string()).collect(),
            });
        let input = input.display().to_string();
        let device_size = listing.device_size;
        let note = note.map(|note| note.cause().to_owned());
        Self { input, path, kind, size: file.entry.size(), device_size, code_objects: Vec::new(), marker, note }
    }
}

impl KernelReport {
    fn new(kernel: code_object::Kernel) -> Self {
        let code_object::Kernel { name: symbol, sgprs, vgprs, agprs, lds, scratch } = kernel;
        Self { name: demangle(&symbol).unwrap_or_else(|| symbol.clone()), symbol, sgprs, vgprs, agprs, lds, scratch }
    }
}

fn demangle(symbol: &str) -> Option<String> {
    /// Back references let a short symbol stand for a name of any length.
    struct Bounded(String);
    impl std::fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.push_str(text);
            if self.0.len() > 1 << 16 { Err(std::fmt::Error) } else { Ok(()) }
        }
    }
    // A C name such as `f` would read as the type `float`.
    let parsed = cpp_demangle::Symbol::new(symbol.as_bytes()).ok().filter(|_| symbol.starts_with("_Z"))?;
    let mut name = Bounded(String::new());
    parsed.structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new()).ok()?;
    Some(name.0)
}
