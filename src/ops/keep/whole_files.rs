//! Files that go or stay whole: kernel databases, bare code for other GPUs, and the symlinks to those.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::databases::Owners;
use super::decision::{FileAction, FileDecision, FileOwner, Method, OwnerSource, WhyKept};
use super::verdict::CodeAction;
use crate::formats::content;
use crate::gpu::database::{self, Database};
use crate::gpu::{Selection, Target, names};
use crate::job::{Options, Patterns};
use crate::system::files::EntryKind;

/// A smaller file that is named for another GPU is not worth the user's thought.
const LARGE: u64 = 1_000_000;

/// Takes the files of one tree, with the fates that their content gives them.
pub fn decide(decisions: &mut [FileDecision<'_>], options: &Options) {
    add_claims(decisions, options);
    let borrowed = borrowed_paths(decisions, &options.selection);
    for decision in decisions.iter_mut() {
        let path = decision.file.entry.path.as_path();
        let Some(fate) = fate_as_a_whole(decision, options) else { continue };
        let is_borrowed = matches!(fate, FileAction::Removed) && path.ancestors().any(|path| borrowed.contains(path));
        decision.fate = if is_borrowed { FileAction::Stays(WhyKept::Database) } else { fate };
    }
}

/// A link to a file that goes would dangle.
pub fn remove_dangling_links(decisions: &mut [FileDecision<'_>]) {
    let going = decisions.iter().filter(|decision| matches!(decision.fate, FileAction::Removed));
    let removed: HashSet<_> = going.map(|decision| decision.file.entry.path.as_path()).collect();
    for decision in decisions {
        if decision
            .file
            .link
            .as_ref()
            .is_some_and(|link| link.chain.iter().any(|path| removed.contains(path.as_path())))
        {
            decision.fate = FileAction::Removed;
        }
    }
}

fn add_claims(decisions: &mut [FileDecision<'_>], options: &Options) {
    let found = decisions
        .iter()
        .enumerate()
        .filter_map(|(position, decision)| Some((position, database_of(decision, options)?)));
    let found: Vec<_> = found.collect();
    let mut databases = HashMap::<&str, Owners<'_>>::new();
    for (position, (_, database)) in &found {
        let is_regular_file = decisions[*position].file.entry.kind == EntryKind::File;
        databases.entry(&database.directory).or_default().add(&database.owner, is_regular_file);
    }
    let verdicts: HashMap<_, _> =
        databases.iter().map(|(directory, owners)| (*directory, owners.verdicts(&options.selection))).collect();
    for (position, (basis, Database { owner, directory, .. })) in &found {
        let file = decisions[*position].file;
        let is_shared = || database::second_user(&file.entry.name()).is_some_and(|gpu| options.selection.keeps(&gpu));
        let verdict = match &file.content.kind {
            // The program, and not the driver, chooses among such files, so each that runs stays.
            content::ContentKind::CodeObject(target) if target.is_nvidia() && *basis == OwnerSource::Content => {
                CodeAction::of_target(target, &options.selection)
            }
            _ => match verdicts[directory.as_str()][owner.as_str()] {
                CodeAction::Unneeded if is_shared() => CodeAction::Needed,
                verdict => verdict,
            },
        };
        decisions[*position].claim = Some(Box::new(FileOwner { basis: basis.clone(), owner: owner.clone(), verdict }));
    }
}

/// What says that the file is for one GPU, and among which other files a library would choose it.
fn database_of(decision: &FileDecision<'_>, options: &Options) -> Option<(OwnerSource, Database)> {
    let file = decision.file;
    if let Some(database) = &file.database {
        return Some((OwnerSource::Rule, (**database).clone()));
    }
    let is_code_object = matches!(file.content.kind, content::ContentKind::CodeObject(_));
    let may_have_claim = is_code_object || file.entry.size() >= LARGE || !options.patterns.is_empty();
    if !may_have_claim || !decision.may_go_whole() {
        return None;
    }
    let path = file.entry.name();
    if database::is_for_all(&path) {
        return None;
    }
    if let Some(database) = options.patterns.database_of(&path) {
        return Some((OwnerSource::UserRule, database));
    }
    let mention = database::mentions(&path)
        .filter(|mention| Target::parse(&mention.owner).is_some_and(|gpu| names::is_known(&gpu.as_gpu())))
        .last();
    let blanked = mention.as_ref().map_or(path.clone(), |mention| mention.replaced_by("*"));
    if let content::ContentKind::CodeObject(target) = &file.content.kind {
        let directory = blanked.rsplit_once('/').map_or("", |(directory, _)| directory).to_owned();
        return Some((OwnerSource::Content, Database::new(target.to_string(), directory)));
    }
    let mention = mention.filter(|_| file.entry.size() >= LARGE && !database::is_source(&path))?;
    Some((OwnerSource::Name(Patterns::suggest_drop(&mention)), Database::new(mention.owner, blanked)))
}

/// `None` leaves the file the fate that its content gives it.
fn fate_as_a_whole(decision: &FileDecision<'_>, options: &Options) -> Option<FileAction> {
    if let FileAction::Stays(WhyKept::Excluded) = decision.fate {
        return None;
    }
    let path = || decision.file.entry.name();
    let claim = decision.claim.as_ref().map(|claim| (&claim.basis, claim.verdict));
    let is_spared = match claim {
        Some((OwnerSource::Rule | OwnerSource::UserRule, CodeAction::Unneeded)) if database::is_source(&path()) => {
            return Some(FileAction::Stays(WhyKept::NothingToDrop));
        }
        Some((OwnerSource::Rule, CodeAction::Unneeded)) => options.keep_databases,
        Some((OwnerSource::UserRule, CodeAction::Unneeded)) => false,
        Some((OwnerSource::Rule | OwnerSource::Content, verdict)) if verdict.stays() => {
            return Some(FileAction::Stays(WhyKept::Database));
        }
        Some((OwnerSource::Content, _)) => options.keep_databases,
        _ if decision.is_bundle_for_other_gpus() => options.keep_databases,
        _ => return None,
    };
    // People copy a relative's code to their own GPU's name.
    let is_by_content = !matches!(claim, Some((OwnerSource::Rule | OwnerSource::UserRule, _)));
    if is_by_content && is_named_for_chosen_gpu(&path(), &options.selection) {
        return Some(FileAction::Stays(WhyKept::Database));
    }
    Some(if is_spared { FileAction::Stays(WhyKept::Spared) } else { FileAction::Removed })
}

fn is_named_for_chosen_gpu(path: &str, selection: &Selection) -> bool {
    let mut named = database::mentions(path).filter_map(|mention| Target::parse(&mention.owner));
    named.any(|target| selection.gpus().iter().any(|gpu| gpu.processor == target.as_gpu().processor))
}

/// People link their GPU's name to a close relative's files or directory. Those must then stay.
fn borrowed_paths<'a>(decisions: &[FileDecision<'a>], selection: &Selection) -> HashSet<&'a Path> {
    let mut borrowed = HashSet::new();
    for decision in decisions {
        let Some(link) = &decision.file.link else { continue };
        let is_wanted = decision.claim.as_ref().is_some_and(|claim| claim.verdict.is_for_chosen_gpus())
            || link.owner.as_ref().is_some_and(|owner| database::is_needed(owner, selection))
            || is_named_for_chosen_gpu(&decision.file.entry.name(), selection);
        if is_wanted {
            borrowed.extend(link.chain.iter().map(|path| path.as_path()));
        }
    }
    borrowed
}

impl FileDecision<'_> {
    /// A file that was named on its own is never removed.
    fn may_go_whole(&self) -> bool {
        self.method != Method::Split
            && self.file.tree.is_directory()
            && matches!(self.file.entry.kind, EntryKind::File | EntryKind::Symlink)
    }

    fn is_bundle_for_other_gpus(&self) -> bool {
        let mut verdicts = self.regions.iter().flat_map(|region| &region.bundles).flat_map(|bundle| bundle.entries());
        matches!(self.file.content.kind, content::ContentKind::Bundles)
            && self.may_go_whole()
            && self.bundles().any(|bundle| bundle.drops_any())
            && verdicts.all(|(entry, verdict)| {
                verdict == CodeAction::Unneeded || (verdict == CodeAction::Host && entry.size() == 0)
            })
    }
}
