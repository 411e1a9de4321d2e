//! Kernel databases: files that a library picks by the GPU's name. A path alone decides; content is never read.

#![cfg(feature = "tools")]

mod mention;
mod rules;

use std::sync::LazyLock;

pub use mention::{Mention, mentions};
use rules::{RULES, Rule};

use crate::base::error::Result;
use crate::base::glob::Glob;
use crate::gpu::families::may_hold;
use crate::gpu::{Selection, Target, known_processors, members_of};

/// Stands for the GPU's name in a rule.
pub const ARCH: &str = "{arch}";

/// What a rule says about a file.
#[derive(Clone)]
pub struct Database {
    /// The target or family that the file is for.
    pub owner: String,
    /// What the files among which the library chooses have in common.
    pub directory: String,
    /// The library gives the file to `hipModuleLoad` unread, so a compressed bundle can take its place.
    pub is_loaded_as_module: bool,
    /// The library does not miss the file until it needs it, so the file can go if a workload never opens it.
    pub is_on_demand: bool,
    /// The name of the rule, if one of ours claims the file.
    pub handler: &'static str,
}

impl Database {
    /// For work that never compares a file with its neighbours.
    pub fn of_owner(owner: String) -> Self {
        Self::new(owner, String::new())
    }

    /// For a file of a library that we know nothing about.
    pub fn new(owner: String, directory: String) -> Self {
        Self { owner, directory, is_loaded_as_module: false, is_on_demand: false, handler: "" }
    }
}

/// A glob with [`ARCH`] in it.
#[derive(Clone, Debug)]
pub struct ArchGlob(Glob);

impl ArchGlob {
    pub fn parse(text: &str) -> Result<Self> {
        Glob::parse(&text.replace(ARCH, mention::BLANK)).map(Self)
    }

    /// The GPU's name that makes the path match.
    pub fn find<'a>(&self, path: &'a str) -> Option<Mention<'a>> {
        mentions(path).find(|mention| self.0.covers(&mention.replaced_by(mention::BLANK)))
    }
}

struct CompiledRule {
    rule: &'static Rule,
    directory: Glob,
    files: Vec<ArchGlob>,
    tested_for: Vec<ArchGlob>,
}

static COMPILED: LazyLock<Vec<CompiledRule>> = LazyLock::new(|| {
    let globs = |texts: &[&str]| texts.iter().map(|text| ArchGlob::parse(text).expect("our globs are valid")).collect();
    let compile = |rule: &'static Rule| CompiledRule {
        rule,
        directory: Glob::parse(rule.directory).expect("our globs are valid"),
        files: globs(rule.files),
        tested_for: globs(rule.tested_for),
    };
    RULES.iter().map(compile).collect()
});

impl CompiledRule {
    fn database_of(&self, path: &str) -> Option<Database> {
        let splits = path.rmatch_indices('/').map(|(at, _)| (&path[..at], &path[at + 1..]));
        let (directory, below) = splits.chain([("", path)]).find(|(directory, _)| self.directory.matches(directory))?;
        let owner_by = |glob: &ArchGlob| match self.rule.owner {
            Some(owner) => glob.0.matches(below).then(|| owner.to_owned()),
            None => glob.find(below).map(|mention| mention.owner).filter(|owner| owner.starts_with("gfx")),
        };
        let is_loaded_as_module = self.rule.modules.iter().any(|ending| below.ends_with(ending));
        let owner = self.files.iter().find_map(owner_by)?;
        let is_on_demand = self.rule.on_demand.iter().any(|ending| below.ends_with(ending))
            && self.tested_for.iter().all(|glob| glob.find(below).is_none());
        let handler = self.rule.handler;
        Some(Database { owner, directory: directory.to_owned(), is_loaded_as_module, is_on_demand, handler })
    }
}

/// The names of the rules.
pub fn handlers() -> impl Iterator<Item = &'static str> {
    RULES.chunk_by(|a, b| a.handler == b.handler).map(|rules| rules[0].handler)
}

/// The database that a file is a part of, if a rule claims it. `path` has `/` between its parts.
pub fn of(path: &str) -> Option<Database> {
    by_rules(path, |_| true)
}

