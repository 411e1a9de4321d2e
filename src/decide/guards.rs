//! The guards, which stop a job whose decisions would give a wrong or useless result. A dry run stops in the same way.

use crate::formats::bundle::Bundle;
use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::binary_fate::{BinaryFate, WhySpared};
use super::decision::Decisions;
use super::method::Method;
use super::optional::{self, BinaryCode};
use super::reasons::WhyKept;
use super::runtimes::RuntimeRequirements;
use crate::base::error::{Obstacle, Result, error};
use crate::gpu::{self, Selection, Target, Vendor, names};
use crate::job::{Guard, Options, Slimming};
use crate::scan::ScannedFile;

/// Runs the guards that need only the decisions, and what the input's records say about earlier slimming.
pub fn check(decisions: &Decisions<'_>, slimmings: &[Slimming]) -> Result<()> {
    let options = decisions.options;
    let damaged = decisions.files.iter().filter(|decision| decision.is_kept_because(WhyKept::Damaged));
    check_damage(damaged.map(|decision| decision.file), &options.selection)?;
    check_is_not_split(decisions)?;
    let owners = decisions.scanned_files().filter_map(|file| Target::parse(&file.database.as_ref()?.owner));
    let targets = decisions.targets();
    check_gpus_are_real(targets.iter().cloned().chain(owners), options)?;
    check_gpus_match(decisions, targets, slimmings)?;
    if options.spares_optional_modules() {
        check_was_not_slimmed_for_others(decisions, slimmings)?;
        for vendor in Vendor::BOTH.into_iter().filter(|&vendor| !options.selection.drops(vendor)) {
            check_gpus_are_supported(&optional::binaries_of(decisions, vendor), vendor, options)?;
        }
    }
    check_profiles(decisions)?;
    RuntimeRequirements::intended_by(decisions).check(decisions.scanned_files(), options)
}

/// Stops on the first file whose damage concerns a job for these GPUs.
pub fn check_damage<'a>(files: impl IntoIterator<Item = &'a ScannedFile<'a>>, selection: &Selection) -> Result<()> {
    files.into_iter().find_map(|file| file.damage_for(selection)).map_or(Ok(()), |damage| Err(damage.error.clone()))
}

fn check_is_not_split(decisions: &Decisions<'_>) -> Result<()> {
    match decisions.scanned_files().find(|file| decisions.method == Method::Split && file.content.packed().is_some()) {
        Some(file) => {
            Err(error!(Refused, "it is already split").with_hint("start from the unsplit build").in_file(&file.path()))
        }
        None => Ok(()),
    }
}

/// A typing mistake such as `sm_98` may match some code, and the real GPU would lose its own.
/// `present` has the targets that the input has code for.
pub fn check_gpus_are_real(present: impl Iterator<Item = Target>, options: &Options) -> Result<()> {
    let present: HashSet<_> = present.map(|target| target.as_gpu()).collect();
    let unknown = options.selection.unknown_gpus().iter().find(|gpu| !present.contains(&gpu.as_gpu()));
    if let Some(gpu) = unknown
        && options.is_in_place()
    {
        let refusal =
            error!(Refused, "kpack does not know the GPU {gpu}, and the input has no code for exactly that name");
        let hint = format!("check the name; the nearest known is {}", names::nearest(gpu).join(" or "));
        Guard::UnknownGpu.check(&options.allow, refusal.with_hint(hint))?;
    }
    Ok(())
}

/// Stops if the input has nothing for the chosen GPUs. `present` has the targets that it has code for.
fn check_gpus_match(decisions: &Decisions<'_>, mut present: BTreeSet<Target>, slimmings: &[Slimming]) -> Result<()> {
    let options = decisions.options;
    let selection = &options.selection;
    let is_packed = |file: &ScannedFile<'_>| file.content.packed().is_some();
    if decisions.method.makes_archives() {
        present.retain(|target| target.vendor() == Vendor::Amd);
    }
    let matches = match decisions.method {
        // Such a job has work to do without any device code. It can choose a wrong GPU only if there is some.
        Method::Slim if options.removes_more() && (selection.is_everything() || present.is_empty()) => true,
        // A build or an install may have no HIP code at all.
        Method::Slim | Method::Compress => {
            (options.is_step && present.iter().all(Target::is_nvidia)) || decisions.matches_gpus()
        }
        // A tree that is packed already may hold the wanted code in its archives, which `pack` leaves as they are.
        Method::Pack => {
            selection.is_everything() || decisions.scanned_files().any(is_packed) || decisions.matches_gpus()
        }
        // An artifact may have only host code or kernel databases.
        Method::Split => present.is_empty() || present.iter().any(|target| selection.may_use(target)),
    };
    match &decisions.files[..] {
        _ if matches => Ok(()),
        [only] if is_packed(only.file) && !only.file.tree.holds_members => {
            Err(error!(Refused, "it is packed, so its code is in archives outside this file")
                .with_hint("slim the whole tree"))
        }
        _ => Err(Slimming::explain(slimmings, selection, selection.no_match(&present))),
    }
}

