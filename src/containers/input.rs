//! What a path that the user names is. Every command asks here, so all of them see the same input.

use std::fs;
use std::path::{Path, PathBuf};

use super::format::{ContainerFormat, WHAT_WE_TAKE};
use super::{artifact, image, thin};
use crate::base::error::{InFile, Result, error};
use crate::system::files::{Destination, Entry, EntryKind, Store, Tree};
use crate::system::stdin;
use crate::system::stream::Slice;
use crate::system::workers::Workers;

/// As a path, this is standard input or output.
pub const PIPE: &str = "-";

pub struct Input {
    /// The directory, or the file as a tree of one.
    pub tree: Tree,
    /// What messages call it.
    pub name: PathBuf,
    /// Set if the path names a container itself.
    pub format: Option<ContainerFormat>,
    /// The wheels of a directory without subdirectories, such as `dist`. They are opened without being asked for.
    pub(super) wheels: Vec<Entry>,
    /// The command has other inputs too, so names in its summary start with this one's path.
    pub(super) is_among_others: bool,
    /// Holds what came from standard input, or a thin library with its members.
    copy: Option<Store>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of_tree(Tree::read(path)?)
    }

    /// For a command that copies nothing, and so can do without the directories that it may not read.
    pub fn open_allowed(path: &Path) -> Result<Self> {
        Self::of_tree(Tree::read_allowed(path)?)
    }

    /// Opens the input of a command that writes. Changing a symlink in place means changing the file that it names.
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

    /// Reads standard input if the path is [`PIPE`], and otherwise calls `open`. A thin library gets its members.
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
            return Err(
                error!(Malformed, "it is empty; has the command before the pipe failed?").in_file(NAME.as_ref())
            );
        }
        if input.format.is_none() {
            return Err(error!(Malformed, "not an image, a tarball or a package")
                .with_hint(WHAT_WE_TAKE)
                .in_file(NAME.as_ref()));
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

    /// Whether the tree is only a copy of what the path names.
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
                // A symlink stands for its wheel, as it would if it were named itself.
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

    /// The input of a command that opens no container, and the names of the wheels that it therefore only copies.
    pub fn into_tree(self) -> Result<(Tree, Vec<String>)> {
        if let Some(format) = self.format {
            let refused = error!(Malformed, "{}, which this command does not take", format.noun());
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
