//! Gathers all facts about a tree's files that a decision needs, so that deciding reads nothing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::large_binaries::LargeBinary;
use crate::base::digest::CodeDigests;
use crate::base::error::{Result, error};
use crate::containers::{
    ManifestKind, Part, ReadOptions, Role, checksums_of, loader_for, place_of, thin, unknown_input,
};
use crate::formats::content::{self, Content, ContentKind, Damage, Host};
use crate::formats::hip::{self, Release, Runtime};
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::formats::tensile;
use crate::gpu::database::Database;
use crate::gpu::{Selection, Vendor, nvidia};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::{Body, Entry, EntryKind, Mapped, Tree, children, name_of};
use crate::system::workers::Workers;

/// One entry of a tree, with all that is known about it.
pub struct ScannedFile<'a> {
    pub tree: &'a Tree,
    pub entry: &'a Entry,
    pub content: Content,
    /// The kernel database that the file belongs to, by one of our rules for paths.
    pub database: Option<Box<Database>>,
    pub link: Option<Box<Link>>,
    pub archive: Option<OwnArchive>,
    /// For a thin library, its members.
    pub thin_members: Vec<thin::ThinMember>,
    /// Set if the file is a HIP runtime.
    pub runtime: Option<Runtime>,
    pub is_faulty_comgr: bool,
    /// The file is one of the tables in which Tensile looks up its kernels.
    pub is_tensile_library: bool,
    /// A later layer or member has replaced or removed the file, so it will never run.
    pub is_hidden: bool,
    /// For a packed binary, the archives that its marker finds for any target. They may lie outside the tree.
    pub marker_archives: Vec<(PathBuf, Result<Arc<ArchiveFile>>)>,
    /// The digests of the file's code, by [`Location::identity`](crate::scan::Location::identity). Only profiles need them.
    pub digests: HashMap<(u64, u64), CodeDigests>,
    /// Set for a host binary that `--drop-unused` could remove. Only such a job looks for those.
    pub large_binary: Option<Box<LargeBinary>>,
}

/// Where a symlink leads. People link one GPU's database to another's, so this decides what may be removed.
pub struct Link {
    /// The paths that the symlink leads through, up to the point where it leaves the tree.
    pub chain: Vec<PathBuf>,
    /// The GPU whose database the symlink would be, if it led to a directory.
    pub owner: Option<String>,
}

/// A scanned file that is a `.kpack` archive.
pub struct OwnArchive {
    pub file: Arc<ArchiveFile>,
    /// Packed binaries find the archive in a `.kpack` directory. Any other archive is opened by a library's own code,
    /// which may need all of it.
    pub is_for_markers: bool,
}

/// Gives one result for each entry, in the tree's order. If a file cannot be read, the error is among its damage.
pub fn scan<'a>(tree: &'a Tree, options: ReadOptions<'_>, workers: &Workers<'_>) -> Result<Vec<ScannedFile<'a>>> {
    let loader = loader_for(tree);
    workers.map_largest_first(&tree.entries, Entry::size, |entry| {
        let mut file = ScannedFile {
            tree,
            entry,
            content: Content::default(),
            database: None,
            link: None,
            archive: None,
            thin_members: Vec::new(),
            runtime: None,
            is_faulty_comgr: false,
            is_tensile_library: false,
            is_hidden: false,
            marker_archives: Vec::new(),
            digests: HashMap::new(),
            large_binary: None,
        };
        if tree.is_directory() && matches!(entry.kind, EntryKind::File | EntryKind::Symlink) {
            file.database = (options.database_of)(&entry.name()).map(Box::new);
        }
        if entry.kind == EntryKind::Symlink {
            let owner = (options.database_of)(&(entry.name() + "/")).map(|database| database.owner);
            file.link = Some(Box::new(Link { chain: tree.chain(entry).collect(), owner }));
        }
        if let Err(error) = file.read(options, &loader) {
            file.content.damage.push(Damage { vendor: None, error });
        }
        for damage in &mut file.content.damage {
            damage.error = damage.error.clone().in_file(&tree.path_of(entry));
        }
        Ok(file)
    })
}

/// Scans all parts, and gives their files one after the other.
pub fn scan_parts<'a>(
    parts: &'a [Part<'_>],
    options: ReadOptions<'_>,
    workers: &Workers<'_>,
) -> Result<Vec<ScannedFile<'a>>> {
    let mut all = Vec::new();
    for part in parts {
        let mut files = scan(&part.tree, options, workers)?;
        for file in files.iter_mut().filter(|_| part.role == Role::Hidden) {
            file.is_hidden = true;
            // A hidden file never runs, so damage to it must not stop a job.
            if !file.content.damage.is_empty() || matches!(file.content.kind, ContentKind::BrokenHost(_)) {
                file.content = Content::default();
            }
            file.runtime = None;
            file.is_faulty_comgr = false;
        }
        if all.is_empty() {
            all = files;
        } else {
            all.append(&mut files);
        }
    }
    Ok(all)
}

/// This machine's own comgr, if it is one that confuses compressed bundles.
pub fn faulty_system_comgr() -> Option<PathBuf> {
    const NAME: &str = "libamd_comgr.so.3";
    let directories = children("/usr/lib".as_ref()).unwrap_or_default().into_iter();
    let mut paths = directories.filter(|path| name_of(path).ends_with("-linux-gnu")).map(|path| path.join(NAME));
    paths.find(|path| Mapped::open(path).is_ok_and(|data| hip::is_faulty_comgr(NAME, &data)))
}

