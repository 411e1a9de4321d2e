//! The command: decides over all inputs together, meets the guards, and writes each part.

use std::path::Path;

use super::tree_job::TreeJob;
use super::{files, places, trees};
use crate::base::error::{Error, Result, ensure, error};
use crate::containers::slim_record::Slimming;
use crate::containers::{Changes, Holder, Input, Ledgers, Part};
use crate::gpu::Target;
use crate::ops::job::{Options, Summary};
use crate::ops::keep::{Keep, Method, Needs};
use crate::ops::scan::{self, Scope};
use crate::system::files::{Destination, Output, Phase, size_of_all, sweep};
use crate::system::workers::Workers;

pub fn slim(path: &Path, options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    slim_all(&[path], options, workers)
}

pub fn slim_all(paths: &[impl AsRef<Path>], options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    let has_work = !options.selection.is_everything() || options.strip_device_debug || options.compress;
    ensure!(has_work, InvalidArgument, "slim needs the GPUs to keep: name them with --arch");
    let mut inputs = Vec::new();
    for path in paths {
        let mut input = Input::open_for(path.as_ref(), options.destination.as_ref())?;
        input.leave_closed(|name| options.patterns.excludes(name));
        if paths.len() > 1 {
            input.set_among_others();
        }
        inputs.push(input);
    }
    let (outputs, places): (Vec<_>, Vec<_>) = places::start(&inputs, options, workers.progress())?.into_iter().unzip();
    if !options.dry_run && inputs.iter().any(|input| !input.wheels().is_empty()) {
        sweep(&std::env::temp_dir());
    }
    let mut parts = Vec::new();
    // For each part, the input that it belongs to and that input's output.
    let mut homes = Vec::new();
    for home in inputs.iter().zip(&outputs) {
        parts.extend(home.0.parts(workers)?);
        homes.resize(parts.len(), home);
    }

    let mut summary = Summary::new(size_of_all(parts.iter().flat_map(|part| &part.tree.entries)), &places[0], options);
    inputs.iter().for_each(|input| summary.warn_of_unreadable(&input.tree));
    let explain = |error: Error| match paths {
        [path] => Part::explain_any(&parts, error).in_file(path.as_ref()),
        _ => Part::explain_any(&parts, error),
    };
    slim_parts(&parts, &homes, options, &mut summary, workers).map_err(explain)?;
    match (&options.destination, &inputs[..]) {
        (Some(Destination::New(_)), [input]) => warn_of_wheels_name(input, &places[0], &mut summary),
        (_, [_]) => {}
        (Some(Destination::New(directory)), _) => summary.output = directory.display().to_string(),
        _ => summary.output = crate::gpu::list(places.iter().map(|place| place.display())),
    }
    // Windows cannot replace a file that is open.
    drop(parts);
    Output::publish_all(outputs, workers)?;
    Ok(summary)
}

fn warn_of_wheels_name(input: &Input, place: &Path, summary: &mut Summary) {
    let is_wheel = |path: &Path| path.extension() == Some("whl".as_ref());
    if input.is_container() && is_wheel(&input.tree.path) && !is_wheel(place) {
        summary.warn(place.display().to_string(), "pip needs a wheel's own name; end -o with / to name a directory");
    }
}

fn slim_parts(
    parts: &[Part<'_>],
    homes: &[(&Input, &Output<'_>)],
    options: &Options,
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<()> {
    let scope = if options.compresses() { Scope::EVERYTHING } else { Scope::SLIMMABLE };
    let mut scanned = Vec::new();
    for part in parts {
        scanned.extend(scan::scan(&part.tree, scope, workers)?);
    }
    let mut keep = Keep::decide(&scanned, Method::Slim, options);
    keep.check_damage()?;
    keep.check_gpus_are_real()?;
    check_matches(&keep, parts)?;
    Needs::of(&keep).check(&scanned, options)?;
    files::plan_those_at_risk(&mut keep, workers)?;
    keep.check_last_code()?;

    // Members change in their temporary tree, also in a dry run, which has to zip them to learn the size.
    let mut members = Vec::new();
    for part in parts {
        let start = |_| Output::empty(&part.tree, &Destination::InPlace, false, false);
        members.push(part.holder.as_ref().map(start).transpose()?);
    }
    let mut jobs = Vec::new();
    for ((part, members), (_, output)) in parts.iter().zip(&members).zip(homes) {
        workers.expect(part.tree.size());
        jobs.push(TreeJob { part, output: members.as_ref().unwrap_or(output), ledgers: Ledgers::read(&part.tree)? });
    }
    let changes = trees::write(&mut keep, &jobs, None, summary, workers)?;
    keep.check_strict()?;
    for (((part, members), changes), home) in parts.iter().zip(members).zip(&changes).zip(homes) {
        if let Some((holder, members)) = part.holder.as_ref().zip(members) {
            members.publish(workers)?;
            write_container(holder, &part.tree.root, changes, *home, summary, workers)?;
        }
    }
    keep.account(summary);
    keep.add_remarks(summary);
    Needs::of(&keep).account(&scanned, options, summary);
    summary.shares = keep.shares();
    Ok(())
}

/// Stops before anything is written if the choice of GPUs looks like a mistake.
fn check_matches(keep: &Keep<'_>, parts: &[Part<'_>]) -> Result<()> {
    let selection = &keep.options.selection;
    let present = keep.targets();
    let is_plain = keep.options.is_step && present.iter().all(Target::is_nvidia);
    if is_plain || keep.matches_gpus() {
        return Ok(());
    }
    if let [only] = &keep.files[..]
        && only.file.content.packed().is_some()
    {
        return Err(error!(Refused, "it is packed, so its code is in archives").with_hint("slim the whole tree"));
    }
    let (earlier, _) = Slimming::all_of(parts.iter().map(|part| &*part.tree));
    Err(Slimming::explain(&earlier, selection, selection.no_match(&present)))
}

/// `members` is where the container's changed members are.
fn write_container(
    holder: &Holder<'_>,
    members: &Path,
    changes: &Changes,
    (input, output): (&Input, &Output<'_>),
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<()> {
    let mut size = holder.entry.size();
    if changes.is_empty() {
        output.keep(holder.entry, workers)?;
    } else {
        let file = output.create(&holder.entry.path, Phase::Binaries)?;
        let file = holder.container.rebuild(members, changes, file, workers)?;
        size = file.size();
        file.finish_like(&input.tree.open(holder.entry)?, &holder.entry.metadata)?;
        if holder.container.is_signed() {
            summary.warn(input.tree.name_of(holder.entry), "its RECORD has changed, so its signature no longer holds");
        }
    }
    let (before, after) = summary.wheel_bytes.get_or_insert_default();
    *before += holder.entry.size();
    *after += size;
    Ok(())
}
