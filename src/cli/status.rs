//! The progress bar, and signals. A signal only sets a flag; the work sees it, unwinds and so removes its files.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use signal_hook::{consts, flag};

use super::flags::Shared;
use crate::base::progress::Progress;

pub struct Status {
    bar: ProgressBar,
    is_shown: bool,
    signal: Arc<AtomicUsize>,
}

impl Status {
    pub fn new(shared: &Shared) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left").expect("the template is valid");
        let is_shown = !shared.quiet && std::io::stderr().is_terminal();
        Self { bar: ProgressBar::hidden().with_style(style), is_shown, signal: Arc::default() }
    }

    /// Lets a command that writes files clean up after a signal. A second signal ends the process at once.
    pub fn catch_signals(&self) -> std::io::Result<()> {
        let seen = Arc::new(AtomicBool::new(false));
        let mut signals = vec![consts::SIGINT, consts::SIGTERM];
        #[cfg(unix)]
        {
            // Under nohup, which takes the terminal away, a hang-up must stay ignored.
            if std::io::stderr().is_terminal() {
                signals.push(consts::SIGHUP);
            }
            // Passing the limit on file size is then a failed write like any other.
            flag::register(consts::SIGXFSZ, Arc::default())?;
        }
        for signal in signals.drain(..) {
            flag::register_conditional_default(signal, seen.clone())?;
            flag::register(signal, seen.clone())?;
            flag::register_usize(signal, self.signal.clone(), signal as usize)?;
        }
        Ok(())
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Dying of the signal, and not with an exit code, tells a shell to stop its script too.
    pub fn end_if_signalled(&self) {
        if self.cancelled() {
            let _ = signal_hook::low_level::emulate_default_handler(self.signal.load(Ordering::Relaxed) as i32);
        }
    }
}

impl Progress for Status {
    fn start(&self, total: u64) {
        self.bar.reset();
        self.bar.set_length(total);
        if self.is_shown {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    fn advance(&self, bytes: u64) {
        if self.is_shown {
            self.bar.inc(bytes);
        }
    }

    fn cancelled(&self) -> bool {
        self.signal.load(Ordering::Relaxed) != 0
    }
}
