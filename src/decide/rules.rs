//! The rules that decide what happens to a file, in their order of precedence. [`decide`] runs them, and then the steps
//! that may still change an action: profiles, compression, stripping, unused binaries, the constraints between files, and hidden files.

use std::collections::HashSet;
use std::path::Path;

use super::archived;
use super::code::{self, BundleDecision, CodeAction, FileCode, RegionDecision};
use super::decision::{Decisions, FileAction, FileDecision};
use super::method::Method;
use super::owners::OwnerSource;
use super::owners::{self, FileOwner};
use super::reasons::WhyKept;
use super::unused::ProfileRules;
use super::{compression, constraints, hidden, optional, stripping, unused_binaries};
use crate::base::error::Obstacle;
use crate::formats::bundle::{Bundle, Purpose};
use crate::formats::content::ContentKind;
use crate::formats::region::RegionPlace;
use crate::gpu::{Selection, Vendor, database};
use crate::job::Options;
use crate::scan::ScannedFile;
use crate::workload::Evidence;

/// The rules for one file. The first that gives an action wins, and a file that none of them takes is kept.
const RULES: &[fn(&FileCase<'_>) -> Option<FileAction>] = &[
    keep_if_excluded,
    keep_or_remove_whole,
    keep_if_proprietary,
    keep_if_damaged,
    leave_alone_if_broken,
    keep_if_optional_module,
    slim_archive,
    slim_bundles,
    move_code_to_archives,
];

/// What a rule may look at.
struct FileCase<'a> {
    file: &'a ScannedFile<'a>,
    code: &'a FileCode<'a>,
    owner: Option<&'a FileOwner>,
    method: Method,
    options: &'a Options,
    is_excluded: bool,
    /// The paths in the file's tree that the chosen GPUs' symlinks lead through.
    borrowed: &'a HashSet<&'a Path>,
}

impl FileCase<'_> {
    /// Whether a symlink that a chosen GPU uses leads to the file, or to a directory above it.
    fn is_borrowed(&self) -> bool {
        self.file.entry.path.ancestors().any(|path| self.borrowed.contains(path))
    }
}

/// Decides for the files of one or more trees, which come one tree after the other.
pub fn decide<'a>(
    files: impl IntoIterator<Item = &'a ScannedFile<'a>>,
    method: Method,
    options: &'a Options,
) -> Decisions<'a> {
    let files = &Vec::from_iter(files);
    let evidence = (!options.profiles.is_empty()).then(|| Evidence::of(files, &options.profiles));
    let profile_rules = evidence.as_ref().map(|evidence| ProfileRules::new(evidence, options));

    // First, each code object gets its action.
    let mut all_code = code::decide(files, method != Method::Compress, &options.selection);
    if let Some(rules) = &profile_rules {
        rules.mark_unused_code(&mut all_code);
    }
    if !options.patterns.is_empty() {
        archived::keep_excluded_code(&mut all_code, &options.patterns);
    }
    if options.spares_optional_modules() && !options.selection.drops(Vendor::Amd) {
        optional::keep_archived_code(&mut all_code);
    }

    let mut all_code = all_code.into_iter();
    let mut decisions = Vec::with_capacity(files.len());
    for tree in files.chunk_by(|a, b| std::ptr::eq(a.tree, b.tree)) {
        // Then each file gets its action by the rules, and profiles may change that for a file that goes or stays whole.
        let first = decisions.len();
        decisions.extend(apply_rules(tree, &mut all_code, first, method, options));
        let of_tree = &mut decisions[first..];
        if let Some(rules) = &profile_rules {
            of_tree.iter_mut().for_each(|decision| rules.decide_whole_file(decision));
        }
        compression::choose_storage(of_tree, options);
        if let Some(level) = options.strip.filter(|_| method == Method::Slim) {
            stripping::choose_files(of_tree, level);
        }
    }
    // The remaining steps concern several files at once.
    if options.drop_unused && method == Method::Slim {
        unused_binaries::decide(&mut decisions, options);
    }
    for of_tree in decisions.chunk_by_mut(|a, b| std::ptr::eq(a.file.tree, b.file.tree)) {
        constraints::remove_dangling_symlinks(of_tree);
        constraints::protect_thin_members(of_tree);
    }
    constraints::join_hard_links(&mut decisions);
    if options.drop_hidden {
        hidden::remove_files(&mut decisions);
    }
    Decisions { options, method, files: decisions, evidence }
}

