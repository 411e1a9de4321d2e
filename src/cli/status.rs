//! The progress bar, and what the work learns of signals.

use std::io::IsTerminal;
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::flags::Shared;
use super::text;
use crate::base::progress::Progress;
use crate::system::signals;

pub struct Status {
    bar: ProgressBar,
    is_shown: bool,
    /// The warnings that were printed while the work ran.
    warnings: Mutex<Vec<String>>,
}

impl Status {
    pub fn new(shared: &Shared) -> Self {
        let is_shown = !shared.quiet && std::io::stderr().is_terminal();
        Self { bar: ProgressBar::hidden(), is_shown, warnings: Mutex::default() }
    }

    pub fn has_warned(&self, message: &str) -> bool {
        self.warnings.lock().is_ok_and(|warnings| warnings.iter().any(|warning| warning == message))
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

    fn warn(&self, message: &str) {
        self.bar.suspend(|| text::warning(message));
        if let Ok(mut warnings) = self.warnings.lock() {
            warnings.push(message.to_owned());
        }
    }

    fn cancelled(&self) -> bool {
        signals::received()
    }
}
