//! `unpack`: turns packed binaries back into fat ones.

mod code;
mod exact;
mod numbering;
mod rebuild;
mod registrations;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use code::{Code, Unit};

use crate::base::error::{ErrorKind, InFile, Result, error};
use crate::base::progress::Progress;
use crate::formats::content;
use crate::formats::content::{Content, Packed};
use crate::formats::kpack::restore::Record;
use crate::formats::kpack::{marker, restore};
use crate::gpu;
use crate::gpu::Target;
use crate::ops::job;
use crate::ops::job::{Options, Summary};
use crate::runtime::loader::{ArchiveFile, Loader};
use crate::system::files::{Entry, Mapped, Output, Phase, Tree};
use crate::system::workers::Workers;

/// A packed binary, and the code that each of its wrappers is to get.
struct Binary<'a> {
    entry: &'a Entry,
    packed: &'a Packed,
    units: Vec<Unit>,
    archives: Vec<Arc<ArchiveFile>>,
    /// With no symlink in it.
    record: Option<PathBuf>,
}

struct Unpacker<'a> {
    tree: &'a Tree,
    options: &'a Options,
    workers: &'a Workers<'a>,
}

pub fn unpack(input: &Path, options: &Options, progress: &dyn Progress) -> Result<Summary> {
    let workers = Workers::new(options.jobs, progress)?;
    let options = &options.for_amd()?;
    let tree = Tree::read_for(input, options.destination.as_ref())?;
    let (output, mut summary) = options.start(&tree, "-unpacked")?;
    let files = job::survey(&tree, &|_, start| content::may_be_binary(start), &workers, |_| {})?;
    let unpacker = Unpacker { tree: &tree, options, workers: &workers };
    let loader = Loader::default();
    let packed: Vec<_> = files
        .iter()
        .filter_map(
            |(entry, content)| if let Content::Packed(packed) = content { Some((*entry, &**packed)) } else { None },
        )
        .collect();
    let mut binaries = workers.map(&packed, |(entry, packed)| Ok(unpacker.find_code(entry, packed, &loader)))?;
    unpacker.select(&mut binaries, &mut summary).in_file(input)?;
    let units = binaries.iter().flatten().flat_map(|binary| &binary.units);
    workers.expect(tree.size() + units.flat_map(Unit::values).map(Code::size).sum::<u64>());

    // Which archives stay is known only at the end. All other files can be copied meanwhile.
    let mut all = Spent::default();
    binaries.iter().flatten().for_each(|binary| all.add(binary));
    let in_doubt = all.files(&tree);
    let done = HashSet::<_>::from_iter(packed.iter().map(|(entry, _)| &entry.path));
    let rest = tree.entries.iter().filter(|entry| !done.contains(&entry.path));
    let (in_doubt, others): (Vec<_>, Vec<_>) = rest.partition(|entry| in_doubt.contains(&entry.path));
    let keep = |entries: &[&Entry]| {
        workers.map_largest_first(entries, |entry| entry.size(), |entry| output.keep(entry, &workers))
    };
    let (_, spent) =
        workers.beside(|_| keep(&others), |_| unpacker.write_all(&packed, &binaries, &output, &mut summary))?;
    let spent = spent.files(&tree);
    let (gone, kept): (Vec<_>, Vec<_>) = in_doubt.into_iter().partition(|entry| spent.contains(&entry.path));
    keep(&kept)?;
    others.into_iter().chain(kept).for_each(|entry| summary.kept(entry, options));
    for entry in gone {
        output.remove(&entry.path);
        summary.removed(entry);
    }
    // Windows cannot remove a file that is open.
    drop((binaries, loader));
    output.publish(&workers)?;
    Ok(summary)
}

