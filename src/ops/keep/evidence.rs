//! What profiles prove about an input: which code and files were used, and where their silence proves nothing.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::inventory::{Inventory, identity};
use super::moves::watched_databases;
use crate::base::digest::{CodeDigests, Sha256Sum};
use crate::containers::profile::Root;
use crate::formats::tensile;
use crate::gpu::database::{self, Database};
use crate::ops::job::Profiles;
use crate::ops::scan::ScannedFile;
use crate::system::files::slashed;

/// Why code stays that no profile has used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WhyUnusedIsKept {
    /// It lacks something that a profile has used of it.
    OtherBuild,
    /// It was not below the root that was recorded.
    NotWatched,
    /// Some of its code was loaded, and yet no profile lists a file with that code. So another copy may have been in use.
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
    /// The handler, the data types and the operation of each of Tensile's files that was opened.
    used_problems: HashSet<(&'static str, String, String)>,
    /// The paths of binaries that have the name of a used one, and none of its code.
    namesakes: HashSet<String>,
    /// By the database's place.
    doubted_databases: HashMap<PathBuf, WhyUnusedIsKept>,
}

/// What the input has of one kernel database.
#[derive(Default)]
struct DatabaseFacts {
    handler: &'static str,
    used_code: HashSet<Sha256Sum>,
    opened_code: HashSet<Sha256Sum>,
}

/// The members of all containers have one root, so their databases of one directory count as one.
fn place_of(file: &ScannedFile<'_>, database: &Database) -> PathBuf {
    file.tree.root.join(&database.directory)
}

fn tensile_problem(path: &str) -> Option<(&'static str, String, String)> {
    let (types, operation) = tensile::problem_of(path)?;
    Some((database::of(path)?.handler, types.to_owned(), operation.to_owned()))
}

