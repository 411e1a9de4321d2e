//! Signals. One that would end the process does so at once, unless there is something to clean up. Then it only sets a
//! flag; the work sees that, unwinds, and so removes its files and ends its children.
//!
//! Only the executable installs handlers. A program that uses the library keeps its own.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};
use std::time::Instant;

use crate::base::error::{Result, error};

/// `timeout` and terminals send one request twice: to the process, and to its group.
const REPEAT_MILLISECONDS: u64 = 1000;

static RECEIVED: AtomicI32 = AtomicI32::new(0);
static START: OnceLock<Instant> = OnceLock::new();
/// In milliseconds from `START`.
static RECEIVED_AT: AtomicU64 = AtomicU64::new(u64::MAX);
static DEFERRALS: AtomicUsize = AtomicUsize::new(0);
/// The last address at which a mapped file turned out to have no bytes, and that file once it is known.
static LOST_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static LOST_FILE: OnceLock<PathBuf> = OnceLock::new();

/// While one of these lives, there is something to clean up. Its owner must look at [`received`] often.
pub struct Deferral(());

impl Deferral {
    pub fn begin() -> Self {
        DEFERRALS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        DEFERRALS.fetch_sub(1, SeqCst);
    }
}

pub fn received() -> bool {
    RECEIVED.load(SeqCst) != 0
}

/// Dying of the signal, and not with an exit code, tells a shell to stop its script too.
pub fn end_if_received() {
    if received() {
        die_of(RECEIVED.load(SeqCst));
    }
}

fn die_of(signal: c_int) {
    // SAFETY: all three may be called at any time, in a handler too.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        // The first process of a container does not die of its own signals.
        libc::_exit(128 + signal)
    }
}

extern "C" fn on_request_to_end(signal: c_int) {
    let now = START.get().map_or(0, |start| start.elapsed().as_millis() as u64);
    let first = RECEIVED_AT.fetch_min(now, SeqCst).min(now);
    RECEIVED.store(signal, SeqCst);
    if DEFERRALS.load(SeqCst) == 0 || now - first > REPEAT_MILLISECONDS {
        die_of(signal);
    }
}

/// Fails if part of a mapped file has been read as zeros, because the file no longer had it.
pub fn check_mapped_files() -> Result<()> {
    if LOST_ADDRESS.load(SeqCst) == 0 {
        return Ok(());
    }
    let cause = "was cut short while it was being read, or its disk has failed";
    Err(match LOST_FILE.get() {
        Some(path) => error!(Io, "the file {cause}").in_file(path),
        None => error!(Io, "an input {cause}"),
    })
}

/// Lets [`check_mapped_files`] name the file, if the loss was in this mapping of it.
pub fn note_unmapping(mapping: &[u8], path: &Path) {
    if mapping.as_ptr_range().contains(&(LOST_ADDRESS.load(SeqCst) as *const u8)) {
        LOST_FILE.get_or_init(|| path.to_owned());
    }
}

#[cfg(windows)]
pub fn catch(_keeps_ignored: bool) {
    const SIGBREAK: c_int = 21;
    extern "C" fn handler(signal: c_int) {
        // SAFETY: as below. Windows forgets a handler once it has called it.
        unsafe { libc::signal(signal, handler as *const () as libc::sighandler_t) };
        on_request_to_end(signal);
    }
    START.get_or_init(Instant::now);
    for signal in [libc::SIGINT, libc::SIGTERM, SIGBREAK] {
        // SAFETY: the handler only uses atomics and the clock.
        unsafe { libc::signal(signal, handler as *const () as libc::sighandler_t) };
    }
}

#[cfg(unix)]
pub use unix::catch;
#[cfg(target_os = "linux")]
pub use unix::{Relay, die_with_us, die_without_core};

#[cfg(unix)]
mod unix {
    use std::ffi::c_void;

    use libc::{SIGALRM, SIGHUP, SIGINT, SIGPROF, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU};

    use super::*;

