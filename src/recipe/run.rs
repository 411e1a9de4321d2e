//! The course of a build: read the recipe, plan every target, compile, stage, and finish.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;
use tempfile::TempDir;

use super::directory::{self, BuildDirectory};
use super::extension::PythonExtension;
use super::format::{Finish, Recipe, Table, Value, Variable};
use super::options::BuildOptions;
use super::parse::parse;
use super::setup::Build;
use super::shell::{BuildStep, News, Shell, text};
use super::variables::Declared;
use super::{machine, names, stage, units};
use crate::base::error::{ErrorKind, InFile, Result, ensure};
use crate::base::progress::Progress;
use crate::system::files;
use crate::system::signals::Deferral;
use crate::system::workers::Workers;

const FILE_NAME: &str = "kpack.toml";

#[derive(Default, Serialize)]
pub struct BuildOutcome {
    pub name: String,
    pub dry_run: bool,
    pub gpus: Vec<String>,
    pub jobs: usize,
    pub commits: Table<String>,
    pub steps: Vec<BuildStep>,
    /// `stage`, `pack`, `slim`, `install` or `split-wheel`.
    pub finish: Finish,
    /// The output directory, or the prefix.
    pub output: String,
    pub files: Vec<String>,
    /// The module that was imported, and the interpreter that has it.
    pub module: Option<String>,
    pub python: Option<String>,
    /// The module worked already, so nothing was built.
    pub was_installed: bool,
}

/// The directories of a build that leaves nothing behind.
struct Temporary {
    root: TempDir,
    logs: TempDir,
}

impl Temporary {
    fn new() -> io::Result<Self> {
        let create = || tempfile::Builder::new().prefix("kpack-build-").tempdir_in(crate::system::files::temp_dir());
        Ok(Self { root: create()?, logs: create()? })
    }
}

