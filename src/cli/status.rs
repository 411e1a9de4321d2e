//! The progress bar, and what the work learns of signals.

use std::io::IsTerminal;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::flags::Shared;
use super::text;
use crate::base::progress::Progress;
use crate::system::signals;

pub struct Status {
    bar: ProgressBar,
    is_shown: bool,
}

impl Status {
    pub fn new(shared: &Shared) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left").expect("the template is valid");
        let is_shown = !shared.quiet && std::io::stderr().is_terminal();
        Self { bar: ProgressBar::hidden().with_style(style), is_shown }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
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

    fn waiting(&self, what: &str) {
        self.bar.suspend(|| text::note(format_args!("waiting for {what}")));
    }

    fn cancelled(&self) -> bool {
        signals::received()
    }
}
