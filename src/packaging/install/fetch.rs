//! Stages all the chosen offers, several at a time.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::choose::Choice;
use super::gpus::selection_of;
use super::options::InstallOutcome;
use super::sources::OfferKind;
use super::stage::{self, StagedFile};
use super::{fit, http};
use crate::base::error::Result;
use crate::gpu::Selection;
use crate::system::workers::Workers;

/// The number of downloads that run at once.
const CONNECTIONS: usize = 4;

/// Where the choice at this position is staged, relative to the work directory.
pub fn directory_of(number: usize) -> PathBuf {
    PathBuf::from(number.to_string())
}

/// Returns a list of files for each choice. A choice that is current is not staged, and its list is empty.
pub fn stage_all(choices: &[Choice], work: &Path, workers: &Workers<'_>) -> Result<Vec<Vec<StagedFile>>> {
    let mut queue: Vec<_> = choices.iter().enumerate().filter(|(_, choice)| !choice.is_current).collect();
    // The queue is worked from its end, so the largest starts first.
    queue.sort_by_key(|(_, choice)| choice.offer.size);
    workers.expect(queue.iter().filter_map(|(_, choice)| choice.offer.size).sum());
    let staged = run_on_own_threads(queue, |(number, choice)| {
        let list = stage_one(choice, &work.join(directory_of(number)), workers)?;
        Ok((number, list))
    })?;
    let mut lists = vec![Vec::new(); choices.len()];
    for (number, list) in staged {
        lists[number] = list;
    }
    Ok(lists)
}

/// An error names the source, since the work directory means nothing to the user.
fn stage_one(choice: &Choice, directory: &Path, workers: &Workers<'_>) -> Result<Vec<StagedFile>> {
    let source = PathBuf::from(http::public(&choice.offer.location));
    let name_source = |error: crate::Error| error.relocated(directory, &source).in_file(&source);
    stage::stage(&choice.offer, directory, &selection_of(&choice.gpus), workers).map_err(name_source)?;
    stage::list(&choice.offer, directory, workers).map_err(name_source)
}

/// Runs the tasks from the last to the first, and returns their results in any order. The failure that happens first
/// is the one returned, and no task starts after it.
///
/// The threads are not the pool's, because tasks wait for the network and hand work to the pool.
fn run_on_own_threads<T: Send, R: Send>(tasks: Vec<T>, work: impl Fn(T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let queue = Mutex::new(tasks);
    let lock_queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let first_failure = OnceLock::new();
    let run_tasks = || {
        let mut results = Vec::new();
        loop {
            let Some(task) = lock_queue().pop() else { return results };
            match work(task) {
                Ok(result) => results.push(result),
                Err(error) => {
                    first_failure.get_or_init(|| error);
                    lock_queue().clear();
                }
            }
        }
    };
    let mut results = Vec::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(run_tasks)).collect();
        for thread in threads {
            results.extend(thread.join().expect("staging does not panic"));
        }
    });
    match first_failure.into_inner() {
        Some(error) => Err(error),
        None => Ok(results),
    }
}

/// The receipt must not list a GPU that a staged tree has no code for.
pub fn drop_gpus_without_code(
    choices: &mut [Choice],
    work: &Path,
    selection: &Selection,
    outcome: &mut InstallOutcome,
    workers: &Workers<'_>,
) -> Result<()> {
    // `native` may add GPUs whose code is kept if there is any, and is not missed otherwise.
    let optional: Vec<_> =
        selection.all_gpus().filter(|gpu| !selection.gpus().contains(gpu)).map(ToString::to_string).collect();
    for (number, choice) in choices.iter_mut().enumerate() {
        if choice.offer.shape != OfferKind::Flat || choice.is_current {
            continue;
        }
        for gpu in fit::lacking(&work.join(directory_of(number)), &choice.gpus, workers)? {
            if !optional.contains(&gpu) {
                choice.gpus.remove(&gpu);
                outcome.warnings.push(format!("{} has no code for {gpu}", choice.offer.name));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::base::error::error;

    #[test]
    fn the_failure_that_happens_first_is_returned_whichever_thread_meets_it() {
        for first in 0..CONNECTIONS {
            // One task more than there are threads stays in the queue. It holds the only sender, so the channel closes
            // when the first failure empties the queue.
            let (sender, receiver) = crossbeam::channel::bounded::<()>(0);
            let mut tasks = vec![(CONNECTIONS, Some(sender))];
            tasks.extend((0..CONNECTIONS).map(|number| (number, None)));
            let all_started = Barrier::new(CONNECTIONS);
            let result = run_on_own_threads(tasks, |(number, _)| -> Result<()> {
                assert!(number < CONNECTIONS, "a task started after the failure");
                all_started.wait();
                if number != first {
                    receiver.recv().unwrap_err();
                }
                Err(error!(Io, "task {number} failed"))
            });
            assert_eq!(result.unwrap_err().cause(), format!("task {first} failed"));
        }
    }
}