pub fn build(
    path: &Path,
    options: &BuildOptions,
    progress: &dyn Progress,
    tell: &dyn Fn(News<'_>),
) -> Result<BuildOutcome> {
    let file = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
    let mut parsed = parse(&files::read_text(&file)?).in_file(&file)?;
    override_variables(&mut parsed.recipe, &options.settings).in_file(&file)?;
    let recipe = &parsed.recipe;
    let parent = file.parent().filter(|parent| *parent != "");
    let here = files::real_path(parent.unwrap_or(Path::new(".")))?;
    let names = units::platforms(recipe, options).in_file(&file)?;
    let units = units::choose(recipe, &names, options).in_file(&file)?;
    let platforms: Table<_> = names.into_iter().map(|name| (name.clone(), recipe.on(&name))).collect();

    let _deferral = Deferral::begin();
    let temporary = if options.is_temporary { Some(Temporary::new()?) } else { None };
    let root = match (&temporary, &options.build_directory) {
        (Some(temporary), _) => temporary.root.path().to_owned(),
        (None, Some(given)) => files::real_path(given)?,
        (None, None) => here.join("kpack-build"),
    };
    let logs = match &temporary {
        Some(temporary) => temporary.logs.path().to_owned(),
        None => root.join("logs"),
    };
    let is_utf8 = here.to_str().is_some() && root.to_str().is_some();
    ensure!(is_utf8, Refused, "the paths of a recipe and its build must be UTF-8");

    let uses_rocm = options.rocm.is_some()
        || parsed.uses.contains("rocm")
        || platforms.values().any(|platform| platform.requires.rocm);
    let env = if uses_rocm { machine::rocm_env(&machine::rocm_root(options.rocm.as_deref())?)? } else { Table::new() };
    let shell = Shell {
        dry_run: options.dry_run,
        verbose: options.verbose,
        env,
        logs,
        progress,
        tell,
        steps: Default::default(),
    };
    let declared = Declared::new(&recipe.vars, here, &shell);

    let build = Build::new(&parsed, options, &declared, platforms, &units, root);
    match build.and_then(|build| build.run()) {
        Ok(outcome) => Ok(BuildOutcome { steps: shell.steps.take(), ..outcome }),
        Err(error) => {
            // The message may name a log, which must then outlive the build directory.
            if error.kind() == ErrorKind::Io
                && let Some(temporary) = temporary
            {
                let _ = temporary.logs.keep();
            }
            Err(error)
        }
    }
}

/// Gives variables the caller's values, which are taken literally.
fn override_variables(recipe: &mut Recipe, settings: &[(String, String)]) -> Result<()> {
    for (name, value) in settings {
        if !recipe.vars.contains_key(name) {
            return Err(names::unknown("variable", name, recipe.vars.keys()));
        }
        let escaped = value.replace("${", "$${");
        recipe.vars.insert(name.clone(), Variable::Value(Value::Text(escaped)));
    }
    Ok(())
}

impl Build<'_> {
    fn run(&self) -> Result<BuildOutcome> {
        let shell = self.shell;
        self.check_prerequisites()?;
        let _lock = if shell.dry_run { None } else { Some(directory::lock(&self.root, shell)?) };
        let commits = self.check_out()?;
        if let Some(python) = &self.python {
            python.create(shell, &self.here)?;
        }

        // All is planned before the first compile, so that a slip in the last target costs no hour.
        let jobs = self.units.iter().map(|unit| self.job(unit, &commits)).collect::<Result<Vec<_>>>()?;
        let products = stage::products(&jobs)?;
        let stage = BuildDirectory::new(self.root.join("stage"), serde_json::Value::Null);
        let tree = stage.path.join(self.tree_name());
        let extension = PythonExtension::plan(self, &tree, &jobs, &commits)?;
        for job in &jobs {
            job.directory.check_is_ours()?;
        }
        if let Some(extension) = &extension {
            extension.directory.check_is_ours()?;
        }
        stage.check_is_ours()?;

        let mut outcome = self.planned_outcome(commits, extension.as_ref());
        if outcome.was_installed {
            return Ok(outcome);
        }
        for job in &jobs {
            self.compile(job)?;
        }
        if !shell.dry_run {
            stage.enter(true)?;
            fs::create_dir(&tree).in_file(&tree)?;
        }
        for product in &products {
            self.stage(product, &tree)?;
        }

        let workers = Workers::new(self.jobs, shell.progress)?;
        outcome.files = if let Some(extension) = &extension {
            self.deliver_extension(extension, &workers)?
        } else if shell.dry_run {
            let paths: BTreeSet<_> = products.iter().map(|product| files::slashed(&product.to)).collect();
            paths.into_iter().collect()
        } else {
            let group = self.finish_tree(&tree, &workers)?;
            self.publish(&tree, group, &workers)?
        };
        Ok(outcome)
    }

    /// The name of the staged tree, from which an install takes its own.
    fn tree_name(&self) -> String {
        let mut parts = vec![self.recipe.name.as_str()];
        if !self.recipe.platforms.is_empty() {
            parts.extend(self.platforms.keys().map(String::as_str));
        }
        parts.join("-")
    }

    /// The outcome as far as it is known before anything is compiled.
    fn planned_outcome(&self, commits: Table<String>, extension: Option<&PythonExtension<'_>>) -> BuildOutcome {
        let installed = extension.filter(|extension| extension.is_wanted_installed());
        BuildOutcome {
            name: self.recipe.name.clone(),
            dry_run: self.shell.dry_run,
            gpus: self.gpus.gpus().iter().map(ToString::to_string).collect(),
            jobs: self.jobs,
            commits,
            finish: self.recipe.finish,
            output: text(self.prefix.as_ref().unwrap_or(&self.output)),
            module: installed.map(|extension| extension.settings.module.clone()),
            python: installed.map(|extension| extension.python.path.clone()),
            was_installed: !self.options.force && installed.is_some_and(PythonExtension::is_installed),
            ..BuildOutcome::default()
        }
    }

    /// Builds the wheel, finishes and publishes it, and installs it if that is wanted. Returns the published files.
    fn deliver_extension(&self, extension: &PythonExtension<'_>, workers: &Workers<'_>) -> Result<Vec<String>> {
        let built = extension.build()?;
        let mut published = Vec::new();
        let wheels: Vec<PathBuf> = if self.shell.dry_run {
            vec![built]
        } else {
            let finished = self.finish_wheel(&built, extension.settings, workers)?;
            published = self.publish(&finished, None, workers)?;
            published.iter().map(|name| finished.join(name)).collect()
        };
        if extension.is_wanted_installed() {
            extension.install(&wheels)?;
        }
        Ok(published)
    }
}