/// Stops a job in place if an earlier run has removed a chosen GPU's code. This job would remove the other GPUs' code, and
/// the install would then work on none.
fn check_was_not_slimmed_for_others(decisions: &Decisions<'_>, slimmings: &[Slimming]) -> Result<()> {
    let Options { selection, allow, .. } = decisions.options;
    let Some(slimming) = slimmings.iter().find(|slimming| slimming.has_cost(selection)) else { return Ok(()) };
    // A record is out of date if the files have been installed again, so the code must really be missing.
    let changed = decisions.files.iter().filter(|decision| decision.is_to_change());
    let mut shrinking =
        changed.flat_map(|decision| decision.code.bundles()).filter(|decided| decided.dropped().next().is_some());
    let lacks_code = |bundle: &Bundle| selection.gpus_of(bundle.vendor).any(|gpu| !bundle.serves(gpu));
    if !shrinking.any(|decided| lacks_code(decided.bundle)) || !decisions.options.is_in_place() {
        return Ok(());
    }
    let gpus = gpu::list(selection.gpus());
    let refusal = error!(Refused, "some of the code for {gpus} is gone already: {}", slimming.what_happened());
    Guard::NoCode.check(allow, refusal.with_hint(slimming.how_to_undo()))
}

/// Stops a job in place if the binaries that have no code for the chosen GPUs hold more than half of this vendor's code.
pub fn check_gpus_are_supported(binaries: &[BinaryCode], vendor: Vendor, options: &Options) -> Result<()> {
    let lacking = binaries.iter().filter(|binary| binary.is_for_other_gpus);
    let Some(largest) = lacking.clone().max_by_key(|binary| binary.bytes) else { return Ok(()) };
    let total: u64 = binaries.iter().map(|binary| binary.bytes).sum();
    let bytes = lacking.clone().map(|binary| binary.bytes).sum();
    let percent = optional::percent_of(bytes, total);
    if !optional::is_most(bytes, total) || !options.is_in_place() {
        return Ok(());
    }
    let gpus = gpu::list(options.selection.gpus_of(vendor));
    let which = match lacking.count() {
        1 => format!("{} has no code for it, and holds", largest.name),
        count => format!("{} and {} more binaries have no code for it, and hold", largest.name, count - 1),
    };
    let refusal = error!(Refused, "the input does not support {gpus}: {which} {percent}% of the device code");
    Guard::NoCode.check(&options.allow, refusal.with_hint("`kpack inspect` lists the GPUs that it has code for"))
}

/// Stops if a profile has nothing to do with the input. All code would then look unused.
pub fn check_profiles_match(decisions: &Decisions<'_>) -> Result<()> {
    let Some(evidence) = &decisions.evidence else { return Ok(()) };
    let Some(named) = decisions.options.profiles.iter().find(|named| !evidence.inventory.has_any_of(named)) else {
        return Ok(());
    };
    let name = &named.name.name;
    let missing = evidence.inventory.missing_files_of(named);
    let hint = match missing.iter().find(|file| file.has_other_build).or(missing.first()) {
        Some(file) if file.has_other_build => {
            format!("{} is a different build from the recorded one; record the workload on this install", file.path)
        }
        Some(file) => {
            format!("the profile was recorded on files such as {}; record the workload on this install", file.path)
        }
        None => "it was recorded on another install or another build; record the workload on this one".to_owned(),
    };
    Err(error!(NoMatch, "the profile {name} matches nothing here").with_hint(hint))
}

/// Stops `--drop-unused` if the input has large binaries, and the profiles know none of them.
fn check_binaries_match(decisions: &Decisions<'_>) -> Result<()> {
    let mut fates = decisions.files.iter().filter_map(|decision| decision.binary_fate).peekable();
    let is_unknown = |fate| matches!(fate, BinaryFate::Spared(WhySpared::OtherBuild | WhySpared::NotRecorded));
    if fates.peek().is_some() && fates.all(is_unknown) && !decisions.scanned_files().any(ScannedFile::is_stub) {
        let unknown = error!(NoMatch, "the profiles know none of the large binaries here");
        return Err(unknown
            .with_hint("they were recorded on another install or another build; record the workload on this one"));
    }
    Ok(())
}

/// Stops if a profile is incomplete, or if it would be applied in place without the user's confirmation.
fn check_profiles(decisions: &Decisions<'_>) -> Result<()> {
    check_profiles_match(decisions)?;
    let options = decisions.options;
    check_binaries_match(decisions)?;
    for named in options.profiles_in_use() {
        let Some(reason) = &named.profile.incomplete else { continue };
        let refusal = error!(Refused, "{} is incomplete ({reason})", named.name.name);
        if options.is_in_place() {
            return Err(
                refusal.with_hint("record the workload again, or write a copy with -o and --allow incomplete-profile")
            );
        }
        Guard::IncompleteProfile.check(&options.allow, refusal.with_hint("record the workload again"))?;
    }
    if !options.profiles_in_use().is_empty() && options.is_in_place() && !options.force {
        let what =
            if options.drop_unused { "binaries that other programs may need" } else { "code that the GPU can run" };
        let refused = error!(Refused, "--profile removes {what}, which cannot be undone in place");
        return Err(refused.with_hint("write a copy with -o, or confirm with --force"));
    }
    Ok(())
}

/// Stops a job with `--strict` at a file that cannot be rewritten. Planning finds some of these, so this guard runs
/// after the files are staged.
pub fn check_may_leave_alone(path: &Path, obstacle: &Obstacle, options: &Options) -> Result<()> {
    if options.strict {
        let refused = error!(Refused, "cannot be rewritten: {obstacle}").in_file(path);
        return Err(refused.with_hint("without --strict, it is kept unchanged"));
    }
    Ok(())
}
