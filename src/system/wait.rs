//! Waiting for something outside this process. Every such wait says what it is for, ends, and can be interrupted.

use std::time::{Duration, Instant};

use crate::base::error::{Result, ensure};
use crate::base::progress::Progress;

/// The longest that a wait goes without looking for a signal.
pub const TICK: Duration = Duration::from_millis(25);

/// How long a wait stays silent, and how long it may take.
#[derive(Clone, Copy)]
pub struct Patience {
    pub silent: Duration,
    pub most: Duration,
}

pub struct Wait<'a> {
    /// Completes "waiting for".
    what: String,
    patience: Patience,
    progress: &'a dyn Progress,
    start: Instant,
    has_spoken: bool,
}

impl<'a> Wait<'a> {
    pub fn new(what: String, patience: Patience, progress: &'a dyn Progress) -> Self {
        Self { what, patience, progress, start: Instant::now(), has_spoken: false }
    }

    /// To be called after each [`TICK`] in which nothing came.
    pub fn go_on(&mut self) -> Result<()> {
        ensure!(!self.progress.cancelled(), Interrupted, "interrupted");
        let waited = self.start.elapsed();
        ensure!(waited < self.patience.most, Io, "gave up after waiting {} s for {}", waited.as_secs(), self.what);
        if waited >= self.patience.silent && !self.has_spoken {
            self.has_spoken = true;
            self.progress.waiting(&self.what);
        }
        Ok(())
    }

    /// What was waited for has come, and the wait for more begins.
    pub fn restart(&mut self) {
        self.start = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    impl Progress for Mutex<Vec<String>> {
        fn waiting(&self, what: &str) {
            self.lock().unwrap().push(what.to_owned());
        }
    }

    #[test]
    fn a_wait_speaks_once_and_ends() {
        let said = Mutex::new(Vec::new());
        let mut wait = Wait::new("rain".to_owned(), Patience { silent: Duration::ZERO, most: Duration::MAX }, &said);
        wait.go_on().and_then(|()| wait.go_on()).unwrap();
        assert_eq!(*said.lock().unwrap(), ["rain"]);
        wait.patience.most = Duration::ZERO;
        assert!(wait.go_on().unwrap_err().cause().ends_with(" s for rain"));
    }
}
