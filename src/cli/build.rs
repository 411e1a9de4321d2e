//! `kpack build`

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Arch, Shared};
use super::status::Status;
use super::text::{self, Page, count};
use crate::gpu::list;
use crate::recipe;
use crate::recipe::{BuildOptions, BuildOutcome, Finish, InstallMethod, News};

/// More files than this are counted, unless `-v` is given.
const MOST_FILES: usize = 20;

#[derive(clap::Args)]
#[command(mut_arg("arch", |arch| arch.help("The GPUs to build for [default: the recipe's, else this machine's]")))]
pub struct BuildArguments {
    /// A kpack.toml, or its directory. It runs programs, so trust it as you would a build script
    recipe: PathBuf,
    #[command(flatten)]
    arch: Arch,
    /// The platforms to build for [default: the recipe's]
    #[arg(long, value_name = "P", value_delimiter = ',')]
    platform: Vec<String>,
    /// Build only these variants
    #[arg(long, value_name = "V", value_delimiter = ',')]
    variant: Vec<String>,
    /// Build only these targets, and those that they depend on
    #[arg(long, value_name = "T", value_delimiter = ',')]
    target: Vec<String>,
    /// Give one of the recipe's variables another value
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// The sanitizer for host code: none, asan, ubsan, tsan, or a list for -fsanitize=
    #[arg(long, value_name = "S", default_value = "none")]
    sanitizer: String,
    /// ROCm's root [default: ROCM_PATH, else where hipcc is, else /opt/rocm]
    #[arg(long, value_name = "DIR")]
    rocm: Option<PathBuf>,
    /// Where the results go; other files there stay. With -, the one result goes to stdout [default: kpack-out beside the recipe]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Install the results there, as `kpack install` does
    #[arg(long, value_name = "DIR", conflicts_with = "output")]
    prefix: Option<PathBuf>,
    /// Where checkouts, object files and logs are kept for the next build [default: kpack-build beside the recipe]
    #[arg(long, value_name = "DIR")]
    build_dir: Option<PathBuf>,
    /// Build in a directory that is removed afterwards
    #[arg(long, conflicts_with = "build_dir")]
    temporary: bool,
    /// Empty the build directories first, and rebuild a Python module even if it imports
    #[arg(long)]
    force: bool,
    /// Print the commands, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// The interpreter [default: the recipe's, else python3]
    #[arg(long, value_name = "PATH", help_heading = "Python")]
    python: Option<String>,
    /// Where the wheel is installed; auto is global, unless that is externally managed
    #[arg(long, value_name = "METHOD", value_parser = ["auto", "global", "venv", "none"], help_heading = "Python")]
    install: Option<String>,
    /// Install into this virtual environment, which is made if need be
    #[arg(long, value_name = "DIR", help_heading = "Python")]
    venv: Option<PathBuf>,
    /// Let pip install into an externally managed interpreter
    #[arg(long, help_heading = "Python")]
    break_system_packages: bool,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn run(arguments: BuildArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let method = match arguments.install.as_deref() {
        Some("auto") => Some(InstallMethod::Auto),
        Some("global") => Some(InstallMethod::Global),
        Some("none") => Some(InstallMethod::None),
        Some(_) => Some(InstallMethod::Venv),
        None if arguments.venv.is_some() => Some(InstallMethod::Venv),
        None => None,
    };
    let options = BuildOptions {
        selection: arguments.arch.amd()?,
        platforms: arguments.platform,
        variants: arguments.variant,
        targets: arguments.target,
        settings: arguments.set,
        sanitizers: arguments.sanitizer,
        rocm: arguments.rocm,
        python: arguments.python,
        method,
        venv: arguments.venv,
        break_system_packages: arguments.break_system_packages,
        build_directory: arguments.build_dir,
        is_temporary: arguments.temporary,
        output: arguments.output,
        prefix: arguments.prefix,
        jobs: shared.jobs(),
        force: arguments.force,
        dry_run: arguments.dry_run,
        verbose: shared.verbose,
    };
    let piped = RefCell::new(Ok(()));
    let tell = |news: News<'_>| match news {
        News::Step(step) if shared.verbose => text::step(step.step, step),
        News::Step(step) if !shared.quiet => text::step(step.step, &step.target),
        News::Step(_) => {}
        News::Output(line) => text::detail(line),
        News::Warning(message) => text::warning(message),
        News::Bytes(bytes) => *piped.borrow_mut() = write_to_stdout(bytes),
    };
    let outcome = recipe::build(&arguments.recipe, &options, status, &tell)?;
    status.clear();
    if options.is_piped() && !options.dry_run {
        piped.into_inner()?;
    } else if shared.json {
        text::json(&outcome)?;
    } else if !shared.quiet {
        print(&outcome, shared.verbose)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_to_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(bytes)?;
    stdout.flush()
}

fn print(outcome: &BuildOutcome, verbose: bool) -> io::Result<()> {
    let mut page = Page::new();
    // A dry run prints a script.
    let mark = if outcome.dry_run { "# " } else { "" };
    let module = outcome.module.as_ref().zip(outcome.python.as_ref());
    if outcome.was_installed
        && let Some((module, python)) = module
    {
        page.line(format_args!("{mark}{module} works already in {python}; --force builds it again"))?;
        return page.finish();
    }
    let gpus = if outcome.gpus.is_empty() { String::new() } else { format!(" for {}", list(&outcome.gpus)) };
    let [verb, done] = match outcome.finish {
        Finish::Stage | Finish::Install => ["stage", "staged"],
        Finish::Pack => ["pack", "packed"],
        Finish::Slim => ["slim", "slimmed"],
        Finish::SplitWheel => ["split", "split"],
    };
    if outcome.dry_run {
        for step in &outcome.steps {
            page.line(format_args!("# {}: {}", step.target, step.step))?;
            page.line(step)?;
        }
        page.line(format_args!("# kpack would {verb} and verify {}{gpus}, into {}", outcome.name, outcome.output))?;
        for file in &outcome.files {
            page.line(format_args!("#   {file}"))?;
        }
        return page.finish();
    }
    page.line(format_args!(
        "Built, {done} and verified {}{gpus}: {} in {}",
        outcome.name,
        count(outcome.files.len(), "file"),
        outcome.output
    ))?;
    let listed = if verbose || outcome.files.len() <= MOST_FILES { &outcome.files[..] } else { &[] };
    page.table("l", listed.iter().map(|file| vec![file.clone()]))?;
    for (name, commit) in &outcome.commits {
        page.line(format_args!("Commit of {name}: {commit}"))?;
    }
    if let Some((module, python)) = module {
        page.line(format_args!("Installed, and imported {module} with {python}"))?;
    }
    page.finish()
}
