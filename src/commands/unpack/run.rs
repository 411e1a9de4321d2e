//! Runs `unpack`: finds the code of each packed binary, writes the fat binaries, and removes the archives that are no
//! longer needed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::binary::BinaryToUnpack;
use super::code::ArchivedCode;
use super::unneeded::ArchiveInventory;
use super::{exact, rebuild};
use crate::base::error::{InFile, Obstacle, Result, ensure, error};
use crate::base::progress::Progress;
use crate::containers::{Input, ManifestKind, ReadOptions};
use crate::decide::{FileAction, Method, RuntimeRequirements, guards};
use crate::formats::clang::CompressionForm;
use crate::formats::kpack::marker::ARCHIVE_DIRECTORY;
use crate::formats::kpack::restore::{self, RestoreRecord};
use crate::gpu::Vendor;
use crate::job::Options;
use crate::report::Summary;
use crate::rewrite::Outcomes;
use crate::runtime::loader::Loader;
use crate::scan::{self, ScannedFile};
use crate::system::files::{Entry, Mapped, Output, Tree};
use crate::system::workers::Workers;

/// A packed binary, with either its archived code or the reason why that code could not be identified.
type CodeSearch<'a> = (&'a ScannedFile<'a>, Result<BinaryToUnpack<'a>, Obstacle>);

/// The compression form of each binary whose original had only compressed bundles, by the binary's path.
type Forms = HashMap<PathBuf, CompressionForm>;

struct Unpacker<'a> {
    tree: &'a Tree,
    options: &'a Options,
    output: &'a Output<'a>,
}

pub fn unpack(input: &Path, options: &Options, progress: &dyn Progress) -> Result<Summary> {
    unpack_with(input, options, &Workers::new(options.jobs, progress)?)
}

pub fn unpack_with(input: &Path, options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    // `unpack` keeps every kernel database. It removes only archives and their restore records.
    let options = &Options { keep_databases: true, ..options.for_amd()? };
    let (tree, wheels) = Input::open_for(input, options.destination.as_ref())?.into_tree()?;
    let (output, destination) = options.start(&tree, "-unpacked", workers.progress())?;
    let mut summary = Summary::new(tree.size(), &destination, options);
    summary.warn_of_unopened(wheels);
    summary.warn_of_unreadable(&tree);
    Unpacker { tree: &tree, options, output: &output }.write_tree(&mut summary, workers)?;
    // Windows cannot remove a file that is open. All the archives have been closed by this point.
    summary.warn_of_losses(Output::publish_all(vec![output], workers)?);
    Ok(summary)
}

