//! Flags that several commands share, turned into checked values.

use std::path::PathBuf;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};

use crate::base::error::Result;
use crate::base::host_facts::Strip;
use crate::formats::kpack::archive::Compression;
use crate::gpu::{Selection, Vendor, names};
use crate::job::{Guard, Options, Patterns};
use crate::system::files::Destination;
use crate::workload::Profiles;

// The headings under which `--help` lists flags.
pub const OUTPUT: &str = "Output";
const SAFETY: &str = "Safety";
pub const REMOVING_MORE: &str = "Making it smaller";

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Shared {
    /// Number of worker threads [default: one for each processor]
    #[arg(short, long, value_name = "N", global = true, value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
    /// Print only warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// List every file
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

impl Shared {
    pub fn jobs(&self) -> usize {
        self.jobs.map_or(0, usize::from)
    }
}

#[derive(Args)]
pub struct Arch {
    /// The GPUs to keep code for: names such as sm_89, 8.9 or gfx1100, a family such as gfx110X-all, or native for the
    /// GPUs of this machine. Separate several with commas
    #[arg(long, value_name = "GPU")]
    arch: Vec<String>,
}

impl Arch {
    pub fn selection(&self) -> Result<Selection> {
        if self.arch.is_empty() {
            return Ok(Selection::default());
        }
        let selection = Selection::parse(&self.arch.join(","))?;
        for gpu in selection.unknown_gpus() {
            let nearest = names::nearest(gpu).join(" or ");
            super::text::warning(format_args!("kpack does not know the GPU {gpu}; did you mean {nearest}?"));
        }
        Ok(selection)
    }

    /// For commands that know only AMD's GPUs. A machine may have NVIDIA's too, so `native` gets no warning.
    pub fn amd(&self) -> Result<Selection> {
        let named = self.selection()?;
        let is_native = self.arch.join(",").to_ascii_lowercase().contains("native");
        let amd = named.amd()?;
        for gpu in named.gpus_of(Vendor::Nvidia).filter(|_| !is_native) {
            super::text::warning(format_args!(
                "{gpu} is ignored, because this command handles only AMD's code. Use `kpack slim` for CUDA code"
            ));
        }
        Ok(amd)
    }
}

#[derive(Args)]
pub struct Workload {
    /// A profile from `kpack record`. Keep only the AMD kernels that its run used; for NVIDIA, add --drop-unused.
    /// Repeat the flag for several profiles. --arch defaults to the recorded GPUs
    #[arg(long, value_name = "PROFILE")]
    profile: Vec<PathBuf>,
}

impl Workload {
    /// The profiles, and the `named` GPUs with theirs.
    pub fn read(&self, named: Selection) -> Result<(Profiles, Selection)> {
        Profiles::read(&self.profile)?.for_gpus(&named)
    }

    pub fn added_to(&self, options: Options) -> Result<Options> {
        Options { profiles: Profiles::read(&self.profile)?, ..options }
            .with_profiles_settled(|warning| super::text::warning(warning))
    }
}

/// The user's own rules for paths.
#[derive(Args)]
pub struct Rules {
    /// Leave the paths that match this glob unchanged. Globs work as in .gitignore. Repeat the flag for several
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Also delete other GPUs' files that match this glob, in which {arch} stands for a GPU's name. Repeat the flag for
    /// several
    #[arg(long, value_name = "PATTERN")]
    drop: Vec<String>,
}

pub fn words(values: &[String]) -> Vec<&str> {
    values.iter().map(String::as_str).collect()
}

impl Rules {
    pub fn patterns(&self) -> Result<Patterns> {
        Patterns::parse(&words(&self.exclude), &words(&self.drop))
    }
}

#[derive(Args)]
pub struct Nesting {
    /// Also open the wheels, packages, tarballs and images that lie inside the input
    #[arg(long)]
    pub nested: bool,
}

#[derive(Args)]
pub struct Allow {
    /// Turn off one safety check. When a check stops a command, the error gives its name. Repeat the flag for several
    #[arg(long = "allow", value_name = "NAME", value_delimiter = ',', help_heading = SAFETY)]
    pub guards: Vec<Guard>,
}

impl ValueEnum for Guard {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

#[derive(Args)]
pub struct Licensing {
    /// Leave NVIDIA's closed libraries, such as cuBLAS, unchanged. Their licence does not allow changes
    #[arg(long)]
    pub keep_proprietary: bool,
}

/// Where a changed tree goes, and how carefully.
#[derive(Args)]
pub struct Writing {
    /// A new or empty directory for the result [default: beside the input]
    #[arg(short, long, value_name = "OUT", help_heading = OUTPUT)]
    output: Option<PathBuf>,
    /// Change the input itself, and make no copy
    #[arg(long, conflicts_with = "output", help_heading = OUTPUT)]
    in_place: bool,
    /// Replace OUT if it exists. You also need this to use --profile with --in-place
    #[arg(long, help_heading = OUTPUT)]
    force: bool,
    #[command(flatten)]
    allow: Allow,
    /// Fail if a binary cannot be rewritten safely. Without this flag, such a binary is kept unchanged
    #[arg(long, help_heading = SAFETY)]
    strict: bool,
    /// Show what would happen, but write nothing
    #[arg(long, help_heading = OUTPUT)]
    dry_run: bool,
}

impl Writing {
    pub fn options(self, arch: &Arch, shared: &Shared) -> Result<Options> {
        let Self { output, in_place, force, allow, strict, dry_run } = self;
        let destination = if in_place { Some(Destination::InPlace) } else { output.map(Destination::New) };
        Ok(Options {
            destination,
            selection: arch.selection()?,
            jobs: shared.jobs(),
            force,
            allow: allow.guards,
            strict,
            dry_run,
            ..Options::default()
        })
    }
}

#[derive(Args)]
pub struct Compressing {
    /// How archives store code objects
    #[arg(long, value_enum, default_value = "zstd", ignore_case = true)]
    compression: Scheme,
    #[command(flatten)]
    level: Level,
}

#[derive(Args)]
pub struct Stripping {
    /// Remove debug information from device code: AMD's debug sections, and for `slim` also what nvcc's -lineinfo adds
    #[arg(long, help_heading = REMOVING_MORE)]
    pub strip_device_debug: bool,
}

/// What `slim` removes besides other GPUs' code. `inspect` takes the same flags, and predicts the saving.
#[derive(Args)]
pub struct RemovingMore {
    /// Remove debug information and symbol tables from programs and libraries. This includes --strip-device-debug. Use
    /// --strip=debug to keep the symbol tables, for perf and stack traces
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "all", help_heading = REMOVING_MORE)]
    strip: Option<Strip>,
    /// Remove the files that later layers of an image replace or delete
    #[arg(long, help_heading = REMOVING_MORE)]
    drop_hidden: bool,
    /// Remove all of this vendor's device code and kernel databases
    #[arg(long, value_name = "VENDOR", value_delimiter = ',', ignore_case = true, help_heading = REMOVING_MORE)]
    drop_vendor: Vec<Vendor>,
    /// With --profile, also remove the libraries and programs of 1 MB or more that the run did not use. Each is
    /// replaced by a stub that stops with a clear error
    #[arg(long, requires = "profile", help_heading = REMOVING_MORE)]
    drop_unused: bool,
}

