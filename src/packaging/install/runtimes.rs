//! Whether the prefix's own HIP runtime can load what is installed beside it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::options::InstallOutcome;
use super::transaction::Prefix;
use crate::base::error::Result;
use crate::containers::receipt::Receipt;
use crate::decide::RuntimeProblem;
use crate::formats::hip::{self, Runtime};
use crate::formats::kpack::marker;
use crate::job::Guard;
use crate::scan;
use crate::system::files::{self, Mapped};

/// Where a runtime that we did not install is looked for. The rest of the prefix may be all of /usr.
const DIRECTORIES: [&str; 6] = ["lib", "lib64", "bin", "hip/lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];

/// Refuses a runtime that would not run the archived or compressed code. One that is `allowed` gets a warning.
pub fn check(
    prefix: &Prefix,
    [old, new]: [&Receipt; 2],
    staged: &HashMap<String, PathBuf>,
    allowed: &[Guard],
    outcome: &mut InstallOutcome,
) -> Result<()> {
    let installed = new.files();
    let has_archives = installed.keys().any(|path| marker::is_archive_path(path));
    if !has_archives && outcome.oldest_hip.is_none() {
        return Ok(());
    }
    let mut problems = Vec::new();
    if let Some(path) = outcome.oldest_hip.and_then(|_| scan::faulty_system_comgr()) {
        problems.push((path, RuntimeProblem::FaultyComgr));
    }
    let mut paths: BTreeSet<_> = installed.keys().map(|path| path.to_string()).collect();
    let leaving = old.files();
    for directory in DIRECTORIES {
        let children = files::children(&prefix.root.join(directory)).unwrap_or_default();
        let others = children.iter().map(|child| format!("{directory}/{}", files::name_of(child)));
        paths.extend(others.filter(|path| !leaving.contains_key(path.as_str())));
    }
    for path in paths {
        let name = files::name_of(Path::new(&path));
        let place = staged.get(&path).map_or_else(|| prefix.root.join(&path), |from| prefix.work().join(from));
        if !(Runtime::may_be_named(&name) || hip::may_be_comgr(&name)) || place.is_symlink() {
            continue;
        }
        let Ok(data) = Mapped::open(&place) else { continue };
        let mut add = |problem| problems.push((prefix.root.join(&path), problem));
        if outcome.oldest_hip.is_some() && hip::is_faulty_comgr(&name, &data) {
            add(RuntimeProblem::FaultyComgr);
        }
        let Some(runtime) = Runtime::read(&name, &data) else { continue };
        if has_archives && !runtime.loads_archives {
            add(RuntimeProblem::NoArchives);
        }
        if let Some(needed) = outcome.oldest_hip.filter(|needed| runtime.is_older_than(*needed)) {
            add(RuntimeProblem::TooOld(needed));
        }
    }
    for (path, problem) in problems {
        problem.check(&path, allowed)?;
        outcome.warnings.push(format!("{}: {problem}", path.display()));
    }
    Ok(())
}
