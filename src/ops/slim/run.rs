//! The command: decides over the whole input, meets the guards, and writes each part.

use std::path::{Path, PathBuf};

use super::tree::{self, TreeSlimmer};
use crate::base::error::{Result, ensure, error};
use crate::containers::{Changes, Input, Ledgers, Part};
use crate::gpu::Target;
use crate::ops::job::{Options, Summary};
use crate::ops::keep::{Decision, Keep, Method};
use crate::ops::scan::{self, Scope};
use crate::system::files::{Destination, Output, Phase, Tree};
use crate::system::workers::Workers;

pub fn slim(path: &Path, options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    let has_work = !options.selection.is_everything() || options.strip_device_debug;
    ensure!(has_work, InvalidArgument, "slim needs the GPUs to keep: name them with --arch");
    let input = Input::open_for(path, options.destination.as_ref())?;
    let (output, destination) = start(&input.tree, options)?;
    let parts = input.parts(workers)?;
    let mut summary = Summary::new(parts.iter().map(|part| part.tree.size()).sum(), &destination, options);
    let job = Job { input: &input, options, output: &output, workers };
    job.slim_parts(&parts, &mut summary).map_err(|error| Part::explain_any(&parts, error).in_file(path))?;

    let is_wheel = |path: &Path| path.extension() == Some("whl".as_ref());
    let is_named = matches!(options.destination, Some(Destination::New(_)));
    if input.is_container() && is_named && is_wheel(path) && !is_wheel(&destination) {
        summary
            .warn(destination.display().to_string(), "pip needs a wheel's own name; end -o with / to name a directory");
    }
    // Windows cannot replace a file that is open.
    drop(parts);
    output.publish(workers)?;
    Ok(summary)
}

/// A tree of one file goes to a file, or into a directory that exists, when the caller names a place.
fn start<'a>(tree: &'a Tree, options: &Options) -> Result<(Output<'a>, PathBuf)> {
    match &options.destination {
        Some(Destination::New(path)) if !tree.is_directory() => {
            let is_directory = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
            let path = if is_directory { path.join(tree.name()) } else { path.clone() };
            Ok((Output::file(tree, &path, options.force, options.dry_run)?, path))
        }
        _ => options.start(tree, "-slim"),
    }
}

struct Job<'a> {
    input: &'a Input,
    options: &'a Options,
    output: &'a Output<'a>,
    workers: &'a Workers<'a>,
}

impl Job<'_> {
    fn slim_parts(&self, parts: &[Part<'_>], summary: &mut Summary) -> Result<()> {
        let mut files = Vec::new();
        for part in parts {
            files.extend(scan::scan(&part.tree, Scope::SLIMMABLE, self.workers)?);
        }
        scan::check_damage(&files, &self.options.selection)?;
        let mut keep = Keep::decide(&files, Method::Slim, self.options);
        self.check_matches(&keep)?;
        tree::plan_those_at_risk(&mut keep, self.workers)?;
        keep.check_last_code()?;

        let mut rest = &mut keep.files[..];
        for part in parts {
            let decisions = rest.split_off_mut(..part.tree.entries.len()).expect("each entry has its decision");
            self.slim_part(part, decisions, summary)?;
        }
        keep.check_strict()?;
        keep.account(summary);
        Ok(())
    }

    /// Stops before anything is written if the choice of GPUs looks like a mistake.
    fn check_matches(&self, keep: &Keep<'_>) -> Result<()> {
        let selection = &self.options.selection;
        let present = keep.targets();
        let is_plain = self.options.may_be_plain && present.iter().all(Target::is_nvidia);
        if is_plain || keep.keeps_a_database() || present.iter().any(|target| selection.keeps(target)) {
            return Ok(());
        }
        if let [only] = &keep.files[..]
            && only.file.content.packed().is_some()
        {
            return Err(error!(Refused, "it is packed, so its code is in archives").with_hint("slim the whole tree"));
        }
        Err(selection.no_match(&present))
    }

    fn slim_part(&self, part: &Part<'_>, decisions: &mut [Decision<'_>], summary: &mut Summary) -> Result<()> {
        let ledgers = Ledgers::read(&part.tree)?;
        for entry in &part.tree.entries {
            if let Some(complaint) = ledgers.at(entry).and_then(|ledger| ledger.complaint()) {
                summary.warn(part.tree.name_of(entry), complaint);
            }
        }
        let write = |output: &Output<'_>, decisions| -> Result<Changes> {
            self.workers.expect(part.tree.size());
            TreeSlimmer { options: self.options, output, ledgers: &ledgers }.write(decisions, self.workers)
        };
        let Some(holder) = &part.holder else {
            write(self.output, decisions)?;
            return Ok(());
        };

        // Members change in their temporary tree, also in a dry run, which has to zip them to learn the size.
        let members = Output::empty(&part.tree, &Destination::InPlace, false, false)?;
        let changes = write(&members, decisions)?;
        members.publish(self.workers)?;
        let mut size = holder.entry.size();
        if changes.is_empty() {
            self.output.keep(holder.entry, self.workers)?;
        } else {
            let file = self.output.create(&holder.entry.path, Phase::Binaries)?;
            let file = holder.container.rebuild(&part.tree.root, &changes, file, self.workers)?;
            size = file.size();
            file.finish_like(&self.input.tree.open(holder.entry)?, &holder.entry.metadata)?;
            if holder.container.is_signed() {
                summary.warn(holder.entry.name(), "its RECORD has changed, so its signature no longer holds");
            }
        }
        let (before, after) = summary.wheel_bytes.get_or_insert_default();
        *before += holder.entry.size();
        *after += size;
        Ok(())
    }
}