/// Runs [`RULES`] on each file of one tree. `first` is the position of its first file among all of the job's.
fn apply_rules<'a>(
    tree: &[&'a ScannedFile<'a>],
    all_code: impl Iterator<Item = FileCode<'a>>,
    first: usize,
    method: Method,
    options: &'a Options,
) -> impl Iterator<Item = FileDecision<'a>> {
    let is_excluded = options.patterns.excluded_among(tree.iter().copied());
    let owners = owners::of_files(tree, method, options);
    let borrowed = owners::borrowed_paths(tree, &owners, &options.selection);
    (first..).zip(owners).zip(all_code).map(move |((position, owner), code)| {
        let file = code.file;
        let case = FileCase {
            file,
            code: &code,
            owner: owner.as_deref(),
            method,
            options,
            is_excluded: is_excluded(file.entry),
            borrowed: &borrowed,
        };
        let action = RULES.iter().find_map(|rule| rule(&case)).unwrap_or(FileAction::Keep(WhyKept::NothingToDrop));
        FileDecision {
            file,
            position,
            method,
            action,
            code,
            owner,
            why_all_code_is_kept: None,
            is_counted: true,
            first_name: None,
            strip: None,
            why_code_is_left: None,
            is_dropped_as_hidden: false,
            binary_fate: None,
        }
    })
}

fn keep_if_excluded(case: &FileCase<'_>) -> Option<FileAction> {
    case.is_excluded.then_some(FileAction::Keep(WhyKept::Excluded))
}

/// Kernel databases and files of bare code belong to one GPU as a whole, so they are deleted and not edited.
fn keep_or_remove_whole(case: &FileCase<'_>) -> Option<FileAction> {
    use OwnerSource::{Content, Rule, UserRule};
    let path = || case.file.entry.name();
    let owner = case.owner.map(|owner| (&owner.source, owner.action));
    let keeps_databases = match owner {
        // Libraries compile from headers and sources as they run, whichever GPU those are named for.
        Some((Rule | UserRule, CodeAction::Unneeded)) if database::is_source(&path()) => {
            return Some(FileAction::Keep(WhyKept::NothingToDrop));
        }
        Some((UserRule, CodeAction::Unneeded)) => false,
        Some((Rule | Content, action)) if action.stays() => return Some(FileAction::Keep(WhyKept::NeededWhole)),
        Some((Rule | Content, _)) => case.options.keep_databases,
        _ if is_bundle_for_other_gpus(case) => case.options.keep_databases,
        _ => return None,
    };
    // People copy a related GPU's code to a file with their own GPU's name.
    let is_by_content = !matches!(owner, Some((Rule | UserRule, _)));
    let is_renamed_copy = is_by_content && owners::is_named_for_chosen_gpu(&path(), &case.options.selection);
    Some(if keeps_databases && !is_renamed_copy {
        FileAction::Keep(WhyKept::KeepDatabases)
    } else if is_renamed_copy || case.is_borrowed() {
        FileAction::Keep(WhyKept::NeededWhole)
    } else {
        FileAction::Remove
    })
}

fn is_bundle_for_other_gpus(case: &FileCase<'_>) -> bool {
    let mut entries = case.code.regions.iter().flat_map(|region| &region.bundles).flat_map(BundleDecision::entries);
    matches!(case.file.content.kind, ContentKind::Bundles)
        && owners::may_be_removed(case.file, case.method)
        && case.code.bundles().any(BundleDecision::drops_any)
        && entries
            .all(|(entry, action)| action == CodeAction::Unneeded || (action == CodeAction::Host && entry.size() == 0))
}

fn keep_if_proprietary(case: &FileCase<'_>) -> Option<FileAction> {
    let may_change = case.file.content.has_code_of(Vendor::Nvidia) || case.options.edits_host();
    (case.options.keep_proprietary && may_change && case.file.is_proprietary())
        .then_some(FileAction::Keep(WhyKept::KeepProprietary))
}

fn keep_if_damaged(case: &FileCase<'_>) -> Option<FileAction> {
    // Packing changes no file of bare bundles, so damage to one does not concern it.
    let is_ignored = case.method.makes_archives() && matches!(case.file.content.kind, ContentKind::Bundles);
    (!is_ignored && case.file.damage_for(&case.options.selection).is_some())
        .then_some(FileAction::Keep(WhyKept::Damaged))
}

fn leave_alone_if_broken(case: &FileCase<'_>) -> Option<FileAction> {
    let ContentKind::BrokenHost(error) = &case.file.content.kind else { return None };
    Some(FileAction::LeaveAlone(Obstacle::new(error.cause())))
}

/// In place, emptying a binary that is built only for other GPUs could not be undone.
fn keep_if_optional_module(case: &FileCase<'_>) -> Option<FileAction> {
    let is_for_kept_vendor = |decided: &&RegionDecision<'_>| decided.is_concerned && !decided.is_dropped;
    let is_optional = case.options.spares_optional_modules()
        && !case.file.is_hidden
        && optional::are_for_other_gpus(case.code.regions.iter().filter(is_for_kept_vendor));
    is_optional.then_some(FileAction::Keep(WhyKept::OptionalModules))
}

