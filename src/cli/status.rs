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
        let is_shown = !shared.quiet && std::io::stderr().is_terminal();
        Self { bar: ProgressBar::hidden(), is_shown }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

impl Progress for Status {
    fn start(&self, total: u64) {
        // The size of piped input is not known.
        let template = if total == 0 {
            "{decimal_bytes}"
        } else {
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}  {eta} left"
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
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
