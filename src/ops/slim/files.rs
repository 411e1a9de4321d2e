//! Plans and writes the files of one tree, and settles each one's fate.

use super::bundles::{self, Slimmed};
use super::{archives, compress, sections};
use crate::base::digest::Wanted;
use crate::base::error::{InFile, Obstacle, Result};
use crate::job::Options;
use crate::ops::keep::{FileAction, FileDecision, Rewrite, WhyKept};
use crate::system::files::{Entry, Output};
use crate::system::workers::Workers;

pub struct FileWriter<'a> {
    pub options: &'a Options,
    pub output: &'a Output<'a>,
    /// The digests of a file that manifests want.
    pub wanted_for: &'a (dyn Fn(&Entry) -> Wanted + Sync),
}

impl FileWriter<'_> {
    pub fn write(
        &self,
        files: Vec<&mut FileDecision<'_>>,
        estimates: Option<&compress::Estimates>,
        workers: &Workers<'_>,
    ) -> Result<()> {
        // Bundles are compressed in order and under the memory budget. Everything else only moves bytes.
        let (slow, quick): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|decision| bundles::to_compress(decision, self.options).next().is_some());
        let (quick_fates, slow_fates) = workers.beside(
            |workers| {
                let write = |decision: &&mut FileDecision<'_>| self.write_file(decision, Vec::new(), workers);
                workers.map_largest_first(&quick, |decision| decision.file.entry.size(), write)
            },
            |workers| {
                let files: Vec<&FileDecision<'_>> = slow.iter().map(|decision| &**decision).collect();
                let write = |decision: &FileDecision<'_>, compressed| self.write_file(decision, compressed, workers);
                match estimates {
                    Some(estimates) => {
                        files.iter().map(|file| write(file, estimates.of_file(file, self.options))).collect()
                    }
                    None => compress::each_file(&files, self.options, workers, write),
                }
            },
        )?;

        for (decision, fate) in quick.into_iter().zip(quick_fates).chain(slow.into_iter().zip(slow_fates)) {
            decision.fate = fate;
        }
        Ok(())
    }

    /// `compressed` is what became of the file's bundles [`bundles::to_compress`].
    fn write_file(
        &self,
        decision: &FileDecision<'_>,
        compressed: Vec<Option<Slimmed>>,
        workers: &Workers<'_>,
    ) -> Result<FileAction> {
        let entry = decision.file.entry;
        let wanted = || if self.output.is_dry() { Wanted::NONE } else { (self.wanted_for)(entry) };
        let settled = match &decision.fate {
            FileAction::ToPlan if decision.file.archive.is_some() => {
                archives::write(decision, self.options, self.output, wanted(), workers)
            }
            FileAction::ToPlan => self.write_binary(decision, compressed, wanted(), workers),
            fate => Ok(fate.clone()),
        };
        let fate = settled.map_err(|error| error.in_file(&decision.file.path()))?;
        match fate {
            FileAction::Rewritten(_) => {}
            FileAction::Removed => {
                self.output.remove(&entry.path);
                workers.step(entry.size())?;
            }
            _ => self.output.keep(entry, workers)?,
        }
        Ok(fate)
    }

    /// Writes a binary, a bare bundle or an emptied table, unless planning shows that it should stay.
    fn write_binary(
        &self,
        decision: &FileDecision<'_>,
        compressed: Vec<Option<Slimmed>>,
        wanted: Wanted,
        workers: &Workers<'_>,
    ) -> Result<FileAction> {
        let entry = decision.file.entry;
        let data = decision.file.map()?;
        let planned = match decision.stand_in() {
            Some(plan) => Ok(Some(Slimmed { plan, ..Slimmed::default() })),
            None => {
                sections::plan_file(&data, &|range| data.release(range), &decision.regions, self.options, compressed)
            }
        };
        let Slimmed { plan, debug_removed, compression_saved } = match Obstacle::catch(planned)? {
            Ok(Some(slimmed)) => slimmed,
            Ok(None) => return Ok(FileAction::Stays(WhyKept::NothingToDrop)),
            Err(obstacle) => return Ok(FileAction::LeftAlone(obstacle)),
        };
        let rewrite = Rewrite { size: plan.size(), debug_removed, compression_saved, ..Rewrite::default() };
        if !decision.gains_from(&rewrite) {
            return Ok(FileAction::Stays(WhyKept::WouldNotShrink));
        }
        // Unmapping gives back the pages of the tables that planning has read.
        drop(data);
        let digest = || wanted.digests_of(|output| decision.file.map()?.write_planned(&plan, output));
        // The digest takes longest, so it starts at once, and whoever is free writes.
        let (digests, written) = workers.join(digest, || self.output.rewrite(entry, &plan, workers));
        written?;
        workers.step(entry.size().saturating_sub(plan.size()))?;
        Ok(FileAction::Rewritten(Box::new(Rewrite { digests: digests.in_file(decision.file.path())?, ..rewrite })))
    }
}
