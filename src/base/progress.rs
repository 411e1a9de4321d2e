//! How long work tells its caller where it is, and learns that it should stop.

/// Receives news from all worker threads. `()` ignores it.
pub trait Progress: Sync {
    /// The work ahead is this many bytes, or zero if that is not known.
    fn start(&self, _total: u64) {}

    /// This many more bytes are done.
    fn advance(&self, _bytes: u64) {}

    /// The work has been held up for a while, by another process or by the network. `what` completes "waiting for".
    fn waiting(&self, _what: &str) {}

    /// The user should know this before the input is changed. The summary has it too.
    fn warn(&self, _message: &str) {}

    /// Whether to stop. The work then removes its temporary files and fails with
    /// [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted).
    fn cancelled(&self) -> bool {
        false
    }
}

impl Progress for () {}
