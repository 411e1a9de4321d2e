//! `kpack split-wheel`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueEnum};

use super::flags::{SPLIT, Splitting};
use crate::base::error::error;
use crate::cli::flags::Shared;
use crate::cli::status::Status;
use crate::cli::summary::report;
use crate::gpu::{Selection, database, list};
use crate::packaging::wheel;
use crate::system::workers::Workers;

/// The database handlers of `--wheel-type torch-fat`.
const TORCH_FAT: [&str; 5] = ["rocblas", "hipblaslt", "hipsparselt", "aotriton", "miopen"];

#[derive(Args)]
pub struct SplitWheelArguments {
    /// A .whl file, or an unpacked wheel
    #[arg(long, value_name = "PATH")]
    input: PathBuf,
    /// The start of each device package's name, such as amd-torch-device
    #[arg(long, value_name = "NAME")]
    device_package_prefix: String,
    /// The directory in the wheel whose binaries are split, such as torch. It gets the .kpack directory
    #[arg(long, value_name = "DIR")]
    overlay_root: String,
    /// More requirements for device wheels; @GFXARCH@ stands for the target
    #[arg(long, value_name = "REQ", num_args = 0..)]
    device_requires_dist: Vec<String>,
    /// torch-fat is short for --databases rocblas hipblaslt hipsparselt aotriton miopen
    #[arg(long, value_parser = ["torch-fat"])]
    wheel_type: Option<String>,
    /// Kernel databases to move into their GPUs' wheels. This replaces the preset, also when it is empty
    #[arg(long, value_name = "DATABASE", num_args = 0..)]
    databases: Option<Vec<String>>,
    /// Write wheel files, or unpacked wheels
    #[arg(long, value_enum, default_value = "wheel")]
    output_format: OutputFormat,
    /// Also write the host wheel as a variant wheel (PEP 850)
    #[arg(long)]
    generate_variant_wheel: bool,
    /// The label at the end of the variant wheel's name
    #[arg(long, value_name = "LABEL", default_value = "variant")]
    variant_label: String,
    #[command(flatten)]
    splitting: Splitting,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OutputFormat {
    Wheel,
    Directory,
}

pub fn run(arguments: SplitWheelArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let handlers = match arguments.databases {
        Some(named) => named,
        None if arguments.wheel_type.is_some() => TORCH_FAT.map(str::to_owned).to_vec(),
        None => Vec::new(),
    };
    for name in &handlers {
        if !database::handlers().any(|known| known == name) {
            let hint = format!("there are {}", list(database::handlers()));
            return Err(error!(NoMatch, "'{name}' is not a kind of kernel database").with_hint(hint).into());
        }
    }
    let options = wheel::WheelSplitOptions {
        job: arguments.splitting.job(Selection::default()),
        output: arguments.splitting.output_dir,
        package_prefix: arguments.device_package_prefix,
        overlay_root: arguments.overlay_root,
        requirements: arguments.device_requires_dist,
        handlers,
        as_directories: arguments.output_format == OutputFormat::Directory,
        variant_label: arguments.generate_variant_wheel.then_some(arguments.variant_label),
        scratch: arguments.splitting.tmp_dir,
        old_loaders: arguments.splitting.old_loaders,
    };
    let workers = Workers::new(shared.jobs(), status)?;
    let summary = wheel::split(&arguments.input, &options, &workers)?;
    report(&summary, SPLIT, shared, status)
}
