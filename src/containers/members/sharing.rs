//! Keeps a layer shared between images after it has been edited.
//!
//! The edits for each image are worked out separately, and they differ where one image hides a file that another image
//! shows. The layer would then be stored twice. To avoid that, an image adopts another image's edits of the layer if
//! they give it the same visible files as its own edits.

use std::collections::{HashMap, HashSet};

use super::edits::Edits;
use super::merge::{View, WHITEOUT};

/// Gives images the same edits for a shared layer where possible. `all` is indexed by view, and then by layer.
pub fn share_layers(views: &[View], all: &mut [Vec<Edits>]) {
    let mut forms = HashMap::<usize, Vec<Edits>>::new();
    for (view, edits) in views.iter().zip(&*all) {
        for (layer, edits) in view.stack.layers.iter().zip(edits).filter(|(_, edits)| !edits.is_empty()) {
            let known = forms.entry(layer.volume).or_default();
            if !known.contains(edits) {
                known.push(edits.clone());
            }
        }
    }
    forms.retain(|_, known| known.len() > 1);
    if forms.is_empty() {
        return;
    }
    for known in forms.values_mut() {
        known.sort_by_key(|edits| std::cmp::Reverse(edits.count()));
    }
    for (view, edits) in views.iter().zip(all) {
        let linked: HashSet<_> =
            view.nodes.iter().filter(|node| node.target.is_some()).map(|node| node.content_node).collect();
        for (position, layer) in view.stack.layers.iter().enumerate() {
            let fits =
                |other: &&Edits| !edits[position].is_empty() && looks_alike(view, edits, position, other, &linked);
            if let Some(other) = forms.get(&layer.volume).and_then(|known| known.iter().find(fits)) {
                edits[position] = other.clone();
            }
        }
    }
}

/// Whether the view would show the same files if `other` replaced its own edits of `layer`. One difference is allowed:
/// `other` may add a record of slimming at the root where the view's own edits add none.
fn looks_alike(view: &View, edits: &[Edits], layer: usize, other: &Edits, linked: &HashSet<usize>) -> bool {
    let own = &edits[layer];
    let first = view.nodes.partition_point(|node| node.layer < layer);
    let hider_of = |ordinal: usize| {
        let node = &view.nodes[first + ordinal];
        let hider = &view.nodes[node.hidden_by?];
        (hider.layer > layer && !linked.contains(&node.content_node)).then_some(hider)
    };
    // A file that is added beside a member is hidden in two cases: a higher layer hides the directory that holds both,
    // or a higher layer replaces the member and adds its own file beside it.
    let hides_beside = |ordinal: usize| {
        hider_of(ordinal).is_some_and(|hider| {
            let name = view.nodes[first + ordinal].path.file_name().unwrap_or_default().as_encoded_bytes();
            let is_only_for_it =
                hider.path.file_name().is_some_and(|own| own.as_encoded_bytes() == [WHITEOUT, name].concat());
            (hider.is_mark && !is_only_for_it) || edits[hider.layer].beside.contains_key(&hider.ordinal)
        })
    };
    let mut actions = own.actions.keys().chain(other.actions.keys());
    let mut additions = own.beside.keys().chain(other.beside.keys());
    (own.last.is_none() || own.last == other.last)
        && actions.all(|ordinal| hider_of(*ordinal).is_some() || own.actions.get(ordinal) == other.actions.get(ordinal))
        && additions.all(|ordinal| hides_beside(*ordinal) || own.beside.get(ordinal) == other.beside.get(ordinal))
}
