//! The options of `slim`, `pack` and `unpack`.

use std::path::PathBuf;

use super::guard::Guard;
use super::patterns::Patterns;
use crate::base::error::{Result, ensure, error};
use crate::base::host_facts::{HostFacts, Strip};
use crate::base::progress::Progress;
use crate::containers::Tag;
use crate::formats::cuda;
use crate::formats::kpack::archive::Compression;
use crate::gpu::{self, Selection, Target, Vendor, detect};
use crate::system::files::{Destination, Output, Siblings, Tree};
use crate::workload::{NamedProfile, Profiles};

/// How to change a tree. Start from the default, and set the fields that matter.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Where the result goes. The default is beside the input.
    pub destination: Option<Destination>,
    /// The GPUs whose code is kept.
    pub selection: Selection,
    /// Starts the name of each archive. The default is the tree's name and a digest of its fat binaries' paths.
    pub group: Option<String>,
    /// Names one archive for all processors.
    pub family: Option<String>,
    /// Targets that the family's archive lists even if it has no code for them.
    pub(crate) listed: Vec<String>,
    /// The job is a step of an install or a build. An input without device code is then no mistake, and no record says
    /// that the result was slimmed, since its user never had more.
    pub(crate) is_step: bool,
    /// The paths to leave as they are, and the caller's own rules for kernel databases.
    pub patterns: Patterns,
    /// Of the chosen AMD GPUs' code, only what these profiles have used is kept. If the selection names no AMD GPU, the
    /// GPUs that they were recorded on are chosen.
    pub profiles: Profiles,
    /// The AMD GPUs that HIP would see on this machine.
    pub(crate) visible_gpus: Vec<Target>,
    /// This machine's comgr, if it confuses compressed bundles.
    pub(crate) faulty_comgr: Option<PathBuf>,
    /// How archives store code. The level also serves for bundles that are compressed again.
    pub compression: Compression,
    /// Keeps the kernel databases of other GPUs, and the files that hold only their code.
    pub keep_databases: bool,
    /// For `slim`: leaves NVIDIA's closed libraries as they are.
    pub keep_proprietary: bool,
    /// Removes the `.debug*` sections of AMD code objects. `slim` also removes CUDA's line information.
    pub strip_device_debug: bool,
    /// For `slim`: strips linked host binaries. This implies `strip_device_debug`.
    pub strip: Option<Strip>,
    /// For `slim`: removes the files that later layers of an image hide.
    pub drop_hidden: bool,
    /// For `slim`: also removes the large host binaries that `profiles` did not use. Stubs take the places of libraries and programs.
    pub drop_unused: bool,
    /// For `slim`: stores the kept code compressed, in a form that its vendor's runtime reads.
    pub compress: bool,
    /// The zstd level for CUDA's code. The default is nvcc's 19 with `compress`, and 9 without.
    pub cuda_level: Option<i32>,
    /// For `slim`: also opens the packages, tarballs and images that lie inside the input.
    pub nested: bool,
    /// For `slim`: the new name of an image.
    pub(crate) tag: Option<Tag>,
    /// The number of threads. Zero is one for each processor.
    pub jobs: usize,
    /// Replaces an output that exists. In place, it confirms that `profiles` may remove code for good.
    pub force: bool,
    /// The safety checks to lift.
    pub allow: Vec<Guard>,
    /// Fails on a binary that cannot be rewritten safely, instead of keeping it as it is.
    pub strict: bool,
    /// Works out the summary, and writes nothing. It fails where the real run would, except for an output that exists.
    pub dry_run: bool,
}

impl Options {
    /// Settles which GPUs are kept and which profiles apply. If no profile is for the chosen GPUs, this fails, or with
    /// that guard lifted it calls `warn` and goes on without profiles.
    pub(crate) fn with_profiles_settled(self, warn: impl Fn(&str)) -> Result<Self> {
        let settled = match self.profiles.for_gpus(&self.selection) {
            Ok((profiles, selection)) => Self { profiles, selection, ..self },
            Err(for_other_gpus) => {
                Guard::NoGpuProfile.check(&self.allow, for_other_gpus.clone())?;
                warn(&format!("{for_other_gpus}, so all code for that GPU stays"));
                let profiles = if self.drop_unused { self.profiles.without_code() } else { Profiles::default() };
                return Self { profiles, ..self }.with_binaries_checked();
            }
        };
        if let ([first, ..], true, false) = (settled.profiles.all(), settled.profiles.is_empty(), settled.drop_unused) {
            let useless = error!(
                NoMatch,
                "{} has used no AMD code, and without --drop-unused, --profile removes only AMD code", first.name.name
            );
            return Err(useless.with_hint(
                "add --drop-unused to `kpack slim` to remove the libraries and programs that the run did not use",
            ));
        }
        settled.with_binaries_checked()
    }

    /// For `drop_unused`, checks that the profiles list host binaries, and that they were recorded on the chosen GPUs.
    fn with_binaries_checked(self) -> Result<Self> {
        let profiles = self.profiles.all();
        if !self.drop_unused {
            return Ok(self);
        }
        ensure!(!profiles.is_empty(), InvalidArgument, "--drop-unused needs a --profile");
        if let Some(old) = profiles.iter().find(|named| named.profile.version == 1) {
            let refused = error!(Refused, "{} is a profile of version 1, which lists no host binaries", old.name.name);
            return Err(refused.with_hint("record the workload again, or leave out --drop-unused"));
        }
        let unrecorded: Vec<_> =
            self.selection.gpus().iter().filter(|gpu| !profiles.iter().any(|named| named.is_for(gpu))).collect();
        let refusal = if profiles.iter().all(|named| named.gpus.is_empty()) {
            error!(Refused, "the recorded runs used no GPU, so the libraries that a GPU needs look unused")
        } else if !unrecorded.is_empty() {
            error!(Refused, "no profile was recorded on {}, which may need other libraries", gpu::list(unrecorded))
        } else {
            return Ok(self);
        };
        Guard::NoGpuProfile
            .check(&self.allow, refusal.with_hint("record the workload on the GPU that it is meant for"))?;
        Ok(self)
    }

