//! `build`: from a recipe to a verified tree or an installed wheel, through git, CMake and pip.

#![cfg(feature = "tools")]

mod cmake;
mod directory;
mod extension;
mod failure;
mod finish;
mod format;
mod git;
mod machine;
mod parse;
mod prerequisites;
mod python;
mod setup;
mod shell;
mod stage;
mod toolchain;
mod units;
mod variables;

use std::path::{Path, PathBuf};

use directory::Stamped;
use extension::Extension;
pub use format::{Finish, Method};
use format::{Table, Value, Variable};
pub use parse::parse;
use serde::Serialize;
use setup::Build;
pub use shell::Step;
use shell::{Shell, text};
use variables::Declared;

use crate::base::error::{InFile, Result, ensure};
use crate::base::progress::Progress;
use crate::gpu::Selection;
use crate::system::files;
use crate::system::workers::Workers;

const FILE_NAME: &str = "kpack.toml";

#[derive(Default)]
pub struct Options {
    pub selection: Selection,
    pub platforms: Vec<String>,
    pub variants: Vec<String>,
    pub targets: Vec<String>,
    /// Other values for the recipe's variables.
    pub settings: Vec<(String, String)>,
    pub sanitizers: String,
    pub rocm: Option<PathBuf>,
    pub python: Option<String>,
    pub method: Option<Method>,
    pub venv: Option<PathBuf>,
    pub break_system_packages: bool,
    pub build_directory: Option<PathBuf>,
    pub is_temporary: bool,
    pub output: Option<PathBuf>,
    pub prefix: Option<PathBuf>,
    pub jobs: usize,
    pub force: bool,
    pub dry_run: bool,
    pub verbose: bool,
}

impl Options {
    /// The one output is handed over as [`News::Bytes`].
    pub fn is_piped(&self) -> bool {
        self.output.as_deref() == Some(Path::new("-"))
    }
}