/// In a packed tree, `slim` removes other GPUs' code from the archives.
fn slim_archive(case: &FileCase<'_>) -> Option<FileAction> {
    case.file.archive.as_ref().filter(|archive| archive.is_for_markers && case.method == Method::Slim)?;
    let entries = &case.code.archived;
    let dropped = entries.iter().filter(|(_, action)| !action.stays()).count();
    if dropped > 0 && dropped == entries.len() {
        return Some(FileAction::Remove);
    }
    (dropped > 0 || case.options.edits_code()).then_some(FileAction::Rewrite)
}

/// `slim` rewrites a binary or a file of bundles that has code to drop or to edit.
fn slim_bundles(case: &FileCase<'_>) -> Option<FileAction> {
    if case.method.makes_archives() {
        return None;
    }
    let mut action = None;
    for RegionDecision { region, bundles, .. } in case.code.regions.iter().filter(|region| region.is_concerned) {
        let drops_any = bundles.iter().any(BundleDecision::drops_any);
        if let Some(obstacle) = &region.obstacle
            && (drops_any || region.place == RegionPlace::Unknown)
        {
            return Some(FileAction::LeaveAlone(obstacle.clone()));
        }
        // Only planning shows whether an edit changes any code object.
        let has_free_bundle = region.bundles.iter().any(|bundle| !bundle.is_pinned);
        if drops_any || (has_free_bundle && case.options.may_edit_code_of(region.vendor)) {
            action = Some(FileAction::Rewrite);
        }
    }
    action.or_else(|| Some(FileAction::LeaveAlone(why_all_is_pinned(case.code)?.clone())))
}

/// If every bundle of a file is pinned, and some of them have unneeded code, gives the reason for the pins.
fn why_all_is_pinned<'a>(code: &FileCode<'a>) -> Option<&'a Obstacle> {
    let has_unneeded = |decided: &&RegionDecision<'_>| {
        decided.bundles.iter().flat_map(BundleDecision::entries).any(|(_, action)| action == CodeAction::Pinned)
    };
    let is_all_pinned = code.bundles().all(|decided| decided.bundle.is_pinned);
    code.regions.iter().filter(|_| is_all_pinned).find(has_unneeded)?.region.why_pinned.as_ref()
}

/// `pack` rewrites a linked binary if archives can stand in for all its HIP code.
fn move_code_to_archives(case: &FileCase<'_>) -> Option<FileAction> {
    if !case.method.makes_archives() || matches!(case.file.content.kind, ContentKind::Bundles) {
        return None;
    }
    let mut regions = case.file.content.regions.iter().filter(|region| region.vendor == Vendor::Amd);
    let region = regions.next()?;
    if let Some(object) = &region.object {
        return Some(FileAction::LeaveAlone(Obstacle::new(match object.member {
            Some(_) => "it is a static library, whose code has not been linked yet",
            None => "it is an object file that has not been linked",
        })));
    }
    if regions.next().is_some() {
        return Some(FileAction::LeaveAlone(Obstacle::new("it has two device sections")));
    }
    // A binary with nothing to archive would look in vain for an archive.
    if region.obstacle.is_none() && region.bundles.iter().all(Bundle::is_host_only) {
        return None;
    }
    let of_bundles = || region.bundles.iter().find_map(|bundle| obstacle_to_archiving(bundle, &case.options.selection));
    let obstacle = region.obstacle.clone().or(region.why_pinned.clone()).or_else(of_bundles);
    Some(obstacle.map_or(FileAction::Rewrite, FileAction::LeaveAlone))
}

/// Why archives cannot stand in for all that a bundle holds.
fn obstacle_to_archiving(bundle: &Bundle, selection: &Selection) -> Option<Obstacle> {
    const SPIRV: &str = "SPIR-V, which HIP does not load from an archive";
    if let Some(entry) =
        bundle.entries.iter().find(|entry| !matches!(entry.purpose, Purpose::Host | Purpose::Device(_)))
    {
        return Some(Obstacle::new(format!("it holds code for '{}', which is not a GPU that kpack knows", entry.id)));
    }
    let mut targets: Vec<_> = bundle.device_entries().map(|(target, _)| target).collect();
    targets.sort();
    if let Some(pair) = targets.windows(2).find(|pair| pair[0] == pair[1]) {
        return Some(Obstacle::new(format!("one of its bundles has two entries for {}", pair[0])));
    }
    if !targets.iter().any(|target| target.is_spirv()) {
        return None;
    }
    if targets.len() == 1 {
        return Some(Obstacle::new(format!("its only code is {SPIRV}")));
    }
    let gpu = selection.gpus().iter().find(|gpu| !bundle.has_machine_code_for(gpu))?;
    Some(Obstacle::new(format!("{gpu} depends on its {SPIRV}")))
}
