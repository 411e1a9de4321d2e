//! Chooses the Python environment. That comes before any compile, since an extension is tied to the torch there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Options;
use super::format::{Method, Table};
use super::shell::{Shell, Step, text};
use crate::base::error::{ErrorKind, InFile, Result, ensure, error};

#[derive(Deserialize)]
pub struct Probe {
    executable: String,
    is_managed: bool,
    site: PathBuf,
    /// A virtual environment's packages, which one that is made from it would not see.
    sites: Vec<String>,
    /// With the reason.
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
    /// Of that one, or of the one that it will be made from.
    pub probe: Result<Probe>,
    /// A virtual environment that is still to be made, and its maker.
    pub absent: Option<(PathBuf, String)>,
    /// Installing into it takes `--break-system-packages`.
    pub is_managed: bool,
}

/// Python looks in its working directory first, so this runs in an empty one, where a source cannot pass for an install.
pub fn probe(shell: &Shell<'_>, interpreter: &str, modules: &[String], env: &Table<String>) -> Result<Probe> {
    let empty = tempfile::tempdir()?;
    let start = [interpreter, "-c", include_str!("probe.py")];
    let words = start.into_iter().chain(modules.iter().map(String::as_str));
    let answer = shell.ask(&Step::new(interpreter, "import", empty.path(), words).with_env(env))?;
    serde_json::from_str(answer.lines().last().unwrap_or_default())
        .map_err(|_| error!(Malformed, "{interpreter} does not answer as Python 3 does"))
}

impl Python {
    pub fn choose(
        shell: &Shell<'_>,
        options: &Options,
        base: String,
        method: Method,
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
        if method == Method::Venv && exists {
            return existing();
        }
        let probe = ask(&base)?;
        let (base, is_managed) =
            probe.as_ref().map_or((base, false), |probe| (probe.executable.clone(), probe.is_managed));
        let is_barred = is_managed && !options.break_system_packages;
        if method == Method::Global && is_barred {
            return Err(error!(Refused, "{base} is externally managed, so pip does not install into it")
                .with_hint("use --venv DIR, or overrule that with --break-system-packages"));
        }
        match method == Method::Venv || (method == Method::Auto && is_barred) {
            true if exists => existing(),
            true => Ok(Self { path: inner, probe, absent: Some((venv, base)), is_managed: false }),
            false => Ok(Self { path: base, probe, absent: None, is_managed }),
        }
    }

    pub fn torch(&self) -> Option<&Torch> {
        self.probe.as_ref().ok()?.torch.as_ref()
    }

    /// Makes the virtual environment if need be, with a view of its maker's packages.
    pub fn create(&self, shell: &Shell<'_>, here: &Path) -> Result<()> {
        let Some((venv, base)) = &self.absent else { return Ok(()) };
        let is_free = crate::system::files::is_free(venv);
        ensure!(is_free, Refused, "{} holds files, and is not a virtual environment", venv.display());
        let create = || {
            shell.run(Step::new(
                "python",
                "venv",
                here,
                [&**base, "-m", "venv", "--system-site-packages", &text(venv)],
            ))?;
            let (false, Ok(maker)) = (shell.dry_run, &self.probe) else { return Ok(()) };
            if !maker.sites.is_empty() {
                let link = probe(shell, &self.path, &[], &Table::new())?.site.join("kpack-base.pth");
                std::fs::write(&link, maker.sites.join("\n") + "\n").in_file(&link)?;
            }
            let sees = |torch: &Torch| {
                probe(shell, &self.path, &["torch".to_owned()], &Table::new())
                    .map(|new| new.torch.as_ref() == Some(torch))
            };
            ensure!(
                maker.torch.as_ref().map_or(Ok(true), sees)?,
                Refused,
                "{} does not see the torch of {base}",
                venv.display()
            );
            Ok(())
        };
        create().inspect_err(|_| _ = crate::system::files::remove_tree(venv))
    }
}
