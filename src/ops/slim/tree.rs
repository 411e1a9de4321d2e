//! Plans and writes the files of one tree, and settles each one's fate. With a dry output, that is the forecast.

use super::bundles::{self, Slimmed};
use super::{archives, recompress};
use crate::base::digest::Sha256Sum;
use crate::base::error::{InFile, Obstacle, Result};
use crate::containers::{Change, Changes, Fingerprint, Ledgers};
use crate::ops::job::Options;
use crate::ops::keep::{Decision, Fate, Keep, Reason, Rewrite};
use crate::ops::scan::Scanned;
use crate::system::files::{Output, Phase, Tree};
use crate::system::workers::Workers;

pub struct TreeSlimmer<'a> {
    pub options: &'a Options,
    pub output: &'a Output<'a>,
    pub ledgers: &'a Ledgers,
}

/// A file's fate once it is planned, and its new digest if a ledger wants that.
type Settled = (Fate, Sha256Sum);

/// Plans the files of one tree as `slim` would. Returns whether the sizes of some compressed bundles are estimates.
pub fn forecast(keep: &mut Keep<'_>, tree: &Tree, workers: &Workers<'_>) -> Result<bool> {
    // A ledger that cannot be read stops `slim`, but says nothing about device code.
    let ledgers = Ledgers::read(tree).unwrap_or_default();
    let slimmer = TreeSlimmer { options: keep.options, output: &Output::dry(tree), ledgers: &ledgers };
    let estimates = recompress::Estimates::sample(&keep.files, keep.options, workers)?;
    slimmer.write_with(&mut keep.files, estimates.as_ref(), workers)?;
    Ok(estimates.is_some())
}

/// A binary loses its last code only if the file that holds it is really rewritten, and only planning shows that.
/// Those files get their fates here, so that the guard can be right before anything is written.
pub fn plan_those_at_risk(keep: &mut Keep<'_>, workers: &Workers<'_>) -> Result<()> {
    if keep.emptied().is_empty() {
        return Ok(());
    }
    for decision in &mut keep.files {
        if matches!(decision.fate, Fate::ToPlan) && (decision.loses_all_code() || decision.file.archive.is_some()) {
            let output = Output::dry(decision.file.tree);
            let slimmer = TreeSlimmer { options: keep.options, output: &output, ledgers: &Ledgers::default() };
            slimmer.write(std::slice::from_mut(decision), workers)?;
            if let Fate::Rewritten(_) = decision.fate {
                decision.fate = Fate::ToPlan;
            }
        }
    }
    Ok(())
}

