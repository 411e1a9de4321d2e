//! The last step: pack, slim or split what was staged, verify it, and only then let it replace an earlier result.

use std::fs;
use std::path::{Path, PathBuf};

use super::format::{Finish, Wheel};
use super::setup::Build;
use super::shell::{News, text};
use crate::base::error::{Result, ensure, error};
use crate::formats::kpack::archive::EXTENSION;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::gpu::{Target, list};
use crate::job;
use crate::packaging::{install, wheel};
use crate::report::Summary;
use crate::runtime::loader::ArchiveFile;
use crate::system::files::{Destination, EntryKind, Output, Tree};
use crate::system::workers::Workers;
use crate::verify::Severity;

impl Build<'_> {
    fn in_place(&self) -> job::Options {
        job::Options { destination: Some(Destination::InPlace), jobs: self.jobs, is_step: true, ..Default::default() }
    }

    fn pass_on(&self, summary: &Summary) {
        for (path, remark) in summary.left_alone().chain(summary.warnings()) {
            self.shell.warn(format_args!("{path}: {remark}"));
        }
    }

    /// Returns the group, if it packs.
    pub fn finish_tree(&self, tree: &Path, workers: &Workers<'_>) -> Result<Option<String>> {
        let summary = match self.recipe.finish {
            Finish::Pack => crate::commands::pack::pack(tree, &self.in_place(), self.shell.progress)?,
            Finish::Slim => crate::commands::slim::slim(
                tree,
                &job::Options { selection: self.gpus.clone(), ..self.in_place() },
                workers,
            )?,
            _ => Summary::default(),
        };
        self.pass_on(&summary);
        self.verify(tree, workers)?;
        Ok(summary.group)
    }

    /// Returns the directory of the finished wheels.
    pub fn finish_wheel(&self, built: &Path, settings: &Wheel, workers: &Workers<'_>) -> Result<PathBuf> {
        let mut directory = built.parent().unwrap_or(built).to_owned();
        if self.recipe.finish == Finish::Slim {
            self.pass_on(&crate::commands::slim::slim(
                built,
                &job::Options { selection: self.gpus.clone(), ..self.in_place() },
                workers,
            )?);
        } else if self.recipe.finish == Finish::SplitWheel {
            directory.push("split");
            let package = settings.module.split('.').next().unwrap_or_default();
            let options = wheel::WheelSplitOptions {
                output: directory.clone(),
                package_prefix: settings
                    .device_package_prefix
                    .clone()
                    .unwrap_or(format!("{}-device", self.recipe.name)),
                overlay_root: settings.overlay_root.clone().unwrap_or(package.to_owned()),
                ..Default::default()
            };
            self.pass_on(&wheel::split(built, &options, workers)?);
        }
        self.verify(&directory, workers)?;
        Ok(directory)
    }

    fn verify(&self, built: &Path, workers: &Workers<'_>) -> Result<()> {
        let report = crate::verify::verify(&[built.to_owned()], &Default::default(), workers)?;
        let faults = report.findings.iter().filter(|finding| finding.severity == Severity::Fault);
        let faults: Vec<_> = faults.map(|fault| format!("{}: {}", fault.path, fault.message)).collect();
        if !faults.is_empty() {
            return Err(error!(Damaged, "what was built fails verification").with_details(faults));
        }
        let built: Vec<_> = report.gpus.iter().filter_map(|name| Target::parse(name)).collect();
        let lacking = list(self.gpus.gpus().iter().filter(|gpu| !built.iter().any(|code| code.serves(gpu))));
        if !lacking.is_empty() && built.is_empty() {
            self.shell.warn(format_args!("what was built holds no device code, for {lacking} or any other GPU"));
        } else if !lacking.is_empty() {
            return Err(error!(NoMatch, "what was built has code for {}, but none for {lacking}", list(built))
                .with_hint("does the project read the define or variable that gets ${gpus}?"));
        }
        Ok(())
    }

    /// Each file enters by a rename, so a program that has the old one mapped runs on. Returns their paths.
    pub fn publish(&self, directory: &Path, group: Option<String>, workers: &Workers<'_>) -> Result<Vec<String>> {
        let tree = Tree::read(directory)?;
        let files = || tree.entries.iter().filter(|entry| entry.kind != EntryKind::Directory);
        if let Some(prefix) = &self.prefix {
            let options =
                install::InstallOptions { prefix: prefix.clone(), selection: self.gpus.clone(), ..Default::default() };
            let outcome = install::install(&[text(directory)], &options, workers)?;
            for warning in &outcome.warnings {
                self.shell.warn(warning);
            }
        } else if self.options.is_piped() {
            let count = files().filter(|entry| entry.kind == EntryKind::File).count();
            ensure!(count == 1, InvalidArgument, "-o - takes one file, and this build makes {count}");
            for entry in files().filter(|entry| entry.kind == EntryKind::File) {
                (self.shell.tell)(News::Bytes(&tree.map(entry)?));
            }
        } else {
            let output = Output::merged(&tree, &self.output, workers.progress())?;
            files().try_for_each(|entry| output.copy_to(entry, &entry.path, workers))?;
            for path in group.iter().flat_map(|group| stale_archives(&self.output, &tree, group)) {
                output.remove_stale(&path);
            }
            output.publish(workers)?;
        }
        Ok(files().map(|entry| entry.name()).collect())
    }
}

/// The archive of a GPU that is no longer built for would give the new binaries old code.
fn stale_archives(output: &Path, fresh: &Tree, group: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(output.join(ARCHIVE_DIRECTORY)).into_iter().flatten().flatten();
    let paths = entries.map(|entry| Path::new(ARCHIVE_DIRECTORY).join(entry.file_name()));
    // A copy that the user has made under another name is not ours.
    let is_of_group = |path: &Path| {
        let name = |archive: &ArchiveFile| format!("{group}_{}{EXTENSION}", archive.family);
        ArchiveFile::open(&output.join(path))
            .is_ok_and(|archive| archive.group == group && path.ends_with(name(&archive)))
    };
    paths.filter(|path| fresh.entry(path).is_none() && is_of_group(path)).collect()
}
