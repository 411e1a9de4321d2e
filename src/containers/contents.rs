//! Opens the containers (packages, tarballs and images) in a command's inputs, including nested ones, and presents all
//! their files as trees.

use super::members::Listing;
use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::format::ContainerFormat;
use super::image;
use super::input::{Input, format_of};
use super::manifests::FileManifests;
use super::members::{Allowance, EntryBuilder};
use super::open_container::{ContainerSource, OpenContainer, way_to};
use super::read_options::ReadOptions;
use super::unopened::{Closed, Unopened};
use crate::base::error::{Error, ErrorKind, InFile, Result, THROUGH};
use crate::base::limits;
use crate::system::files::{Entry, EntryKind, Store, Tree, Via, os, slashed};
use crate::system::workers::Workers;

/// The files of a command's inputs, divided into parts, and the containers that were opened to reach them.
#[derive(Default)]
pub struct Contents<'a> {
    /// The trees of files. The parts of a container come after the part that holds the container's own file.
    pub parts: Vec<Part<'a>>,
    pub containers: Vec<OpenContainer>,
    /// The files that look like containers, but that the user did not ask to open.
    pub unopened: Unopened,
    /// An error for each container that should have been opened but could not be. Each error names its file.
    pub failures: Vec<Error>,
    /// The number given to each container that has several hard links, so that all its names get the same number.
    numbers: HashMap<os::Inode, u64>,
    /// Temporary files with the content of members. This field is declared last so that it is dropped last, because
    /// Windows cannot remove a file that is still open.
    pub store: Store,
}

/// One tree of an input's files: either the files on disk, or members of one container. A container that has been
/// opened is not a file in any part, because it has parts of its own.
pub struct Part<'a> {
    pub tree: Cow<'a, Tree>,
    /// The position of this part's input among the inputs that have been added.
    pub input: usize,
    pub container: Option<usize>,
    pub role: Role,
    /// The number of containers that enclose this part. It is 0 for files on disk.
    pub depth: usize,
    /// A relative path for this part, in which each enclosing container appears as a directory. `extract` writes the
    /// part's code below this path.
    pub directory: PathBuf,
    /// If the part is the merged file system of an image, this holds the image's environment variables as `NAME=value`
    /// strings. Otherwise it is empty.
    pub environment: Vec<String>,
}

impl<'a> Part<'a> {
    /// Wraps a tree on disk as the only part of the first input.
    pub fn loose(tree: &'a Tree) -> Self {
        Self {
            tree: Cow::Borrowed(tree),
            input: 0,
            container: None,
            role: Role::Loose,
            depth: 0,
            directory: PathBuf::new(),
            environment: Vec::new(),
        }
    }

    /// Returns the trees of the files that would exist if the inputs were unpacked, which leaves out hidden parts.
    pub fn visible_trees(parts: &[Self]) -> impl Iterator<Item = &Tree> {
        parts.iter().filter(|part| part.role != Role::Hidden).map(|part| &*part.tree)
    }

