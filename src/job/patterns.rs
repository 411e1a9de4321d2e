//! The user's own rules for paths: `--exclude` and `--drop`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::base::error::{Result, error};
use crate::base::glob::Glob;
use crate::gpu::database::{ARCH, ArchGlob, Database, Mention};
use crate::scan::ScannedFile;
use crate::system::files::{Entry, EntryKind, Tree};

/// Rules for the paths below an input, as `--exclude` and `--drop` give them.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    // Each pattern is stored with its flag as a user would type it, for messages.
    exclude: Vec<(String, Glob)>,
    drop: Vec<(String, ArchGlob)>,
}

impl Patterns {
    /// The warning about a pattern that matches no path.
    pub(crate) const UNMATCHED: &str = "it matches nothing; write the path from the root of the input";

    /// The paths that match one of `exclude`, which are globs as in `.gitignore`, are left as they are. Each of `drop` is
    /// a glob with `{arch}` for a GPU's name, and the matching files of other GPUs are removed.
    pub fn parse(exclude: &[&str], drop: &[&str]) -> Result<Self> {
        let mut patterns = Self::default();
        for text in exclude {
            let flag = format!("--exclude '{text}'");
            let glob = Glob::parse(text).map_err(|error| error.within(&flag))?;
            patterns.exclude.push((flag, glob));
        }
        for text in drop {
            let flag = format!("--drop '{text}'");
            if !text.contains(ARCH) {
                let missing = error!(InvalidArgument, "{flag} has no {ARCH}");
                return Err(missing.with_hint(format!("put {ARCH} where the GPU's name is: '**/kernels_{ARCH}.bin'")));
            }
            let glob = ArchGlob::parse(text).map_err(|error| error.within(&flag))?;
            patterns.drop.push((flag, glob));
        }
        Ok(patterns)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.exclude.is_empty() && self.drop.is_empty()
    }

    /// Whether an `--exclude` covers this path, which starts at the root of the input.
    pub(crate) fn excludes(&self, path: &str) -> bool {
        self.exclude.iter().any(|(_, glob)| glob.covers(path))
    }

    /// Tells which of the tree's entries `--exclude` covers. People know a library by the name of a symlink to it, so
    /// excluding that name excludes the library too.
    pub(crate) fn excluded_in(&self, tree: &Tree) -> impl Fn(&Entry) -> bool + Sync + use<'_> {
        let links = tree.entries.iter().filter(|entry| entry.kind == EntryKind::Symlink && self.names(entry));
        self.excluded_with(links.flat_map(|link| tree.chain(link)).collect())
    }

    /// Like [`Self::excluded_in`], for the scanned files of a tree. It reads nothing, since the scan has followed the symlinks.
    pub(crate) fn excluded_among<'p, 'f, I: Iterator<Item = &'f ScannedFile<'f>>>(
        &'p self,
        files: I,
    ) -> impl Fn(&Entry) -> bool + use<'p, I> {
        let links = files.filter_map(|file| file.link.as_ref().filter(|_| self.names(file.entry)));
        self.excluded_with(links.flat_map(|link| link.chain.iter().cloned()).collect())
    }

    fn names(&self, entry: &Entry) -> bool {
        !self.exclude.is_empty() && self.excludes(&entry.name())
    }

    /// `targets` are the paths that excluded symlinks lead through.
    fn excluded_with(&self, targets: HashSet<PathBuf>) -> impl Fn(&Entry) -> bool + Sync + use<'_> {
        let is_target = move |path: &Path| !targets.is_empty() && path.ancestors().any(|path| targets.contains(path));
        move |entry| self.names(entry) || is_target(&entry.path)
    }

    /// The GPU that a `--drop` says the file is for. Files whose paths differ only in the GPU's name make one database.
    pub(crate) fn database_of(&self, path: &str) -> Option<Database> {
        let mention = self.drop.iter().find_map(|(_, glob)| glob.find(path))?;
        Some(Database::new(mention.owner.clone(), mention.replaced_by(ARCH)))
    }

    /// Each flag, with its pattern, that matches none of the paths.
    pub(crate) fn unmatched(&self, paths: impl Iterator<Item = String> + Clone) -> Vec<String> {
        let exclude = self.exclude.iter().filter(|(_, glob)| !paths.clone().any(|path| glob.covers(&path)));
        let drop = self.drop.iter().filter(|(_, glob)| !paths.clone().any(|path| glob.find(&path).is_some()));
        exclude.map(|(flag, _)| flag).chain(drop.map(|(flag, _)| flag)).cloned().collect()
    }

    /// The `--drop` that would remove the file with this GPU's name in its path, and the files like it.
    pub(crate) fn suggest_drop(mention: &Mention<'_>) -> String {
        let pattern = globset::escape(&mention.replaced_by("\0")).replace('\0', ARCH);
        let parts: Vec<_> = pattern.split('/').collect();
        match parts.iter().rposition(|part| part.contains(ARCH)) {
            Some(position) if position + 1 < parts.len() => parts[..=position].join("/") + "/**",
            _ => format!("**/{}", parts[parts.len() - 1]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exclusions_match_as_in_gitignore() {
        for (glob, expected) in [
            ("nvidia", true),
            ("nvidia/", true),
            ("*.so", true),
            ("./lib/nvidia/**", true),
            ("lib/*.so", false),
            ("nvidia/x.so", false),
            ("**/nvidia/x.so", true),
            ("nvid", false),
        ] {
            let patterns = Patterns::parse(&[glob], &[]).unwrap();
            assert_eq!(patterns.excludes("lib/nvidia/x.so"), expected, "{glob}");
        }
    }

    #[test]
    fn a_suggested_drop_takes_the_file() {
        for (path, owner, expected) in [
            ("a/libx_sm_100.bc", "sm_100", "**/libx_{arch}.bc"),
            ("a/k[1]-sm90a.bin", "sm_90a", "**/k[[]1[]]-{arch}.bin"),
            ("a/gfx90a-xnack-/b/c.bin", "gfx90a-xnack-", "a/{arch}/**"),
        ] {
            assert_eq!(Patterns::suggest_drop(&crate::gpu::database::mentions(path).next().unwrap()), expected);
            let patterns = Patterns::parse(&[], &[expected]).unwrap();
            assert_eq!(patterns.database_of(path).unwrap().owner, owner);
        }
    }
}
