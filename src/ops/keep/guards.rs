//! The conditions under which a job stops. A dry run meets them too.

use std::collections::HashSet;
use std::path::Path;

use super::decision::{Fate, Keep, Reason};
use super::last_code::CodePlace;
use crate::base::error::{Obstacle, Result, error};
use crate::gpu::{Target, names};
use crate::ops::job::Options;

impl Keep<'_> {
    /// Stops on the first file that the job concerns and cannot read.
    pub fn check_damage(&self) -> Result<()> {
        let mut damaged = self.files.iter().filter(|decision| matches!(decision.fate, Fate::Stays(Reason::Damaged)));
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

    /// Stops a job in place that would take a binary's last code, unless it is forced.
    pub fn check_last_code(&self) -> Result<()> {
        let Some(emptied) = self.emptied().into_iter().next() else { return Ok(()) };
        let subject = match emptied.code {
            CodePlace::OwnFile | CodePlace::Archives => "it",
            CodePlace::ArchivesOf(binary) => binary,
        };
        check_may_empty(&emptied.file.path(), subject, self.options)
    }

    /// Stops a strict job if a file is left alone.
    pub fn check_strict(&self) -> Result<()> {
        for decision in &self.files {
            if let Fate::LeftAlone(obstacle) = &decision.fate {
                check_may_leave_alone(&decision.file.path(), obstacle, self.options)?;
            }
        }
        Ok(())
    }
}

/// The guard for a binary that is about to lose all its device code. `subject` is what the message calls that binary.
pub fn check_may_empty(path: &Path, subject: &str, options: &Options) -> Result<()> {
    if options.is_in_place() && !options.force {
        return Err(error!(Refused, "{subject} would be left with no device code, which cannot be undone in place")
            .with_hint("see what would go with --dry-run --force; then add its GPU to --arch, or go ahead with --force")
            .in_file(path));
    }
    Ok(())
}

/// A slip such as `sm_98` may match some code, and cost the real GPU its own. `present` is what the input has code for.
pub fn check_gpus_are_real(present: impl Iterator<Item = Target>, options: &Options) -> Result<()> {
    let present: HashSet<_> = present.map(|target| target.as_gpu()).collect();
    let doubtful = options.selection.unknown_gpus().iter().find(|gpu| !present.contains(&gpu.as_gpu()));
    if let Some(gpu) = doubtful
        && options.is_in_place()
        && !options.force
    {
        return Err(error!(Refused, "{gpu} is no GPU that kpack knows, and the input has no code for exactly that")
            .with_hint(format!("did you mean {}? If not, go ahead with --force", names::nearest(gpu).join(" or "))));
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
