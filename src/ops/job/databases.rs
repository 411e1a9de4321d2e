//! Which files of a tree are other GPUs' kernel databases.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use super::Options;
use crate::gpu::{Vendor, database};
use crate::system::files::{Entry, Kind, Tree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// It stays as it is, whatever it holds.
    Keep,
    Drop,
}

#[derive(Default)]
pub struct Databases(HashMap<PathBuf, Claim>);

impl Databases {
    pub fn of(tree: &Tree, options: &Options) -> Self {
        let mut claims = HashMap::new();
        if !options.selection.names_vendor(Vendor::Amd) || !tree.is_directory() {
            return Self::default();
        }
        for entry in tree.entries.iter().filter(|entry| matches!(entry.kind, Kind::File | Kind::Symlink)) {
            if let Some(owner) = database::owner(&entry.name()) {
                let stays = options.keep_databases || database::is_needed(&owner, &options.selection);
                claims.insert(entry.path.clone(), if stays { Claim::Keep } else { Claim::Drop });
            }
        }
        let links: Vec<_> = tree.entries.iter().filter(|entry| entry.kind == Kind::Symlink).collect();

        // People link their GPU's name to a close relative's files or directory. Those must then stay.
        let is_wanted = |link: &&&Entry| {
            let as_directory = || database::owner(&format!("{}/", link.name()));
            claims.get(&link.path) == Some(&Claim::Keep)
                || as_directory().is_some_and(|owner| database::is_needed(&owner, &options.selection))
        };
        let borrowed: BTreeSet<_> = links.iter().filter(is_wanted).flat_map(|link| tree.chain(link)).collect();
        for (_, claim) in claims.iter_mut().filter(|(path, _)| path.ancestors().any(|path| borrowed.contains(path))) {
            *claim = Claim::Keep;
        }
        // A link to a file that goes would dangle.
        let dangling: Vec<_> =
            links.iter().filter(|link| tree.chain(link).any(|path| claims.get(&path) == Some(&Claim::Drop))).collect();
        claims.extend(dangling.into_iter().map(|link| (link.path.clone(), Claim::Drop)));
        Self(claims)
    }

    /// For a job that names no GPU, and yet would change the bundles in a database.
    pub fn all_kept(tree: &Tree) -> Self {
        let files = tree.entries.iter().filter(|entry| entry.kind == Kind::File);
        let owned = files.filter(|entry| database::owner(&entry.name()).is_some());
        Self(owned.map(|entry| (entry.path.clone(), Claim::Keep)).collect())
    }

    pub fn claim(&self, entry: &Entry) -> Option<Claim> {
        self.0.get(&entry.path).copied()
    }

    /// Whether some database is for the chosen GPUs, or is kept all the same.
    pub fn keeps_any(&self) -> bool {
        self.0.values().any(|claim| *claim == Claim::Keep)
    }
}
