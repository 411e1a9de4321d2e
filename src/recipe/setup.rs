//! Settles a build's variables, directories and checkouts from the recipe, the flags and the machine.

use std::path::{Path, PathBuf};

use super::format::{self, Finish, InstallMethod, Table, Value};
use super::git::{self, Checkout};
use super::options::BuildOptions;
use super::parse::Parsed;
use super::python::Python;
use super::shell::{Shell, text};
use super::units::Unit;
use super::variables::{Declared, Substitute, VariableScope};
use super::{machine, toolchain};
use crate::base::error::{Result, ensure};
use crate::gpu::Selection;

pub struct Platform<'a> {
    pub settings: format::Platform,
    pub scope: VariableScope<'a>,
    /// Where each pinned checkout is, or what is missing to know that.
    pub pins: Table<Result<PathBuf>>,
}

pub struct Build<'a> {
    pub recipe: &'a format::Recipe,
    pub options: &'a BuildOptions,
    pub shell: &'a Shell<'a>,
    pub units: &'a [Unit],
    pub platforms: Table<Platform<'a>>,
    scope: VariableScope<'a>,
    /// The recipe's directory.
    pub here: PathBuf,
    pub source: PathBuf,
    /// The directory that holds all build directories.
    pub root: PathBuf,
    pub output: PathBuf,
    pub prefix: Option<PathBuf>,
    pub gpus: Selection,
    pub jobs: usize,
    pub sanitizers: String,
    pub python: Option<Python>,
}

/// A path of the recipe, which starts from the recipe's directory.
fn beside(here: &Path, path: String) -> PathBuf {
    here.join(path).components().collect()
}

impl<'a> Platform<'a> {
    fn new(name: &str, settings: format::Platform, common: &VariableScope<'a>, here: &Path, root: &Path) -> Self {
        let mut scope = common.clone().with("platform", name);
        let mut pins = Table::new();
        for (name, pin) in &settings.pins {
            let place = match common.optional(&pin.path) {
                Ok(Some(path)) => Ok(beside(here, path)),
                Ok(None) => Ok(root.join("pins").join(name)),
                Err(error) => Err(error),
            };
            scope = scope.with(&format!("pins.{name}"), place.as_ref().map(text).unwrap_or_default());
            pins.insert(name.clone(), place);
        }
        Self { settings, scope, pins }
    }
}

impl<'a> Build<'a> {
    pub fn new(
        Parsed { recipe, uses }: &'a Parsed,
        options: &'a BuildOptions,
        declared: &'a Declared<'a>,
        platforms: Table<format::Platform>,
        units: &'a [Unit],
        root: PathBuf,
    ) -> Result<Self> {
        let shell = declared.shell;
        let here = declared.directory.clone();
        let sanitizers = toolchain::sanitizers(&options.sanitizers)?;
        let wants_gpus = uses.contains("gpus") || !recipe.accepted_gpus.is_empty() || recipe.finish == Finish::Slim;
        let gpus = if wants_gpus { machine::gpus(recipe, &options.selection) } else { Ok(options.selection.clone()) };
        let names = shell.or_placeholder(gpus.clone().map(|gpus| cmake_list(&gpus)), "gpus")?;
        let gpus = gpus.unwrap_or_default();
        machine::check_accepted(recipe, &gpus)?;
        if wants_gpus && shell.variable("HSA_OVERRIDE_GFX_VERSION").is_some() {
            shell.warn("HSA_OVERRIDE_GFX_VERSION is set, so GPUs pose as another one; compiling never needs that");
        }
        let jobs = if options.jobs > 0 { options.jobs } else { machine::default_jobs(recipe.memory_per_job_gb) };
        let scope = VariableScope::new(declared).with("recipe", text(&here)).with("gpus", names).with("jobs", jobs);
        let mut scope = scope.with("rocm", shell.variable("ROCM_PATH").unwrap_or_default());

        let python = choose_python(recipe, uses.contains("python"), &platforms, options, &scope, declared)?;
        if let Some(python) = &python {
            if let Some((_, base)) = &python.absent {
                let substitute = Substitute { missing: python.path.clone(), replacement: base.clone() };
                *declared.substitute.borrow_mut() = Some(substitute);
            }
            scope = scope.with("python", &python.path);
        }
        let source = match scope.optional(&recipe.source.path)? {
            Some(path) => beside(&here, path),
            None if recipe.source.git.is_some() => root.join("source"),
            None => here.clone(),
        };
        let scope = scope.with("source", text(&source));

        let mut settled = Table::new();
        for (name, settings) in platforms {
            let platform = Platform::new(&name, settings, &scope, &here, &root);
            settled.insert(name, platform);
        }

        let output = match &options.output {
            Some(given) => std::path::absolute(given)?,
            None => here.join("kpack-out"),
        };
        let prefix = choose_prefix(recipe, options, &scope, &here)?;
        Ok(Self {
            recipe,
            options,
            shell,
            units,
            platforms: settled,
            scope,
            here,
            source,
            root,
            output,
            prefix,
            gpus,
            jobs,
            sanitizers,
            python,
        })
    }

    /// Whether the path lies in a checkout that the build itself brings.
    pub fn is_fetched(&self, path: &Path) -> bool {
        if self.recipe.source.git.is_some() && path.starts_with(&self.source) {
            return true;
        }
        for platform in self.platforms.values() {
            for (name, place) in &platform.pins {
                let is_cloned = platform.settings.pins[name].git.is_some();
                if is_cloned && place.as_ref().is_ok_and(|place| path.starts_with(place)) {
                    return true;
                }
            }
        }
        false
    }

