//! The trees that commands see in a view: one of all that is visible, and one for what is hidden in each layer.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::path::Path;
use std::sync::Arc;

use super::listing::{Listing, MemberKind};
use super::merge::View;
use crate::containers::manifests::ManifestKind;
use crate::containers::manifests::slim_record_path;
use crate::system::files::{Body, Entry, EntryKind, Member, Via, os};

/// The nodes of one tree.
pub struct MemberTree {
    pub view: usize,
    pub is_hidden: bool,
    /// Files and symlinks, in the order of their paths.
    nodes: Vec<usize>,
}

impl MemberTree {
    /// The visible one comes first.
    pub fn all_of(number: usize, view: &View, listings: &[Listing]) -> Vec<Self> {
        let mut visible = Vec::new();
        // A layer may have several members of one name, and a tree cannot.
        let mut repeats = HashMap::<_, usize>::new();
        let mut hidden = BTreeMap::<_, Vec<usize>>::new();
        for (position, node) in view.nodes.iter().enumerate() {
            if node.is_mark
                || !matches!(
                    view.member(node.content_node, listings).kind,
                    MemberKind::File { .. } | MemberKind::Symlink(_)
                )
            {
                continue;
            }
            if node.hidden_by.is_none() {
                visible.push(position);
                continue;
            }
            let count = repeats.entry((node.layer, &node.path)).or_default();
            hidden.entry((node.layer, *count)).or_default().push(position);
            *count += 1;
        }
        let member_tree = |mut nodes: Vec<usize>, is_hidden| {
            nodes.sort_by_key(|&node| &view.nodes[node].path);
            Self { view: number, is_hidden, nodes }
        };
        [member_tree(visible, false)]
            .into_iter()
            .chain(hidden.into_values().map(|nodes| member_tree(nodes, true)))
            .collect()
    }

    pub fn node_at(&self, path: &Path, view: &View) -> Option<usize> {
        let position = self.nodes.binary_search_by_key(&path, |&node| &view.nodes[node].path).ok()?;
        Some(self.nodes[position])
    }
}

/// Makes the entries of one container's trees.
pub struct EntryBuilder<'a> {
    views: &'a [View],
    listings: &'a [Listing],
    /// For each volume and ordinal, how many entries have that member's content.
    uses: Vec<Vec<u32>>,
    /// Stands for the container in the inodes of its members. No real device has such a number.
    device: u64,
    metadata: &'a Metadata,
}

impl<'a> EntryBuilder<'a> {
    /// `number` tells the container from the command's others. If that has several names, so has each member.
    pub fn new(
        views: &'a [View],
        listings: &'a [Listing],
        number: u64,
        has_names: bool,
        metadata: &'a Metadata,
    ) -> Self {
        let mut uses: Vec<_> =
            listings.iter().map(|listing| vec![u32::from(has_names); listing.members.len()]).collect();
        for view in views {
            for node in view.nodes.iter().filter(|node| !node.is_mark) {
                uses[view.volume_of(node.content_node)][view.nodes[node.content_node].ordinal] += 1;
            }
        }
        Self { views, listings, uses, device: u64::MAX - number, metadata }
    }

    /// `vias` has the way to each layer of the tree's view.
    pub fn entries(&self, member_tree: &MemberTree, vias: &[Arc<Via>]) -> Vec<Entry> {
        let view = &self.views[member_tree.view];
        let entry = |&position: &usize| {
            let node = &view.nodes[position];
            let (kind, size, body) = match &view.member(node.content_node, self.listings).kind {
                MemberKind::File { size, body } => (EntryKind::File, *size, body.clone()),
                MemberKind::Symlink(text) => (EntryKind::Symlink, 0, Body::Link(os::path_of_bytes(text))),
                _ => unreachable!("a tree has only files and symlinks"),
            };
            let volume = view.volume_of(node.content_node);
            let ordinal = view.nodes[node.content_node].ordinal;
            // Each name of a manifest is updated by itself.
            let is_shared = kind == EntryKind::File
                && self.uses[volume][ordinal] > 1
                && ManifestKind::at(&node.path).is_none()
                && !slim_record_path::matches(&node.path);
            let inode = is_shared.then_some((self.device, (volume as u64) << 32 | ordinal as u64));
            let member = Member { via: vias[node.layer].clone(), size, inode, body };
            Entry { path: node.path.clone(), kind, metadata: self.metadata.clone(), member: Some(Box::new(member)) }
        };
        member_tree.nodes.iter().map(entry).collect()
    }
}
