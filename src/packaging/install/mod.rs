//! `install` and `uninstall`: host code and only some GPUs' device code, as one transaction.

mod changes;
mod fit;
mod http;
mod receipt;
mod sources;
mod stage;
mod transaction;
mod uninstall;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub use receipt::Receipt;
use receipt::{Part, State};
use serde::Serialize;
use sources::{Offer, Shape};
use transaction::Prefix;
pub use transaction::Repair;
pub use uninstall::uninstall;

use crate::base::error::{InFile, Result, error};
use crate::gpu;
use crate::gpu::{Selection, Target, database};
use crate::ops::verify::{Findings, Report};
use crate::system::files;
use crate::system::files::Tree;
use crate::system::workers::Workers;

/// Downloads that run at once.
const CONNECTIONS: usize = 4;

#[derive(Default)]
pub struct Options {
    pub prefix: PathBuf,
    pub selection: Selection,
    pub allows_unchecked: bool,
    pub force: bool,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub dry_run: bool,
    pub parts: Vec<Chosen>,
    /// Those that are for other GPUs.
    pub skipped: Vec<String>,
    pub written: usize,
    pub removed: usize,
    /// The user's own and modified files.
    pub kept: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Chosen {
    pub name: String,
    /// As it is stored at its source, or for `uninstall` as it was installed.
    pub size: Option<u64>,
    /// `install`, `update`, `unchanged` or `remove`.
    pub action: &'static str,
}

/// Locks the prefix, first undoing what a command that was killed has left.
pub fn open(prefix: &Path, repair: Repair, outcome: &mut Outcome) -> Result<(Prefix, Receipt)> {
    let (prefix, was_unfinished) = Prefix::lock(prefix, repair)?;
    if was_unfinished && repair != Repair::AcceptAsItIs {
        outcome.warnings.push("an earlier command did not finish; its changes have been undone".to_owned());
    }
    let receipt = Receipt::read(&prefix.root)?;
    Ok((prefix, receipt))
}

fn selection_of<'a>(gpus: impl IntoIterator<Item = &'a String>) -> Selection {
    let mut selection = Selection::default();
    selection.add(gpus.into_iter().filter_map(|gpu| Target::parse(gpu)));
    selection
}

/// The target or family that an archive or a database file is for.
fn owner_of(path: &str) -> Option<String> {
    let archive = || {
        path.strip_suffix(crate::formats::kpack::archive::EXTENSION)?
            .rsplit_once('_')
            .filter(|(_, target)| Target::parse(target).is_some())
    };
    database::owner(path).or_else(|| archive().map(|(_, target)| target.to_owned()))
}

/// An offer, and the GPUs that it is installed for.
struct Choice {
    offer: Offer,
    gpus: BTreeSet<String>,
    /// The prefix has this very tarball, so it is not fetched.
    is_current: bool,
}

pub fn install(sources: &[String], options: &Options, workers: &Workers<'_>) -> Result<Outcome> {
    let mut outcome = Outcome { dry_run: options.dry_run, ..Outcome::default() };
    let offers = sources::all_offers(sources)?;
    if options.dry_run {
        let old = Receipt::read(&options.prefix)?;
        for Choice { offer, is_current, .. } in choose(offers, &old, options, &mut outcome)? {
            let size = offer.size.or_else(|| Tree::read(offer.location.as_ref()).ok().map(|tree| tree.size()));
            let action = if is_current {
                "unchanged"
            } else if old.parts.contains_key(&offer.name) {
                "update"
            } else {
                "install"
            };
            outcome.parts.push(Chosen { name: offer.name, size, action });
        }
        return Ok(outcome);
    }
    std::fs::create_dir_all(&options.prefix).in_file(&options.prefix)?;
    let (prefix, old) = open(&options.prefix, Repair::No, &mut outcome)?;
    let prepare = || {
        let mut choices = choose(offers, &old, options, &mut outcome)?;
        let lists = stage_all(&choices, &prefix.work(), workers)?;
        forget_lacking(&mut choices, &prefix.work(), &options.selection, &mut outcome, workers)?;
        let (mut new, staged) = merge(&old, choices, lists, options.force, &mut outcome)?;
        if !options.force {
            fit::check(&prefix, &new, &staged, workers)?;
        }
        changes::steps(&prefix.root, &old, &mut new, &staged, options.force, &mut outcome, workers)
            .map(|steps| (steps, new))
    };
    let (steps, new) = prepare().map_err(transaction::recoverable)?;
    changes::commit(&prefix, steps, &old, &new, workers).map(|()| outcome)
}

