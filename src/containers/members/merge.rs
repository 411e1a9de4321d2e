//! Works out what unpacking some volumes over one another would leave, without unpacking them.
//!
//! The rules are those of the OCI image specification's "Image Layer Filesystem Changeset". A later member takes the
//! place of an earlier one, but two directories merge. In a layer, `d/.wh.x` hides `d/x` of the layers below, and
//! `d/.wh..wh..opq` all that they have in `d`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::listing::{ListedMember, Listing, MemberKind, path_of};
use crate::base::error::Result;
use crate::system::files::{os, resolve};
use crate::system::workers::Workers;

pub const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// Volumes that are unpacked over one another, the lowest first.
pub struct Stack {
    /// Tells an image from the others in its file. Empty if there are none.
    pub name: String,
    pub layers: Vec<Layer>,
    /// Only an image has whiteouts, and numbered layers.
    pub is_image: bool,
    /// The `NAME=value` strings that an image gives its programs.
    pub environment: Vec<String>,
}

pub struct Layer {
    pub volume: usize,
    /// The directory that its members lie below.
    pub mount: &'static str,
}

impl Stack {
    /// The stack of all volumes of a package, one for each of `mounts`.
    pub fn of_package(mounts: &[&'static str]) -> Self {
        let layers = mounts.iter().enumerate().map(|(volume, mount)| Layer { volume, mount }).collect();
        Self { name: String::new(), layers, is_image: false, environment: Vec::new() }
    }

    pub fn of_image(name: String, volumes: &[usize], environment: Vec<String>) -> Self {
        let layers = volumes.iter().map(|&volume| Layer { volume, mount: "" }).collect();
        Self { name, layers, is_image: true, environment }
    }

    /// What comes between the container's name and a member's: `layer 3`, or nothing.
    pub fn steps_to(&self, layer: usize) -> Vec<String> {
        let steps = [self.name.clone(), if self.is_image { format!("layer {}", layer + 1) } else { String::new() }];
        steps.into_iter().filter(|step| !step.is_empty()).collect()
    }
}

pub struct View {
    pub stack: Stack,
    /// One for each member, in the order of unpacking. Nodes refer to each other by their positions here.
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub layer: usize,
    pub ordinal: usize,
    /// Where it lands, with the symlinks among its parents resolved.
    pub path: PathBuf,
    /// The node that has its content. That is itself, unless it is a hard link.
    pub content_node: usize,
    /// The node that a hard link names.
    pub target: Option<usize>,
    /// The node whose place it has taken.
    pub shadowed: Option<usize>,
    /// The later node that hides it.
    pub hidden_by: Option<usize>,
    /// It leaves no file of its own: a whiteout, or a hard link to itself or to nothing.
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
    /// The node that is at each path now.
    visible: BTreeMap<PathBuf, usize>,
    /// The text of each symlink among those.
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
                // GNU tar stores a file that is named twice as a link to itself.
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

    /// Hides the nodes from `start` on that lie at or below `top`, and that are meant.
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
