//! The steps of an install, in order.

use super::choose::{Choice, choose};
use super::journal::Step;
use super::options::{InstallOptions, InstallOutcome, PartOutcome};
use super::sources::{self, Offer};
use super::transaction::{self, Prefix, Repair};
use super::{changes, fat, fetch, fit, merge, runtimes};
use crate::base::error::{InFile, Result};
use crate::containers::receipt::Receipt;
use crate::system::files::{Tree, os};
use crate::system::workers::Workers;

pub fn install(sources: &[String], options: &InstallOptions, workers: &Workers<'_>) -> Result<InstallOutcome> {
    let offers = sources::all_offers(sources, workers.progress())?;
    if options.dry_run {
        return dry_run(offers, options, workers);
    }
    let mut outcome = InstallOutcome::default();
    if !options.prefix.is_dir() {
        std::fs::create_dir_all(&options.prefix).in_file(&options.prefix)?;
        let _ = os::make_public(&options.prefix);
    }
    let (prefix, old) = transaction::open(&options.prefix, Repair::No, &mut outcome, workers.progress())?;
    let (steps, new) =
        prepare(offers, &prefix, &old, options, &mut outcome, workers).map_err(transaction::recoverable)?;
    prefix.commit(steps, &old, &new, workers)?;
    Ok(outcome)
}

/// Reports the choice, and fetches nothing.
fn dry_run(offers: Vec<Offer>, options: &InstallOptions, workers: &Workers<'_>) -> Result<InstallOutcome> {
    let mut outcome = InstallOutcome { dry_run: true, ..InstallOutcome::default() };
    let old = transaction::look(&options.prefix, &mut outcome)?;
    for Choice { offer, is_current, .. } in choose(offers, &old, options, &mut outcome, workers.progress())? {
        let mut size = offer.size;
        if size.is_none()
            && let Ok(tree) = Tree::read(offer.location.as_ref())
        {
            size = Some(tree.size());
        }
        let action = if is_current {
            "unchanged"
        } else if old.parts.contains_key(&offer.name) {
            "update"
        } else {
            "install"
        };
        outcome.parts.push(PartOutcome { name: offer.name, size, action });
    }
    Ok(outcome)
}

/// Returns the steps to take and the receipt that they lead to. Only the work directory is written to.
fn prepare(
    offers: Vec<Offer>,
    prefix: &Prefix,
    old: &Receipt,
    options: &InstallOptions,
    outcome: &mut InstallOutcome,
    workers: &Workers<'_>,
) -> Result<(Vec<Step>, Receipt)> {
    let mut choices = choose(offers, old, options, outcome, workers.progress())?;
    if choices.iter().any(|choice| !choice.is_current) {
        prefix.create_work()?;
    }
    let mut lists = fetch::stage_all(&choices, &prefix.work(), workers)?;
    fetch::drop_gpus_without_code(&mut choices, &prefix.work(), &options.selection, outcome, workers)?;
    outcome.oldest_hip = fat::unpack_staged(&choices, &mut lists, &prefix.work(), &options.allow, outcome, workers)?;
    let (mut new, staged) = merge::merge(old, choices, lists, options.force, outcome)?;
    fit::check(prefix, &new, &staged, workers)?;
    runtimes::check(prefix, [old, &new], &staged, &options.allow, outcome)?;
    let steps = changes::steps(&prefix.root, old, &mut new, &staged, options.force, outcome, workers)?;
    Ok((steps, new))
}
