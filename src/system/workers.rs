//! The thread pool, and a way through it that keeps order and bounds memory.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam::channel::{self, Receiver};
use rayon::prelude::*;

use super::budget::BUDGET_PER_WORKER;
use super::{allocator, signals};
use crate::base::error::{Error, Result, ensure, error};
use crate::base::progress::Progress;

/// What any task counts as, so that the number of waiting tasks is bounded too.
const LEAST_COST: u64 = 64 << 10;
const STACK_BYTES: usize = 2 << 20;

pub struct Workers<'a> {
    pool: Arc<rayon::ThreadPool>,
    progress: &'a dyn Progress,
    /// For each `beside` that this work is a part of, the first failure of either half.
    failures: Vec<Arc<OnceLock<Error>>>,
}

impl<'a> Workers<'a> {
    /// Zero `jobs` means one for each processor.
    pub fn new(jobs: usize, progress: &'a dyn Progress) -> Result<Self> {
        // A thread aborts the process if it gets its stack and then no more memory, so first see that there is room.
        let count = if jobs == 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { jobs };
        memmap2::MmapMut::map_anon(count.min(1024) * (STACK_BYTES + (1 << 20)))
            .map_err(|cause| error!(Io, "cannot start {count} threads: {cause}"))?;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).stack_size(STACK_BYTES).build();
        let pool = pool.map_err(|cause| error!(Io, "cannot start {jobs} threads: {cause}"))?;
        Ok(Self { pool: Arc::new(pool), progress, failures: Vec::new() })
    }

    pub fn count(&self) -> usize {
        self.pool.current_num_threads()
    }

    pub fn progress(&self) -> &'a dyn Progress {
        self.progress
    }

    pub fn expect(&self, bytes: u64) {
        self.progress.start(bytes);
    }

    /// Reports finished bytes. Fails if the caller wants to stop, or if the other half of `beside` has failed.
    pub fn step(&self, bytes: u64) -> Result<()> {
        self.progress.advance(bytes);
        let has_failed = self.failures.iter().any(|failure| failure.get().is_some());
        ensure!(!self.progress.cancelled() && !has_failed, Interrupted, "interrupted");
        allocator::check()?;
        signals::check_mapped_files()
    }

    /// Results are in the order of `items`.
    pub fn map<'i, T: Sync, R: Send>(
        &self,
        items: &'i [T],
        work: impl Fn(&'i T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.map_largest_first(items, |_| 0, work)
    }

    /// Like `map`. A large item that started last would leave the other workers idle.
    pub fn map_largest_first<'i, T: Sync, R: Send>(
        &self,
        items: &'i [T],
        size: impl Fn(&T) -> u64,
        work: impl Fn(&'i T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        // Small ones keep their order, and so threads mostly create files in different directories.
        const SMALL: u64 = 1 << 20;
        let mut results: Vec<_> = items.iter().map(|_| None).collect();
        let (mut large, small): (Vec<_>, Vec<_>) =
            items.iter().zip(&mut results).partition(|(item, _)| size(item) > SMALL);
        large.sort_by_key(|(item, _)| std::cmp::Reverse(size(item)));
        let run = |(item, result): (&'i T, &mut Option<R>)| -> Result<()> {
            self.step(0)?;
            *result = Some(work(item)?);
            Ok(())
        };
        let (large, small) = self.pool.install(|| {
            rayon::join(
                || large.into_iter().par_bridge().try_for_each(run),
                || small.into_par_iter().with_max_len(1).try_for_each(run),
            )
        });
        large?;
        small?;
        Ok(results.into_iter().map(|result| result.expect("all are done")).collect())
    }

    pub fn join<A: Send, B: Send>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        self.pool.join(first, second)
    }

    /// Runs `background` in the pool while this thread runs `foreground`. The first failure is the result, and stops
    /// the other half at its next step on the workers that both are given. Work outside this call goes on.
    pub fn beside<A: Send, B>(
        &self,
        background: impl FnOnce(&Workers<'a>) -> Result<A> + Send,
        foreground: impl FnOnce(&Workers<'a>) -> Result<B>,
    ) -> Result<(A, B)> {
        let failure = Arc::new(OnceLock::new());
        let mut linked = Self { pool: self.pool.clone(), progress: self.progress, failures: self.failures.clone() };
        linked.failures.push(failure.clone());
        let note = |error: &Error| {
            failure.get_or_init(|| error.clone());
        };
        let mut first = None;
        let second = self.pool.in_place_scope(|scope| {
            scope.spawn(|_| first = Some(background(&linked).inspect_err(note)));
            foreground(&linked).inspect_err(note)
        });
        if let Some(error) = failure.get() {
            return Err(error.clone());
        }
        Ok((first.expect("a scope waits for its tasks")?, second?))
    }

    /// Runs `work` on each task in the pool, and `consume` on this thread in the tasks' order. Each task comes with
    /// the memory that it needs, and is admitted once that fits the budget, or when it is alone.
    pub fn in_order<T: Send, R: Send>(
        &self,
        tasks: impl Iterator<Item = Result<(u64, T)>>,
        work: impl Fn(T) -> Result<R> + Sync,
        mut consume: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        let budget = BUDGET_PER_WORKER * self.count() as u64;
        let abandoned = AtomicBool::new(false);
        let mut waiting = VecDeque::<(u64, Receiver<Result<R>>)>::new();
        let mut finish =
            |result: Receiver<Result<R>>| consume(result.recv().map_err(|_| error!(Io, "a worker failed"))??);
        self.pool.in_place_scope_fifo(|scope| {
            let dispatch = || {
                let mut held = 0;
                for task in tasks {
                    let (cost, task) = task?;
                    let cost = cost.max(LEAST_COST);
                    while let Some((done, result)) =
                        waiting.pop_front_if(|(_, first)| held + cost > budget || first.is_full())
                    {
                        finish(result)?;
                        held -= done;
                    }
                    let (sender, receiver) = channel::bounded(1);
                    let work = &work;
                    let abandoned = &abandoned;
                    scope.spawn_fifo(move |_| {
                        if !abandoned.load(Ordering::Relaxed) {
                            // Nobody listens once an earlier task has failed.
                            let _ = sender.send(self.step(0).and_then(|()| work(task)));
                        }
                    });
                    held += cost;
                    waiting.push_back((cost, receiver));
                }
                waiting.drain(..).try_for_each(|(_, result)| finish(result))
            };
            dispatch().inspect_err(|_| abandoned.store(true, Ordering::Relaxed))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn a_failure_stops_its_other_half_and_nothing_else() {
        let workers = Workers::new(2, &()).unwrap();
        let endless = |workers: &Workers<'_>| -> Result<()> {
            loop {
                workers.step(0)?;
            }
        };
        let failing = |_: &Workers<'_>| -> Result<()> { Err(error!(Io, "the disk is full")) };
        assert_eq!(workers.beside(endless, failing).unwrap_err().cause(), "the disk is full");
        assert_eq!(workers.beside(failing, endless).unwrap_err().cause(), "the disk is full");
        assert_eq!(workers.map(&[1, 2], |number| Ok(number * 2)).unwrap(), [2, 4]);
    }

    #[test]
    fn results_keep_their_order_and_admitted_work_stays_in_budget() {
        let workers = Workers::new(4, &()).unwrap();
        let held = AtomicU64::new(0);
        let mut seen = Vec::new();
        let work = |number: u64| {
            assert!(held.fetch_add(1, Ordering::SeqCst) < 3);
            std::thread::sleep(std::time::Duration::from_micros(number % 3 * 200));
            Ok(number)
        };
        let consume = |number| {
            held.fetch_sub(1, Ordering::SeqCst);
            seen.push(number);
            Ok(())
        };
        workers.in_order((0..100).map(|number| Ok((100 << 20, number))), work, consume).unwrap();
        assert_eq!(seen, (0..100).collect::<Vec<_>>());
    }
}
