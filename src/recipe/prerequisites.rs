//! All that a build needs from the machine, checked before any work and reported at once.

use std::path::Path;

use super::Build;
use crate::base::error::{ErrorKind, Result, error};

impl Build<'_> {
    pub fn check_prerequisites(&self) -> Result<()> {
        let mut missing = Vec::new();
        for failure in self.unmet() {
            if failure.kind() == ErrorKind::Interrupted {
                return Err(failure);
            }
            missing.extend(Some(failure.to_string()).filter(|text| !missing.contains(text)));
        }
        if self.shell.dry_run {
            missing.drain(..).for_each(|text| self.shell.warn(text));
        }
        if missing.is_empty() {
            return Ok(());
        }
        Err(error!(NotFound, "{} cannot be built on this machine", self.recipe.name).with_details(missing))
    }

    fn unmet(&self) -> Vec<crate::Error> {
        let need = |is_met: bool, complaint: String| if is_met { Ok(()) } else { Err(error!(NotFound, "{complaint}")) };
        let is_coming = |path: &str| self.is_fetched(Path::new(path));
        let program = |name: &str| {
            need(
                self.shell.find(name, &self.here).is_some() || is_coming(name),
                format!("the program {name} was not found"),
            )
        };
        let file = |path: &str| {
            need(self.here.join(path).exists() || is_coming(path), format!("the file {path} was not found"))
        };
        let mut checks = Vec::new();
        let has_pins = self.platforms.values().any(|platform| !platform.pins.is_empty());
        checks.extend((self.recipe.source.git.is_some() || has_pins).then(|| program("git")));
        checks.extend((!self.units.is_empty()).then(|| program("cmake")));
        for platform in self.platforms.values() {
            let requires = &platform.settings.requires;
            let scope = &platform.scope;
            checks.extend(requires.env.iter().map(|name| {
                need(self.shell.variable(name).is_some(), format!("the environment variable {name} is not set"))
            }));
            checks.extend(requires.programs.iter().map(|name| program(&scope.text(name)?)));
            checks.extend(requires.files.iter().map(|path| file(&scope.text(path)?)));
            checks.extend(platform.pins.values().filter_map(|directory| directory.clone().err().map(Err)));
            let root = self.shell.variable("ROCM_PATH").unwrap_or_default();
            checks.extend(
                requires.rocm.then(|| {
                    need(Path::new(&root).is_dir(), format!("ROCm is not at {root}; name its root with --rocm"))
                }),
            );
            if let Some(torch) = self.python.as_ref().and_then(|python| python.torch()).filter(|_| requires.rocm_torch)
            {
                let complaint = format!("torch {} at {} is not PyTorch for ROCm", torch.version, torch.path);
                checks.push(need(torch.hip.is_some(), complaint));
            }
        }
        match self.python.as_ref().map(|python| &python.probe) {
            Some(Ok(probe)) => checks.extend(
                probe
                    .missing
                    .iter()
                    .map(|(name, why)| need(false, format!("the Python module {name} cannot be imported: {why}"))),
            ),
            Some(Err(error)) => checks.push(Err(error.clone())),
            None => {}
        }
        for unit in self.units {
            let tools = self.tools_of(unit).map_err(|error| checks.push(Err(error)));
            let Ok(tools) = tools else { continue };
            checks.extend(
                tools.programs.iter().map(|name| program(name)).chain(tools.paths.iter().map(|path| file(path))),
            );
            checks
                .extend((unit.target.strip == Some(true) && self.stripper(&tools).is_none()).then(|| program("strip")));
        }
        checks.into_iter().filter_map(Result::err).collect()
    }
}
