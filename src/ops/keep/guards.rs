//! The conditions under which a job stops. A dry run meets them too.

use std::collections::HashSet;
use std::path::Path;

use super::decision::{Decisions, FileAction, WhyKept};
use crate::base::error::{Obstacle, Result, error};
use crate::gpu::{self, Selection, Target, Vendor, names};
use crate::job::{Guard, Options};
use crate::scan::ScannedFile;

impl Decisions<'_> {
    /// Stops on the first file that the job concerns and cannot read.
    pub fn check_damage(&self) -> Result<()> {
        let mut damaged =
            self.files.iter().filter(|decision| matches!(decision.fate, FileAction::Stays(WhyKept::Damaged)));
        match damaged.find_map(|decision| decision.file.damage_for(&self.options.selection)) {
            Some(damage) => Err(damage.error.clone()),
            None => Ok(()),
        }
    }

    /// Stops if the choice of GPUs looks like a mistake.
    pub fn check_gpus_are_real(&self) -> Result<()> {
        let owners = self.files.iter().filter_map(|decision| Target::parse(&decision.file.database.as_ref()?.owner));
        check_gpus_are_real(self.targets().into_iter().chain(owners), self.options)
    }

    /// Stops a strict job if a file is left alone.
    pub fn check_strict(&self) -> Result<()> {
        for decision in &self.files {
            if let FileAction::LeftAlone(obstacle) = &decision.fate {
                check_may_leave_alone(&decision.file.path(), obstacle, self.options)?;
            }
        }
        Ok(())
    }
}

/// One vendor's device code in one binary.
pub struct BinaryCode {
    pub name: String,
    /// The size that the code had before any earlier job cut it down, so that a second run weighs it as the first did.
    pub bytes: u64,
    /// The binary has code, but none for the chosen GPUs.
    pub is_for_other_gpus: bool,
}

fn percent_of(part: u64, total: u64) -> f64 {
    (100.0 * part as f64 / total.max(1) as f64).round()
}

pub fn is_most(part: u64, total: u64) -> bool {
    percent_of(part, total) > 50.0
}

/// Stops a job in place if the binaries that have no code for the chosen GPUs hold more than half of this vendor's code.
pub fn check_gpus_are_supported(binaries: &[BinaryCode], vendor: Vendor, options: &Options) -> Result<()> {
    let lacking = binaries.iter().filter(|binary| binary.is_for_other_gpus);
    let Some(largest) = lacking.clone().max_by_key(|binary| binary.bytes) else { return Ok(()) };
    let total: u64 = binaries.iter().map(|binary| binary.bytes).sum();
    let bytes = lacking.clone().map(|binary| binary.bytes).sum();
    let percent = percent_of(bytes, total);
    if !is_most(bytes, total) || !options.is_in_place() {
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

/// A slip such as `sm_98` may match some code, and cost the real GPU its own. `present` is what the input has code for.
pub fn check_gpus_are_real(present: impl Iterator<Item = Target>, options: &Options) -> Result<()> {
    let present: HashSet<_> = present.map(|target| target.as_gpu()).collect();
    let doubtful = options.selection.unknown_gpus().iter().find(|gpu| !present.contains(&gpu.as_gpu()));
    if let Some(gpu) = doubtful
        && options.is_in_place()
    {
        let refusal = error!(Refused, "{gpu} is no GPU that kpack knows, and the input has no code for exactly that");
        let hint = format!("check the name; the nearest known is {}", names::nearest(gpu).join(" or "));
        Guard::UnknownGpu.check(&options.allow, refusal.with_hint(hint))?;
    }
    Ok(())
}

pub fn check_may_leave_alone(path: &Path, obstacle: &Obstacle, options: &Options) -> Result<()> {
    if options.strict {
        let refused = error!(Refused, "cannot be rewritten: {obstacle}").in_file(path);
        return Err(refused.with_hint("without --strict, it is kept unchanged"));
    }
    Ok(())
}

/// Stops on the first file whose damage concerns a job for these GPUs.
pub fn check_damage(files: &[ScannedFile<'_>], selection: &Selection) -> Result<()> {
    files.iter().find_map(|file| file.damage_for(selection)).map_or(Ok(()), |damage| Err(damage.error.clone()))
}