impl Evidence {
    pub fn of(files: &[ScannedFile<'_>], profiles: &Profiles) -> Self {
        let mut evidence = Self {
            inventory: Inventory::of(files.iter()),
            used_code: HashSet::new(),
            opened_files: HashSet::new(),
            watched_binaries: None,
            other_builds: HashSet::new(),
            used_problems: HashSet::new(),
            namesakes: HashSet::new(),
            doubted_databases: HashMap::new(),
        };
        let mut other_databases = HashSet::new();
        for named in profiles.iter() {
            let profile = &named.profile;
            evidence.used_code.extend(profile.all_digests());
            evidence.opened_files.extend(profile.files.iter().map(|path| identity(path)));
            evidence.used_problems.extend(profile.files.iter().filter_map(|path| tensile_problem(path)));
            for lack in evidence.inventory.lacks_of(named).into_iter().filter(|lack| lack.has_other_build) {
                evidence.other_builds.insert(identity(lack.path));
                other_databases.extend(database::of(lack.path).map(|database| database.handler));
            }
        }
        // What was a file in the recording may be a symlink here.
        let opened_links = files.iter().filter(|file| file.link.is_some() && evidence.is_opened(file));
        let behind_links: Vec<_> = opened_links.flat_map(|file| &file.link).flat_map(|link| &link.chain).collect();
        evidence.opened_files.extend(behind_links.into_iter().map(|path| identity(&slashed(path))));

        if let Some(roots) = profiles.iter().map(|named| named.profile.root.as_ref()).collect::<Option<Vec<_>>>() {
            evidence.compare_binaries(&roots, files);
        }
        evidence.doubted_databases = evidence.doubt_databases(files, profiles, &other_databases);
        evidence
    }

    pub fn is_used(&self, digests: &CodeDigests) -> bool {
        self.used_code.contains(&digests.exact) || self.used_code.contains(&digests.stripped)
    }

    pub fn is_opened(&self, file: &ScannedFile<'_>) -> bool {
        self.opened_files.contains(&identity(&file.entry.name()))
    }

    /// Whether the file is a table of Tensile's for a kind of problem that has used other files. If it were emptied, a call
    /// that it should answer could get one of their kernels in silence.
    pub fn is_rival_of_used_table(&self, file: &ScannedFile<'_>) -> bool {
        file.is_tensile_library
            && tensile_problem(&file.entry.name()).is_some_and(|problem| self.used_problems.contains(&problem))
    }

    pub fn doubt_about_binary(&self, path: &str) -> Option<WhyUnusedIsKept> {
        let identity = identity(path);
        if self.other_builds.contains(&identity) || self.namesakes.contains(path) {
            return Some(WhyUnusedIsKept::OtherBuild);
        }
        self.watched_binaries
            .as_ref()
            .filter(|watched| !watched.contains(&identity))
            .map(|_| WhyUnusedIsKept::NotWatched)
    }

    pub fn doubt_about_database(&self, file: &ScannedFile<'_>, database: &Database) -> Option<WhyUnusedIsKept> {
        self.doubted_databases.get(&place_of(file, database)).copied()
    }

    /// Finds out which of the input's binaries the roots speak for.
    fn compare_binaries(&mut self, roots: &[&Root], files: &[ScannedFile<'_>]) {
        let mut was_used = HashMap::<_, bool>::new();
        for (path, code) in roots.iter().flat_map(|root| &root.binaries) {
            *was_used.entry(path).or_default() |= !code.is_empty();
        }
        let mut has_used_code = HashMap::<_, bool>::new();
        for code in files.iter().flat_map(ScannedFile::loadable_code) {
            if let Some(digests) = code.digests() {
                *has_used_code.entry(code.binary()).or_default() |= self.is_used(&digests);
            }
        }

        let mut watched: HashSet<_> = was_used.keys().map(|path| identity(path)).collect();
        let idle: HashSet<_> = was_used.iter().filter(|(_, used)| !**used).map(|(path, _)| identity(path)).collect();
        let (running, others): (Vec<_>, Vec<_>) = has_used_code.into_iter().partition(|(_, used)| *used);
        // All loads are recorded, so a binary outside the roots is known too once some of its code shows that it has run.
        watched.extend(running.iter().map(|(path, _)| identity(path)));
        let is_namesake = |path: &String| watched.contains(&identity(path)) && !idle.contains(&identity(path));
        self.namesakes = others.into_iter().map(|(path, _)| path).filter(is_namesake).collect();
        self.watched_binaries = Some(watched);
    }

    /// `other_builds` are the handlers of the databases that lack something.
    fn doubt_databases(
        &self,
        files: &[ScannedFile<'_>],
        profiles: &Profiles,
        other_builds: &HashSet<&str>,
    ) -> HashMap<PathBuf, WhyUnusedIsKept> {
        let mut databases = HashMap::<_, DatabaseFacts>::new();
        for file in files {
            let Some(database) = &file.database else { continue };
            let facts = databases.entry(place_of(file, database)).or_default();
            facts.handler = database.handler;
            for digests in file.digests.values().filter(|digests| self.is_used(digests)) {
                facts.used_code.insert(digests.stripped);
                if self.is_opened(file) {
                    facts.opened_code.insert(digests.stripped);
                }
            }
        }
        let roots = profiles.iter().filter_map(|named| named.profile.root.as_ref());
        let watched: Vec<_> = roots.map(|root| watched_databases(root, files)).collect();

        let mut doubts = HashMap::new();
        for (place, facts) in &databases {
            let doubt = if other_builds.contains(facts.handler) {
                WhyUnusedIsKept::OtherBuild
            } else if !watched.iter().all(|places| places.contains(place)) {
                WhyUnusedIsKept::NotWatched
            } else if facts.used_code != facts.opened_code {
                WhyUnusedIsKept::NoFileListed
            } else {
                continue;
            };
            doubts.insert(place.clone(), doubt);
        }
        doubts
    }
}
