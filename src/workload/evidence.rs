//! Compares profiles with an input, to find out which of its code and files were used.
//!
//! A profile lists only what was used. Code that it does not list counts as unused only if the recording would have seen
//! its use. That is not so for a library that was not installed then, for example, or that is another build.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::format::Root;
use super::inventory::{Inventory, identity};
use super::moves::watched_databases;
use super::profiles::Profiles;
use crate::base::digest::{CodeDigests, Sha256Sum};
use crate::formats::tensile;
use crate::gpu::database::{self, Database};
use crate::scan::ScannedFile;
use crate::system::files::slashed;

/// Why code is kept although no profile lists it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WhyUnusedIsKept {
    /// The binary or database lacks something that a profile has used of it, so it is another build.
    OtherBuild,
    /// The binary or database was not below the root that was recorded.
    NotWatched,
    /// Some of the database's code was loaded, yet no profile lists a file with that code. Another copy of the database
    /// may have been in use.
    NoFileListed,
}

pub struct Evidence {
    pub inventory: Inventory,
    used_code: HashSet<Sha256Sum>,
    /// The [`identity`] of each file that was opened.
    opened_files: HashSet<String>,
    /// The identity of each binary that was below a recorded root. `None` if a profile does not list those.
    watched_binaries: Option<HashSet<String>>,
    /// The identity of each binary that lacks code which a profile has used of it.
    other_builds: HashSet<String>,
    /// The handler, the data types and the operation of each of Tensile's files that was opened.
    used_problems: HashSet<(&'static str, String, String)>,
    /// The paths of binaries that have the name of a used one, and none of its code.
    namesakes: HashSet<String>,
    /// The databases whose unused files are kept, by [`place_of`].
    kept_databases: HashMap<PathBuf, WhyUnusedIsKept>,
}

/// What the input has of one kernel database.
#[derive(Default)]
struct DatabaseFacts {
    handler: &'static str,
    used_code: HashSet<Sha256Sum>,
    opened_code: HashSet<Sha256Sum>,
}

/// The directory of a database. The members of all packages and images share one root, so their databases of the same
/// path count as one.
fn place_of(file: &ScannedFile<'_>, database: &Database) -> PathBuf {
    file.tree.root.join(&database.directory)
}

fn tensile_problem(path: &str) -> Option<(&'static str, String, String)> {
    let (types, operation) = tensile::problem_of(path)?;
    Some((database::of(path)?.handler, types.to_owned(), operation.to_owned()))
}

impl Evidence {
    pub fn of(files: &[&ScannedFile<'_>], profiles: &Profiles) -> Self {
        let mut evidence = Self {
            inventory: Inventory::of(files.iter().copied()),
            used_code: HashSet::new(),
            opened_files: HashSet::new(),
            watched_binaries: None,
            other_builds: HashSet::new(),
            used_problems: HashSet::new(),
            namesakes: HashSet::new(),
            kept_databases: HashMap::new(),
        };
        let mut other_databases = HashSet::new();
        for named in profiles.iter() {
            let profile = &named.profile;
            evidence.used_code.extend(profile.all_digests());
            evidence.opened_files.extend(profile.files.iter().map(|path| identity(path)));
            evidence.used_problems.extend(profile.files.iter().filter_map(|path| tensile_problem(path)));
            for lack in evidence.inventory.missing_files_of(named).into_iter().filter(|lack| lack.has_other_build) {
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
        evidence.kept_databases = evidence.find_kept_databases(files, profiles, &other_databases);
        evidence
    }

    pub fn is_used(&self, digests: &CodeDigests) -> bool {
        self.used_code.contains(&digests.exact) || self.used_code.contains(&digests.stripped)
    }

    pub fn is_opened(&self, file: &ScannedFile<'_>) -> bool {
        self.opened_files.contains(&identity(&file.entry.name()))
    }

    /// Whether the file is one of Tensile's tables, for a kind of problem for which the workload has used other tables. If
    /// this one were emptied, Tensile could silently answer its calls with a kernel from those.
    pub fn is_rival_of_used_table(&self, file: &ScannedFile<'_>) -> bool {
        file.is_tensile_library
            && tensile_problem(&file.entry.name()).is_some_and(|problem| self.used_problems.contains(&problem))
    }

    pub fn why_binary_is_kept(&self, path: &str) -> Option<WhyUnusedIsKept> {
        let identity = identity(path);
        if self.other_builds.contains(&identity) || self.namesakes.contains(path) {
            return Some(WhyUnusedIsKept::OtherBuild);
        }
        self.watched_binaries
            .as_ref()
            .filter(|watched| !watched.contains(&identity))
            .map(|_| WhyUnusedIsKept::NotWatched)
    }

    pub fn why_database_is_kept(&self, file: &ScannedFile<'_>, database: &Database) -> Option<WhyUnusedIsKept> {
        self.kept_databases.get(&place_of(file, database)).copied()
    }

    /// Finds out which of the input's binaries were below the recorded roots.
    fn compare_binaries(&mut self, roots: &[&Root], files: &[&ScannedFile<'_>]) {
        let mut was_used = HashMap::<_, bool>::new();
        for (path, code) in roots.iter().flat_map(|root| &root.binaries) {
            *was_used.entry(path).or_default() |= !code.is_empty();
        }
        let mut has_used_code = HashMap::<_, bool>::new();
        for code in files.iter().flat_map(|file| file.loadable_code()) {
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

    /// `other_builds` has the handler of each database that lacks a file which a profile has used.
    fn find_kept_databases(
        &self,
        files: &[&ScannedFile<'_>],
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

        let mut reasons = HashMap::new();
        for (place, facts) in &databases {
            let reason = if other_builds.contains(facts.handler) {
                WhyUnusedIsKept::OtherBuild
            } else if !watched.iter().all(|places| places.contains(place)) {
                WhyUnusedIsKept::NotWatched
            } else if facts.used_code != facts.opened_code {
                WhyUnusedIsKept::NoFileListed
            } else {
                continue;
            };
            reasons.insert(place.clone(), reason);
        }
        reasons
    }
}
