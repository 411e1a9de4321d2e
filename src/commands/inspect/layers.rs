//! Which layers of an image hold the device code.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::base::error::THROUGH;
use crate::containers::{LayerFacts, OpenContainer};
use crate::system::files::{Entry, os};

#[derive(Serialize)]
pub struct LayerReport {
    #[serde(flatten)]
    pub facts: LayerFacts,
    /// The bytes of the layer's files that are device code or kernel databases.
    pub device_size: u64,
}

/// Adds up device code by the layer or package that each member lies in.
#[derive(Default)]
pub struct LayerCodeSizes<'a> {
    by_way: BTreeMap<&'a str, u64>,
    counted: HashSet<(&'a str, os::Inode)>,
}

impl<'a> LayerCodeSizes<'a> {
    pub fn add(&mut self, entry: &'a Entry, bytes: u64) {
        if let Some(member) = entry.member.as_ref().filter(|_| bytes > 0)
            && member.inode.is_none_or(|inode| self.counted.insert((&member.via.path, inode)))
        {
            *self.by_way.entry(&member.via.path).or_default() += bytes;
        }
    }

    /// A layer's size includes the code in the packages that lie in it.
    pub fn of_layers(&self, containers: &[OpenContainer]) -> Vec<LayerReport> {
        let report = |facts: LayerFacts| {
            let way = facts.path.clone() + THROUGH;
            let inside = self.by_way.range(way.as_str()..).take_while(|(other, _)| other.starts_with(&way));
            LayerReport { device_size: inside.map(|(_, bytes)| bytes).sum(), facts }
        };
        containers.iter().flat_map(OpenContainer::layers).map(report).collect()
    }
}
