//! The command: decides over all inputs together, meets the guards, and writes each part.

use std::path::Path;

use super::containers::Rebuilder;
use super::tree_job::TreeJob;
use super::{places, trees};
use crate::base::error::{Error, Result, ensure, error};
use crate::containers::{Contents, Input, ReadOptions};
use crate::formats::content::{DataSearch, SearchOptions};
use crate::gpu::Target;
use crate::job::{Options, Slimming};
use crate::ops::keep::{Decisions, Method, RuntimeRequirements};
use crate::ops::summary::Summary;
use crate::scan;
use crate::system::files::{Destination, Output, Siblings, size_of_all, sweep, temp_dir};
use crate::system::workers::Workers;

pub fn slim(path: &Path, options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    slim_all(&[path], options, workers)
}

pub fn slim_all(paths: &[impl AsRef<Path>], options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    let has_work = !options.selection.is_everything() || options.strip_device_debug || options.compress;
    ensure!(has_work, InvalidArgument, "slim needs the GPUs to keep: name them with --arch");
    let options = &options.for_slim();
    let mut inputs = Vec::new();
    for path in paths {
        let open = |path: &Path| Input::open_for(path, options.destination.as_ref());
        let mut input = Input::piped_or(path.as_ref(), open, workers)?;
        if input.is_copy() && options.is_in_place() {
            let refused =
                error!(InvalidArgument, "a thin library holds no code of its own, so it cannot be slimmed in place");
            let hint = "name a directory that holds the library and its members, or write an ordinary library with -o";
            return Err(refused.with_hint(hint).in_file(&input.name));
        }
        if paths.len() > 1 {
            input.set_among_others();
        }
        inputs.push(input);
    }
    let is_one_container = matches!(&inputs[..], [input] if input.is_container());
    ensure!(options.tag.is_none() || is_one_container, InvalidArgument, "--tag needs one image as the input");
    let (outputs, places): (Vec<_>, Vec<_>) = places::start(&inputs, options, workers.progress())?.into_iter().unzip();
    if !options.dry_run
        && (options.nested || inputs.iter().any(|input| input.is_container() || !input.wheels().is_empty()))
    {
        sweep(&temp_dir());
    }
    let read = ReadOptions {
        nested: options.nested,
        excludes: &|name| options.patterns.excludes(name),
        tag: options.tag.as_ref(),
        reads_databases: options.reads_databases(),
        reads_tables: !options.profiles.is_empty(),
        search: SearchOptions { instructions: true, data: DataSearch::All },
        ..ReadOptions::EVERYTHING
    };
    let mut contents = Contents::default();
    for (number, input) in inputs.iter().enumerate() {
        contents.add(input, number, read, workers)?;
    }

    let mut summary =
        Summary::new(size_of_all(contents.parts.iter().flat_map(|part| &part.tree.entries)), &places[0], options);
    inputs.iter().for_each(|input| summary.warn_of_unreadable(&input.tree));
    tell_of_unopened(&contents, options, &mut summary)?;
    let explain = |error: Error| match &inputs[..] {
        [input] => contents.unopened.explain(error).in_file(&input.name),
        _ => contents.unopened.explain(error),
    };
    let homes: Vec<_> = inputs.iter().zip(&outputs).collect();
    slim_parts(&contents, read, &homes, options, &mut summary, workers).map_err(explain)?;
    match (&options.destination, &inputs[..]) {
        (Some(Destination::New(_)), [input]) => warn_of_wheels_name(input, &places[0], &mut summary),
        (_, [_]) => {}
        (Some(Destination::New(directory)), _) => summary.output = directory.display().to_string(),
        _ => summary.output = crate::gpu::list(places.iter().map(|place| place.display())),
    }
    // Windows cannot replace a file that is open.
    drop(contents);
    summary.warn_of_losses(Output::publish_all(outputs, workers)?);
    Ok(summary)
}

fn warn_of_wheels_name(input: &Input, place: &Path, summary: &mut Summary) {
    let is_wheel = |path: &Path| path.extension() == Some("whl".as_ref());
    if input.is_container() && is_wheel(&input.tree.path) && !is_wheel(place) {
        summary.warn(place.display().to_string(), "pip needs a wheel's own name; end -o with / to name a directory");
    }
}

fn tell_of_unopened(contents: &Contents<'_>, options: &Options, summary: &mut Summary) -> Result<()> {
    for failure in &contents.failures {
        if options.strict {
            return Err(failure.clone().with_hint("without --strict, it is kept unchanged"));
        }
        let path = failure.file().unwrap_or("".as_ref()).display().to_string();
        summary.warn(path, format!("not opened: {}", failure.cause()));
    }
    summary.notes.extend(contents.unopened.note());
    summary.unopened = contents.unopened.clone();
    Ok(())
}

/// `homes` has each input with its output.
fn slim_parts(
    contents: &Contents<'_>,
    read: ReadOptions<'_>,
    homes: &[(&Input, &Output<'_>)],
    options: &Options,
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<()> {
    let mut scanned = scan::scan_parts(&contents.parts, read, workers)?;
    options.profiles.add_digests(&mut scanned, &options.selection, workers)?;
    let mut keep = Decisions::decide(&scanned, Method::Slim, options);
    keep.check_damage()?;
    keep.check_gpus_are_real()?;
    check_matches(&keep, contents)?;
    keep.check_gpus_are_supported()?;
    keep.check_profiles()?;
    RuntimeRequirements::of(&keep).check(&scanned, options)?;
    if let Some(note) = keep.licence_note() {
        if options.is_in_place() && !options.dry_run {
            workers.progress().warn(&note);
        }
        summary.notes.push(note);
    }

    // Members are written in a dry run too, which has to compress them to learn the size.
    let siblings = Siblings::default();
    let members: Vec<_> =
        contents.parts.iter().map(|part| Output::members(&part.tree, &contents.store, &siblings)).collect();
    let mut jobs = Vec::new();
    for (part, members) in contents.parts.iter().zip(&members) {
        let output = if part.container.is_some() { members } else { homes[part.input].1 };
        jobs.push(TreeJob { part, output, manifests: part.manifests()? });
    }
    workers.expect(contents.parts.iter().map(|part| part.tree.size()).sum());
    let rebuilder = Rebuilder::new(contents, homes, &jobs, options, workers);
    trees::write(
        &mut keep,
        &jobs,
        None,
        &|part, summary| rebuilder.write_all_in(Some(part), summary),
        summary,
        workers,
    )?;
    keep.check_strict()?;
    rebuilder.write_all_in(None, summary)?;
    keep.account(summary);
    keep.add_remarks(summary);
    RuntimeRequirements::of(&keep).account(&scanned, options, summary);
    summary.shares = keep.shares();
    Ok(())
}

/// Stops before anything is written if the choice of GPUs looks like a mistake.
fn check_matches(keep: &Decisions<'_>, contents: &Contents<'_>) -> Result<()> {
    let selection = &keep.options.selection;
    let present = keep.targets();
    let is_plain = keep.options.is_step && present.iter().all(Target::is_nvidia);
    if is_plain || keep.matches_gpus() {
        return Ok(());
    }
    if let [only] = &keep.files[..]
        && !only.file.tree.holds_members
        && only.file.content.packed().is_some()
    {
        return Err(error!(Refused, "it is packed, so its code is in archives").with_hint("slim the whole tree"));
    }
    let (earlier, _) = Slimming::all_of(contents.visible_trees());
    Err(Slimming::explain(&earlier, selection, selection.no_match(&present)))
}