impl ScannedFile<'_> {
    /// The file's name in a summary.
    pub fn name(&self) -> String {
        self.tree.name_of(self.entry)
    }

    pub fn path(&self) -> PathBuf {
        self.tree.path_of(self.entry)
    }

    pub fn map(&self) -> Result<Mapped> {
        self.tree.map(self.entry)
    }

    /// Whether the file lists other files with their sizes or digests, and so must be updated when those change.
    pub fn lists_files(&self) -> bool {
        ManifestKind::of(self.entry).is_some() || matches!(self.content.kind, ContentKind::ThinLibrary)
    }

    /// Whether the file is one of NVIDIA's closed libraries.
    pub fn is_proprietary(&self) -> bool {
        let name = name_of(&self.entry.path);
        // Python's modules, such as CuPy's `cublas.cpython-313.so`, are named for the libraries that they call.
        let is_library = self.content.host().is_some() && name.starts_with("lib");
        (is_library || self.content.has_code_of(Vendor::Nvidia)) && nvidia::is_proprietary(&name)
    }

    pub fn is_stub(&self) -> bool {
        self.content.host().is_some_and(|host| host.facts.stub.is_some())
    }

    /// Why a binary that has something to strip must keep it.
    pub fn why_not_stripped(&self) -> Option<String> {
        let facts = &self.content.host()?.facts;
        if facts.strip_savings == [0; 2] {
            return facts.why_not_stripped.as_ref().map(ToString::to_string);
        }
        checksums_of(self.tree, self.entry).first().map(|name| format!("{name} may hold its checksum or signature"))
    }

    /// Whether the file is a HIP runtime that is older than this release.
    pub fn is_runtime_before(&self, release: Release) -> bool {
        self.runtime.is_some_and(|runtime| runtime.is_older_than(release))
    }

    /// The first damage that concerns a job for these GPUs. A job for one vendor ignores the other's.
    pub fn damage_for(&self, selection: &Selection) -> Option<&Damage> {
        self.content.damage.iter().find(|damage| damage.vendor.is_none_or(|vendor| selection.covers(vendor)))
    }

    fn read(&mut self, options: ReadOptions<'_>, loader: &Loader) -> Result<()> {
        let is_outside = options.below.is_some_and(|directory| !self.entry.path.starts_with(directory));
        if self.entry.kind != EntryKind::File || is_outside || (self.database.is_some() && !options.reads_databases) {
            return Ok(());
        }
        if let Some(Body::HostOnly(facts)) = self.entry.body() {
            self.content.kind = ContentKind::Host(Box::new(Host { facts: (**facts).clone(), ..Host::default() }));
        }
        if !self.entry.has_content() {
            return Ok(());
        }
        let (file, start) = self.tree.peek(self.entry)?;
        self.is_tensile_library = self.database.is_some() && tensile::starts_library(&start);
        let is_wanted = if options.reads_bare_code {
            content::may_be_known_at(&self.entry.path, &start)
        } else {
            content::may_be_binary(&start)
        };
        if is_wanted {
            let data = Mapped::new(&file, self.path())?;
            self.content = Content::read(&data, options.search, &|range| data.release(range));
            if let ContentKind::ThinLibrary = self.content.kind {
                self.thin_members = thin::named_files(self.tree, self.entry, &data)?;
            }
            let name = name_of(&self.entry.path);
            self.runtime = Runtime::read(&name, &data);
            self.is_faulty_comgr = hip::is_faulty_comgr(&name, &data);
        }
        if options.opens_archives {
            self.open_archives(loader);
        }
        if self.tree.is_directory() {
            return Ok(());
        }
        // A tree may hold anything, but a file that was named on its own must be one that we can use.
        self.content.damage.retain(|_| !matches!(self.content.kind, ContentKind::BrokenHost(_)));
        match &self.content.kind {
            ContentKind::BrokenHost(error) => Err(error.clone()),
            ContentKind::Other if content::may_be_known(&start) && !is_wanted => {
                Err(error!(InvalidArgument, "this is device code on its own, not an ELF or PE host binary"))
            }
            ContentKind::ThinLibrary => {
                Err(error!(InvalidArgument, "this is a thin library, whose members are other files")
                    .with_hint("name a directory that holds the library and its members"))
            }
            ContentKind::Other if options.reads_bare_code => Err(unknown_input(&self.entry.path, &start)),
            ContentKind::Other => Err(error!(Malformed, "this is not a binary in ELF or PE format")),
            _ => Ok(()),
        }
    }

    fn open_archives(&mut self, loader: &Loader) {
        let path = place_of(self.tree, self.entry);
        if let Some(packed) = self.content.packed() {
            for path in loader.present(&packed.marker, &loader.paths.real_place(&path)) {
                let archive = loader.open(&path);
                self.marker_archives.push((path, archive));
            }
        } else if let ContentKind::Archive = self.content.kind {
            let is_in_place = |path: &Path| path.parent().is_some_and(|parent| parent.ends_with(ARCHIVE_DIRECTORY));
            let is_for_markers =
                !self.tree.is_directory() || is_in_place(&path) || is_in_place(&loader.paths.real_place(&path));
            match loader.open(&path) {
                Ok(file) => self.archive = Some(OwnArchive { file, is_for_markers }),
                Err(error) => self.content.damage.push(Damage { vendor: Some(Vendor::Amd), error }),
            }
        }
    }
}
