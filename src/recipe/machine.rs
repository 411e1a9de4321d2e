//! What a build takes from the machine: its ROCm, its GPUs and its room for jobs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::format::{Recipe, Table};
use super::shell::text;
use crate::base::error::{Result, error};
use crate::gpu::{Selection, list};

pub fn rocm_root(given: Option<&Path>) -> Result<PathBuf> {
    let root = if let Some(given) = given {
        given.to_owned()
    } else if let Some(named) = env::var_os("ROCM_PATH")
        && !named.is_empty()
    {
        PathBuf::from(named)
    } else {
        root_of_hipcc().unwrap_or("/opt/rocm".into())
    };
    Ok(std::path::absolute(root)?)
}

fn root_of_hipcc() -> Option<PathBuf> {
    let hipcc = which::which("hipcc").ok()?.canonicalize().ok()?;
    let bin = hipcc.parent()?;
    Some(bin.parent()?.to_owned())
}

pub fn rocm_env(root: &Path) -> Result<Table<String>> {
    let mut added = Table::from([("ROCM_PATH".to_owned(), text(root))]);
    for (name, first) in [("PATH", root.join("bin")), ("LD_LIBRARY_PATH", root.join("lib"))] {
        let old = env::var_os(name).unwrap_or_default();
        // An empty element would mean the working directory.
        let rest = env::split_paths(&old).filter(|path| *path != *"" && *path != first);
        let joined = env::join_paths([first.clone()].into_iter().chain(rest));
        let joined = joined.map_err(|cause| error!(Refused, "{}: {cause}", root.display()))?;
        added.insert(name.to_owned(), text(joined));
    }
    Ok(added)
}

/// The GPUs that were given, else the recipe's, else this machine's.
pub fn gpus(recipe: &Recipe, given: &Selection) -> Result<Selection> {
    let selection = if !given.is_everything() {
        given.clone()
    } else if recipe.gpus.is_empty() {
        Selection::parse("native")?
    } else {
        Selection::parse(&recipe.gpus.join(","))?
    };
    selection.amd()
}

pub fn check_accepted(recipe: &Recipe, gpus: &Selection) -> Result<()> {
    if recipe.accepted_gpus.is_empty() {
        return Ok(());
    }
    let accepted = Selection::parse(&recipe.accepted_gpus.join(","))?;
    let is_accepted = |gpu| accepted.gpus().iter().any(|known| known.may_run_on(gpu));
    let refused = list(gpus.gpus().iter().filter(|gpu| !is_accepted(gpu)));
    if refused.is_empty() {
        return Ok(());
    }
    let error = error!(NoMatch, "{} cannot be built for {refused}", recipe.name);
    Err(error.with_hint(format!("it accepts {}", list(accepted.gpus()))))
}

pub fn default_jobs(memory_per_job_gb: Option<f64>) -> usize {
    let processors = std::thread::available_parallelism().map_or(4, usize::from);
    let (Some(each), Some(free)) = (memory_per_job_gb, free_memory()) else { return processors };
    let fitting = (free as f64 / 1e9 / each) as usize;
    fitting.clamp(1, processors)
}

fn free_memory() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?.split_whitespace().next()?;
    let of_container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    Some((kib.parse::<u64>().ok()? << 10).min(of_container.unwrap_or(u64::MAX)))
}
