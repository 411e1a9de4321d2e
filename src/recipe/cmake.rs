//! One target: its commands, worked out before any of them runs, and the running of them.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::directory::{BuildDirectory, identity};
use super::format::{Table, Toolchain, ToolchainKind};
use super::setup::Build;
use super::shell::{BuildStep, text};
use super::toolchain::Tools;
use super::units::Unit;
use super::variables::VariableScope;
use crate::base::error::{ErrorKind, Result, error};

/// What CMake reads from the environment when it first configures a directory, and never again.
const CACHED_VARIABLES: [&str; 9] =
    ["CC", "CXX", "HIPCXX", "CFLAGS", "CXXFLAGS", "HIPFLAGS", "LDFLAGS", "CMAKE_GENERATOR", "CMAKE_TOOLCHAIN_FILE"];

pub struct Job<'a> {
    pub unit: &'a Unit,
    pub scope: VariableScope<'a>,
    pub tools: Tools,
    pub directory: BuildDirectory,
    pub output: PathBuf,
    configure: BuildStep,
    compile: BuildStep,
}

impl<'a> Build<'a> {
    fn toolchain_of(&self, unit: &Unit) -> Toolchain {
        unit.target.toolchain.as_ref().map(|name| self.recipe.toolchains[name].clone()).unwrap_or_default()
    }

    fn own_scope(&self, unit: &Unit) -> VariableScope<'a> {
        let sanitizers = if self.toolchain_of(unit).kind == ToolchainKind::Device { "" } else { &self.sanitizers };
        let scope = self.platforms[&unit.platform].scope.clone().with("target", &unit.name);
        scope.with("variant", unit.variant.as_deref().unwrap_or_default()).with("sanitizers", sanitizers)
    }

    fn output_of(&self, unit: &Unit) -> Result<PathBuf> {
        let output = self.own_scope(unit).optional(&unit.target.output)?.unwrap_or_default();
        Ok(unit.directory(&self.root).join(output))
    }

    fn scope_of(&self, unit: &Unit) -> Result<VariableScope<'a>> {
        let mut scope = self.own_scope(unit);
        for other in self.units {
            if unit.follows(other) {
                scope = scope.with(&format!("outputs.{}", other.name), text(self.output_of(other)?));
            }
        }
        Ok(scope)
    }

    pub fn tools_of(&self, unit: &Unit) -> Result<Tools> {
        Tools::of(&self.toolchain_of(unit), &self.sanitizers, &self.scope_of(unit)?, self.shell, &self.here)
    }

    /// A directory of the source. One that is still to be cloned cannot be checked.
    pub fn in_source(&self, path: &str, user: &str) -> Result<PathBuf> {
        let path: PathBuf = self.source.join(path).components().collect();
        let has_placeholder = text(&path).contains('<');
        if path.is_dir() || (self.shell.dry_run && (self.is_fetched(&path) || has_placeholder)) {
            return Ok(path);
        }
        Err(error!(NotFound, "{user} needs this directory, which does not exist").in_file(&path))
    }

    /// The defines that the unit's variant sets, each to a list of the source's directories.
    fn variant_defines(&self, unit: &Unit, scope: &VariableScope<'_>) -> Result<Vec<(String, String)>> {
        let mut defines = Vec::new();
        if let Some(variant) = &unit.variant
            && let Some(lists) = self.recipe.variants[variant].get(&unit.name)
        {
            for (define, directories) in lists {
                let mut absolute = Vec::new();
                for directory in directories {
                    absolute.push(text(self.in_source(&scope.text(directory)?, &unit.label())?));
                }
                defines.push((define.clone(), absolute.join(";")));
            }
        }
        Ok(defines)
    }

    pub fn job(&self, unit: &'a Unit, commits: &Table<String>) -> Result<Job<'a>> {
        let label = unit.label();
        let scope = self.scope_of(unit)?;
        let tools = self.tools_of(unit)?;
        let source = self.in_source(&scope.optional(&unit.target.source)?.unwrap_or_default(), &label)?;
        let of_variant = self.variant_defines(unit, &scope)?;
        let config = scope.optional(&self.recipe.config)?.unwrap_or("Release".to_owned());
        let mut extra = Table::new();
        extra.insert("CMAKE_BUILD_TYPE".to_owned(), config);
        extra.insert("CMAKE_EXPORT_COMPILE_COMMANDS".to_owned(), "ON".to_owned());
        extra.extend(scope.table(&unit.target.defines)?);
        let config = extra["CMAKE_BUILD_TYPE"].clone();
        let defines = tools.arrange(of_variant.into_iter().chain(extra));
        let defines: Vec<_> = defines.iter().map(|(define, value)| format!("-D{define}={value}")).collect();

        let path = unit.directory(&self.root);
        let platform = &self.platforms[&unit.platform];
        let env = scope.table(&platform.settings.env)?;
        let step = |name, words: &[&str]| {
            BuildStep::new(&label, name, &self.here, ["cmake"].iter().chain(words)).with_env(&env)
        };
        let mut configure = step("configure", &["-S", &text(&source), "-B", &text(&path)]);
        let mut compile =
            step("build", &["--build", &text(&path), "--config", &config, "--parallel", &self.jobs.to_string()]);
        configure.command.extend_from_slice(&defines);
        if self.shell.verbose {
            configure.command.push("--log-level=VERBOSE".to_owned());
            compile.command.push("--verbose".to_owned());
        }
        // When its compiler changes, CMake forgets the other defines and still exits 0. So we must start afresh.
        let inputs = json!({
            "source": text(source),
            "commits": self.commits_for(&unit.platform, commits),
            "defines": defines,
            "tools": Vec::from_iter(tools.compilers.iter().chain(&tools.paths).map(|program| identity(program))),
            "env": self.lasting_env(&scope, &platform.settings.env)?,
            "inherited": CACHED_VARIABLES.map(|name| self.shell.variable(name)),
        });
        Ok(Job {
            unit,
            output: self.output_of(unit)?,
            directory: BuildDirectory::new(path, inputs),
            scope,
            tools,
            configure,
            compile,
        })
    }

    pub fn compile(&self, job: &Job<'_>) -> Result<()> {
        let is_used = !self.shell.dry_run && job.directory.enter(self.options.force)?;
        match self.shell.run(job.configure.clone()) {
            Err(first) if is_used && first.kind() == ErrorKind::Io => {
                job.directory.enter(true)?;
                let again = self.shell.run(BuildStep { step: "configure afresh", ..job.configure.clone() });
                match again {
                    Ok(()) => {}
                    Err(second) if second.kind() == ErrorKind::Interrupted => return Err(second),
                    Err(_) => return Err(first),
                }
            }
            outcome => outcome?,
        }
        self.shell.run(job.compile.clone())?;
        if self.shell.dry_run { Ok(()) } else { check_built(&job.unit.label(), &job.output) }
    }
}

fn check_built(label: &str, output: &Path) -> Result<()> {
    if output.is_file() {
        return Ok(());
    }
    let error = error!(NotFound, "{label}: the build succeeded, but did not make {}", output.display());
    Err(error.with_hint("`output` is a path from the target's build directory"))
}
