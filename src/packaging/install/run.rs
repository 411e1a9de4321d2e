//! The steps of an install, in order.

use super::choose::{Choice, choose};
use super::options::{Options, Outcome, PartOutcome};
use super::receipt::Receipt;
use super::sources::{self, Offer};
use super::transaction::{self, Prefix, Repair, Step};
use super::{changes, fetch, fit, merge};
use crate::base::error::{InFile, Result};
use crate::system::files::Tree;
use crate::system::workers::Workers;

pub fn install(sources: &[String], options: &Options, workers: &Workers<'_>) -> Result<Outcome> {
    let offers = sources::all_offers(sources)?;
    if options.dry_run {
        return dry_run(offers, options);
    }
    let mut outcome = Outcome::default();
    std::fs::create_dir_all(&options.prefix).in_file(&options.prefix)?;
    let (prefix, old) = transaction::open(&options.prefix, Repair::No, &mut outcome)?;
    let (steps, new) =
        prepare(offers, &prefix, &old, options, &mut outcome, workers).map_err(transaction::recoverable)?;
    changes::commit(&prefix, steps, &old, &new, workers)?;
    Ok(outcome)
}

/// Reports the choice, and fetches nothing.
fn dry_run(offers: Vec<Offer>, options: &Options) -> Result<Outcome> {
    let mut outcome = Outcome { dry_run: true, ..Outcome::default() };
    let old = Receipt::read(&options.prefix)?;
    for Choice { offer, is_current, .. } in choose(offers, &old, options, &mut outcome)? {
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
    options: &Options,
    outcome: &mut Outcome,
    workers: &Workers<'_>,
) -> Result<(Vec<Step>, Receipt)> {
    let mut choices = choose(offers, old, options, outcome)?;
    let lists = fetch::stage_all(&choices, &prefix.work(), workers)?;
    fetch::drop_gpus_without_code(&mut choices, &prefix.work(), &options.selection, outcome, workers)?;
    let (mut new, staged) = merge::merge(old, choices, lists, options.force, outcome)?;
    if !options.force {
        fit::check(prefix, &new, &staged, workers)?;
    }
    let steps = changes::steps(&prefix.root, old, &mut new, &staged, options.force, outcome, workers)?;
    Ok((steps, new))
}
