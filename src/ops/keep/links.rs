//! A file with several names in the input stays one file, and counts once.

use std::collections::HashMap;

use super::decision::{Decisions, FileAction, FileDecision, Method, WhyKept};
use crate::system::files::os;

/// Lets the first name that stays stand for the others. Gives the positions of the names that stay, for each file that
/// keeps several.
pub fn join(decisions: &mut [FileDecision<'_>]) -> Vec<Vec<usize>> {
    let mut links = Vec::new();
    for names in names_by_file(decisions) {
        let staying: Vec<_> =
            names.iter().copied().filter(|&name| !matches!(decisions[name].fate, FileAction::Removed)).collect();
        let first = staying.first().copied().unwrap_or(names[0]);
        for &name in &names {
            decisions[name].is_counted = name == first;
        }
        if staying.len() < 2 || decisions[first].method == Method::Split {
            continue;
        }
        // A name that must stay as it is, such as an excluded one, holds the others too.
        let holding =
            staying.iter().map(|&name| &decisions[name].fate).find(|fate| !matches!(fate, FileAction::ToPlan)).cloned();
        for &name in &staying {
            match (&decisions[name].fate, &holding) {
                (FileAction::ToPlan, Some(fate)) => decisions[name].fate = fate.clone(),
                (FileAction::ToPlan, None) if name != first => decisions[name].fate = FileAction::ToLink,
                _ => {}
            }
        }
        links.push(staying);
    }
    links
}

/// The positions of each file's names, for the files that have several in the input.
fn names_by_file(decisions: &[FileDecision<'_>]) -> Vec<Vec<usize>> {
    let mut by_inode = HashMap::<_, Vec<usize>>::new();
    for (position, decision) in decisions.iter().enumerate() {
        // Each name of a manifest lists the files beside it, and is updated by itself.
        if let Some(inode) = decision.file.entry.inode().filter(|_| !decision.file.lists_files()) {
            by_inode.entry(inode).or_default().push(position);
        }
    }
    let mut files: Vec<_> = by_inode.into_values().filter(|names| names.len() > 1).collect();
    files.sort_unstable();
    files
}

impl Decisions<'_> {
    /// Gives each further name the fate of its file, once that is planned. Returns the positions of those names.
    pub fn settle_links(&mut self) -> Vec<usize> {
        let mut settled = Vec::new();
        for names in &self.links {
            let fate = match &self.files[names[0]].fate {
                FileAction::Rewritten(rewrite) => FileAction::Linked(rewrite.clone()),
                FileAction::Stays(reason) => FileAction::Stays(*reason),
                _ => FileAction::Stays(WhyKept::NothingToDrop),
            };
            for &name in &names[1..] {
                if let FileAction::ToLink = self.files[name].fate {
                    self.files[name].fate = fate.clone();
                    settled.push(name);
                }
            }
        }
        settled
    }

    /// The size of the files that are replaced or removed, but live on under names outside the input.
    pub fn bytes_still_linked(&self) -> u64 {
        let mut names_inside = HashMap::<_, u64>::new();
        for inode in self.files.iter().filter_map(|decision| decision.file.entry.inode()) {
            *names_inside.entry(inode).or_default() += 1;
        }
        let lives_on = |decision: &&FileDecision<'_>| {
            let entry = decision.file.entry;
            decision.is_changed()
                && entry.member.is_none()
                && entry.inode().is_some_and(|inode| names_inside[&inode] < os::link_count(&entry.metadata))
        };
        self.files.iter().filter(lives_on).map(FileDecision::size_before).sum()
    }
}