impl TreeSlimmer<'_> {
    pub fn write(&self, decisions: &mut [Decision<'_>], workers: &Workers<'_>) -> Result<Changes> {
        self.write_with(decisions, None, workers)
    }

    fn write_with(
        &self,
        decisions: &mut [Decision<'_>],
        estimates: Option<&recompress::Estimates>,
        workers: &Workers<'_>,
    ) -> Result<Changes> {
        let (ledgers, files): (Vec<_>, Vec<_>) =
            decisions.iter_mut().partition(|decision| self.ledgers.at(decision.file.entry).is_some());
        // Bundles are compressed again in order and under the memory budget. Everything else only moves bytes.
        let (slow, quick): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|decision| bundles::to_compress(decision, self.options).next().is_some());
        let (quick_fates, slow_fates) = workers.beside(
            |workers| {
                let write = |decision: &&mut Decision<'_>| self.write_file(decision, Vec::new(), workers);
                workers.map_largest_first(&quick, |decision| decision.file.entry.size(), write)
            },
            |workers| {
                let files: Vec<&Decision<'_>> = slow.iter().map(|decision| &**decision).collect();
                let write = |decision: &Decision<'_>, compressed| self.write_file(decision, compressed, workers);
                match estimates {
                    Some(estimates) => {
                        files.iter().map(|file| write(file, estimates.of_file(file, self.options))).collect()
                    }
                    None => recompress::each_file(&files, self.options, workers, write),
                }
            },
        )?;

        let mut changes = Changes::new();
        for (decision, (fate, sha256)) in quick.into_iter().zip(quick_fates).chain(slow.into_iter().zip(slow_fates)) {
            let change = match &fate {
                Fate::Removed => Some(Change::Removed),
                Fate::Rewritten(rewrite) => Some(Change::Rewritten(Fingerprint { size: rewrite.size, sha256 })),
                _ => None,
            };
            changes.extend(change.map(|change| (decision.file.entry.name(), change)));
            decision.fate = fate;
        }
        self.write_ledgers(ledgers, &mut changes, workers)?;
        Ok(changes)
    }

    /// In place, ledgers are published before the files, so that a second run after a crash arrives at both.
    fn write_ledgers(
        &self,
        ledgers: Vec<&mut Decision<'_>>,
        changes: &mut Changes,
        workers: &Workers<'_>,
    ) -> Result<()> {
        let mut own_changes = Changes::new();
        for decision in ledgers {
            let Scanned { tree, entry, .. } = *decision.file;
            let Some(text) = self.ledgers.at(entry).and_then(|ledger| ledger.updated(changes)) else {
                self.output.keep(entry, workers)?;
                continue;
            };
            let mut file = self.output.create(&entry.path, Phase::Dependencies)?;
            file.write_bytes(&text)?;
            file.finish_like(&tree.open(entry)?, &entry.metadata)?;
            let size = text.len() as u64;
            decision.fate = Fate::Updated(size);
            own_changes.insert(entry.name(), Change::Rewritten(Fingerprint { size, sha256: Sha256Sum::default() }));
        }
        changes.append(&mut own_changes);
        Ok(())
    }

    /// `compressed` is what became of the file's bundles [`bundles::to_compress`].
    fn write_file(
        &self,
        decision: &Decision<'_>,
        compressed: Vec<Option<Slimmed>>,
        workers: &Workers<'_>,
    ) -> Result<Settled> {
        let entry = decision.file.entry;
        let wants_digest = || !self.output.is_dry() && self.ledgers.lists(entry);
        let settled = match &decision.fate {
            Fate::ToPlan if decision.file.archive.is_some() => {
                archives::write(decision, self.options, self.output, wants_digest(), workers)
            }
            Fate::ToPlan => self.write_binary(decision, compressed, wants_digest(), workers),
            fate => Ok((fate.clone(), Sha256Sum::default())),
        };
        let (fate, sha256) = settled.map_err(|error| error.in_file(&decision.file.path()))?;
        match fate {
            Fate::Rewritten(_) => {}
            Fate::Removed => {
                self.output.remove(&entry.path);
                workers.step(entry.size())?;
            }
            _ => self.output.keep(entry, workers)?,
        }
        Ok((fate, sha256))
    }

    /// Writes a binary or a bare bundle, unless planning shows that it should stay.
    fn write_binary(
        &self,
        decision: &Decision<'_>,
        compressed: Vec<Option<Slimmed>>,
        wants_digest: bool,
        workers: &Workers<'_>,
    ) -> Result<Settled> {
        let entry = decision.file.entry;
        let data = decision.file.map()?;
        let planned =
            bundles::plan_file(&data, &|range| data.release(range), &decision.regions, self.options, compressed);
        let Slimmed { plan, debug_removed } = match Obstacle::catch(planned)? {
            Ok(Some(slimmed)) => slimmed,
            Ok(None) => return Ok((Fate::Stays(Reason::NothingToDrop), Sha256Sum::default())),
            Err(obstacle) => return Ok((Fate::LeftAlone(obstacle), Sha256Sum::default())),
        };
        let rewrite = Rewrite { size: plan.size(), debug_removed, archive: None };
        if !decision.gains_from(&rewrite) {
            return Ok((Fate::Stays(Reason::WouldNotShrink), Sha256Sum::default()));
        }
        // Unmapping gives back the pages of the tables that planning has read.
        drop(data);
        let digest = || if wants_digest { decision.file.map()?.sha256_after(&plan) } else { Ok(Sha256Sum::default()) };
        // The digest takes longest, so it starts at once, and whoever is free writes.
        let (sha256, written) = workers.join(digest, || self.output.rewrite(entry, &plan, workers));
        written?;
        workers.step(entry.size().saturating_sub(plan.size()))?;
        Ok((Fate::Rewritten(rewrite), sha256.in_file(decision.file.path())?))
    }
}
