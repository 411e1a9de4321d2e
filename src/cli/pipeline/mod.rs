//! The packaging commands, and the flags that they share. Their flags are those of AMD's tools.

pub mod recombine;
pub mod split;
pub mod split_wheel;

use std::path::{Path, PathBuf};

use clap::Args;

use super::flags::{Compressing, Stripping};
use super::text;
use crate::base::error::Result;
use crate::gpu::Selection;
use crate::ops::job::Options;
use crate::packaging::artifact::repository;
use crate::system::workers::Workers;

const SPLIT: [&str; 2] = ["Split", "Would split"];

#[derive(Args)]
struct Splitting {
    /// Where the results go. It is created if need be, and may hold other things
    #[arg(long, short, value_name = "DIR")]
    output_dir: PathBuf,
    /// One archive for each processor, with the extra entries that AMD's loader of July 2026 needs
    #[arg(long)]
    old_loaders: bool,
    #[command(flatten)]
    compressing: Compressing,
    #[command(flatten)]
    stripping: Stripping,
    /// Fail on a binary that cannot be rewritten safely, instead of copying it unchanged
    #[arg(long)]
    strict: bool,
    /// Work out and report the result, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// For scratch files [default: the system's]
    #[arg(long, value_name = "DIR")]
    tmp_dir: Option<PathBuf>,
    /// Accepted for AMD's command lines, and not used
    #[arg(long, value_name = "PATH")]
    clang_offload_bundler: Option<PathBuf>,
}

#[derive(Args)]
struct Archiving {
    /// Also write each artifact as a tarball, with checksums and an index, so that `kpack install` can fetch it
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "zst", value_parser = ["zst", "xz"], conflicts_with = "dry_run")]
    archive: Option<String>,
}

impl Archiving {
    /// Each artifact comes with its targets.
    fn publish(&self, directory: &Path, artifacts: Vec<(String, Vec<String>)>, workers: &Workers<'_>) -> Result<()> {
        let tarballs = artifacts
            .iter()
            .flat_map(|(name, _)| ["zst", "xz"].map(|format| (format, directory.join(format!("{name}.tar.{format}")))));
        for (_, stale) in tarballs.filter(|(format, path)| self.archive.as_deref() != Some(format) && path.exists()) {
            text::warning(format_args!(
                "{}: it is from an earlier run; remove it, or renew it with --archive",
                stale.display()
            ));
        }
        self.archive.iter().try_for_each(|format| repository::publish(directory, &artifacts, format, workers))
    }
}

impl Splitting {
    fn job(&self, selection: Selection) -> Options {
        Options {
            selection,
            compression: self.compressing.compression(),
            strip_device_debug: self.stripping.strip_device_debug,
            strict: self.strict,
            dry_run: self.dry_run,
            ..Options::default()
        }
    }
}
