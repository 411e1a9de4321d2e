//! All that a build needs from the machine, checked before any work and reported at once.

use std::path::Path;

use super::setup::{Build, Platform};
use super::units::Unit;
use crate::base::error::{ErrorKind, Result, ensure, error};

impl Build<'_> {
    pub fn check_prerequisites(&self) -> Result<()> {
        let mut missing = Vec::new();
        for check in self.run_checks() {
            let Err(failure) = check else { continue };
            if failure.kind() == ErrorKind::Interrupted {
                return Err(failure);
            }
            let message = failure.to_string();
            if !missing.contains(&message) {
                missing.push(message);
            }
        }
        if self.shell.dry_run {
            for message in missing {
                self.shell.warn(message);
            }
            return Ok(());
        }
        if missing.is_empty() {
            return Ok(());
        }
        Err(error!(NotFound, "{} cannot be built on this machine", self.recipe.name).with_details(missing))
    }

    /// The result of every check, in the order of the report.
    fn run_checks(&self) -> Vec<Result<()>> {
        let mut checks = Vec::new();
        let has_pins = self.platforms.values().any(|platform| !platform.pins.is_empty());
        if self.recipe.source.git.is_some() || has_pins {
            checks.push(self.need_program("git"));
        }
        if !self.units.is_empty() {
            checks.push(self.need_program("cmake"));
        }
        for platform in self.platforms.values() {
            self.check_platform(platform, &mut checks);
        }
        self.check_python(&mut checks);
        for unit in self.units {
            self.check_tools(unit, &mut checks);
        }
        checks
    }

    fn check_platform(&self, platform: &Platform<'_>, checks: &mut Vec<Result<()>>) {
        let requires = &platform.settings.requires;
        for name in &requires.env {
            if self.shell.variable(name).is_none() {
                checks.push(Err(error!(NotFound, "the environment variable {name} is not set")));
            }
        }
        for name in &requires.programs {
            checks.push(platform.scope.text(name).and_then(|name| self.need_program(&name)));
        }
        for path in &requires.files {
            checks.push(platform.scope.text(path).and_then(|path| self.need_file(&path)));
        }
        for place in platform.pins.values() {
            if let Err(error) = place {
                checks.push(Err(error.clone()));
            }
        }
        let root = self.shell.variable("ROCM_PATH").unwrap_or_default();
        if requires.rocm && !Path::new(&root).is_dir() {
            checks.push(Err(error!(NotFound, "ROCm is not at {root}; name its root with --rocm")));
        }
        if requires.rocm_torch
            && let Some(python) = &self.python
            && let Some(torch) = python.torch()
            && torch.hip.is_none()
        {
            checks.push(Err(error!(NotFound, "torch {} at {} is not PyTorch for ROCm", torch.version, torch.path)));
        }
    }

    fn check_python(&self, checks: &mut Vec<Result<()>>) {
        let Some(python) = &self.python else { return };
        match &python.probe {
            Ok(probe) => {
                for (name, why) in &probe.missing {
                    checks.push(Err(error!(NotFound, "the Python module {name} cannot be imported: {why}")));
                }
            }
            Err(error) => checks.push(Err(error.clone())),
        }
    }

    fn check_tools(&self, unit: &Unit, checks: &mut Vec<Result<()>>) {
        let tools = match self.tools_of(unit) {
            Ok(tools) => tools,
            Err(error) => {
                checks.push(Err(error));
                return;
            }
        };
        for name in &tools.programs {
            checks.push(self.need_program(name));
        }
        for path in &tools.paths {
            checks.push(self.need_file(path));
        }
        if unit.target.strip == Some(true) && self.stripper(&tools).is_none() {
            checks.push(self.need_program("strip"));
        }
    }

    fn need_program(&self, name: &str) -> Result<()> {
        let is_met = self.shell.find(name, &self.here).is_some() || self.is_fetched(Path::new(name));
        ensure!(is_met, NotFound, "the program {name} was not found");
        Ok(())
    }

    fn need_file(&self, path: &str) -> Result<()> {
        let is_met = self.here.join(path).exists() || self.is_fetched(Path::new(path));
        ensure!(is_met, NotFound, "the file {path} was not found");
        Ok(())
    }
}
