//! Opens the inputs of `slim`, runs the pipeline over all of them together, and publishes the outputs.

use crate::commands::analyze::{AnalysisRequest, analyze};
use std::path::{Path, PathBuf};

use super::places;
use crate::base::error::{Error, Result, ensure, error};
use crate::containers::{Contents, Input, ReadOptions};
use crate::decide::{Decisions, Method};
use crate::formats::content::{DataSearch, SearchOptions};
use crate::job::Options;
use crate::report::{self, ByteTable, Suggestion, Summary};
use crate::rewrite::{self, Staged};
use crate::system::files::{Destination, Output, size_of_all, sweep, temp_dir};
use crate::system::workers::Workers;

pub fn slim(path: &Path, options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    slim_all(&[path], options, workers)
}

pub fn slim_all(paths: &[impl AsRef<Path>], options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    ensure!(options.has_work(), InvalidArgument, "slim needs the GPUs to keep: name them with --arch");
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
    with_read_options(options, |read| slim_opened(&inputs, outputs, &places, read, options, workers))
}

/// Calls `go_on` with what `slim` must read of its inputs under these options.
pub fn with_read_options<R>(options: &Options, go_on: impl FnOnce(ReadOptions<'_>) -> R) -> R {
    go_on(ReadOptions {
        nested: options.nested,
        excludes: &|name| options.patterns.excludes(name),
        tag: options.tag.as_ref(),
        reads_databases: options.reads_databases(),
        stores_host_binary: &|facts| options.may_change_host_binary(facts),
        reads_tables: !options.profiles.is_empty(),
        search: SearchOptions { instructions: true, data: DataSearch::All },
        ..ReadOptions::EVERYTHING
    })
}

/// `outputs` and `places` have one item for each input.
fn slim_opened(
    inputs: &[Input],
    outputs: Vec<Output<'_>>,
    places: &[PathBuf],
    read: ReadOptions<'_>,
    options: &Options,
    workers: &Workers<'_>,
) -> Result<Summary> {
    let mut contents = Contents::default();
    for (number, input) in inputs.iter().enumerate() {
        contents.add(input, number, read, workers)?;
    }

    let mut summary =
        Summary::new(size_of_all(contents.parts.iter().flat_map(|part| &part.tree.entries)), &places[0], options);
    inputs.iter().for_each(|input| summary.warn_of_unreadable(&input.tree));
    report_unopened(&contents, options, &mut summary)?;
    let explain = |error: Error| match inputs {
        [input] => contents.unopened.explain(error).in_file(&input.name),
        _ => contents.unopened.explain(error),
    };
    let with_outputs: Vec<_> = inputs.iter().zip(&outputs).collect();
    let request = AnalysisRequest { method: Method::Slim, options, read, input: None, is_forecast: false };
    analyze(&contents.parts, request, workers, |analysis| {
        stage_and_report(analysis.decisions, &contents, &with_outputs, &mut summary, workers)
    })
    .map_err(explain)?;
    match (&options.destination, inputs) {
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

fn report_unopened(contents: &Contents<'_>, options: &Options, summary: &mut Summary) -> Result<()> {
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

/// Stages the result, and enters it in the summary. `outputs` has each input with its output.
fn stage_and_report(
    decisions: &Decisions<'_>,
    contents: &Contents<'_>,
    outputs: &[(&Input, &Output<'_>)],
    summary: &mut Summary,
    workers: &Workers<'_>,
) -> Result<()> {
    let mut warn_of_licence = |note: Option<String>| {
        note.iter().for_each(|note| workers.progress().warn(note));
        summary.notes.extend(note);
    };
    // In place, the user must be told first. Otherwise the warning can wait until it is known which files really change.
    let warns_first = decisions.options.is_in_place() && !decisions.options.dry_run;
    if warns_first {
        warn_of_licence(report::licence_note(decisions.files.iter().filter(|decision| decision.is_to_change())));
    }
    let Staged { outcomes, container_sizes, remarks, cache_commands } =
        rewrite::stage(decisions, contents, outputs, workers)?;
    if !warns_first {
        let changed = outcomes.files.iter().filter(|result| result.has_lost_content());
        warn_of_licence(report::licence_note(changed.map(|result| result.decision)));
    }
    summary.add_remarks(remarks);
    summary.cache_commands = cache_commands;
    summary.wheel_bytes = container_sizes.wheels;
    summary.download_bytes = container_sizes.others;
    summary.layers = container_sizes.layers;
    report::account_for(&outcomes, summary);
    report::add_remarks(&outcomes, summary);
    summary.suggestions = Suggestion::all_for(&outcomes);
    summary.shares = ByteTable::of(&outcomes).shares();
    Ok(())
}
