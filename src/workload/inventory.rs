//! An index of an input's code and files, for looking up what a profile names.
//!
//! A profile is recorded in one place and used in another: on `/opt/rocm`, say, and then on an image, a wheel or a packed
//! copy. So code is matched by its digest, and a file by [`identity`].

use std::collections::{BTreeSet, HashMap, HashSet};

use super::format::NamedProfile;
use crate::base::digest::Sha256Sum;
use crate::formats::tensile;
use crate::gpu::{Selection, Target, database};
use crate::scan::{LoadableCode, ScannedFile};

/// The part of a path that stays the same wherever the file is installed: `lib/librocblas.so.4.4` gives `librocblas.so`.
/// If a profile has used a file, every file with the same identity is kept.
pub fn identity(path: &str) -> String {
    if let Some(database) = database::of(path) {
        return format!("{}/{}", database.handler, path[database.directory.len()..].trim_start_matches('/'));
    }
    let name = path.rsplit('/').next().unwrap_or(path);
    // Another build of a library has another version in its name, and in a wheel a hash too.
    let is_library = name.ends_with(".so") || name.contains(".so.");
    if is_library { format!("{}.so", name.split(['.', '-']).next().unwrap_or(name)) } else { name.to_owned() }
}

#[derive(Default)]
pub struct Inventory {
    /// Both digests of all code that has been hashed.
    code: HashSet<Sha256Sum>,
    /// The same digests, by the path of their binary. A packed binary is here only if the input has its archives.
    code_by_path: HashMap<String, HashSet<Sha256Sum>>,
    /// The targets of each binary's code, by the binary's identity. A packed binary without archives has none.
    binaries: HashMap<String, BTreeSet<Target>>,
    /// The identities of database files, and of files that hold code.
    files: HashSet<String>,
    /// The handler of each database, with each GPU that it has files for.
    databases: HashSet<(&'static str, String)>,
}

/// A file that a profile has used, and that the input does not have as it was.
pub struct MissingFile<'a> {
    /// The file's path in the profile.
    pub path: &'a str,
    /// The input has such a library or database, with code for the profile's GPUs.
    pub has_other_build: bool,
}

impl Inventory {
    pub fn of<'a>(files: impl Iterator<Item = &'a ScannedFile<'a>>) -> Self {
        let mut inventory = Self::default();
        for file in files.filter(|file| !file.is_hidden) {
            let all_code = file.loadable_code();
            let is_emptied = file.is_tensile_library && file.entry.size() == tensile::EMPTY_LIBRARY.len() as u64;
            if (file.database.is_some() && !is_emptied) || !all_code.is_empty() {
                inventory.files.insert(identity(&file.entry.name()));
            }
            if let Some(database) = &file.database {
                inventory.databases.insert((database.handler, database::base_name(&database.owner)));
            }
            if file.content.packed().is_some() || file.content.hip_section().is_some() {
                inventory.binaries.entry(identity(&file.entry.name())).or_default();
            }
            if file.content.packed().is_none() && file.content.hip_section().is_some() {
                inventory.code_by_path.entry(file.entry.name()).or_default();
            }
            for of_binary in all_code.chunk_by(|a, b| a.is_of_same_binary(b)) {
                let path = of_binary[0].binary();
                let targets = inventory.binaries.entry(identity(&path)).or_default();
                targets.extend(of_binary.iter().map(|code| code.target.clone()));
                let digests = of_binary.iter().filter_map(LoadableCode::digests);
                let code = inventory.code_by_path.entry(path).or_default();
                code.extend(digests.flat_map(|digests| [digests.exact, digests.stripped]));
            }
            inventory.code.extend(file.digests.values().flat_map(|digests| [digests.exact, digests.stripped]));
        }
        inventory
    }

    /// Whether the binary at this path has all this code. If no binary is there, the code may be anywhere in the input.
    pub fn has_all(&self, path: &str, code: &BTreeSet<Sha256Sum>) -> bool {
        let present = self.code_by_path.get(path).unwrap_or(&self.code);
        code.iter().all(|digest| present.contains(digest))
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.files.contains(&identity(path))
    }

    /// Whether there is a binary of this name, with or without code.
    pub fn has_binary(&self, path: &str) -> bool {
        self.binaries.contains_key(&identity(path))
    }

    /// How many of the profile's code objects are here.
    pub fn count_code_of(&self, named: &NamedProfile) -> usize {
        named.profile.code.iter().filter(|digest| self.code.contains(digest)).count()
    }

    pub fn has_any_of(&self, named: &NamedProfile) -> bool {
        let profile = &named.profile;
        profile.all_digests().any(|digest| self.code.contains(digest))
            || profile.files.iter().any(|path| self.has_file(path))
    }

    /// The files that the profile has used, and that the input lacks or has in another build.
    pub fn missing_files_of<'p>(&self, named: &'p NamedProfile) -> Vec<MissingFile<'p>> {
        let mut gpus = Selection::default();
        gpus.add(named.gpus.iter().cloned());
        let profile = &named.profile;
        let changed = profile.used_binaries().filter(|(path, code)| !self.has_all(path, code)).map(|(path, _)| path);
        let absent = profile.files.iter().filter(|path| !self.has_file(path));
        let paths: BTreeSet<_> = changed.chain(absent).collect();
        let has_other_build = |path: &str| match database::of(path) {
            Some(database) => self.databases.contains(&(database.handler, database::base_name(&database.owner))),
            None => self.binaries.get(&identity(path)).is_some_and(|all| all.iter().any(|code| gpus.may_use(code))),
        };
        paths.into_iter().map(|path| MissingFile { path, has_other_build: has_other_build(path) }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::identity;

    #[test]
    fn a_file_is_known_wherever_it_is_installed() {
        for (here, there) in [
            ("lib/librocblas.so.4.4", "torch.libs/librocblas-1a2b3c.so.5"),
            ("lib/rocblas/library/a_gfx90a.co", "usr/lib/rocblas/4.4/library/a_gfx90a.co"),
            ("bin/serve", "opt/app/serve"),
        ] {
            assert_eq!(identity(here), identity(there));
        }
        for (one, other) in [
            ("rocblas/library/a_gfx90a.co", "hipblaslt/library/a_gfx90a.co"),
            ("aotriton.images/amd-gfx942/a/k.aks2", "aotriton.images/amd-gfx942/b/k.aks2"),
            ("kernel-a.hsaco", "kernel-b.hsaco"),
        ] {
            assert_ne!(identity(one), identity(other));
        }
    }
}
