//! Settles a build's variables, directories and checkouts from the recipe, the flags and the machine.

use std::path::{Path, PathBuf};

use super::format::{self, Finish, Method, Table, Value};
use super::git::{self, Checkout};
use super::parse::Parsed;
use super::python::Python;
use super::shell::{Shell, text};
use super::units::Unit;
use super::variables::{Declared, Scope};
use super::{Options, machine, toolchain};
use crate::base::error::{Result, ensure};
use crate::gpu::Selection;

pub struct Platform<'a> {
    pub settings: format::Platform,
    pub scope: Scope<'a>,
    /// Where each pinned checkout is, or what is missing to know that.
    pub pins: Table<Result<PathBuf>>,
}

pub struct Build<'a> {
    pub recipe: &'a format::Recipe,
    pub options: &'a Options,
    pub shell: &'a Shell<'a>,
    pub units: &'a [Unit],
    pub platforms: Table<Platform<'a>>,
    scope: Scope<'a>,
    /// The recipe's directory.
    pub here: PathBuf,
    pub source: PathBuf,
    /// Of the build directories.
    pub root: PathBuf,
    pub output: PathBuf,
    pub prefix: Option<PathBuf>,
    pub gpus: Selection,
    pub jobs: usize,
    pub sanitizers: String,
    pub python: Option<Python>,
}

fn beside(here: &Path, path: String) -> PathBuf {
    here.join(path).components().collect()
}

impl<'a> Build<'a> {
    pub fn new(
        Parsed { recipe, uses }: &'a Parsed,
        options: &'a Options,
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
        let names = gpus.clone().map(|gpus| Vec::from_iter(gpus.gpus().iter().map(ToString::to_string)).join(";"));
        let names = shell.or_placeholder(names, "gpus")?;
        let gpus = gpus.unwrap_or_default();
        machine::check_accepted(recipe, &gpus)?;
        if wants_gpus && shell.variable("HSA_OVERRIDE_GFX_VERSION").is_some() {
            shell.warn("HSA_OVERRIDE_GFX_VERSION is set, so GPUs pose as another one; compiling never needs that");
        }
        let jobs = if options.jobs > 0 { options.jobs } else { machine::default_jobs(recipe.memory_per_job_gb) };
        let scope = Scope::new(declared).with("recipe", text(&here)).with("gpus", names).with("jobs", jobs);
        let mut scope = scope.with("rocm", shell.variable("ROCM_PATH").unwrap_or_default());

        let python = choose_python(recipe, uses.contains("python"), &platforms, options, &scope, declared)?;
        if let Some(python) = &python {
            *declared.deputy.borrow_mut() =
                python.absent.as_ref().map(|(_, maker)| (python.path.clone(), maker.clone()));
            scope = scope.with("python", &python.path);
        }
        let usual = if recipe.source.git.is_some() { root.join("source") } else { here.clone() };
        let source = scope.optional(&recipe.source.path)?.map_or(usual, |path| beside(&here, path));
        let scope = scope.with("source", text(&source));

        let platform = |(name, settings): (String, format::Platform)| {
            let place = |(name, pin): (&String, &format::Pin)| {
                let given = scope.optional(&pin.path);
                (name.clone(), given.map(|path| path.map_or(root.join("pins").join(name), |path| beside(&here, path))))
            };
            let pins: Table<_> = settings.pins.iter().map(place).collect();
            let with_pin = |scope: Scope<'a>, (name, path): (&String, &Result<PathBuf>)| {
                scope.with(&format!("pins.{name}"), path.as_ref().map(text).unwrap_or_default())
            };
            let scope = pins.iter().fold(scope.clone().with("platform", &name), with_pin);
            (name, Platform { settings, scope, pins })
        };
        let platforms = platforms.into_iter().map(platform).collect();

