//! Works out which files would result from unpacking several volumes over one another, without unpacking them.
//!
//! The rules are those of the OCI image specification's "Image Layer Filesystem Changeset". A later member replaces an
//! earlier member at the same path, except that two directories merge. A layer deletes files with special members
//! called whiteouts: `d/.wh.x` hides `d/x` in the layers below, and `d/.wh..wh..opq` hides everything that those layers
//! have in `d`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::listing::{ListedMember, Listing, MemberKind, path_of};
use crate::base::error::Result;
use crate::system::files::{os, resolve};
use crate::system::workers::Workers;

pub const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// A list of volumes that are unpacked over one another, lowest first.
pub struct Stack {
    /// The name that distinguishes an image from the other images in the same file. Empty if there are no others.
    pub name: String,
    pub layers: Vec<Layer>,
    /// Whether the stack is an image. Only an image has whiteouts, and only its layers are numbered in messages.
    pub is_image: bool,
    /// The environment variables that an image gives its programs, as `NAME=value` strings.
    pub environment: Vec<String>,
}

pub struct Layer {
    pub volume: usize,
    /// The directory that the layer's member names are relative to.
    pub mount: &'static str,
}

impl Stack {
    /// Makes the stack of a package, which has one volume for each of `mounts`.
    pub fn of_package(mounts: &[&'static str]) -> Self {
        let layers = mounts.iter().enumerate().map(|(volume, mount)| Layer { volume, mount }).collect();
        Self { name: String::new(), layers, is_image: false, environment: Vec::new() }
    }

    pub fn of_image(name: String, volumes: &[usize], environment: Vec<String>) -> Self {
        let layers = volumes.iter().map(|&volume| Layer { volume, mount: "" }).collect();
        Self { name, layers, is_image: true, environment }
    }

    /// Returns what a message shows between the container's name and a member's name. For an image, that is the image's
    /// name if it has one, and then `layer 3`. For a package, the list is empty.
    pub fn steps_to(&self, layer: usize) -> Vec<String> {
        let steps = [self.name.clone(), if self.is_image { format!("layer {}", layer + 1) } else { String::new() }];
        steps.into_iter().filter(|step| !step.is_empty()).collect()
    }
}

/// The result of merging a stack: where each member ends up, and which members are hidden.
pub struct View {
    pub stack: Stack,
    /// One node for each member, in the order of unpacking. Nodes refer to each other by their indices in this list.
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub layer: usize,
    pub ordinal: usize,
    /// The path that the member is unpacked to, with any symlinks among its parent directories resolved.
    pub path: PathBuf,
    /// The node that holds this member's content. That is this node itself, unless the member is a hard link.
    pub content_node: usize,
    /// If the member is a hard link, the node that it links to.
    pub target: Option<usize>,
    /// The earlier node at the same path that this node has replaced.
    pub shadowed: Option<usize>,
    /// The later node that hides this one.
    pub hidden_by: Option<usize>,
    /// Whether the member creates no file of its own. That is true of a whiteout, and of a hard link to itself or to a
    /// file that does not exist.
    pub is_mark: bool,
}

impl View {
    pub fn merge(stack: Stack, listings: &[Listing], workers: &Workers<'_>) -> Result<Self> {
        let mut merger = Merger::default();
        for (layer, Layer { volume, mount }) in stack.layers.iter().enumerate() {
            merger.whiteouts.clear();
            for (ordinal, member) in listings[*volume].members.iter().enumerate() {
                merger.add(layer, ordinal, member, mount, stack.is_image);
                workers.step(0)?;
            }
        }
        Ok(Self { stack, nodes: merger.nodes })
    }

    pub fn volume_of(&self, node: usize) -> usize {
        self.stack.layers[self.nodes[node].layer].volume
    }

    pub fn member<'a>(&self, node: usize, listings: &'a [Listing]) -> &'a ListedMember {
        &listings[self.volume_of(node)].members[self.nodes[node].ordinal]
    }
}

#[derive(Default)]
struct Merger {
    nodes: Vec<Node>,
    /// The node that is currently visible at each path.
    visible: BTreeMap<PathBuf, usize>,
    /// The target of each visible symlink, by the symlink's path.
    symlinks: HashMap<PathBuf, PathBuf>,
    /// The whiteouts of the current layer.
    whiteouts: HashSet<PathBuf>,
}

impl Merger {
    fn landing_place(&self, mount: &str, name: &[u8]) -> PathBuf {
        let path = path_of(mount, name);
        let real = |(parent, name)| Some(resolve(parent, |path| self.symlinks.get(path).cloned())?.join(name));
        path.parent().zip(path.file_name()).and_then(real).unwrap_or(path)
    }

    fn add(&mut self, layer: usize, ordinal: usize, member: &ListedMember, mount: &str, is_image: bool) {
        let own = self.nodes.len();
        let path = self.landing_place(mount, &member.name);
        let mut node = Node {
            layer,
            ordinal,
            path: path.clone(),
            content_node: own,
            target: None,
            shadowed: None,
            hidden_by: None,
            is_mark: false,
        };
        let mut link_text = None;
        match &member.kind {
            MemberKind::HardLink(name) => {
                let named = self.landing_place(mount, name);
                node.target = self.visible.get(&named).copied();
                node.content_node = node.target.map_or(own, |target| self.nodes[target].content_node);
                // When GNU tar is given the same file twice, it stores the second as a hard link to itself.
                node.is_mark = node.target.is_none() || named == path;
                link_text = self.symlinks.get(&named).cloned();
            }
            MemberKind::Symlink(text) => link_text = Some(os::path_of_bytes(text)),
            _ => {}
        }

        let file_name = path.file_name().unwrap_or_default().as_encoded_bytes();
        if let Some(hidden) = file_name.strip_prefix(WHITEOUT).filter(|_| is_image) {
            node.is_mark = true;
            node.content_node = own;
            node.target = None;
            if self.whiteouts.insert(path.clone()) {
                let is_lower = |node: &Node| node.layer < layer;
                let directory = path.parent().unwrap_or(&path);
                if hidden == OPAQUE {
                    self.hide(Bound::Excluded(directory), directory, own, is_lower);
                } else if !hidden.is_empty() {
                    let hidden = directory.join(os::path_of_bytes(hidden));
                    self.hide(Bound::Included(&hidden), &hidden, own, is_lower);
                }
            }
        }
        node.is_mark |= path == Path::new("");
        if !node.is_mark {
            node.shadowed = self.visible.insert(path.clone(), own);
            if let Some(shadowed) = node.shadowed {
                self.nodes[shadowed].hidden_by = Some(own);
                self.symlinks.remove(&path);
            }
            if !matches!(member.kind, MemberKind::Directory) {
                self.hide(Bound::Excluded(&path), &path, own, |_| true);
            }
            self.symlinks.extend(link_text.map(|text| (path, text)));
        }
        self.nodes.push(node);
    }

    /// Marks visible nodes as hidden by the node `by`. This applies to the nodes at or below `top`, from the path
    /// `start` onwards, for which `is_meant` returns true.
    fn hide(&mut self, start: Bound<&Path>, top: &Path, by: usize, is_meant: impl Fn(&Node) -> bool) {
        let below =
            self.visible.range::<Path, _>((start, Bound::Unbounded)).take_while(|(path, _)| path.starts_with(top));
        let hidden: Vec<_> = below.map(|(_, &node)| node).filter(|&node| is_meant(&self.nodes[node])).collect();
        for node in hidden {
            let node = &mut self.nodes[node];
            node.hidden_by = Some(by);
            self.visible.remove(&node.path);
            self.symlinks.remove(&node.path);
        }
    }
}