fn by_rules(path: &str, is_wanted: impl Fn(&Rule) -> bool) -> Option<Database> {
    // Every rule needs a GPU's name, and most paths have none.
    if !path.contains("gfx") || is_for_all(path) {
        return None;
    }
    COMPILED.iter().filter(|compiled| is_wanted(compiled.rule)).find_map(|compiled| compiled.database_of(path))
}

/// Whom a file is for, if any rule claims it.
pub fn owner(path: &str) -> Option<String> {
    of(path).map(|database| database.owner)
}

/// Whom a file is for by only these rules, in their order, and without features. A file that two GPUs load has no one
/// owner, so it goes into the package for all.
pub fn base_owner(path: &str, handlers: &[String]) -> Option<String> {
    let database = handlers.iter().find_map(|handler| by_rules(path, |rule| rule.handler == handler))?;
    second_user(path).is_none().then(|| base_name(&database.owner))
}

/// A target without its features. A family is its own base.
pub fn base_name(name: &str) -> String {
    Target::parse(name).map_or_else(|| name.to_owned(), |target| target.processor)
}

/// Whether the GPUs could use a file with this owner. One that we cannot place is kept.
pub fn is_needed(owner: &str, selection: &Selection) -> bool {
    match (members_of(owner), Target::parse(owner)) {
        (Some(members), _) => {
            members.into_iter().any(|member| selection.keeps(&Target::bare(member)))
                || selection.all_gpus().any(|gpu| may_hold(owner, &gpu.processor))
        }
        (None, Some(target)) if !target.processor.ends_with('x') => selection.keeps(&target),
        _ => true,
    }
}

/// Whether this one GPU could use a file with this owner.
pub fn is_needed_by(owner: &str, gpu: &Target) -> bool {
    is_needed(owner, &Selection::of(gpu.clone()))
}

/// The AMD processor that a file is named for.
pub fn named_processor(name: &str) -> Option<String> {
    let mut names = mentions(name).map(|mention| base_name(&mention.owner));
    names.find(|name| known_processors().any(|known| known == name))
}

/// The GPU that loads this file too, although it is named for another.
pub fn second_user(path: &str) -> Option<Target> {
    let name = path.rsplit('/').next().unwrap_or(path);
    let (_, _, gpu) = rules::SHARED.iter().find(|(start, end, _)| name.starts_with(start) && name.ends_with(end))?;
    Some(Target::bare(gpu))
}

/// Whether all GPUs need the file, whatever its name says.
pub fn is_for_all(path: &str) -> bool {
    rules::FOR_ALL.contains(&path.rsplit('/').next().unwrap_or(path))
}

/// Whether the file is a header or a source, which its name alone never takes away.
pub fn is_source(path: &str) -> bool {
    let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending);
    rules::SOURCES.iter().any(|source| source.eq_ignore_ascii_case(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_have_their_owners() {
        for line in include_str!("../../../testdata/database-paths.txt").lines().filter(|line| !line.starts_with('#')) {
            let (expected, path) = line.split_once(' ').unwrap();
            assert_eq!(owner(path.trim()).as_deref().unwrap_or("-"), expected, "{path}");
        }
    }

    #[test]
    fn a_gpus_subdirectory_is_a_part_of_its_librarys_database() {
        for path in ["rocm-gfx942/rocblas/library/gfx942/x_gfx942.co", "rocm-gfx942/rocblas/library/x_gfx90a.co"] {
            assert_eq!(of(path).unwrap().directory, "rocm-gfx942/rocblas/library");
        }
    }

    #[test]
    fn families_and_unknown_wildcards_are_needed_by_their_members() {
        let selection = Selection::parse("gfx1151").unwrap();
        for owner in ["gfx1151", "gfx11", "gfx115x", "gfx11-generic", "gfx13xx"] {
            assert!(is_needed(owner, &selection), "{owner}");
        }
        for owner in ["gfx1150", "gfx110x", "gfx12_0", "gfx90a-xnack-"] {
            assert!(!is_needed(owner, &selection), "{owner}");
        }
        let newer = Selection::parse("gfx1154").unwrap();
        assert!(is_needed("gfx115x", &newer) && is_needed("gfx11", &newer) && !is_needed("gfx110x", &newer));
    }
}
