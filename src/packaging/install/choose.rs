//! Decides which offers are installed, and for which GPUs, before any is fetched.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::gpus::needs_any;
use super::http;
use super::options::{Options, Outcome};
use super::receipt::{Part, Receipt};
use super::sources::{Offer, Shape};
use crate::base::error::{Result, error};
use crate::base::progress::Progress;
use crate::gpu::{self, Selection, Target};

/// An offer, and the GPUs that it is installed for.
pub struct Choice {
    pub offer: Offer,
    pub gpus: BTreeSet<String>,
    /// Whether the prefix has this very tarball already, so that it need not be fetched.
    pub is_current: bool,
}

pub fn choose(
    offers: Vec<Offer>,
    old: &Receipt,
    options: &Options,
    outcome: &mut Outcome,
    progress: &dyn Progress,
) -> Result<Vec<Choice>> {
    let mut installed_for = HashMap::<_, BTreeSet<_>>::new();
    for part in old.parts.values() {
        installed_for.entry(&part.component).or_default().extend(part.gpus.iter().cloned());
    }
    let mut choices = Vec::new();
    for mut offer in offers {
        let gpus = gpus_for(&offer, installed_for.get(&offer.component), &options.selection);
        if gpus.is_empty() && matches!(offer.shape, Shape::Device(_)) {
            outcome.skipped.push(offer.name);
            continue;
        }
        offer.find_checksum(progress)?;
        if offer.sha256.is_none() && http::is_url(&offer.location) && !options.allows_unchecked {
            let unchecked =
                error!(Refused, "there is no checksum beside it").with_hint("--allow-unchecked takes it all the same");
            return Err(unchecked.in_file(http::public(&offer.location).as_ref()));
        }
        let is_current = match old.parts.get(&offer.name) {
            Some(part) => !options.force && is_same(part, &offer, &gpus) && has_all_files(part, &options.prefix),
            None => false,
        };
        choices.push(Choice { offer, gpus, is_current });
    }
    check_gpus_are_served(&choices, &options.selection, outcome)?;
    Ok(choices)
}

/// A component keeps the GPUs that it has, so that an upgrade leaves none of them with old code.
fn gpus_for(offer: &Offer, installed_for: Option<&BTreeSet<String>>, selection: &Selection) -> BTreeSet<String> {
    let mut gpus: BTreeSet<_> = selection.all_gpus().map(Target::to_string).collect();
    gpus.extend(installed_for.into_iter().flatten().cloned());
    if let Shape::Device(owners) = &offer.shape
        && !owners.is_empty()
    {
        gpus.retain(|gpu| needs_any(gpu, owners));
    }
    gpus
}

/// Whether the offer would give the files that the installed part has. A flat tarball's files depend on the GPUs.
fn is_same(part: &Part, offer: &Offer, gpus: &BTreeSet<String>) -> bool {
    let is_same_tarball = offer.sha256.is_some() && part.sha256 == offer.sha256;
    is_same_tarball && (offer.shape != Shape::Flat || part.gpus == *gpus)
}

fn has_all_files(part: &Part, prefix: &Path) -> bool {
    part.files.keys().all(|path| prefix.join(path).symlink_metadata().is_ok())
}

/// If there were artifacts for other GPUs, a named GPU without one is a warning, and all without one are an error.
fn check_gpus_are_served(choices: &[Choice], selection: &Selection, outcome: &mut Outcome) -> Result<()> {
    let mut lacking = Vec::new();
    for gpu in selection.gpus().iter().map(Target::to_string) {
        if !choices.iter().any(|choice| choice.offer.shape != Shape::Generic && choice.gpus.contains(&gpu)) {
            lacking.push(gpu);
        }
    }
    if outcome.skipped.is_empty() || lacking.is_empty() {
        return Ok(());
    }
    let message = format!("no artifact has code for {}", gpu::list(&lacking));
    if lacking.len() == selection.gpus().len() {
        let hint = format!("those for other GPUs are {}", gpu::list(&outcome.skipped));
        return Err(error!(NoMatch, "{message}").with_hint(hint));
    }
    outcome.warnings.push(message);
    Ok(())
}
