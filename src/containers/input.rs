//! What a path that the user names is. Every command asks here, so all of them see the same input.

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};

use super::container::Container;
use super::wheel::layout::Wheel;
use crate::base::error::{Error, InFile, Result, THROUGH, error};
use crate::system::files::{Destination, Entry, Kind, ScratchDirectory, Tree};
use crate::system::workers::Workers;

/// The file that makes a directory one of TheRock's artifacts.
pub const ARTIFACT_MANIFEST: &str = "artifact_manifest.txt";

pub struct Input {
    /// The directory, or the file as a tree of one.
    pub tree: Tree,
    /// The entries that are opened: a wheel that is named itself, or the wheels of a directory without subdirectories,
    /// such as `dist`. A wheel deeper in a tree is a file like any other.
    wheels: Vec<Entry>,
    /// The command has other inputs too, so names in its summary start with this one's path.
    is_among_others: bool,
}

/// Files of an input that lie in one tree: those outside containers, or the members of one container.
pub struct Part<'a> {
    pub tree: Cow<'a, Tree>,
    pub holder: Option<Holder<'a>>,
}

/// A container whose members are laid out in a temporary directory.
pub struct Holder<'a> {
    /// The container's own file, in the input's tree.
    pub entry: &'a Entry,
    pub path: PathBuf,
    pub container: Box<dyn Container>,
    _scratch: ScratchDirectory,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of_tree(Tree::read(path)?)
    }

    /// For a command that copies nothing, and so can do without the directories that it may not read.
    pub fn open_allowed(path: &Path) -> Result<Self> {
        Self::of_tree(Tree::read_allowed(path)?)
    }

    fn of_tree(mut tree: Tree) -> Result<Self> {
        let mut wheels = Vec::new();
        if !tree.is_directory() {
            // Any zip file counts, so that one that is not a wheel gets a message that says so.
            let (_, start) = tree.peek(&tree.entries[0])?;
            if start.starts_with(b"PK\x03\x04") {
                wheels.clone_from(&tree.entries);
            }
        } else if tree.entries.iter().all(|entry| entry.kind != Kind::Directory) {
            for entry in tree.entries.iter_mut().filter(|entry| entry.path.extension() == Some("whl".as_ref())) {
                // A symlink stands for its wheel, as it would if it were named itself.
                if let Ok(metadata) = fs::metadata(tree.root.join(&entry.path))
                    && metadata.is_file()
                {
                    entry.kind = Kind::File;
                    entry.metadata = metadata;
                    wheels.push(entry.clone());
                }
            }
        }
        Ok(Self { tree, wheels, is_among_others: false })
    }

    /// Opens the input of a command that writes. Changing a symlink in place means changing the file that it names.
    pub fn open_for(path: &Path, destination: Option<&Destination>) -> Result<Self> {
        match destination {
            Some(Destination::InPlace) if path.is_symlink() && path.is_file() => {
                Self::open(&fs::canonicalize(path).in_file(path)?)
            }
            Some(Destination::InPlace) => Self::open_allowed(path),
            _ => Self::open(path),
        }
    }

    pub fn set_among_others(&mut self) {
        self.is_among_others = true;
        self.tree.prefix = self.tree.root.join("").display().to_string();
    }

    /// The containers of a directory whose names this takes count as ordinary files.
    pub fn leave_closed(&mut self, is_meant: impl Fn(&str) -> bool) {
        if self.tree.is_directory() {
            self.wheels.retain(|entry| !is_meant(&entry.name()));
        }
    }

    /// Whether the path names a container itself.
    pub fn is_container(&self) -> bool {
        !self.tree.is_directory() && !self.wheels.is_empty()
    }

    /// Whether the input is a directory of artifacts.
    pub fn holds_artifacts(&self) -> bool {
        let mut children = self.tree.entries.iter().filter(|entry| entry.path.iter().count() == 1);
        children.any(|child| child.kind != Kind::File && self.tree.path_of(child).join(ARTIFACT_MANIFEST).is_file())
    }

    pub fn wheels(&self) -> Vec<PathBuf> {
        self.wheels.iter().map(|entry| self.tree.path_of(entry)).collect()
    }

    /// The input of a command that opens no container, and the names of the containers that it therefore only copies.
    pub fn into_tree(self) -> Result<(Tree, Vec<String>)> {
        if self.is_container() {
            let refused = error!(Malformed, "a zip file, which this command does not take");
            return Err(refused
                .with_hint("inspect, extract, slim, verify and split-wheel take wheels")
                .in_file(&self.tree.path));
        }
        Ok((self.tree, self.wheels.iter().map(Entry::name).collect()))
    }

    /// The files outside containers. A container that was named itself has none beside it.
    pub fn loose_files(&self) -> Option<Cow<'_, Tree>> {
        if self.wheels.is_empty() {
            return Some(Cow::Borrowed(&self.tree));
        }
        let is_loose = |entry: &Entry| self.wheels.binary_search_by(|wheel| wheel.path.cmp(&entry.path)).is_err();
        self.tree.is_directory().then(|| Cow::Owned(self.tree.subset(is_loose)))
    }

    /// Lays the containers out. The loose files come first.
    pub fn parts(&self, workers: &Workers<'_>) -> Result<Vec<Part<'_>>> {
        let mut parts = Vec::from_iter(self.loose_files().map(|tree| Part { tree, holder: None }));
        for entry in &self.wheels {
            let path = self.tree.path_of(entry);
            let container = Box::new(Wheel::open(&path)?);
            let scratch = ScratchDirectory::new(None)?;
            container.lay_out(&scratch.root, workers)?;
            let mut tree = Tree::read(&scratch.root)?;
            if self.tree.is_directory() || self.is_among_others {
                tree.prefix = self.tree.name_of(entry) + THROUGH;
            }
            parts.push(Part {
                tree: Cow::Owned(tree),
                holder: Some(Holder { entry, path, container, _scratch: scratch }),
            });
        }
        Ok(parts)
    }
}

impl Part<'_> {
    /// Makes an error about a member name it by its path through its container, and not by its temporary copy.
    pub fn explain(&self, error: Error) -> Error {
        match &self.holder {
            Some(holder) => error.inside_container(&self.tree.root, &holder.path),
            None => error,
        }
    }

    /// Like [`Self::explain`], for an error that may be about any of the parts.
    pub fn explain_any(parts: &[Self], error: Error) -> Error {
        parts.iter().fold(error, |error, part| part.explain(error))
    }
}
