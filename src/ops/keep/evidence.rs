//! What profiles prove about an input: which code and files were used, and where their silence proves nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::inventory::{Inventory, identity};
use crate::base::digest::{CodeDigests, Sha256Sum};
use crate::containers::profile::Root;
use crate::gpu::database::{self, Database};
use crate::ops::job::Profiles;
use crate::ops::scan::Scanned;

/// Why code stays that no profile has used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// It lacks something that a profile has used of it.
    OtherBuild,
    /// It was not below the root that was recorded.
    NotWatched,
    /// Its code was loaded, and yet no profile lists any of its files.
    NoFileListed,
}

pub struct Evidence {
    pub inventory: Inventory,
    used_code: HashSet<Sha256Sum>,
    /// This and the next two hold identities.
    opened_files: HashSet<String>,
    /// `None` if a profile does not say what was below its root.
    watched_binaries: Option<HashSet<String>>,
    other_builds: HashSet<String>,
    /// By the database's place.
    doubted_databases: HashMap<PathBuf, Doubt>,
}

/// What the input has of one kernel database.
#[derive(Default)]
struct DatabaseFacts<'a> {
    handler: &'static str,
    directory: &'a str,
    has_used_code: bool,
    has_opened_file: bool,
}

/// The members of all containers have one root, so their databases of one directory count as one.
fn place_of(file: &Scanned<'_>, database: &Database) -> PathBuf {
    file.tree.root.join(&database.directory)
}

impl Evidence {
    pub fn of(files: &[Scanned<'_>], profiles: &Profiles) -> Self {
        let mut evidence = Self {
            inventory: Inventory::of(files.iter()),
            used_code: HashSet::new(),
            opened_files: HashSet::new(),
            watched_binaries: None,
            other_builds: HashSet::new(),
            doubted_databases: HashMap::new(),
        };
        let mut other_databases = HashSet::new();
        for named in profiles.iter() {
            let profile = &named.profile;
            evidence.used_code.extend(profile.code.iter().chain(profile.used_binaries().flat_map(|(_, code)| code)));
            evidence.opened_files.extend(profile.files.iter().map(|path| identity(path)));
            for lack in evidence.inventory.lacks_of(named).into_iter().filter(|lack| lack.has_other_build) {
                evidence.other_builds.insert(identity(lack.path));
                other_databases.extend(database::of(lack.path).map(|database| database.handler));
            }
        }
        let roots: Option<Vec<_>> = profiles.iter().map(|named| named.profile.root.as_ref()).collect();
        evidence.watched_binaries = roots.map(|roots| evidence.binaries_known_from(&roots, files));
        evidence.doubted_databases = evidence.doubt_databases(files, profiles, &other_databases);
        evidence
    }

    pub fn is_used(&self, digests: &CodeDigests) -> bool {
        self.used_code.contains(&digests.exact) || self.used_code.contains(&digests.stripped)
    }

    pub fn is_opened(&self, file: &Scanned<'_>) -> bool {
        self.opened_files.contains(&identity(&file.entry.name()))
    }

    pub fn doubt_about_binary(&self, path: &str) -> Option<Doubt> {
        let identity = identity(path);
        if self.other_builds.contains(&identity) {
            return Some(Doubt::OtherBuild);
        }
        self.watched_binaries.as_ref().filter(|watched| !watched.contains(&identity)).map(|_| Doubt::NotWatched)
    }

    pub fn doubt_about_database(&self, file: &Scanned<'_>, database: &Database) -> Option<Doubt> {
        self.doubted_databases.get(&place_of(file, database)).copied()
    }

    /// All loads are recorded, so a binary outside the roots is known too once some of its code shows that it has run.
    fn binaries_known_from(&self, roots: &[&Root], files: &[Scanned<'_>]) -> HashSet<String> {
        let mut paths: BTreeSet<_> = roots.iter().flat_map(|root| root.binaries.keys().cloned()).collect();
        for code in files.iter().flat_map(Scanned::loadable_code) {
            if code.digests().is_some_and(|digests| self.is_used(&digests)) {
                paths.insert(code.binary());
            }
        }
        paths.iter().map(|path| identity(path)).collect()
    }

    /// `other_builds` are the handlers of the databases that lack something.
    fn doubt_databases(
        &self,
        files: &[Scanned<'_>],
        profiles: &Profiles,
        other_builds: &HashSet<&str>,
    ) -> HashMap<PathBuf, Doubt> {
        let mut databases = HashMap::<_, DatabaseFacts<'_>>::new();
        for file in files {
            let Some(database) = &file.database else { continue };
            let facts = databases.entry(place_of(file, database)).or_default();
            facts.handler = database.handler;
            facts.directory = &database.directory;
            facts.has_used_code |= file.digests.values().any(|digests| self.is_used(digests));
            facts.has_opened_file |= self.is_opened(file);
        }
        let roots = profiles.iter().filter_map(|named| named.profile.root.as_ref());
        let watched: Vec<_> = roots.map(|root| watched_databases(root, &databases)).collect();

        let mut doubts = HashMap::new();
        for (place, facts) in &databases {
            let doubt = if other_builds.contains(facts.handler) {
                Doubt::OtherBuild
            } else if !watched.iter().all(|places| places.contains(place)) {
                Doubt::NotWatched
            } else if facts.has_used_code && !facts.has_opened_file {
                Doubt::NoFileListed
            } else {
                continue;
            };
            doubts.insert(place.clone(), doubt);
        }
        doubts
    }
}

/// For each database below the root, those of the input whose paths end most like its own. An image may have one
/// rocBLAS in `/opt/rocm` and another in PyTorch, and opened files were seen only in the one below the root.
fn watched_databases<'a>(root: &Root, databases: &'a HashMap<PathBuf, DatabaseFacts<'_>>) -> HashSet<&'a PathBuf> {
    let depth = |directory: &str| Path::new(directory).iter().count();
    let mut watched = HashSet::new();
    for directory in &root.databases {
        let recorded = Path::new(&root.path).join(directory);
        let mut candidates = Vec::new();
        for (place, facts) in databases {
            let common = recorded.iter().rev().zip(place.iter().rev()).take_while(|(a, b)| a == b).count();
            // `library` alone does not tell rocBLAS from hipBLASLt.
            if common >= depth(directory).min(depth(facts.directory)).min(2) {
                candidates.push((common, place));
            }
        }
        let best = candidates.iter().map(|(common, _)| *common).max();
        watched.extend(candidates.into_iter().filter(|(common, _)| Some(*common) == best).map(|(_, place)| place));
    }
    watched
}