impl Unpacker<'_> {
    fn write_tree(&self, summary: &mut Summary, workers: &Workers<'_>) -> Result<()> {
        let selection = &self.options.selection;
        let all_but_archives = ReadOptions { opens_archives: false, ..ReadOptions::EVERYTHING };
        let read = if self.options.compress { all_but_archives } else { ReadOptions::BINARIES };
        let files = scan::scan(self.tree, read, workers)?;
        guards::check_damage(&files, selection)?;
        // A binary with several hard links is unpacked once, under its first name.
        let mut seen = HashSet::new();
        let (packed, links): (Vec<_>, Vec<_>) = files
            .iter()
            .filter_map(|file| Some((file, file.content.packed()?)))
            .partition(|(file, _)| file.entry.inode().is_none_or(|inode| seen.insert(inode)));
        let loader = Loader::default();
        let found = workers.map(&packed, |&(file, packed)| {
            let binary =
                Obstacle::catch(BinaryToUnpack::find_code(file, packed, selection, &loader)).in_file(file.path())?;
            Ok((file, binary))
        })?;
        let binaries: Vec<_> = found.iter().filter_map(|(_, binary)| binary.as_ref().ok()).collect();
        let kept = binaries.iter().flat_map(|binary| &binary.wrappers).flat_map(|code| code.keys());
        guards::check_gpus_are_real(kept.cloned(), self.options)?;
        self.check_matches(&found, &binaries).in_file(&self.tree.path)?;
        let sizes: Vec<_> = binaries.iter().map(|binary| binary.code()).collect();
        guards::check_gpus_are_supported(&sizes, Vendor::Amd, self.options).in_file(&self.tree.path)?;
        // `--compress` also compresses the code that is not in archives.
        let decisions = &crate::decide::decide(
            if self.options.compress { &files[..] } else { &[] },
            Method::Compress,
            self.options,
        );
        let intended = RuntimeRequirements::intended_by(decisions);
        self.with_unpacked(intended, &binaries, &HashMap::new()).check(files.iter(), self.options)?;
        let code = binaries.iter().flat_map(|binary| &binary.wrappers).flat_map(|code| code.values());
        workers.expect(self.tree.size() + code.map(ArchivedCode::size).sum::<u64>());

        if !self.tree.unreadable.is_empty() && !binaries.is_empty() {
            summary.warn(
                ARCHIVE_DIRECTORY,
                "all archives stay, since a binary that kpack has no permission to read could need them",
            );
        }

        // Which archives must stay is known only after the binaries have been written. All other files can be copied in
        // the meantime.
        let inventory = ArchiveInventory::new(self.tree, &files, &binaries, selection, &loader);
        let may_go = inventory.unneeded(&binaries, &HashSet::new());
        let rest = files.iter().filter(|file| file.content.packed().is_none()).map(|file| file.entry);
        let outcomes = crate::rewrite::stage_changed_files(decisions, self.output, workers)?;
        outcomes.check_strict()?;
        let compressed = self.account_for_compressed(&outcomes, summary);
        let rest = rest.filter(|entry| !compressed.contains(entry.path.as_path()));
        let (in_doubt, others): (Vec<_>, Vec<_>) = rest.partition(|entry| may_go.contains(&entry.path));
        let mut forms = Forms::new();
        let ((), (unpacked, still_packed)) = workers.beside(
            |workers| self.keep_all(&others, workers),
            |workers| self.write_all(&found, &mut forms, summary, workers),
        )?;
        self.write_links(links.into_iter().map(|(file, _)| file.entry), &unpacked, summary, workers)?;
        if self.options.compress {
            let requirements = self.with_unpacked(outcomes.runtime_requirements(), &unpacked, &forms);
            summary.add_requirements(&requirements, files.iter(), self.options);
        }
        self.warn_of_record(summary);
        let goes = inventory.unneeded(&unpacked, &still_packed);
        let (mut gone, kept): (Vec<_>, Vec<_>) = in_doubt.into_iter().partition(|entry| goes.contains(&entry.path));
        self.keep_all(&kept, workers)?;
        for entry in others.into_iter().chain(kept) {
            summary.add_unchanged(self.tree, entry, self.options);
        }
        // Restore records are removed first. If this run is killed, a second run needs the archives to work out which
        // records can be removed.
        gone.sort_by_key(|entry| entry.path.extension() != Some(restore::EXTENSION.as_ref()));
        for entry in gone {
            self.output.remove(&entry.path);
            summary.add_removed(self.tree, entry);
        }
        Ok(())
    }

    /// Adds the runtime requirements of the unpacked `binaries` to `needs`, which holds those of the other files.
    fn with_unpacked<'a>(
        &self,
        mut needs: RuntimeRequirements<'a>,
        binaries: &[&BinaryToUnpack<'a>],
        forms: &Forms,
    ) -> RuntimeRequirements<'a> {
        for binary in binaries {
            match forms.get(&binary.file.entry.path) {
                Some(form) => needs.add_compressed(*form),
                None => binary
                    .wrappers
                    .iter()
                    .for_each(|unit| needs.add(binary.file, binary.storage_of(unit, self.options))),
            }
        }
        needs
    }

    /// Adds to the summary the files that `--compress` has staged, other than packed binaries. Returns their paths.
    fn account_for_compressed<'a>(&self, outcomes: &Outcomes<'a>, summary: &mut Summary) -> HashSet<&'a Path> {
        let mut paths = HashSet::new();
        for result in &outcomes.files {
            if matches!(result.decision.action, FileAction::Rewrite | FileAction::LeaveAlone(_)) {
                crate::report::account_for_file(result, self.options, summary);
                paths.insert(result.file.entry.path.as_path());
            }
        }
        paths
    }

    fn warn_of_record(&self, summary: &mut Summary) {
        let record = self.tree.entries.iter().find(|entry| ManifestKind::is_python_record(entry));
        if let Some(record) = record.filter(|_| self.options.compress && !summary.binaries.is_empty()) {
            summary.warn(record.name(), "unpack does not update RECORD files; `kpack slim --compress` does");
        }
    }

    fn check_matches(&self, found: &[CodeSearch<'_>], binaries: &[&BinaryToUnpack<'_>]) -> Result<()> {
        ensure!(!found.is_empty() || self.tree.is_directory(), NoMatch, "it is not a packed binary");
        let dropped: BTreeSet<_> =
            binaries.iter().flat_map(|binary| &binary.dropped).map(|(target, _)| target).collect();
        if !dropped.is_empty() && binaries.iter().all(|binary| binary.is_emptied()) {
            return Err(self.options.selection.no_match(dropped));
        }
        Ok(())
    }

    fn keep_all(&self, entries: &[&Entry], workers: &Workers<'_>) -> Result<()> {
        workers.map_largest_first(entries, |entry| entry.size(), |entry| self.output.keep(entry, workers))?;
        Ok(())
    }

    /// Writes the other names of hard-linked packed binaries. The last elements of `summary.binaries` must be the
    /// `unpacked` binaries, in the same order.
    fn write_links<'a>(
        &self,
        links: impl Iterator<Item = &'a Entry>,
        unpacked: &[&BinaryToUnpack<'_>],
        summary: &mut Summary,
        workers: &Workers<'_>,
    ) -> Result<()> {
        let sizes = unpacked
            .iter()
            .zip(&summary.binaries[summary.binaries.len() - unpacked.len()..])
            .map(|(binary, written)| (binary.file.entry.inode(), (written.bytes_after, written.fidelity)));
        let sizes: HashMap<_, _> = sizes.collect();
        for entry in links {
            if let Some(&(size, fidelity)) = sizes.get(&entry.inode()) {
                self.output.relink(entry)?;
                summary.add_link(self.tree, entry, size, fidelity);
            } else {
                self.output.keep(entry, workers)?;
                summary.add_unchanged(self.tree, entry, self.options);
            }
        }
        Ok(())
    }

    /// Writes every packed binary. Returns the binaries that are fat again, and the kernel names of the binaries that
    /// stay packed.
    fn write_all<'a>(
        &self,
        found: &'a [CodeSearch<'a>],
        forms: &mut Forms,
        summary: &mut Summary,
        workers: &Workers<'_>,
    ) -> Result<(Vec<&'a BinaryToUnpack<'a>>, HashSet<&'a str>)> {
        let mut unpacked = Vec::new();
        let mut still_packed = HashSet::new();
        for (file, binary) in found {
            let written = match binary {
                Ok(binary) => {
                    Obstacle::catch(self.write(binary, forms, summary, workers)).in_file(file.path())?.map(|()| binary)
                }
                Err(obstacle) => Err(obstacle.clone()),
            };
            match written {
                Ok(binary) => unpacked.push(binary),
                Err(obstacle) => {
                    guards::check_may_leave_alone(&file.path(), &obstacle, self.options)?;
                    summary.note_left_alone(self.tree, file.entry, &obstacle);
                    summary.add_unchanged(self.tree, file.entry, self.options);
                    self.output.keep(file.entry, workers)?;
                    still_packed.extend(file.content.packed().map(|packed| packed.marker.kernel_name.as_str()));
                }
            }
        }
        Ok((unpacked, still_packed))
    }

    fn write(
        &self,
        binary: &BinaryToUnpack<'_>,
        forms: &mut Forms,
        summary: &mut Summary,
        workers: &Workers<'_>,
    ) -> Result<()> {
        let is_spared = binary.is_emptied() && self.options.spares_optional_modules();
        ensure!(!is_spared, Obstacle, "it would be left with no device code; to unpack it anyway, add --allow no-code");
        let entry = binary.file.entry;
        let level = self.options.level();
        let data = binary.file.map()?;
        let record = read_record(binary, summary);
        let form = record.as_ref().and_then(exact::form);
        forms.extend(form.map(|form| (entry.path.clone(), form)));
        let original = match &record {
            Some(record) if form.is_some() || !self.options.compress => {
                exact::prepare(binary, record, &data, level, workers)?
            }
            _ => None,
        };
        // The binary is planned before its output file is created, so that an obstacle leaves no file behind.
        let plan_rebuilt = || rebuild::plan(binary, &data, form, self.options, workers);
        let planned = if original.is_none() { Some(plan_rebuilt()?) } else { None };

        let mut file = self.output.replace(entry)?;
        let fidelity = match original {
            Some(original) => original.write(&data, &mut file, workers)?,
            None => None,
        };
        let mut was_signed = false;
        if fidelity.is_none() {
            let assembly = match planned {
                Some(assembly) => assembly,
                // The output file exists by now, so it is too late to leave the binary alone.
                None => plan_rebuilt().map_err(|error| error!(Io, "{}", error.cause()))?,
            };
            assembly.write(&data, &mut file, workers, |_, _| {})?;
            was_signed = binary.file.content.host().is_some_and(|host| host.is_signed);
        }
        binary.account_for_code(&self.options.selection, summary);
        summary.add_binary(self.tree, entry, file.size(), fidelity.or(Some("rebuilt")), was_signed);
        file.finish_like(&self.tree.open(entry)?, &entry.metadata)
    }
}

/// Reads the binary's restore record, if it has one. An unreadable record is only a warning, because the binary can
/// still be rebuilt, although not byte for byte.
fn read_record(binary: &BinaryToUnpack<'_>, summary: &mut Summary) -> Option<RestoreRecord> {
    let path = binary.record.as_ref().filter(|path| path.is_file())?;
    let read = || RestoreRecord::read(&Mapped::open(path)?);
    match read() {
        Ok(record) => Some(record),
        Err(error) => {
            summary.warn(binary.file.name(), format!("its restore record is not used: {error}"));
            None
        }
    }
}
