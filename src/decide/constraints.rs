//! Where one file depends on another, these constraints correct the actions that the rules gave each file alone.

use std::collections::{HashMap, HashSet};

use super::decision::{FileAction, FileDecision};
use super::method::Method;
use crate::base::error::Obstacle;

/// A symlink to a file that is removed would dangle, so it is removed too. Takes the files of one tree.
pub fn remove_dangling_symlinks(decisions: &mut [FileDecision<'_>]) {
    let removed = decisions.iter().filter(|decision| matches!(decision.action, FileAction::Remove));
    let removed: HashSet<_> = removed.map(|decision| decision.file.entry.path.as_path()).collect();
    for decision in decisions {
        if decision.file.link.iter().flat_map(|link| &link.chain).any(|path| removed.contains(path.as_path())) {
            decision.action = FileAction::Remove;
        }
    }
}

/// A thin library needs each file that it names. If it names a member of another library, it does so by that member's
/// offset, so the other library must not change at all. Takes the files of one tree.
pub fn protect_thin_members(decisions: &mut [FileDecision<'_>]) {
    let members = decisions.iter().map(|decision| decision.file).flat_map(|file| &file.thin_members);
    let is_nested: HashMap<_, _> = members.map(|member| (&member.path, member.is_nested)).collect();
    if is_nested.is_empty() {
        return;
    }
    for decision in decisions {
        if let (FileAction::Remove, Some(_)) | (FileAction::Rewrite, Some(true)) =
            (&decision.action, is_nested.get(&decision.file.entry.path))
        {
            decision.action =
                FileAction::LeaveAlone(Obstacle::new("a thin library depends on it as it is, by its size"));
        }
    }
}

/// A file with several hard links in the input stays one file. It is rewritten once, under the first name that is not
/// removed, and its size counts once. Takes the files of all trees.
pub fn join_hard_links(decisions: &mut [FileDecision<'_>]) {
    for names in names_by_file(decisions) {
        let mut staying = names.clone();
        staying.retain(|&name| !matches!(decisions[name].action, FileAction::Remove));
        let first = staying.first().copied().unwrap_or(names[0]);
        for &name in &names {
            decisions[name].is_counted = name == first;
        }
        if decisions[first].method == Method::Split {
            continue;
        }
        // If one name must stay as it is, such as an excluded one, the others must too.
        let (to_rewrite, others): (Vec<_>, Vec<_>) =
            staying.into_iter().partition(|&name| matches!(decisions[name].action, FileAction::Rewrite));
        for name in to_rewrite {
            match others.first() {
                Some(&other) => decisions[name].action = decisions[other].action.clone(),
                None => decisions[name].first_name = Some(first).filter(|&first| first != name),
            }
        }
    }
}

/// The positions of each file's names, for the files that have several in the input.
fn names_by_file(decisions: &[FileDecision<'_>]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut by_inode = HashMap::<_, Vec<usize>>::new();
    for decision in decisions {
        // Each name of a manifest lists the files beside it, so each is updated separately.
        if let Some(inode) = decision.file.entry.inode().filter(|_| !decision.file.lists_files()) {
            by_inode.entry(inode).or_default().push(decision.position);
        }
    }
    by_inode.into_values().filter(|names| names.len() > 1)
}