impl RemovingMore {
    pub fn added_to(&self, options: Options) -> Result<Options> {
        let selection =
            self.drop_vendor.iter().try_fold(options.selection.clone(), |kept, &vendor| kept.without_vendor(vendor))?;
        Ok(Options {
            strip: self.strip,
            drop_hidden: self.drop_hidden,
            drop_unused: self.drop_unused,
            selection,
            ..options
        })
    }
}

impl ValueEnum for Strip {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::All, Self::Debug]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(if *self == Self::All { "all" } else { "debug" }))
    }
}

impl ValueEnum for Vendor {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::BOTH
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(if *self == Self::Amd { "amd" } else { "nvidia" }))
    }
}

#[derive(Args)]
pub struct CompressedBundles {
    /// Compress the device code that is kept. The result needs HIP 6.2 or later, or NVIDIA driver 550 or later
    #[arg(long, help_heading = REMOVING_MORE)]
    compress: bool,
}

impl CompressedBundles {
    pub fn added_to(&self, options: Options) -> Options {
        Options { compress: self.compress, ..options }.for_this_machine()
    }
}

#[derive(Args)]
pub struct Level {
    /// The zstd compression level, from 1 to 22 [default: 3; for CUDA code 19, as in nvcc]
    #[arg(long, alias = "compression-level", value_name = "N", value_parser = clap::value_parser!(i32).range(1..=22))]
    pub level: Option<i32>,
}

impl Level {
    pub fn zstd(&self) -> Compression {
        Compression::Zstd(self.level.unwrap_or(3))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Scheme {
    None,
    Zstd,
}

impl Compressing {
    pub fn compression(&self) -> Compression {
        match self.compression {
            Scheme::None => Compression::None,
            Scheme::Zstd => self.level.zstd(),
        }
    }
}
