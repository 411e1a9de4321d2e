//! The command line. Only this layer prints, parses flags and chooses exit codes.

#![cfg(feature = "tools")]

mod build;
mod compat;
mod detect;
mod diff;
mod examples;
mod extract;
mod flags;
mod help;
mod inspect;
mod install;
mod job;
mod manual;
mod per_gpu;
mod pipe;
mod pipeline;
mod record;
#[cfg(test)]
mod reference;
mod sizes;
mod smoke;
mod status;
mod summary;
mod text;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use status::Status;

use crate::ErrorKind;
pub use crate::system::allocator::Allocator;
use crate::system::files::os;
use crate::system::{allocator, signals};

/// Make CUDA and ROCm software smaller, by removing the GPU code that you do not need
#[derive(Parser)]
#[command(name = "kpack", version, max_term_width = 110, after_help = examples::KPACK)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    shared: flags::Shared,
}

/// `help.rs` puts the commands under headings, in this order.
#[derive(Subcommand)]
enum Command {
    /// Show where the bytes are, and what could be removed
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::InspectArguments),
    /// Remove the code that your GPUs do not need
    #[command(after_help = examples::SLIM)]
    Slim(job::SlimArguments),
    /// Check, without a GPU, that every binary will find its code
    #[command(after_help = examples::VERIFY)]
    Verify(verify::VerifyArguments),
    /// Compare the sizes of two builds, and name the cause of the growth
    #[command(after_help = examples::DIFF)]
    Diff(diff::DiffArguments),
    /// Run a program, and write a profile of the kernels and libraries that it uses
    #[command(after_help = examples::RECORD)]
    Record(record::RecordArguments),
    /// List the GPUs of this machine
    #[command(after_help = examples::DETECT)]
    Detect,
    /// Check on a GPU that a BLAS library gives the same results after a change
    #[command(after_help = examples::SMOKE)]
    Smoke(smoke::SmokeArguments),
    /// Write device code as separate files
    #[command(after_help = examples::EXTRACT)]
    Extract(extract::ExtractArguments),
    /// Move AMD's device code out of binaries, into one .kpack archive for each GPU
    #[command(after_help = examples::PACK)]
    Pack(job::PackArguments),
    /// Move device code from .kpack archives back into the binaries
    #[command(after_help = examples::UNPACK)]
    Unpack(job::UnpackArguments),
    /// Split one of TheRock's artifacts into a generic artifact and one for each GPU
    #[command(after_help = examples::SPLIT)]
    Split(pipeline::split::SplitArguments),
    /// Regroup the split artifacts of several builds into packages
    #[command(after_help = examples::RECOMBINE)]
    Recombine(pipeline::recombine::RecombineArguments),
    /// Split a ROCm wheel into a host wheel and a device wheel for each GPU
    #[command(after_help = examples::SPLIT_WHEEL)]
    SplitWheel(pipeline::split_wheel::SplitWheelArguments),
    /// Install a split ROCm release, with only this machine's device code
    #[command(after_help = examples::INSTALL)]
    Install(install::InstallArguments),
    /// Remove what `kpack install` has installed
    #[command(after_help = examples::UNINSTALL)]
    Uninstall(install::UninstallArguments),
    /// Build a project from source for given GPUs, then pack or install it
    #[command(after_help = examples::BUILD)]
    Build(Box<build::BuildArguments>),
    /// Print completions for a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
    /// Write man pages into a directory
    #[command(after_help = examples::MAN)]
    Man {
        /// The directory for the pages
        directory: std::path::PathBuf,
    },
    #[command(hide = true, name = crate::smoke::SIDE_COMMAND)]
    SmokeSide(smoke::SideArguments),
    /// AMD's small tools, for the rocm_kpack Python package
    #[command(hide = true, subcommand)]
    Compat(compat::Tool),
}

/// Runs the command of this process's arguments.
pub fn main() -> ExitCode {
    let matches = help::with_headings(Arguments::command()).get_matches();
    let Arguments { command, shared } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // A recorded command inherits our limits, our umask and the signals that we ignore, so those stay as they are.
    let is_wrapper = matches!(command, Command::Record(_));
    if !is_wrapper {
        os::allow_many_open_files();
        os::keep_owners_rights();
    }
    // That one runs other people's libraries, and its crashes are its result.
    if !matches!(command, Command::SmokeSide(_)) {
        signals::catch(is_wrapper);
    }
    if let Err(error) = allocator::set_aside() {
        text::error(&error);
        return ExitCode::FAILURE;
    }
    let status = Status::new(&shared);
    let outcome = match command {
        Command::Pack(arguments) => job::pack(arguments, &shared, &status),
        Command::Slim(arguments) => job::slim(arguments, &shared, &status),
        Command::Record(arguments) => record::run(arguments, &shared, &status),
        Command::Unpack(arguments) => job::unpack(arguments, &shared, &status),
        Command::Split(arguments) => pipeline::split::run(arguments, &shared, &status),
        Command::Recombine(arguments) => pipeline::recombine::run(arguments, &shared, &status),
        Command::SplitWheel(arguments) => pipeline::split_wheel::run(arguments, &shared, &status),
        Command::Install(arguments) => install::install(arguments, &shared, &status),
        Command::Uninstall(arguments) => install::uninstall(arguments, &shared, &status),
        Command::Build(arguments) => build::run(*arguments, &shared, &status),
        Command::Smoke(arguments) => smoke::run(arguments, &shared, &status),
        Command::SmokeSide(arguments) => smoke::run_side(arguments),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { directory } => manual::man(&directory, &status),
        Command::Compat(tool) => compat::run(tool, &shared, &status),
        Command::Detect => detect::run(&shared),
        Command::Inspect(arguments) => inspect::run(arguments, &shared, &status),
        Command::Diff(arguments) => diff::run(arguments, &shared, &status),
        Command::Verify(arguments) => verify::run(arguments, &shared, &status),
        Command::Extract(arguments) => extract::run(arguments, &shared, &status),
    };
    status.clear();
    signals::end_if_received();
    // Whatever else the work has come to, it came from bytes that were not the file's.
    let outcome = signals::check_mapped_files().map_err(Into::into).and(outcome);
    outcome.unwrap_or_else(|failure| match failure.downcast::<crate::Error>() {
        Ok(error) => {
            text::error(&error);
            ExitCode::from(if error.kind() == ErrorKind::InvalidArgument { 2 } else { 1 })
        }
        // Whoever closed the pipe has what they wanted.
        Err(failure) if failure.downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            text::error(&crate::base::error::error!(Io, "cannot write the result: {failure:#}"));
            ExitCode::FAILURE
        }
    })
}
