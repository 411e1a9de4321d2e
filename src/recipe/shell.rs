//! Runs a build's commands from argument vectors, with its environment, or only lists them.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fmt};

use serde::Serialize;

use super::failure;
use super::format::Table;
use crate::base::error::{ErrorKind, InFile, Result, error};
use crate::base::limits;
use crate::base::progress::Progress;
use crate::system::files::temp_dir;
use crate::system::process;

/// Variables that would turn git, ours and a project's, to another repository. Git hooks run with them.
const MISLEADING: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

/// An event in a build. A build takes long, so its caller hears of each as it happens.
pub enum News<'a> {
    Step(&'a BuildStep),
    /// A line that a step has printed, in a verbose build.
    Output(&'a str),
    Warning(&'a str),
    /// The one output of a piped build.
    Bytes(&'a [u8]),
}

/// One command of a build.
#[derive(Clone, Serialize)]
pub struct BuildStep {
    /// What the command works on.
    pub target: String,
    pub step: &'static str,
    pub directory: String,
    /// What is added to the environment.
    pub env: Table<String>,
    pub command: Vec<String>,
}

impl BuildStep {
    pub fn new(
        target: &str,
        step: &'static str,
        directory: &Path,
        words: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Self {
        let command = words.into_iter().map(text).collect();
        Self { target: target.to_owned(), step, directory: text(directory), env: Table::new(), command }
    }

    pub fn with_env(mut self, env: &Table<String>) -> Self {
        self.env.extend(env.clone());
        self
    }
}

/// A line that a shell would run to the same effect.
impl fmt::Display for BuildStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = Vec::new();
        if !self.env.is_empty() {
            words.push("env".to_owned());
        }
        for (name, value) in &self.env {
            words.push(format!("{name}={value}"));
        }
        words.extend_from_slice(&self.command);
        write!(f, "(cd {} && {})", quoted([&self.directory]), quoted(words))
    }
}

pub fn quoted(words: impl IntoIterator<Item: AsRef<str>>) -> String {
    let quote = |word: &str| {
        if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c)) {
            word.to_owned()
        } else if word.contains(char::is_control) {
            format!("$'{}'", word.as_bytes().escape_ascii())
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// A recipe's paths are UTF-8, since they enter its strings.
pub fn text(path: impl AsRef<OsStr>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}

pub struct Shell<'a> {
    pub dry_run: bool,
    pub verbose: bool,
    /// What is added to the environment of every command.
    pub env: Table<String>,
    pub logs: PathBuf,
    pub progress: &'a dyn Progress,
    pub tell: &'a dyn Fn(News<'_>),
    /// The steps that were run, or would be in a dry run.
    pub steps: RefCell<Vec<BuildStep>>,
}

impl Shell<'_> {
    /// An environment variable as commands see it. An empty one counts as not set.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned().or_else(|| env::var_os(name).map(text)).filter(|value| !value.is_empty())
    }

    /// A spawned `which` would crash under a preloaded sanitizer, so the search is our own.
    pub fn find(&self, program: &str, directory: &Path) -> Option<PathBuf> {
        which::which_in(program, self.variable("PATH"), directory).ok()
    }

    pub fn warn(&self, message: impl fmt::Display) {
        (self.tell)(News::Warning(&message.to_string()));
    }

    /// A dry run goes on without what the machine lacks.
    pub fn or_placeholder(&self, value: Result<String>, name: &str) -> Result<String> {
        match value {
            Err(error) if self.dry_run && error.kind() != ErrorKind::Interrupted => Ok(format!("<{name}>")),
            value => value,
        }
    }

    /// Runs a command that changes something. Both its streams go to a log of its own.
    pub fn run(&self, mut step: BuildStep) -> Result<()> {
        step.env = self.env.clone().into_iter().chain(step.env).collect();
        self.steps.borrow_mut().push(step.clone());
        if self.dry_run {
            return Ok(());
        }
        (self.tell)(News::Step(&step));
        let path = self.logs.join(format!("{}.{}.log", step.target.replace('/', "+"), step.step.replace(' ', "-")));
        fs::create_dir_all(&self.logs).in_file(&path)?;
        // Whatever is there may be a link or a pipe.
        let _ = fs::remove_file(&path);
        let log = File::create_new(&path).in_file(&path)?;
        let mut reader = BufReader::new(File::open(&path).in_file(&path)?);
        let mut line = Vec::new();
        let mut echo = || {
            // A line that is not complete yet stays in `line` until the next call.
            while self.verbose && reader.read_until(b'\n', &mut line).is_ok_and(|_| line.ends_with(b"\n")) {
                (self.tell)(News::Output(String::from_utf8_lossy(&line).trim_end()));
                line.clear();
            }
        };
        let status = self.spawn(&step, &log, &log, &mut echo)?;
        echo();
        if status.success() {
            return Ok(());
        }
        let error = failure::explain(&step.target, step.step, status, File::open(&path).in_file(&path)?);
        Err(error.with_hint(format!("the whole log is {}", path.display())))
    }

    /// Runs a command that changes nothing, also in a dry run, and gives what it prints.
    pub fn ask(&self, step: &BuildStep) -> Result<String> {
        let mut step = BuildStep { env: self.env.clone(), ..step.clone() }.with_env(&step.env);
        step.env.insert("PYTHONDONTWRITEBYTECODE".to_owned(), "1".to_owned());
        let mut output = tempfile::tempfile_in(temp_dir())?;
        let mut errors = tempfile::tempfile_in(temp_dir())?;
        let status = self.spawn(&step, &output, &errors, &mut || {})?;
        output.rewind()?;
        errors.rewind()?;
        if !status.success() {
            return Err(failure::explain(&step.target, step.step, status, errors.chain(output)));
        }
        let mut answer = Vec::new();
        output.take(limits::RECIPE_BYTES as u64 + 1).read_to_end(&mut answer)?;
        Ok(String::from_utf8_lossy(&answer).trim().to_owned())
    }

    fn spawn(&self, step: &BuildStep, output: &File, errors: &File, on_tick: &mut dyn FnMut()) -> Result<ExitStatus> {
        let interrupted = || error!(Interrupted, "interrupted");
        if self.progress.cancelled() {
            return Err(interrupted());
        }
        let program = &step.command[0];
        let unstarted =
            |cause: io::Error| error!(NotFound, "{}: {}: cannot start {program}: {cause}", step.target, step.step);
        let search = step.env.get("PATH").cloned().or_else(|| self.variable("PATH"));
        let mut command = Command::new(which::which_in(program, search, &step.directory).unwrap_or(program.into()));
        for name in MISLEADING {
            command.env_remove(name);
        }
        command.args(&step.command[1..]).current_dir(&step.directory).envs(&step.env);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        // git may have to ask for a password.
        if program != "git" {
            process::detach(&mut command);
        }
        let child = process::start(&mut command).map_err(unstarted)?;
        let status = process::wait(child, || {
            on_tick();
            !self.progress.cancelled()
        })?;
        match status {
            Some(status) if !self.progress.cancelled() => Ok(status),
            _ => Err(interrupted()),
        }
    }
}
