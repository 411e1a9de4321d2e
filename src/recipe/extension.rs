//! A Python extension: its wheel is built against the chosen environment, installed there, and imported.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::cmake::Job;
use super::directory::BuildDirectory;
use super::format::{InstallMethod, Table, Wheel};
use super::python::{Python, probe};
use super::setup::Build;
use super::shell::{BuildStep, text};
use crate::base::error::{InFile, Result, error};
use crate::containers::Input;
use crate::system::files;

/// The file that is put in the build directory once the wheel of its stamp has been installed and imported.
const INSTALLED: &str = "installed";

pub struct PythonExtension<'a> {
    build: &'a Build<'a>,
    pub settings: &'a Wheel,
    pub python: &'a Python,
    pub directory: BuildDirectory,
    source: PathBuf,
    env: Table<String>,
}

impl<'a> PythonExtension<'a> {
    pub fn plan(build: &'a Build<'a>, tree: &Path, jobs: &[Job<'_>], commits: &Table<String>) -> Result<Option<Self>> {
        let Some((settings, python)) = build.recipe.wheel.as_ref().zip(build.python.as_ref()) else { return Ok(None) };
        let [platform] = Vec::from_iter(build.platforms.values())[..] else {
            return Err(error!(InvalidArgument, "a wheel is built for one platform at a time"));
        };
        let scope = platform.scope.clone().with("stage", text(tree));
        let source = build.in_source(&scope.optional(&settings.source)?.unwrap_or_default(), "the wheel")?;
        let written: Table<_> = platform.settings.env.clone().into_iter().chain(settings.env.clone()).collect();
        let inputs = json!({
            "source": text(&source),
            "commits": commits,
            "python": python.path,
            "torch": python.torch(),
            "env": build.lasting_env(&scope, &written)?,
            "inherited": (["CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS"].map(|name| build.shell.variable(name))),
            "targets": Vec::from_iter(jobs.iter().map(|job| blake3::hash(job.directory.stamp.as_bytes()).to_string())),
        });
        let directory = BuildDirectory::new(build.root.join("wheel"), inputs);
        Ok(Some(Self { build, settings, python, directory, source, env: scope.table(&written)? }))
    }

    pub fn is_wanted_installed(&self) -> bool {
        self.build.options.method.unwrap_or(self.settings.install) != InstallMethod::None
    }

    /// The module itself is imported, because the package around it may fall back to other code in silence.
    fn import(&self) -> Result<()> {
        let module = &self.settings.module;
        // Extensions link to torch's libraries, and find them only once it is loaded.
        let mut modules = Vec::new();
        if self.python.torch().is_some() {
            modules.push("torch".to_owned());
        }
        modules.push(module.clone());
        match probe(self.build.shell, &self.python.path, &modules, &self.env)?.missing.get(module) {
            Some(why) => Err(error!(Refused, "{module} is installed, but cannot be imported: {why}")),
            None => Ok(()),
        }
    }

    /// Whether a working module is there, and nothing says that it was built from other inputs.
    pub fn is_installed(&self) -> bool {
        let is_ours = self.directory.is_current() && self.directory.path.join(INSTALLED).exists();
        self.is_wanted_installed() && (is_ours || !self.directory.has_stamp()) && self.import().is_ok()
    }

    fn pip(&self, step: &'static str, arguments: &[&str]) -> BuildStep {
        let words = [&*self.python.path, "-m", "pip", step, "--no-deps", "--no-index", "--disable-pip-version-check"];
        BuildStep::new("wheel", step, &self.build.here, words.iter().chain(arguments)).with_env(&self.env)
    }

    /// Returns the wheel, which is alone in its directory.
    pub fn build(&self) -> Result<PathBuf> {
        let shell = self.build.shell;
        let directory = &self.directory.path;
        let wheels = directory.join("dist");
        let config = directory.join("setuptools.cfg");
        if !shell.dry_run {
            self.directory.enter(self.build.options.force)?;
            files::remove_tree(&wheels).in_file(&wheels)?;
            let _ = fs::remove_file(directory.join(INSTALLED));
            // setuptools would keep its objects in the source, and take them for current after the GPUs have changed.
            let place = text(directory).replace('%', "%%");
            fs::write(&config, format!("[build]\nbuild_base = {place}/build\n[egg_info]\negg_base = {place}\n"))
                .in_file(&config)?;
        }
        let arguments = ["--no-build-isolation", "--verbose", "--wheel-dir", &text(&wheels), &text(&self.source)];
        let mut step = self.pip("wheel", &arguments);
        step.env.entry("DIST_EXTRA_CONFIG".to_owned()).or_insert(text(config));
        shell.run(step)?;
        if shell.dry_run {
            return Ok(wheels.join("<wheel>"));
        }
        let made = Input::open(&wheels).ok().and_then(|input| input.wheels().pop());
        made.ok_or_else(|| error!(NotFound, "pip succeeded, but left no wheel in {}", wheels.display()))
    }

    /// Installs without dependencies: a forced reinstall of those could put the CUDA build of torch in the place of ROCm's.
    pub fn install(&self, wheels: &[PathBuf]) -> Result<()> {
        let mut step = self.pip("install", &["--force-reinstall"]);
        if self.python.is_managed {
            step.command.push("--break-system-packages".to_owned());
        }
        step.command.extend(wheels.iter().map(text));
        self.build.shell.run(step)?;
        if self.build.shell.dry_run {
            return Ok(());
        }
        let mark = self.directory.path.join(INSTALLED);
        self.import()?;
        fs::write(&mark, "").in_file(&mark)
    }
}