    static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);
    /// The process that gets our signals in our place, or zero.
    static RELAY_TO: AtomicI32 = AtomicI32::new(0);

    /// Catches every signal that would end the process, but for those that report a crash.
    pub fn catch(keeps_ignored: bool) {
        START.get_or_init(Instant::now);
        // SAFETY: it only reads a constant of the system.
        PAGE_BYTES.store(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize, SeqCst);
        let signals = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGVTALRM, SIGPROF];
        #[cfg(target_os = "linux")]
        let signals = signals
            .into_iter()
            .chain([libc::SIGIO, libc::SIGPWR, libc::SIGSTKFLT])
            .chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        for signal in signals {
            // What nohup ignores, or a profiler handles, stays so. A script's background jobs ignore SIGINT unasked.
            if has_default_action(signal) || ([SIGINT, SIGTERM].contains(&signal) && !keeps_ignored) {
                handle(signal, on_signal as *const (), libc::SA_SIGINFO);
            }
        }
        // Passing the limit on file size is then a failed write like any other. Children would inherit "ignore".
        if has_default_action(libc::SIGXFSZ) {
            handle(libc::SIGXFSZ, do_nothing as *const (), 0);
        }
        handle(libc::SIGBUS, on_lost_page as *const (), libc::SA_SIGINFO);
    }

    extern "C" fn on_signal(signal: c_int, about: *mut libc::siginfo_t, _context: *mut c_void) {
        let child = RELAY_TO.load(SeqCst);
        if child == 0 {
            return on_request_to_end(signal);
        }
        // SAFETY: the system passes a valid `siginfo_t`, and `kill` may be called in a handler.
        unsafe {
            // The terminal sends these to the child too, and many programs take a second one for "stop at once".
            let is_from_terminal = [SIGINT, SIGQUIT].contains(&signal) && (*about).si_code > 0;
            if !is_from_terminal {
                libc::kill(child, signal);
            }
        }
    }

    /// While this lives, signals that are sent to us go to a child, and we wait for what it makes of them.
    #[cfg(target_os = "linux")]
    pub struct Relay(());

    #[cfg(target_os = "linux")]
    impl Relay {
        pub fn to(child: u32) -> Self {
            RELAY_TO.store(child as i32, SeqCst);
            let early = RECEIVED.swap(0, SeqCst);
            if early != 0 {
                // SAFETY: it takes no pointer.
                unsafe { libc::kill(child as i32, early) };
            }
            Self(())
        }
    }

    #[cfg(target_os = "linux")]
    impl Drop for Relay {
        fn drop(&mut self) {
            RELAY_TO.store(0, SeqCst);
        }
    }

    /// The one signal that cannot be passed on, `kill -9`, then ends the program too.
    #[cfg(target_os = "linux")]
    pub fn die_with_us(command: &mut std::process::Command) {
        use rustix::process::{Signal, set_parent_process_death_signal};
        let ask = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe { std::os::unix::process::CommandExt::pre_exec(command, ask) };
    }

    /// Our core file would replace that of the child which has died of this signal.
    #[cfg(target_os = "linux")]
    pub fn die_without_core(signal: c_int) {
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        die_of(signal);
    }

    fn has_default_action(signal: c_int) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL
        }
    }

    fn handle(signal: c_int, handler: *const (), flags: c_int) {
        // SAFETY: zeros are a valid `sigaction`, and our handlers only use atomics and plain system calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handler as libc::sighandler_t;
            action.sa_flags = flags | libc::SA_RESTART | libc::SA_NODEFER;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }

    extern "C" fn do_nothing(_signal: c_int) {}

    /// Puts zeros where a mapped file has no bytes any more, so that the work can reach its next step and fail there.
    extern "C" fn on_lost_page(signal: c_int, about: *mut libc::siginfo_t, _context: *mut c_void) {
        // SAFETY: the system passes a valid `siginfo_t`.
        let (code, address) = unsafe { ((*about).si_code, (*about).si_addr() as usize) };
        if code != libc::BUS_ADRERR {
            return die_of(signal);
        }
        LOST_ADDRESS.store(address, SeqCst);
        let size = PAGE_BYTES.load(SeqCst);
        let page = (address - address % size) as *mut c_void;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the page is part of a read-only mapping of a file, and could not be read at all.
        if unsafe { libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) } == libc::MAP_FAILED {
            die_of(signal);
        }
    }
}