impl Unpacker<'_> {
    fn find_code<'a>(&self, entry: &'a Entry, packed: &'a Packed, loader: &Loader) -> Result<Binary<'a>> {
        let real = crate::runtime::loader::real_place(&self.tree.path_of(entry));
        let paths = loader.present(&packed.marker, &real);
        let archives = paths.iter().map(|path| loader.open(path)).collect::<Result<Vec<_>>>()?;
        let units = numbering::units(packed, &archives, &self.tree.map(entry)?)?;
        let name = restore::path_for(&packed.marker);
        let record = paths
            .first()
            .zip(name.file_name())
            .and_then(|(archive, name)| archive.with_file_name(name).canonicalize().ok());
        Ok(Binary { entry, packed, units, archives, record })
    }

    fn select(&self, binaries: &mut [Result<Binary<'_>>], summary: &mut Summary) -> Result<()> {
        let selection = &self.options.selection;
        let present: BTreeSet<Target> =
            binaries.iter().flatten().flat_map(|binary| &binary.units).flat_map(|unit| unit.keys().cloned()).collect();
        if binaries.is_empty() && !self.tree.is_directory() {
            return Err(error!(NoMatch, "it is not a packed binary"));
        }
        if !present.is_empty() && !present.iter().any(|target| selection.keeps(target)) {
            return Err(selection.no_match(&present));
        }
        for binary in binaries.iter_mut().flatten() {
            for unit in &mut binary.units {
                unit.extract_if(.., |target, _| !selection.keeps(target))
                    .for_each(|(target, code)| summary.dropped_code(target.to_string(), code.size()));
            }
            let lacks = |gpu: &&Target| binary.units.iter().any(|unit| !unit.keys().any(|code| code.serves(gpu)));
            let lacking: Vec<_> = selection.gpus().iter().filter(lacks).collect();
            if binary.units.iter().all(Unit::is_empty) {
                job::check_may_empty(self.tree, binary.entry, self.options)?;
            }
            let facts = binary.archives.iter().filter_map(|archive| archive.facts(&binary.packed.marker.kernel_name));
            if facts.into_iter().any(|facts| facts.build_id != binary.packed.build_id) {
                summary.warn(binary.entry, "some of its code is from a build with another build id");
            }
            if !lacking.is_empty() {
                summary
                    .warn(binary.entry, format!("some or all of its wrappers have no code for {}", gpu::list(lacking)));
            } else if binary.units.iter().any(Unit::is_empty) {
                summary.warn(
                    binary.entry,
                    "some of its wrappers have no code in the archives present, and get empty bundles",
                );
            }
        }
        Ok(())
    }

    fn write_all(
        &self,
        packed: &[(&Entry, &Packed)],
        binaries: &[Result<Binary<'_>>],
        output: &Output<'_>,
        summary: &mut Summary,
    ) -> Result<Spent> {
        let mut spent = Spent::default();
        for ((entry, packed), binary) in packed.iter().zip(binaries) {
            let binary = binary.as_ref().map_err(Clone::clone);
            match binary.and_then(|binary| self.write(binary, output, summary).map(|()| binary)) {
                Ok(binary) => spent.add(binary),
                Err(reason) if reason.kind() == ErrorKind::Refused => {
                    summary.refused(self.tree, entry, &reason, self.options)?;
                    output.keep(entry, self.workers)?;
                    spent.still_needed.insert(packed.marker.kernel_name.clone());
                }
                Err(error) => return Err(error).in_file(self.tree.path_of(entry)),
            }
        }
        Ok(spent)
    }

    fn write(&self, binary: &Binary<'_>, output: &Output<'_>, summary: &mut Summary) -> Result<()> {
        let entry = binary.entry;
        let input = self.tree.open(entry)?;
        let data = self.tree.map(entry)?;
        let read = |path: &PathBuf| Record::read(&Mapped::new(&std::fs::File::open(path)?)?);
        let record = binary.record.as_ref().filter(|path| path.is_file()).map(read).transpose();
        let record = record
            .map_err(|error| summary.warn(entry, format!("its restore record is not used: {error}")))
            .unwrap_or(None);

        let original = record.as_ref().map(|record| exact::prepare(self, binary, record, &data)).transpose()?.flatten();
        // Planned before anything is created, so that a refusal leaves no file behind.
        let form = record.as_ref().and_then(exact::form);
        let rebuilt = || rebuild::plan(self, binary, &data, form);
        let planned = if original.is_none() { Some(rebuilt()?) } else { None };

        let mut file = output.create(&entry.path, Phase::Binaries)?;
        let mut fidelity = None;
        let mut was_signed = false;
        if let Some(original) = original {
            fidelity = original.write(self, &data, &mut file)?;
        }
        if fidelity.is_none() {
            let assembly = planned.map_or_else(|| rebuilt().map_err(|error| error!(Io, "{}", error.cause())), Ok)?;

            assembly.write(self, &data, &mut file, |_, _| {})?;
            was_signed =
                crate::formats::host::Image::parse_again(&data, crate::formats::host::Device::Hip)?.is_signed();
        }
        summary.code_objects += binary.units.iter().map(|unit| unit.len() as u64).sum::<u64>();
        summary.rewrote(entry, file.size(), fidelity.or(Some("rebuilt")), was_signed);
        file.finish_like(&input, &entry.metadata)
    }
}

/// What the binaries that are fat again no longer need.
#[derive(Default)]
struct Spent {
    kernel_names: HashSet<String>,
    still_needed: HashSet<String>,
    archives: Vec<Arc<ArchiveFile>>,
    records: Vec<PathBuf>,
}

impl Spent {
    fn add(&mut self, binary: &Binary<'_>) {
        self.kernel_names.insert(binary.packed.marker.kernel_name.clone());
        self.archives.extend(binary.archives.iter().cloned());
        self.records.extend(binary.record.clone());
    }

    /// From the root. An archive that also has code for a binary that is still packed, or is not here, stays.
    fn files(mut self, tree: &Tree) -> HashSet<PathBuf> {
        self.archives.sort_by_key(Arc::as_ptr);
        self.archives.dedup_by_key(|archive| Arc::as_ptr(archive));
        let is_spent = |name: &str| self.kernel_names.contains(name) && !self.still_needed.contains(name);
        let archives = self
            .archives
            .iter()
            .filter(|archive| archive.entries().iter().all(|entry| is_spent(marker::split_key(&entry.key).0)));
        let Ok(root) = tree.root.canonicalize() else { return HashSet::new() };
        let paths = archives.map(|archive| &archive.path).chain(&self.records);
        paths.filter_map(|path| Some(path.strip_prefix(&root).ok()?.to_owned())).collect()
    }
}