        let output = options.output.as_ref().map_or(Ok(here.join("kpack-out")), std::path::absolute)?;
        let prefix = match &options.prefix {
            Some(given) => Some(std::path::absolute(given)?),
            None if options.output.is_some() => None,
            None => scope.optional(&recipe.prefix)?.map(|path| beside(&here, path)),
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
        Ok(Self {
            recipe,
            options,
            shell,
            units,
            platforms,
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
        let is_cloned = |platform: &Platform<'_>| {
            platform.pins.iter().any(|(name, place)| {
                platform.settings.pins[name].git.is_some() && place.as_ref().is_ok_and(|place| path.starts_with(place))
            })
        };
        (self.recipe.source.git.is_some() && path.starts_with(&self.source)) || self.platforms.values().any(is_cloned)
    }

    fn url(&self, written: &Option<String>) -> Result<Option<String>> {
        let local = |url: String| Some(beside(&self.here, url.clone())).filter(|path| path.exists()).map_or(url, text);
        Ok(self.scope.optional(written)?.map(local))
    }

    /// Brings the source and the pins to their commits, and returns those: under `source`, and `pins.NAME`.
    pub fn check_out(&self) -> Result<Table<String>> {
        let source = &self.recipe.source;
        let shell = self.shell;
        let checkout = Checkout { name: "source", directory: self.source.clone(), shell };
        let commit = match self.url(&source.git)?.zip(self.scope.optional(&source.rev)?) {
            Some((url, revision)) => Some(checkout.update(&url, &revision, &source.submodules)?),
            None => checkout.head(),
        };
        let mut commits = Table::from_iter(commit.map(|commit| ("source".to_owned(), commit)));
        for platform in self.platforms.values() {
            for (name, pin) in &platform.settings.pins {
                let key = format!("pins.{name}");
                let file = self.source.join(self.scope.text(&pin.commit_file)?);
                let commit = shell.or_placeholder(git::read_pin(&file), &key)?;
                let checkout = Checkout { name: &key, directory: platform.pins[name].clone()?, shell };
                match self.url(&pin.git)? {
                    Some(url) => _ = checkout.update(&url, &commit, &[])?,
                    None if shell.dry_run => {}
                    None => checkout.check_is_at(&commit)?,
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

    /// Another platform's pins are no reason to build again.
    pub fn commits_for(&self, platform: &str, commits: &Table<String>) -> Table<String> {
        let applies = |key: &String| {
            key.strip_prefix("pins.").is_none_or(|name| self.platforms[platform].pins.contains_key(name))
        };
        commits.clone().into_iter().filter(|(key, _)| applies(key)).collect()
    }

    /// The environment as a stamp has it: without the job count, and without search paths, which differ by terminal.
    pub fn lasting_env(&self, scope: &Scope<'_>, written: &Table<Value>) -> Result<Table<String>> {
        let mut env = self.shell.env.clone();
        env.retain(|name, _| name == "ROCM_PATH");
        env.extend(scope.clone().with("jobs", "").table(written)?);
        Ok(env)
    }
}

fn choose_python(
    recipe: &format::Recipe,
    is_mentioned: bool,
    platforms: &Table<format::Platform>,
    options: &Options,
    scope: &Scope<'_>,
    Declared { shell, directory: here, .. }: &Declared<'_>,
) -> Result<Option<Python>> {
    let all = || platforms.values().map(|platform| &platform.requires);
    let mut modules = Vec::from_iter(all().any(|requires| requires.rocm_torch).then(|| "torch".to_owned()));
    modules.extend(
        all().flat_map(|requires| requires.modules.clone()).chain(recipe.wheel.as_ref().map(|_| "pip".to_owned())),
    );
    if modules.is_empty() && !is_mentioned {
        return Ok(None);
    }
    let found = |name: String, from: &Path| shell.find(&name, from).map_or(name, text);
    let base = match &options.python {
        Some(given) => found(given.clone(), &std::env::current_dir()?),
        None => found(scope.optional(&recipe.python)?.unwrap_or("python3".to_owned()), here),
    };
    let method = recipe.wheel.as_ref().map_or(Method::None, |wheel| options.method.unwrap_or(wheel.install));
    let written = scope.optional(&recipe.wheel.as_ref().and_then(|wheel| wheel.venv.clone()))?;
    let venv =
        options.venv.as_ref().map_or(Ok(beside(here, written.unwrap_or(".venv".to_owned()))), std::path::absolute)?;
    Python::choose(shell, options, base, method, venv, &modules).map(Some)
}
