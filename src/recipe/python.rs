//! Chooses the Python environment. That comes before any compile, since an extension is tied to the torch there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::format::{InstallMethod, Table};
use super::options::BuildOptions;
use super::shell::{BuildStep, Shell, text};
use crate::base::error::{ErrorKind, InFile, Result, ensure, error};
use crate::system::files;

#[derive(Deserialize)]
pub struct Probe {
    executable: String,
    is_managed: bool,
    site: PathBuf,
    /// A virtual environment's packages, which one that is made from it would not see.
    sites: Vec<String>,
    /// The modules that cannot be imported, each with the reason.
    pub missing: Table<String>,
    pub torch: Option<Torch>,
}

#[derive(PartialEq, Deserialize, Serialize)]
pub struct Torch {
    pub path: String,
    pub version: String,
    pub hip: Option<String>,
}

pub struct Python {
    /// The interpreter that builds, and that is installed into.
    pub path: String,
    /// What that interpreter says of itself or, if it is absent, what the one that will make it says.
    pub probe: Result<Probe>,
    /// A virtual environment that is still to be made, and its maker.
    pub absent: Option<(PathBuf, String)>,
    /// Installing into the interpreter takes `--break-system-packages`.
    pub is_managed: bool,
}

/// Python looks in its working directory first, so this runs in an empty one, where a source cannot pass for an install.
pub fn probe(shell: &Shell<'_>, interpreter: &str, modules: &[String], env: &Table<String>) -> Result<Probe> {
    let empty = tempfile::tempdir_in(crate::system::files::temp_dir())?;
    let start = [interpreter, "-c", include_str!("probe.py")];
    let words = start.into_iter().chain(modules.iter().map(String::as_str));
    let answer = shell.ask(&BuildStep::new(interpreter, "import", empty.path(), words).with_env(env))?;
    serde_json::from_str(answer.lines().last().unwrap_or_default())
        .map_err(|_| error!(Malformed, "{interpreter} does not answer as Python 3 does"))
}

impl Python {
    pub fn choose(
        shell: &Shell<'_>,
        options: &BuildOptions,
        base: String,
        method: InstallMethod,
        venv: PathBuf,
        modules: &[String],
    ) -> Result<Self> {
        let ask = |path: &str| match probe(shell, path, modules, &Table::new()) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            answer => Ok(answer),
        };
        let inner = text(venv.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" }));
        let existing = || Ok(Self { probe: ask(&inner)?, path: inner.clone(), absent: None, is_managed: false });
        let exists = Path::new(&inner).exists();
        if method == InstallMethod::Venv && exists {
            return existing();
        }
        let probe = ask(&base)?;
        let base = match &probe {
            Ok(probe) => probe.executable.clone(),
            Err(_) => base,
        };
        let is_managed = probe.as_ref().is_ok_and(|probe| probe.is_managed);
        let is_barred = is_managed && !options.break_system_packages;
        if method == InstallMethod::Global && is_barred {
            return Err(error!(Refused, "{base} is externally managed, so pip does not install into it")
                .with_hint("use --venv DIR, or overrule that with --break-system-packages"));
        }
        let wants_venv = method == InstallMethod::Venv || (method == InstallMethod::Auto && is_barred);
        if !wants_venv {
            Ok(Self { path: base, probe, absent: None, is_managed })
        } else if exists {
            existing()
        } else {
            Ok(Self { path: inner, probe, absent: Some((venv, base)), is_managed: false })
        }
    }

    pub fn torch(&self) -> Option<&Torch> {
        self.probe.as_ref().ok()?.torch.as_ref()
    }

    /// Makes the virtual environment if need be, with a view of its maker's packages.
    pub fn create(&self, shell: &Shell<'_>, here: &Path) -> Result<()> {
        let Some((venv, base)) = &self.absent else { return Ok(()) };
        let is_free = files::is_free(venv);
        ensure!(is_free, Refused, "{} holds files, and is not a virtual environment", venv.display());
        let created = self.create_venv(shell, here, venv, base);
        if created.is_err() {
            let _ = files::remove_tree(venv);
        }
        created
    }

    fn create_venv(&self, shell: &Shell<'_>, here: &Path, venv: &Path, base: &str) -> Result<()> {
        let words = [base, "-m", "venv", "--system-site-packages", &text(venv)];
        shell.run(BuildStep::new("python", "venv", here, words))?;
        if shell.dry_run {
            return Ok(());
        }
        let Ok(maker) = &self.probe else { return Ok(()) };
        if !maker.sites.is_empty() {
            let link = probe(shell, &self.path, &[], &Table::new())?.site.join("kpack-base.pth");
            std::fs::write(&link, maker.sites.join("\n") + "\n").in_file(&link)?;
        }
        if maker.torch.is_some() {
            let created = probe(shell, &self.path, &["torch".to_owned()], &Table::new())?;
            ensure!(created.torch == maker.torch, Refused, "{} does not see the torch of {base}", venv.display());
        }
        Ok(())
    }
}
