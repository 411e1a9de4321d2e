//! Decides which offers are installed, and for which GPUs, before any is fetched.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::gpus::needs_any;
use super::http;
use super::options::{InstallOptions, InstallOutcome};
use super::sources::{Offer, OfferKind};
use crate::base::error::{Result, error};
use crate::base::progress::Progress;
use crate::containers::receipt::{Fat, InstalledPart, Receipt};
use crate::gpu::{self, Selection, Target};

/// An offer, and the GPUs that it is installed for.
pub struct Choice {
    pub offer: Offer,
    pub gpus: BTreeSet<String>,
    pub fat: Option<Fat>,
    /// Whether the prefix has this very tarball already, so that it need not be fetched.
    pub is_current: bool,
}

pub fn choose(
    mut offers: Vec<Offer>,
    old: &Receipt,
    options: &InstallOptions,
    outcome: &mut InstallOutcome,
    progress: &dyn Progress,
) -> Result<Vec<Choice>> {
    let mut installed_for = HashMap::<_, BTreeSet<_>>::new();
    for part in old.parts.values() {
        installed_for.entry(&part.component).or_default().extend(part.gpus.iter().cloned());
    }
    // A component stays fat, so that an upgrade does not take it from the runtime that it was made for.
    let were_fat: HashMap<_, _> = old.parts.values().filter_map(|part| Some((&part.component, part.fat?))).collect();
    let fat_of = |component: &String| options.fat.or(were_fat.get(component).copied());
    let recalled = other_parts(&offers, old, |component| fat_of(component).is_some());
    let named = offers.len();
    offers.extend(recalled);

    let mut choices = Vec::new();
    let mut recalled = Vec::new();
    for (position, mut offer) in offers.into_iter().enumerate() {
        let fat = fat_of(&offer.component);
        let gpus = gpus_for(&offer, installed_for.get(&offer.component), &options.selection);
        if gpus.is_empty() && matches!(offer.shape, OfferKind::Device(_)) {
            outcome.skipped.push(offer.name);
            continue;
        }
        offer.find_checksum(progress)?;
        if offer.sha256.is_none() && http::is_url(&offer.location) && !options.allows_unchecked {
            let unchecked = error!(Refused, "there is no checksum beside it")
                .with_hint("to install it without a check, add --allow-unchecked");
            return Err(unchecked.in_file(http::public(&offer.location).as_ref()));
        }
        let is_current = match old.parts.get(&offer.name) {
            Some(part) => !options.force && is_same(part, &offer, &gpus, fat) && has_all_files(part, &options.prefix),
            None => false,
        };
        if position >= named {
            recalled.push(choices.len());
        }
        choices.push(Choice { offer, gpus, fat, is_current });
    }
    stage_fat_components_whole(&mut choices);
    for choice in recalled.into_iter().map(|position| &choices[position]).filter(|choice| !choice.is_current) {
        check_is_still_there(&choice.offer)?;
    }
    check_gpus_are_served(&choices, &options.selection, outcome)?;
    Ok(choices)
}

/// Fat binaries are made from all parts of their component. This gives the installed ones that the sources leave out.
fn other_parts(offers: &[Offer], old: &Receipt, is_fat: impl Fn(&String) -> bool) -> Vec<Offer> {
    let names: HashSet<_> = offers.iter().map(|offer| &offer.name).collect();
    // A listing has all that its component still has.
    let listed: HashSet<_> = offers.iter().filter(|offer| offer.is_listed).map(|offer| &offer.component).collect();
    let components: HashSet<_> = offers.iter().map(|offer| &offer.component).filter(|name| is_fat(name)).collect();
    let is_left_out = |name: &String, part: &InstalledPart| {
        let is_outdated =
            part.is_device && listed.contains(&part.component) && offers_host_code(offers, &part.component);
        components.contains(&part.component) && !names.contains(name) && !is_outdated
    };
    old.parts
        .iter()
        .filter(|(name, part)| is_left_out(name, part))
        .map(|(name, part)| Offer::recalled(name, part))
        .collect()
}

fn offers_host_code(offers: &[Offer], component: &str) -> bool {
    offers.iter().any(|offer| offer.component == component && offer.shape == OfferKind::Generic)
}

fn stage_fat_components_whole(choices: &mut [Choice]) {
    let changing = choices.iter().filter(|choice| choice.fat.is_some() && !choice.is_current);
    let changing: HashSet<_> = changing.map(|choice| choice.offer.component.clone()).collect();
    for choice in choices.iter_mut().filter(|choice| changing.contains(&choice.offer.component)) {
        choice.is_current = false;
    }
}

fn check_is_still_there(offer: &Offer) -> Result<()> {
    if http::is_url(&offer.location) || Path::new(&offer.location).exists() {
        return Ok(());
    }
    let Offer { name, component, location, .. } = offer;
    Err(error!(NotFound, "{component} is made of fat binaries, which need {name} again, but {location} is gone")
        .with_hint("name it, or its repository, among the sources"))
}

/// A component keeps the GPUs that it has, so that an upgrade leaves none of them with old code.
fn gpus_for(offer: &Offer, installed_for: Option<&BTreeSet<String>>, selection: &Selection) -> BTreeSet<String> {
    let mut gpus: BTreeSet<_> = selection.all_gpus().map(Target::to_string).collect();
    gpus.extend(installed_for.into_iter().flatten().cloned());
    if let OfferKind::Device(owners) = &offer.shape
        && !owners.is_empty()
    {
        gpus.retain(|gpu| needs_any(gpu, owners));
    }
    gpus
}

/// Whether the offer would give the files that the installed part has. Those of a flat tarball, and fat
/// binaries, depend on the GPUs.
fn is_same(part: &InstalledPart, offer: &Offer, gpus: &BTreeSet<String>, fat: Option<Fat>) -> bool {
    let is_same_tarball = offer.sha256.is_some() && part.sha256 == offer.sha256;
    let depends_on_gpus = offer.shape == OfferKind::Flat || fat.is_some();
    is_same_tarball && part.fat == fat && (!depends_on_gpus || part.gpus == *gpus)
}

fn has_all_files(part: &InstalledPart, prefix: &Path) -> bool {
    part.files.keys().all(|path| prefix.join(path).symlink_metadata().is_ok())
}

/// If there were artifacts for other GPUs, a named GPU without one is a warning, and all without one are an error.
fn check_gpus_are_served(choices: &[Choice], selection: &Selection, outcome: &mut InstallOutcome) -> Result<()> {
    let mut lacking = Vec::new();
    for gpu in selection.gpus().iter().map(Target::to_string) {
        if !choices.iter().any(|choice| choice.offer.shape != OfferKind::Generic && choice.gpus.contains(&gpu)) {
            lacking.push(gpu);
        }
    }
    if outcome.skipped.is_empty() || lacking.is_empty() {
        return Ok(());
    }
    let message = format!("no artifact has code for {}", gpu::list(&lacking));
    if lacking.len() == selection.gpus().len() {
        let hint = format!("the artifacts that were skipped for other GPUs are {}", gpu::list(&outcome.skipped));
        return Err(error!(NoMatch, "{message}").with_hint(hint));
    }
    outcome.warnings.push(message);
    Ok(())
}