    /// Reads the manifests that must be updated when this part's files change. A hidden part has none, because no
    /// package manager will ever read them.
    pub fn manifests(&self) -> Result<FileManifests> {
        if self.role == Role::Hidden { Ok(FileManifests::default()) } else { FileManifests::read(&self.tree) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Files on disk, outside any container.
    Loose,
    /// The members of a package or a tarball. Once installed, they share their root directory with other files.
    Package,
    /// The merged file system of an image.
    Image,
    /// Members that later members replace or delete. They never run, but they still add to the download.
    Hidden,
}

impl<'a> Contents<'a> {
    pub fn of(input: &'a Input, options: ReadOptions<'_>, workers: &Workers<'_>) -> Result<Self> {
        let mut contents = Self::default();
        contents.add(input, 0, options, workers)?;
        Ok(contents)
    }

    /// Opens an input and adds its parts. `number` is the input's position among all inputs. If this fails, none of the
    /// input's parts or containers are kept.
    pub fn add(
        &mut self,
        input: &'a Input,
        number: usize,
        options: ReadOptions<'_>,
        workers: &Workers<'_>,
    ) -> Result<()> {
        let counts = self.counts();
        let mut opener = Opener { contents: self, input: number, options, workers };
        opener.add_input(input).inspect_err(|_| self.truncate(counts))
    }

    fn fail(&mut self, failure: Error) {
        self.unopened.remember(&failure);
        self.failures.push(failure);
    }

    fn counts(&self) -> (usize, usize) {
        (self.parts.len(), self.containers.len())
    }

    fn truncate(&mut self, (parts, containers): (usize, usize)) {
        self.parts.truncate(parts);
        self.containers.truncate(containers);
    }
}

struct Opener<'a, 'c> {
    contents: &'c mut Contents<'a>,
    input: usize,
    options: ReadOptions<'c>,
    workers: &'c Workers<'c>,
}

/// Where a container sits within its input. The container's parts take their depth and directory from this.
struct ContainerPosition {
    parent: Option<usize>,
    depth: usize,
    directory: PathBuf,
    /// Whether a summary puts the container's name before the names of its members.
    is_named: bool,
}

impl<'a, 'c> Opener<'a, 'c> {
    /// Returns the read options for a container at nesting level `depth`. A tag applies only to a container that is an
    /// input itself, never to a nested one.
    fn options_at(&self, depth: usize, is_input: bool) -> ReadOptions<'c> {
        ReadOptions {
            nested: self.options.nested && depth < limits::CONTAINER_DEPTH,
            tag: self.options.tag.filter(|_| is_input),
            ..self.options
        }
    }

    fn add_input(&mut self, input: &'a Input) -> Result<()> {
        let tree = &input.tree;
        image::refuse_directory_transport(tree)?;
        let Some(format) = input.format else {
            self.contents.parts.push(Part { input: self.input, ..Part::loose(tree) });
            return if tree.is_directory() {
                self.open_inside(self.contents.parts.len() - 1, &input.wheels, None)
            } else {
                Ok(())
            };
        };
        let allowance = &Allowance::default();
        let entry = tree.entries.first().filter(|_| !tree.is_directory());
        let name = entry.map_or_else(|| input.name.display().to_string(), |entry| tree.name_of(entry));
        let source = ContainerSource {
            format,
            tree,
            entry,
            path: input.name.clone(),
            name,
            options: self.options_at(1, true),
            allowance,
        };
        let container = OpenContainer::open(source, &self.contents.store, self.workers)?;
        let position =
            ContainerPosition { parent: None, depth: 1, directory: PathBuf::new(), is_named: input.is_among_others };
        self.add_container(container, position, allowance)
    }

    fn add_container(
        &mut self,
        mut container: OpenContainer,
        position: ContainerPosition,
        allowance: &Allowance,
    ) -> Result<()> {
        let contents = &mut *self.contents;
        let directory = contents.store.directory()?;
        let metadata = fs::metadata(directory).in_file(directory)?;
        let inode = container.entry.as_ref().and_then(Entry::inode);
        let unused = contents.store.new_number();
        let number = inode.map_or(unused, |inode| *contents.numbers.entry(inode).or_insert(unused));
        let builder = EntryBuilder::new(&container.views, &container.listings, number, inode.is_some(), &metadata);
        let volume_sizes: Vec<_> = container.listings.iter().map(Listing::unpacked_size).collect();
        let vias: Vec<Vec<_>> = (container.views.iter().map(|view| &view.stack))
            .map(|stack| {
                let via = |layer: usize| {
                    let volume = stack.layers[layer].volume;
                    let own = position.is_named.then(|| container.name.clone());
                    let name = own.into_iter().chain(stack.steps_to(layer)).map(|step| step + THROUGH).collect();
                    let path = way_to(&container.path, stack, layer) + THROUGH;
                    let layer = match container.entry.as_ref().and_then(|entry| entry.member.as_ref()) {
                        Some(member) if !member.via.layer.is_empty() => member.via.layer.clone(),
                        _ => stack.steps_to(layer).join(THROUGH),
                    };
                    Arc::new(Via { path, name, layer, volume: (number, volume), volume_bytes: volume_sizes[volume] })
                };
                (0..stack.layers.len()).map(via).collect()
            })
            .collect();
        let lies_hidden = position.parent.is_some_and(|parent| contents.parts[parent].role == Role::Hidden);
        let first = contents.parts.len();
        for member_tree in &container.member_trees {
            let stack = &container.views[member_tree.view].stack;
            let role = match (member_tree.is_hidden || lies_hidden, stack.is_image) {
                (true, _) => Role::Hidden,
                (false, true) => Role::Image,
                (false, false) => Role::Package,
            };
            let own = stack.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            contents.parts.push(Part {
                tree: Cow::Owned(Tree::of_members(
                    &container.path,
                    metadata.clone(),
                    builder.entries(member_tree, &vias[member_tree.view]),
                )),
                input: self.input,
                container: Some(contents.containers.len()),
                role,
                depth: position.depth,
                directory: position.directory.join(own),
                environment: if role == Role::Image { stack.environment.clone() } else { Vec::new() },
            });
        }
        let parts = first..contents.parts.len();
        container.parent = position.parent;
        container.parts = parts.clone();
        contents.containers.push(container);
        parts.into_iter().try_for_each(|part| self.open_inside(part, &[], Some(allowance)))
    }

    /// Opens the containers among a part's files, and removes their files from the part's tree. The files in `wheels`
    /// are opened even without `--nested`.
    fn open_inside(&mut self, part: usize, wheels: &[Entry], allowance: Option<&Allowance>) -> Result<()> {
        let closed = self.report_closed(part)?;
        let tree = &self.contents.parts[part].tree;
        let is_wheel = |entry: &Entry| wheels.binary_search_by(|wheel| wheel.path.cmp(&entry.path)).is_ok();
        let mut candidates = tree.subset(|entry| {
            entry.kind == EntryKind::File && (ContainerFormat::may_be_named(&entry.path) || is_wheel(entry))
        });
        // If one name of a hard-linked file is excluded or cannot be opened, its other names stay closed too.
        let excluded = candidates
            .entries
            .extract_if(.., |entry| closed.contains(&entry.path) || (self.options.excludes)(&entry.name()));
        let held: HashSet<_> = excluded.filter_map(|entry| entry.inode()).collect();
        candidates.entries.retain(|entry| entry.inode().is_none_or(|inode| !held.contains(&inode)));
        let mut opened = Vec::new();
        for entry in &candidates.entries {
            let own_allowance = Allowance::default();
            let allowance = allowance.unwrap_or(&own_allowance);
            if is_wheel(entry) {
                self.open_entry(part, &candidates, entry, ContainerFormat::Zip, !self.options.as_installed, allowance)?;
                opened.push(&entry.path);
            } else if !self.options.nested {
                self.contents.unopened.count(&candidates, entry);
            } else if self.open_if_worthwhile(part, &candidates, entry, allowance)? {
                opened.push(&entry.path);
            }
        }
        if !opened.is_empty() {
            self.contents.parts[part].tree.to_mut().entries.retain(|entry| opened.binary_search(&&entry.path).is_err());
        }
        Ok(())
    }

    /// Reports everything in a part that is in a format we cannot open, and returns the paths of the files that belong
    /// to those formats.
    fn report_closed(&mut self, part: usize) -> Result<HashSet<PathBuf>> {
        let Part { tree, role, .. } = &self.contents.parts[part];
        let is_hidden = *role == Role::Hidden;
        let mut files = HashSet::new();
        for closed in Closed::all_in(tree, self.workers)? {
            let is_wanted = !is_hidden && !closed.files.iter().all(|file| (self.options.excludes)(&slashed(file)));
            if is_wanted && (self.options.nested || closed.is_library) {
                self.contents.fail(closed.failure());
            } else if is_wanted {
                self.contents.unopened.name(&closed);
            }
            files.extend(closed.files);
        }
        Ok(files)
    }

    /// Opens a nested container, and returns whether it was kept open.
    ///
    /// A container without device code is treated as an ordinary file. So is a container that cannot be read, because
    /// test suites include many broken ones.
    fn open_if_worthwhile(&mut self, part: usize, tree: &Tree, entry: &Entry, allowance: &Allowance) -> Result<bool> {
        if self.contents.parts[part].depth >= limits::CONTAINER_DEPTH {
            let message = format!("it lies inside {} other packages, which is the limit", limits::CONTAINER_DEPTH);
            self.contents.fail(Error::new(ErrorKind::Malformed, message).in_file(&tree.path_of(entry)));
            return Ok(false);
        }
        let counts = self.contents.counts();
        let opened = format_of(tree, entry).and_then(|format| match format {
            Some(format) => self.open_entry(part, tree, entry, format, true, allowance),
            None => Ok(()),
        });
        let has_code =
            opened.is_ok() && self.contents.containers[counts.1..].iter().any(|container| container.has_code);
        if !has_code {
            self.contents.truncate(counts);
        }
        if let Err(error) = opened {
            // The limits apply to the input as a whole, so exceeding one fails the input and not just this container.
            allowance.spend(0, 0, 0).in_file(tree.path_of(entry))?;
            if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::OutOfMemory) || error.is_disk_full() {
                return Err(error);
            }
            self.contents.fail(error);
        }
        Ok(has_code)
    }

    fn open_entry(
        &mut self,
        part: usize,
        tree: &Tree,
        entry: &Entry,
        format: ContainerFormat,
        is_named: bool,
        allowance: &Allowance,
    ) -> Result<()> {
        let Part { depth, directory, .. } = &self.contents.parts[part];
        let position = ContainerPosition {
            parent: Some(part),
            depth: depth + 1,
            directory: Path::join(directory, &entry.path),
            is_named,
        };
        let source = ContainerSource {
            format,
            tree,
            entry: Some(entry),
            path: tree.path_of(entry),
            name: tree.name_of(entry),
            options: self.options_at(position.depth, false),
            allowance,
        };
        let container = OpenContainer::open(source, &self.contents.store, self.workers)?;
        self.add_container(container, position, allowance)
    }
}
