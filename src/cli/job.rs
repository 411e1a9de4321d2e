//! `kpack pack`, `slim` and `unpack`, which share their flags.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgGroup;

use super::flags::{
    Arch, CompressedBundles, Compressing, Level, Licensing, Nesting, OUTPUT, RemovingMore, Rules, Shared, Stripping,
    Workload, Writing,
};
use super::pipe::Outgoing;
use super::status::Status;
use super::summary::report;
use crate::containers::Tag;
use crate::gpu::detect;
use crate::job::Options;
use crate::packaging::wheel::{self, Naming};
use crate::system::files::Destination;
use crate::system::workers::Workers;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("gpus").args(["arch", "profile"]).multiple(true)))]
#[command(mut_arg("drop", |drop| drop.requires("gpus")))]
pub struct PackArguments {
    /// A directory, or a single binary
    path: PathBuf,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    writing: Writing,
    /// The start of each archive's name [default: the directory's name and a digest of its fat binaries' paths]
    #[arg(long, value_name = "G")]
    group: Option<String>,
    /// Write one archive for all GPUs, .kpack/G-F.kpack, and not one for each GPU
    #[arg(long, value_name = "F")]
    family: Option<String>,
    /// With --family, list these GPUs in the archive even if it has no code for them
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "family")]
    list_arches: Vec<String>,
    /// Write into an OUT that already has files. Files with the same paths are replaced, and the others stay
    #[arg(long, requires = "output", help_heading = OUTPUT)]
    merge: bool,
    #[command(flatten)]
    compressing: Compressing,
    #[command(flatten)]
    stripping: Stripping,
    /// With --arch, keep other GPUs' kernel databases (of rocBLAS, MIOpen and so on) and their loose code files
    #[arg(long)]
    keep_databases: bool,
    #[command(flatten)]
    rules: Rules,
}

#[derive(clap::Args)]
#[command(mut_arg("arch", |arch| arch.required_unless_present_any(["strip", "strip_device_debug", "drop_hidden", "drop_vendor", "compress", "profile", "per_gpu"])))]
#[command(mut_arg("output", |output| output.help("Where the result goes: a new directory, a new file, or - for stdout. With several inputs, name a directory [default: PATH-slim]")))]
#[command(group(ArgGroup::new("gpus").args(["arch", "profile"]).multiple(true)))]
#[command(mut_arg("drop", |drop| drop.requires("gpus")))]
pub struct SlimArguments {
    /// What to slim: directories such as a virtual environment, wheels, packages, images, tarballs or binaries; - for
    /// stdin
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    writing: Writing,
    /// Keep other GPUs' kernel databases (of rocBLAS, MIOpen and so on) and their loose code files
    #[arg(long)]
    keep_databases: bool,
    #[command(flatten)]
    licensing: Licensing,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    nesting: Nesting,
    /// Write a wheel for each GPU into the directory OUT. uv picks among variant wheels by itself; a local version such
    /// as 1.0+sm86 is for pip. Without --arch, each GPU that the wheel has machine code for gets one
    #[arg(long, value_name = "HOW", requires = "output", conflicts_with_all = ["in_place", "profile", "tag"], help_heading = OUTPUT)]
    per_gpu: Option<Naming>,
    /// Give the new image this name, in place of its old tags
    #[arg(long, value_name = "NAME:TAG", help_heading = OUTPUT)]
    tag: Option<String>,
    #[command(flatten)]
    more: RemovingMore,
    #[command(flatten)]
    stripping: Stripping,
    #[command(flatten)]
    bundles: CompressedBundles,
    #[command(flatten)]
    level: Level,
}

#[derive(clap::Args)]
pub struct UnpackArguments {
    /// A packed directory, or a single packed binary
    path: PathBuf,
    #[command(flatten)]
    arch: Arch,
    #[command(flatten)]
    writing: Writing,
    #[command(flatten)]
    bundles: CompressedBundles,
    #[command(flatten)]
    level: Level,
}

pub fn pack(arguments: PackArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let PackArguments {
        path,
        arch,
        workload,
        writing,
        group,
        family,
        list_arches,
        merge,
        compressing,
        stripping,
        keep_databases,
        rules,
    } = arguments;
    let listed = list_arches.iter().map(|arch| arch.trim().to_owned()).filter(|arch| !arch.is_empty()).collect();
    let mut options = Options {
        group,
        family,
        listed,
        compression: compressing.compression(),
        strip_device_debug: stripping.strip_device_debug,
        keep_databases,
        patterns: rules.patterns()?,
        visible_gpus: detect::visible_to_hip(),
        ..workload.added_to(writing.options(&arch, shared)?)?
    };
    if merge && let Some(Destination::New(path)) = &options.destination {
        options.destination = Some(Destination::Merge(path.clone()));
    }
    report(&crate::commands::pack::pack(&path, &options, status)?, ["Packed", "Would pack"], shared, status)
}

pub fn slim(arguments: SlimArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let SlimArguments {
        paths,
        arch,
        workload,
        writing,
        keep_databases,
        licensing,
        rules,
        nesting,
        per_gpu,
        tag,
        more,
        stripping,
        bundles,
        level,
    } = arguments;
    let mut options = Options {
        nested: nesting.nested,
        tag: tag.as_deref().map(Tag::parse).transpose()?,
        compression: level.zstd(),
        cuda_level: level.level,
        keep_proprietary: licensing.keep_proprietary,
        keep_databases,
        patterns: rules.patterns()?,
        visible_gpus: detect::visible_to_hip(),
        strip_device_debug: stripping.strip_device_debug,
        ..bundles.added_to(workload.added_to(more.added_to(writing.options(&arch, shared)?)?)?)
    };
    if let Some(naming) = per_gpu {
        let report = wheel::per_gpu(&paths, naming, &options, &Workers::new(options.jobs, status)?)?;
        status.clear();
        return super::per_gpu::print(&report, shared);
    }
    let outgoing = Outgoing::divert(&paths, &mut options)?;
    let mut summary = crate::commands::slim::slim_all(&paths, &options, &Workers::new(options.jobs, status)?)?;
    if let Some(outgoing) = outgoing {
        status.clear();
        outgoing.send()?;
        summary.output = "stdout".to_owned();
    }
    report(&summary, ["Slimmed", "Would slim"], shared, status)
}

pub fn unpack(arguments: UnpackArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let UnpackArguments { path, arch, writing, bundles, level } = arguments;
    let options = Options { compression: level.zstd(), ..bundles.added_to(writing.options(&arch, shared)?) };
    report(&crate::commands::unpack::unpack(&path, &options, status)?, ["Unpacked", "Would unpack"], shared, status)
}