/// A build takes long, so its caller hears of these as they happen.
pub enum News<'a> {
    Step(&'a Step),
    /// A line that a step has printed, in a verbose build.
    Output(&'a str),
    Warning(&'a str),
    Bytes(&'a [u8]),
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub name: String,
    pub dry_run: bool,
    pub gpus: Vec<String>,
    pub jobs: usize,
    pub commits: Table<String>,
    pub steps: Vec<Step>,
    /// `stage`, `pack`, `slim`, `install` or `split-wheel`.
    pub finish: Finish,
    /// The output directory, or the prefix.
    pub output: String,
    pub files: Vec<String>,
    /// The module that was imported, and the interpreter that has it.
    pub module: Option<String>,
    pub python: Option<String>,
    /// It worked already, so nothing was built.
    pub was_installed: bool,
}

pub fn build(path: &Path, options: &Options, progress: &dyn Progress, tell: &dyn Fn(News<'_>)) -> Result<Outcome> {
    let file = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
    let mut parsed = parse(&files::read_text(&file)?).in_file(&file)?;
    for (name, value) in &options.settings {
        let variables = &mut parsed.recipe.vars;
        let known = variables
            .contains_key(name)
            .then_some(())
            .ok_or_else(|| parse::unknown("variable", name, variables.keys()));
        known.in_file(&file)?;
        variables.insert(name.clone(), Variable::Value(Value::Text(value.replace("${", "$${"))));
    }
    let recipe = &parsed.recipe;
    let here = files::real_path(file.parent().filter(|parent| *parent != "").unwrap_or(".".as_ref()))?;
    let names = units::platforms(recipe, options).in_file(&file)?;
    let units = units::choose(recipe, &names, options).in_file(&file)?;
    let platforms: Table<_> = names.into_iter().map(|name| (name.clone(), recipe.on(&name))).collect();

    let temporary = || tempfile::Builder::new().prefix("kpack-build-").tempdir();
    let scratch = options.is_temporary.then(|| temporary().and_then(|root| Ok((root, temporary()?)))).transpose()?;
    let (root, logs) = match &scratch {
        Some((root, logs)) => (root.path().to_owned(), logs.path().to_owned()),
        None => {
            let root = options.build_directory.as_deref().map_or(Ok(here.join("kpack-build")), files::real_path)?;
            (root.clone(), root.join("logs"))
        }
    };
    ensure!(here.to_str().and(root.to_str()).is_some(), Refused, "the paths of a recipe and its build must be UTF-8");
    let uses_rocm = options.rocm.is_some()
        || parsed.uses.contains("rocm")
        || platforms.values().any(|platform| platform.requires.rocm);
    let env = if uses_rocm { machine::rocm_env(&machine::rocm_root(options.rocm.as_deref())?)? } else { Table::new() };
    let dry_run = options.dry_run;
    let verbose = options.verbose;
    let shell = Shell { dry_run, verbose, env, logs, progress, tell, steps: Default::default() };
    let (known, deputy) = Default::default();
    let declared = Declared { variables: &recipe.vars, known, deputy, directory: here, shell: &shell };

    let outcome = Build::new(&parsed, options, &declared, platforms, &units, root).and_then(|build| build.run());
    // A message may name a log, which must then outlive the build directory.
    if let Some((_, logs)) =
        scratch.filter(|_| outcome.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::Io))
    {
        _ = logs.keep();
    }
    outcome.map(|outcome| Outcome { steps: shell.steps.take(), ..outcome })
}

impl Build<'_> {
    fn run(&self) -> Result<Outcome> {
        let shell = self.shell;
        let recipe = self.recipe;
        self.check_prerequisites()?;
        let _lock = (!shell.dry_run).then(|| directory::lock(&self.root, shell)).transpose()?;
        let commits = self.check_out()?;
        self.python.iter().try_for_each(|python| python.create(shell, &self.here))?;

        // All is planned before the first compile, so that a slip in the last target costs no hour.
        let jobs = self.units.iter().map(|unit| self.job(unit, &commits)).collect::<Result<Vec<_>>>()?;
        let products = stage::products(&jobs)?;
        let stage = Stamped::new(self.root.join("stage"), serde_json::Value::Null);
        // An install takes its name from the tree's.
        let platforms = self.platforms.keys().filter(|_| !recipe.platforms.is_empty());
        let tree = stage.path.join([&recipe.name].into_iter().chain(platforms).cloned().collect::<Vec<_>>().join("-"));
        let extension = Extension::plan(self, &tree, &jobs, &commits)?;
        let directories =
            jobs.iter().map(|job| &job.directory).chain(extension.as_ref().map(|extension| &extension.directory));
        directories.chain([&stage]).try_for_each(Stamped::check_is_ours)?;

        let installed = extension.as_ref().filter(|extension| extension.is_wanted_installed());
        let mut outcome = Outcome {
            name: recipe.name.clone(),
            dry_run: shell.dry_run,
            gpus: self.gpus.gpus().iter().map(ToString::to_string).collect(),
            jobs: self.jobs,
            commits,
            finish: recipe.finish,
            output: text(self.prefix.as_ref().unwrap_or(&self.output)),
            module: installed.map(|extension| extension.settings.module.clone()),
            python: installed.map(|extension| extension.python.path.clone()),
            was_installed: !self.options.force && installed.is_some_and(Extension::is_installed),
            ..Outcome::default()
        };
        if outcome.was_installed {
            return Ok(outcome);
        }
        jobs.iter().try_for_each(|job| self.compile(job))?;
        if !shell.dry_run {
            stage.enter(true)?;
            std::fs::create_dir(&tree).in_file(&tree)?;
        }
        products.iter().try_for_each(|product| self.stage(product, &tree))?;

        let workers = Workers::new(self.jobs, shell.progress)?;
        if let Some(extension) = &extension {
            let mut wheels = vec![extension.build()?];
            if !shell.dry_run {
                let finished = self.finish_wheel(&wheels[0], extension.settings, &workers)?;
                outcome.files = self.publish(&finished, None, &workers)?;
                wheels = outcome.files.iter().map(|name| finished.join(name)).collect();
            }
            installed.iter().try_for_each(|extension| extension.install(&wheels))?;
        } else if shell.dry_run {
            let paths = products.iter().map(|product| files::slashed(&product.to));
            outcome.files = std::collections::BTreeSet::from_iter(paths).into_iter().collect();
        } else {
            outcome.files = self.publish(&tree, self.finish_tree(&tree, &workers)?, &workers)?;
        }
        Ok(outcome)
    }
}