    /// A repository as git should get it: a local one by its whole path.
    fn url(&self, written: &Option<String>) -> Result<Option<String>> {
        let Some(url) = self.scope.optional(written)? else { return Ok(None) };
        let local = beside(&self.here, url.clone());
        Ok(Some(if local.exists() { text(local) } else { url }))
    }

    /// Brings the source and the pins to their commits, and returns those: under `source`, and `pins.NAME`.
    pub fn check_out(&self) -> Result<Table<String>> {
        let source = &self.recipe.source;
        let shell = self.shell;
        let checkout = Checkout { name: "source", directory: self.source.clone(), shell };
        let url = self.url(&source.git)?;
        let revision = self.scope.optional(&source.rev)?;
        let commit = match url.zip(revision) {
            Some((url, revision)) => Some(checkout.update(&url, &revision, &source.submodules)?),
            None => checkout.head(),
        };
        let mut commits = Table::new();
        if let Some(commit) = commit {
            commits.insert("source".to_owned(), commit);
        }
        for platform in self.platforms.values() {
            for (name, pin) in &platform.settings.pins {
                let key = format!("pins.{name}");
                let file = self.source.join(self.scope.text(&pin.commit_file)?);
                let commit = shell.or_placeholder(git::read_pin(&file), &key)?;
                let checkout = Checkout { name: &key, directory: platform.pins[name].clone()?, shell };
                if let Some(url) = self.url(&pin.git)? {
                    checkout.update(&url, &commit, &[])?;
                } else if !shell.dry_run {
                    checkout.check_is_at(&commit)?;
                }
                let earlier = commits.insert(key, commit.clone());
                ensure!(
                    earlier.is_none_or(|earlier| earlier == commit),
                    Refused,
                    "these platforms pin '{name}' differently"
                );
            }
        }
        Ok(commits)
    }

    /// The commits that concern one platform. Another platform's pins are no reason to build again.
    pub fn commits_for(&self, platform: &str, commits: &Table<String>) -> Table<String> {
        let pins = &self.platforms[platform].pins;
        let mut commits = commits.clone();
        commits.retain(|key, _| match key.strip_prefix("pins.") {
            Some(name) => pins.contains_key(name),
            None => true,
        });
        commits
    }

    /// The environment as a stamp has it: without the job count, and without search paths, which differ by terminal.
    pub fn lasting_env(&self, scope: &VariableScope<'_>, written: &Table<Value>) -> Result<Table<String>> {
        let mut env = self.shell.env.clone();
        env.retain(|name, _| name == "ROCM_PATH");
        env.extend(scope.clone().with("jobs", "").table(written)?);
        Ok(env)
    }
}

fn cmake_list(gpus: &Selection) -> String {
    let names: Vec<_> = gpus.gpus().iter().map(ToString::to_string).collect();
    names.join(";")
}

/// Where the build installs its results, if it does.
fn choose_prefix(
    recipe: &format::Recipe,
    options: &BuildOptions,
    scope: &VariableScope<'_>,
    here: &Path,
) -> Result<Option<PathBuf>> {
    let prefix = match &options.prefix {
        Some(given) => Some(std::path::absolute(given)?),
        None if options.output.is_some() => None,
        None => scope.optional(&recipe.prefix)?.map(|path| beside(here, path)),
    };
    let has_place = prefix.is_some() || options.output.is_some() || recipe.finish != Finish::Install;
    ensure!(has_place, InvalidArgument, "this recipe ends with an install: name a --prefix");
    ensure!(
        prefix.is_none() || recipe.wheel.is_none(),
        InvalidArgument,
        "a wheel goes into Python, and takes no --prefix"
    );
    let is_whole = options.targets.is_empty() && options.variants.is_empty();
    ensure!(
        prefix.is_none() || is_whole,
        InvalidArgument,
        "an install replaces the last one, so it needs every target and variant"
    );
    Ok(prefix)
}

/// The Python environment, if the recipe has any use for one.
fn choose_python(
    recipe: &format::Recipe,
    is_mentioned: bool,
    platforms: &Table<format::Platform>,
    options: &BuildOptions,
    scope: &VariableScope<'_>,
    Declared { shell, directory: here, .. }: &Declared<'_>,
) -> Result<Option<Python>> {
    let mut modules = Vec::new();
    if platforms.values().any(|platform| platform.requires.rocm_torch) {
        modules.push("torch".to_owned());
    }
    for platform in platforms.values() {
        modules.extend_from_slice(&platform.requires.modules);
    }
    if recipe.wheel.is_some() {
        modules.push("pip".to_owned());
    }
    if modules.is_empty() && !is_mentioned {
        return Ok(None);
    }
    let found = |name: String, from: &Path| shell.find(&name, from).map_or(name, text);
    let base = match &options.python {
        Some(given) => found(given.clone(), &std::env::current_dir()?),
        None => found(scope.optional(&recipe.python)?.unwrap_or("python3".to_owned()), here),
    };
    let method = recipe.wheel.as_ref().map_or(InstallMethod::None, |wheel| options.method.unwrap_or(wheel.install));
    let written = scope.optional(&recipe.wheel.as_ref().and_then(|wheel| wheel.venv.clone()))?;
    let venv = match &options.venv {
        Some(given) => std::path::absolute(given)?,
        None => beside(here, written.unwrap_or(".venv".to_owned())),
    };
    Python::choose(shell, options, base, method, venv, &modules).map(Some)
}
