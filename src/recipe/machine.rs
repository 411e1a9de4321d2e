//! What a build takes from the machine: its ROCm, its GPUs and its room for jobs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::format::{Recipe, Table};
use super::shell::text;
use crate::base::error::{Result, error};
use crate::gpu::{Selection, list};

pub fn rocm_root(given: Option<&Path>) -> Result<PathBuf> {
    let named = || env::var_os("ROCM_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
    let of_compiler = || Some(which::which("hipcc").ok()?.canonicalize().ok()?.parent()?.parent()?.to_owned());
    Ok(std::path::absolute(
        given.map(Path::to_owned).or_else(named).or_else(of_compiler).unwrap_or("/opt/rocm".into()),
    )?)
}

pub fn rocm_env(root: &Path) -> Result<Table<String>> {
    let mut added = Table::from([("ROCM_PATH".to_owned(), text(root))]);
    for (name, first) in [("PATH", root.join("bin")), ("LD_LIBRARY_PATH", root.join("lib"))] {
        let old = env::var_os(name).unwrap_or_default();
        // An empty element would mean the working directory.
        let rest = env::split_paths(&old).filter(|path| *path != *"" && *path != first);
        let joined = env::join_paths([first.clone()].into_iter().chain(rest));
        added.insert(name.to_owned(), text(joined.map_err(|cause| error!(Refused, "{}: {cause}", root.display()))?));
    }
    Ok(added)
}

/// Those that were given, else the recipe's, else this machine's.
pub fn gpus(recipe: &Recipe, given: &Selection) -> Result<Selection> {
    match (given.is_everything(), &recipe.gpus[..]) {
        (false, _) => Ok(given.clone()),
        (_, []) => Selection::parse("native"),
        (_, named) => Selection::parse(&named.join(",")),
    }?
    .amd()
}

pub fn check_accepted(recipe: &Recipe, gpus: &Selection) -> Result<()> {
    if recipe.accepted_gpus.is_empty() {
        return Ok(());
    }
    let accepted = Selection::parse(&recipe.accepted_gpus.join(","))?;
    match list(gpus.gpus().iter().filter(|gpu| !accepted.gpus().iter().any(|known| known.may_run_on(gpu)))) {
        refused if refused.is_empty() => Ok(()),
        refused => Err(error!(NoMatch, "{} cannot be built for {refused}", recipe.name)
            .with_hint(format!("it accepts {}", list(accepted.gpus())))),
    }
}

pub fn default_jobs(memory_per_job_gb: Option<f64>) -> usize {
    let processors = std::thread::available_parallelism().map_or(4, usize::from);
    let fitting = memory_per_job_gb.zip(free_memory()).map(|(each, free)| (free as f64 / 1e9 / each) as usize);
    fitting.map_or(processors, |fitting| fitting.clamp(1, processors))
}

fn free_memory() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?.split_whitespace().next()?;
    let of_container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    Some((kib.parse::<u64>().ok()? << 10).min(of_container.unwrap_or(u64::MAX)))
}