    /// The profiles that the job goes by.
    pub(crate) fn profiles_in_use(&self) -> Vec<&NamedProfile> {
        if self.drop_unused { self.profiles.all().iter().collect() } else { self.profiles.iter().collect() }
    }

    /// What is safe to compress depends on this machine's GPUs and libraries too, so this looks for those.
    pub(crate) fn for_this_machine(self) -> Self {
        if !self.compress {
            return self;
        }
        Self { faulty_comgr: crate::scan::faulty_system_comgr(), visible_gpus: detect::visible_to_hip(), ..self }
    }

    /// The options for a command that handles only HIP code.
    pub(crate) fn for_amd(&self) -> Result<Self> {
        Ok(Self { selection: self.selection.amd()?, ..self.clone() })
    }

    /// Whether AMD's code is stripped. A job that names only the other vendor's GPUs leaves it alone.
    pub(crate) fn strips_debug(&self) -> bool {
        self.strip_device_debug && self.selection.covers(Vendor::Amd)
    }

    /// Whether CUDA's code loses its line information.
    pub(crate) fn strips_lines(&self) -> bool {
        self.strip_device_debug && self.selection.covers(Vendor::Nvidia)
    }

    /// Whether the job edits the inside of this vendor's code objects, where they have something to lose.
    pub(crate) fn may_edit_code_of(&self, vendor: Vendor) -> bool {
        if vendor == Vendor::Amd { self.edits_code() } else { self.strips_lines() }
    }

    /// Whether the job may change binaries that have no device code.
    pub(crate) fn edits_host(&self) -> bool {
        self.strip.is_some() || self.drop_unused
    }

    /// Whether the job removes something that does not depend on the chosen GPUs.
    pub(crate) fn removes_more(&self) -> bool {
        self.edits_host() || self.drop_hidden || self.selection.drops_a_vendor()
    }

    /// Whether `slim` has anything to do.
    pub(crate) fn has_work(&self) -> bool {
        !self.selection.is_everything() || self.strip_device_debug || self.compress || self.removes_more()
    }

    /// Whether a binary without device code may change, so that its content must be kept when a package is opened.
    pub(crate) fn may_change_host_binary(&self, facts: &HostFacts) -> bool {
        self.drop_unused || self.strip.is_some_and(|level| facts.strip_savings[level as usize] > 0)
    }

    /// Whether the job edits the inside of AMD's code objects. `rewrite/code_object.rs` has the edits.
    pub(crate) fn edits_code(&self) -> bool {
        self.strips_debug()
    }

    /// Whether HIP code is compressed.
    pub(crate) fn compresses(&self) -> bool {
        self.compress && self.selection.covers(Vendor::Amd)
    }

    /// Whether the files of kernel databases must be read. Otherwise their paths alone decide whether they are kept.
    pub(crate) fn reads_databases(&self) -> bool {
        self.compresses() || !self.profiles.is_empty()
    }

    /// The options for `slim`. With no GPU named, it compresses and strips both vendors' code.
    pub(crate) fn for_slim(&self) -> Self {
        let strip_device_debug = self.strip_device_debug || self.strip.is_some();
        let is_for_both = (self.compress || strip_device_debug) && !self.is_step;
        let selection = if is_for_both { self.selection.clone().covering_both() } else { self.selection.clone() };
        Self { selection, strip_device_debug, ..self.clone() }
    }

    /// Without `--compress`, only the groups of entries that lose a member are compressed again, so a quick level will do.
    pub(crate) fn level_for_cuda(&self) -> i32 {
        self.cuda_level.unwrap_or(if self.compress { cuda::write::NVCC_LEVEL } else { 9 })
    }

    pub(crate) fn is_in_place(&self) -> bool {
        matches!(self.destination, Some(Destination::InPlace))
    }

    /// Whether a binary that has no code for the chosen GPUs keeps the code that it has. A copy can always be made again.
    pub(crate) fn spares_optional_modules(&self) -> bool {
        self.is_in_place() && !self.allow.contains(&Guard::NoCode)
    }

    /// Where the result will be. `suffix` makes the default from the input's name.
    pub(crate) fn output_path(&self, tree: &Tree, suffix: &str) -> Result<PathBuf> {
        match &self.destination {
            Some(Destination::New(path) | Destination::Merge(path)) => Ok(path.clone()),
            Some(Destination::InPlace) => Ok(tree.path.clone()),
            None => tree.sibling(suffix),
        }
    }

    /// Starts the output for `tree`, and returns it with its path.
    pub(crate) fn start<'a>(
        &self,
        tree: &'a Tree,
        suffix: &str,
        progress: &dyn Progress,
    ) -> Result<(Output<'a>, PathBuf)> {
        let path = self.output_path(tree, suffix)?;
        let destination = self.destination.clone().unwrap_or_else(|| Destination::New(path.clone()));
        Ok((Output::like(tree, &destination, self.force, self.dry_run, &Siblings::default(), progress)?, path))
    }

    pub(crate) fn level(&self) -> i32 {
        if let Compression::Zstd(level) = self.compression { level } else { 3 }
    }
}
