//! The flags that the packaging commands share.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::base::error::Result;
use crate::cli::flags::{Compressing, Stripping};
use crate::cli::text;
use crate::gpu::Selection;
use crate::job::Options;
use crate::packaging::artifact::repository;
use crate::system::workers::Workers;

/// The verb that starts the summary of a real run, and that of a dry run.
pub const SPLIT: [&str; 2] = ["Split", "Would split"];

#[derive(Args)]
pub struct Splitting {
    /// The directory for the results. It is created if needed, and may hold other files
    #[arg(long, short, value_name = "DIR")]
    pub output_dir: PathBuf,
    /// Write one archive for each GPU, with the extra entries that AMD's loader of July 2026 needs
    #[arg(long)]
    pub old_loaders: bool,
    #[command(flatten)]
    compressing: Compressing,
    #[command(flatten)]
    stripping: Stripping,
    /// Fail if a binary cannot be rewritten safely. Without this flag, such a binary is kept unchanged
    #[arg(long)]
    strict: bool,
    /// Show what would happen, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// The directory for temporary files [default: TMPDIR]
    #[arg(long, value_name = "DIR")]
    pub tmp_dir: Option<PathBuf>,
    /// Ignored. It is accepted so that AMD's command lines work
    #[arg(long, value_name = "PATH")]
    clang_offload_bundler: Option<PathBuf>,
}

#[derive(Args)]
pub struct Archiving {
    /// Also write each artifact as a tarball, with checksums and an index, so that `kpack install` can fetch it
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "zst", value_parser = ["zst", "xz"], conflicts_with = "dry_run")]
    archive: Option<String>,
}

impl Archiving {
    /// Writes the tarballs if they were asked for, and warns of old ones. Each artifact is given by its name and targets.
    pub fn publish(&self, directory: &Path, artifacts: &[(String, Vec<String>)], workers: &Workers<'_>) -> Result<()> {
        for (name, _) in artifacts {
            for format in ["zst", "xz"] {
                let tarball = directory.join(format!("{name}.tar.{format}"));
                let is_renewed = self.archive.as_deref() == Some(format);
                if !is_renewed && tarball.exists() {
                    text::warning(format_args!(
                        "{}: it is from an earlier run; remove it, or renew it with --archive",
                        tarball.display()
                    ));
                }
            }
        }
        if let Some(format) = &self.archive {
            repository::publish(directory, artifacts, format, workers)?;
        }
        Ok(())
    }
}

impl Splitting {
    pub fn job(&self, selection: Selection) -> Options {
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
