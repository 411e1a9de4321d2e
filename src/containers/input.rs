//! Works out what kind of input a path on the command line is. Every command opens its inputs here, so all commands
//! interpret a path in the same way.

use crate::formats::content;
use std::fs;
use std::path::{Path, PathBuf};

use super::format::{ContainerFormat, unknown_input};
use super::{artifact, image, thin};
use crate::base::error::{InFile, Result, error};
use crate::system::files::{Destination, Entry, EntryKind, Store, Tree};
use crate::system::stdin;
use crate::system::stream::Slice;
use crate::system::workers::Workers;

/// The path that stands for standard input or standard output.
pub const PIPE: &str = "-";

pub struct Input {
    /// The files of the input. An input that is a single file gives a tree with one entry.
    pub tree: Tree,
    /// The name that messages use for the input.
    pub name: PathBuf,
    /// The container format, if the path itself is a package, a tarball or an image.
    pub format: Option<ContainerFormat>,
    /// The wheels in the input, if it is a directory without subdirectories, such as `dist`. These wheels are opened
    /// even without `--nested`.
    pub(super) wheels: Vec<Entry>,
    /// Whether the command has other inputs too. If so, the names in the summary start with this input's path.
    pub(super) is_among_others: bool,
    /// Temporary storage for an input that had to be copied: either the data from standard input, or a thin static
    /// library with its members filled in.
    copy: Option<Store>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of_tree(Tree::read(path)?)
    }

    /// Opens an input, skipping the directories that we have no permission to read. This suits a command that copies
    /// nothing, and so can do without those directories.
    pub fn open_allowed(path: &Path) -> Result<Self> {
        Self::of_tree(Tree::read_allowed(path)?)
    }

    /// Opens the input of a command that writes. If a symlink to a file is to be changed in place, this opens the file
    /// that the symlink points to.
    pub fn open_for(path: &Path, destination: Option<&Destination>) -> Result<Self> {
        match destination {
            Some(Destination::InPlace) if path.is_symlink() && path.is_file() => {
                Self::open(&fs::canonicalize(path).in_file(path)?)
            }
            Some(Destination::InPlace) => {
                let input = Self::open_allowed(path)?;
                if input.format == Some(ContainerFormat::Layout) {
                    image::refuse_linked_directory(&input.tree)?;
                }
                Ok(input)
            }
            _ => Self::open(path),
        }
    }

    /// Reads standard input if the path is [`PIPE`], and otherwise calls `open`.
    ///
    /// A thin static library, which only refers to its members by path, is replaced by a copy that contains them.
    pub fn piped_or(path: &Path, open: impl FnOnce(&Path) -> Result<Self>, workers: &Workers<'_>) -> Result<Self> {
        const NAME: &str = "stdin";
        if path.as_os_str() != PIPE {
            return open(path)?.with_thin_members(workers);
        }
        let store = Store::default();
        let file = store.add(|file| stdin::copy_into(file, workers)).in_file(NAME)?;
        let named = file.path.with_file_name(NAME);
        fs::rename(&file.path, &named).in_file(&named)?;
        let input = Self::open(&named)?;
        if file.size == 0 {
            return Err(error!(Malformed, "it is empty; check that the command before the pipe has worked")
                .in_file(NAME.as_ref()));
        }
        if input.format.is_none() {
            let hint = "a single binary cannot come through a pipe; name its file";
            let (_, start) = input.tree.peek(&input.tree.entries[0])?;
            let refusal = if content::may_be_known(&start) {
                error!(Malformed, "this is not an image, a tarball or a package").with_hint(hint)
            } else {
                unknown_input(&named, &start)
            };
            return Err(refusal.in_file(NAME.as_ref()));
        }
        Ok(Self { name: NAME.into(), copy: Some(store), ..input })
    }

    fn with_thin_members(self, workers: &Workers<'_>) -> Result<Self> {
        if !thin::is_thin(&self.tree)? {
            return Ok(self);
        }
        let store = Store::default();
        let mut tree = Tree::read(&thin::filled(&self.tree.path, &store, workers).in_file(&self.name)?)?;
        tree.path = self.tree.path;
        Ok(Self { tree, copy: Some(store), ..self })
    }

    /// Whether the tree is a temporary copy, and not the file that the user named.
    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    fn of_tree(mut tree: Tree) -> Result<Self> {
        let mut wheels = Vec::new();
        let mut format = None;
        if !tree.is_directory() {
            format = format_of(&tree, &tree.entries[0])?;
        } else if image::is_layout(&tree) {
            image::follow_links(&mut tree);
            format = Some(ContainerFormat::Layout);
        } else if tree.entries.iter().all(|entry| entry.kind != EntryKind::Directory) {
            for entry in tree.entries.iter_mut().filter(|entry| entry.path.extension() == Some("whl".as_ref())) {
                // A symlink to a wheel counts as that wheel, as it would if the user had named the symlink.
                if let Ok(metadata) = fs::metadata(tree.root.join(&entry.path))
                    && metadata.is_file()
                {
                    entry.kind = EntryKind::File;
                    entry.metadata = metadata;
                    wheels.push(entry.clone());
                }
            }
        }
        Ok(Self { name: tree.path.clone(), tree, format, wheels, is_among_others: false, copy: None })
    }

    pub fn set_among_others(&mut self) {
        self.is_among_others = true;
        self.tree.prefix = self.tree.root.join("").display().to_string();
    }

    pub fn is_container(&self) -> bool {
        self.format.is_some()
    }

    /// Whether the input is a directory of artifacts.
    pub fn holds_artifacts(&self) -> bool {
        let mut children = self.tree.entries.iter().filter(|entry| entry.path.iter().count() == 1);
        children
            .any(|child| child.kind != EntryKind::File && self.tree.path_of(child).join(artifact::MANIFEST).is_file())
    }

    pub fn wheels(&self) -> Vec<PathBuf> {
        self.wheels.iter().map(|entry| self.tree.path_of(entry)).collect()
    }

    /// Returns the tree for a command that opens no containers, and fails if the input is a container. Also returns the
    /// names of the wheels in the tree, which such a command copies without opening.
    pub fn into_tree(self) -> Result<(Tree, Vec<String>)> {
        if let Some(format) = self.format {
            let refused = error!(Malformed, "this is {}, which this command does not take", format.noun());
            let hint = "inspect, extract, slim and verify take images and packages, and split-wheel takes wheels";
            return Err(refused.with_hint(hint).in_file(&self.name));
        }
        Ok((self.tree, self.wheels.iter().map(Entry::name).collect()))
    }
}

pub(super) fn format_of(tree: &Tree, entry: &Entry) -> Result<Option<ContainerFormat>> {
    let (file, start) = tree.peek(entry)?;
    Ok(ContainerFormat::of(&entry.path, &start, &Slice::whole(file).in_file(tree.path_of(entry))?))
}