/// A component keeps the GPUs that it has, so that an upgrade leaves none of them with old code.
fn choose(offers: Vec<Offer>, old: &Receipt, options: &Options, outcome: &mut Outcome) -> Result<Vec<Choice>> {
    let mut choices = Vec::new();
    for mut offer in offers {
        let earlier = old
            .parts
            .values()
            .filter(|part| part.component == offer.component)
            .flat_map(|part| part.gpus.iter().cloned());
        let mut gpus: BTreeSet<_> = options.selection.all_gpus().map(Target::to_string).chain(earlier).collect();
        if let Shape::Device(keys) = &offer.shape
            && !keys.is_empty()
        {
            gpus.retain(|gpu| keys.iter().any(|key| database::is_needed(key, &selection_of([gpu]))));
        }
        if gpus.is_empty() && matches!(offer.shape, Shape::Device(_)) {
            outcome.skipped.push(offer.name);
            continue;
        }
        offer.find_checksum()?;
        if offer.sha256.is_none() && http::is_url(&offer.location) && !options.allows_unchecked {
            let unchecked =
                error!(Refused, "there is no checksum beside it").with_hint("--allow-unchecked takes it all the same");
            return Err(unchecked.in_file(http::public(&offer.location).as_ref()));
        }
        let is_current = old.parts.get(&offer.name).is_some_and(|part| {
            let is_there = |path: &String| options.prefix.join(path).symlink_metadata().is_ok();
            let is_same = offer.sha256.is_some()
                && part.sha256 == offer.sha256
                && (offer.shape != Shape::Flat || part.gpus == gpus);
            is_same && !options.force && part.files.keys().all(is_there)
        });
        choices.push(Choice { offer, gpus, is_current });
    }
    let serves =
        |choice: &Choice, gpu: &Target| choice.offer.shape != Shape::Generic && choice.gpus.contains(&gpu.to_string());
    let lacking: Vec<_> =
        options.selection.gpus().iter().filter(|gpu| !choices.iter().any(|choice| serves(choice, gpu))).collect();
    if !outcome.skipped.is_empty() && !lacking.is_empty() {
        let message = format!("no artifact has code for {}", gpu::list(&lacking));
        if lacking.len() == options.selection.gpus().len() {
            return Err(error!(NoMatch, "{message}")
                .with_hint(format!("those for other GPUs are {}", gpu::list(&outcome.skipped))));
        }
        outcome.warnings.push(message);
    }
    Ok(choices)
}

/// The files of each choice that is not current. Its directory in `work` is its position.
fn stage_all(choices: &[Choice], work: &Path, workers: &Workers<'_>) -> Result<Vec<Vec<stage::Staged>>> {
    let mut queue: Vec<_> = choices.iter().enumerate().filter(|(_, choice)| !choice.is_current).collect();
    queue.sort_by_key(|(_, choice)| choice.offer.size);
    workers.expect(queue.iter().filter_map(|(_, choice)| choice.offer.size).sum());
    let queue = std::sync::Mutex::new(queue);
    let take = || queue.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    // Threads of their own, because they wait for the network and hand work to the pool.
    let drain = || {
        let mut lists = Vec::new();
        while let Some((number, Choice { offer, gpus, .. })) = { take().pop() } {
            let directory = work.join(number.to_string());
            let shown = PathBuf::from(http::public(&offer.location));
            let staged = stage::stage(offer, &directory, &selection_of(gpus), workers)
                .and_then(|()| stage::list(offer, &directory, workers));
            lists.push((
                number,
                staged
                    .map_err(|error| error.relocated(&directory, &shown).in_file(&shown))
                    .inspect_err(|_| take().clear())?,
            ));
        }
        Ok::<_, crate::Error>(lists)
    };
    let drained = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(drain)).collect();
        threads.into_iter().map(|thread| thread.join().expect("staging does not panic")).collect::<Result<Vec<_>>>()
    });
    let mut lists = vec![Vec::new(); choices.len()];
    drained?.into_iter().flatten().for_each(|(number, list)| lists[number] = list);
    Ok(lists)
}

/// The receipt must not list a GPU that a tree has no code for.
fn forget_lacking(
    choices: &mut [Choice],
    work: &Path,
    selection: &Selection,
    outcome: &mut Outcome,
    workers: &Workers<'_>,
) -> Result<()> {
    let is_extra =
        |gpu: &String| selection.all_gpus().any(|extra| extra.to_string() == *gpu && !selection.gpus().contains(extra));
    for (number, choice) in
        choices.iter_mut().enumerate().filter(|(_, c)| c.offer.shape == Shape::Flat && !c.is_current)
    {
        for gpu in
            fit::lacking(&work.join(number.to_string()), &choice.gpus, workers)?.iter().filter(|gpu| !is_extra(gpu))
        {
            choice.gpus.remove(gpu);
            outcome.warnings.push(format!("{} has no code for {gpu}", choice.offer.name));
        }
    }
    Ok(())
}

