//! Checkouts: the source at its revision, and others at the commits that it pins. Local work is never discarded.

use std::fs;
use std::path::{Path, PathBuf};

use super::shell::{BuildStep, Shell, text};
use crate::base::error::{Result, ensure, error};
use crate::system::files;

pub struct Checkout<'a> {
    pub name: &'a str,
    pub directory: PathBuf,
    pub shell: &'a Shell<'a>,
}

impl Checkout<'_> {
    fn step(&self, step: &'static str, arguments: &[&str]) -> BuildStep {
        BuildStep::new(self.name, step, &self.directory, ["git"].iter().chain(arguments))
    }

    fn commit_of(&self, revision: &str) -> Option<String> {
        let commit = format!("{revision}^{{commit}}");
        self.shell.ask(&self.step("git", &["rev-parse", "--verify", "--quiet", &commit])).ok()
    }

    /// The commit that is checked out. None outside a repository, or without git.
    pub fn head(&self) -> Option<String> {
        let is_in_repository = self.directory.ancestors().any(|directory| directory.join(".git").exists());
        if is_in_repository { self.commit_of("HEAD") } else { None }
    }

    /// Clones or fetches, and checks out. Returns the commit.
    pub fn update(&self, url: &str, revision: &str, submodules: &[String]) -> Result<String> {
        ensure!(!revision.starts_with('-'), Malformed, "'{revision}' is not a git revision");
        let is_at_hand = || is_commit_id(revision) && self.commit_of(revision).is_some();
        if !self.directory.join(".git").exists() {
            self.clone_from(url)?;
        } else if !is_at_hand() {
            self.shell
                .run(self.step("fetch", &["fetch", "--tags", "--", url, "+refs/heads/*:refs/remotes/origin/*"]))?;
        }
        let commit = if self.shell.dry_run { revision.to_owned() } else { self.resolve(url, revision)? };
        self.shell.run(self.step("checkout", &["checkout", "--detach", &commit, "--"]))?;
        if !submodules.is_empty() {
            let mut update = self.step("submodules", &["submodule", "update", "--init", "--"]);
            update.command.extend_from_slice(submodules);
            self.shell.run(update)?;
        }
        Ok(commit)
    }

    fn clone_from(&self, url: &str) -> Result<()> {
        let is_free = files::is_free(&self.directory);
        ensure!(is_free, Refused, "{} holds files, and is not a git checkout", self.directory.display());
        let parent = self.directory.parent().unwrap_or(&self.directory);
        let clone = |into: &Path| {
            let words = ["git", "clone", "--no-checkout", "--", url, &text(into)];
            self.shell.run(BuildStep::new(self.name, "clone", parent, words))
        };
        if self.shell.dry_run {
            return clone(&self.directory);
        }
        // Half a clone must not pass for a checkout.
        files::sweep(parent);
        let scratch = files::ScratchDirectory::new(Some(parent))?;
        clone(&scratch.root.join("clone"))?;
        let _ = fs::remove_dir(&self.directory);
        files::swap::put(&scratch.root.join("clone"), &self.directory)
    }

    fn resolve(&self, url: &str, revision: &str) -> Result<String> {
        let branch = self.commit_of(&format!("refs/remotes/origin/{revision}"));
        if branch.is_some() {
            self.shell
                .warn(format_args!("'{revision}' is a branch, which moves; a tag or a commit id pins the source"));
        }
        let commit = match branch.or_else(|| self.commit_of(revision)) {
            Some(commit) => commit,
            None => {
                self.shell.run(self.step("fetch", &["fetch", "--", url, revision]))?;
                self.commit_of("FETCH_HEAD").ok_or_else(|| error!(NoMatch, "{url} has no commit '{revision}'"))?
            }
        };
        let is_unsaved = |head: &String| {
            let holders = self.shell.ask(&self.step("git", &["for-each-ref", "--count=1", "--contains", head]));
            *head != commit && holders.is_ok_and(|holders| holders.is_empty())
        };
        if let Some(head) = self.commit_of("HEAD").filter(is_unsaved) {
            let error = error!(Refused, "commit {head} is on no branch, and would be lost");
            return Err(error.with_hint("keep it with `git branch NAME`").in_file(&self.directory));
        }
        // This reference keeps the check above from taking the commit for unsaved work in the next build.
        self.shell.ask(&self.step("git", &["update-ref", "refs/kpack/built", &commit]))?;
        Ok(commit)
    }

    /// Checks that a checkout which the user keeps is at its pinned commit.
    pub fn check_is_at(&self, pin: &str) -> Result<()> {
        let head = if self.directory.join(".git").exists() { self.head() } else { None };
        let error = match head {
            Some(head) if head == pin => return Ok(()),
            Some(head) => error!(Refused, "it is at {head}, but is pinned to {pin}").with_hint("check that commit out"),
            None => error!(NotFound, "there is no git checkout here for the pin '{}'", self.name),
        };
        Err(error.in_file(&self.directory))
    }
}

fn is_commit_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|c| c.is_ascii_hexdigit())
}

pub fn read_pin(path: &Path) -> Result<String> {
    let pin = files::read_text(path)?.trim().to_ascii_lowercase();
    if is_commit_id(&pin) { Ok(pin) } else { Err(error!(Malformed, "it must hold one full commit id").in_file(path)) }
}