/// The new receipt, and where each staged file is. With `force`, the later of two sources that disagree wins.
fn merge(
    old: &Receipt,
    choices: Vec<Choice>,
    lists: Vec<Vec<stage::Staged>>,
    force: bool,
    outcome: &mut Outcome,
) -> Result<(Receipt, HashMap<String, PathBuf>)> {
    let mut has_code = false;
    let mut renewed = BTreeMap::new();
    let mut arriving = Vec::new();
    let mut new = old.clone();
    for (number, (Choice { offer, mut gpus, is_current }, list)) in choices.into_iter().zip(lists).enumerate() {
        if offer.shape == Shape::Device(Vec::new()) && !is_current {
            let owners: BTreeSet<_> = list.iter().filter_map(|(path, ..)| owner_of(path)).collect();
            gpus.retain(|gpu| {
                owners.is_empty() || owners.iter().any(|owner| database::is_needed(owner, &selection_of([gpu])))
            });
            if gpus.is_empty() {
                outcome.skipped.push(offer.name);
                continue;
            }
        }
        let earlier = old.parts.get(&offer.name);
        let files = earlier.filter(|_| is_current).map_or_else(
            || list.iter().map(|(path, state, _)| (path.clone(), state.clone())).collect(),
            |part| part.files.clone(),
        );
        let action = earlier.map_or("install", |part| if part.files == files { "unchanged" } else { "update" });
        if action == "update" && offer.shape == Shape::Generic {
            renewed.insert(offer.component.clone(), offer.is_listed);
        }
        let source = earlier
            .filter(|_| action == "unchanged")
            .map_or_else(|| http::public(&offer.location), |part| part.source.clone());
        // An artifact that was never split is named for its GPUs too, and holds host code.
        let is_for_gpus = |(path, state): (&String, &State)| {
            path.contains("gfx") || !matches!(state, State::File { .. }) || owner_of(path).is_some()
        };
        let is_device = matches!(offer.shape, Shape::Device(_)) && BTreeMap::iter(&files).all(is_for_gpus);
        has_code |= offer.shape != Shape::Generic;
        new.parts.insert(
            offer.name.clone(),
            Part { component: offer.component, is_device, source, sha256: offer.sha256, gpus, files },
        );
        arriving.extend(
            list.into_iter().map(|(path, state, from)| {
                (offer.name.clone(), path, state, Path::new(&number.to_string()).join(from))
            }),
        );
        outcome.parts.push(Chosen { name: offer.name, size: offer.size, action });
    }
    if !has_code && !outcome.skipped.is_empty() {
        return Err(error!(NoMatch, "no artifact has code for these GPUs")
            .with_hint(format!("those for other GPUs are {}", gpu::list(&outcome.skipped))));
    }
    // Device code of the version before would not fit the new host code.
    for (name, part) in old.parts.iter().filter(|(_, part)| part.is_device) {
        match renewed.get(&part.component).filter(|_| !outcome.parts.iter().any(|chosen| chosen.name == *name)) {
            Some(true) => {
                new.parts.remove(name);
                outcome.parts.push(Chosen { name: name.clone(), size: None, action: "remove" });
            }
            Some(false) => {
                outcome.warnings.push(format!("{name} is from the version before; install its new version too"))
            }
            None => {}
        }
    }

    let staged_names: BTreeSet<_> = arriving.iter().map(|(name, ..)| name).collect();
    let staying = new.parts.iter().filter(|(name, _)| !staged_names.contains(name));
    let mut owners: HashMap<_, _> = staying
        .flat_map(|(name, part)| {
            part.files.iter().map(move |(path, state)| (path.clone(), (name.clone(), state.clone())))
        })
        .collect();
    let mut staged = HashMap::new();
    for (name, path, state, from) in &arriving {
        if let Some((other, _)) =
            owners.insert(path.clone(), (name.clone(), state.clone())).filter(|(_, theirs)| theirs != state && !force)
        {
            return Err(
                error!(Refused, "{other} and {name} disagree on {path}").with_hint("with --force, the later one wins")
            );
        }
        staged.insert(path.clone(), from.clone());
    }
    new.parts
        .values_mut()
        .for_each(|part| part.files.retain(|path, state| owners.get(path).is_some_and(|(_, winner)| winner == state)));
    Ok((new, staged))
}

/// Adds to a report on a tree what its receipt says, if it has one.
pub fn check_receipt(prefix: &Path, mut report: Report, workers: &Workers<'_>) -> Result<Report> {
    if transaction::journal_path(prefix).exists() {
        let mut findings = Findings::about(files::slashed(receipt::DIRECTORY.as_ref()));
        findings
            .fault("unfinished", "an install is running, or was cut off")
            .hint("`kpack install --repair` undoes it");
        report.add(findings);
    }
    let receipt = Receipt::read(prefix)?;
    let files = Vec::from_iter(receipt.files());
    let mut all = Findings::about(String::new());
    for ((path, expected), found) in files.iter().zip(workers.map(&files, |(path, _)| State::at(&prefix.join(path)))?) {
        if found.as_ref() != Some(expected) {
            all.path = (*path).to_owned();
            let message = format!(
                "it was installed as {}, but {} is there",
                State::describe(Some(expected)),
                State::describe(found.as_ref())
            );
            all.fault("modified", message).hint("install it again with --force");
        }
    }
    report.add(all);
    Ok(report)
}
