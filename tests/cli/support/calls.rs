//! Holds `kpack` at each system call that changes a file, so that a test can fail the call, send a signal, or change
//! the world first. It uses seccomp's user notification, which sees calls that do not go through the C library.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{c_int, c_long, sock_filter};

use super::{KPACK, Ran, Sandbox, require};

#[derive(Clone, Debug)]
pub struct Call {
    pub kind: CallKind,
    /// What is written, made or removed; for a rename, where from.
    pub path: PathBuf,
    thread: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CallKind {
    Write,
    Sync,
    Create,
    Remove,
    Rename { to: PathBuf, has_flags: bool },
}

impl Call {
    pub fn signal(&self, signal: c_int) {
        // SAFETY: it takes no pointer. The number of a thread stands for its process.
        assert_eq!(unsafe { libc::kill(self.thread as i32, signal) }, 0);
    }
}

const CALLS: &[c_long] = &[
    libc::SYS_write,
    libc::SYS_pwrite64,
    libc::SYS_copy_file_range,
    libc::SYS_fsync,
    libc::SYS_syncfs,
    libc::SYS_mkdirat,
    libc::SYS_unlinkat,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
];

/// From now on, the calls of this thread and of the programs that it starts wait for an answer on the result.
fn listen() -> Option<OwnedFd> {
    let statement = |code: u32, k: u32, jt: usize| sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let mut program = vec![statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (position, &number) in CALLS.iter().enumerate() {
        program.push(statement(libc::BPF_JMP | libc::BPF_JEQ, number as u32, CALLS.len() - position));
    }
    program.extend([libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(|k| statement(libc::BPF_RET, k, 0)));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the program outlives the call, and the descriptor is new.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let listener = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
        (listener >= 0).then(|| OwnedFd::from_raw_fd(listener as c_int))
    }
}

pub fn can_hold_calls() -> bool {
    require(std::thread::spawn(listen).join().unwrap().is_some(), "seccomp's user notification")
}

/// `None` for the calls of other programs, and for writes to anything but a file.
fn describe(note: &libc::seccomp_notif) -> Option<Call> {
    let process = PathBuf::from(format!("/proc/{}", note.pid));
    if fs::read_link(process.join("exe")).ok()? != Path::new(KPACK).canonicalize().unwrap() {
        return None;
    }
    const HERE: u64 = libc::AT_FDCWD as u64;
    let opened = |descriptor: u64| {
        let link = if descriptor as c_int == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{descriptor}") };
        fs::read_link(process.join(link)).ok().filter(|path| path.is_absolute() && !path.starts_with("/dev"))
    };
    let named = |directory: u64, address: u64| {
        let mut text = [0; 1024];
        File::open(process.join("mem")).ok()?.read_at(&mut text, address).ok()?;
        Some(opened(directory)?.join(std::ffi::CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?))
    };
    let [a, b, c, d, flags, _] = note.data.args;
    let (kind, path) = match c_long::from(note.data.nr) {
        libc::SYS_write | libc::SYS_pwrite64 => (CallKind::Write, opened(a)?),
        libc::SYS_copy_file_range => (CallKind::Write, opened(c)?),
        libc::SYS_fsync | libc::SYS_syncfs => (CallKind::Sync, opened(a)?),
        libc::SYS_mkdirat => (CallKind::Create, named(a, b)?),
        libc::SYS_unlinkat => (CallKind::Remove, named(a, b)?),
        libc::SYS_renameat => (CallKind::Rename { to: named(c, d)?, has_flags: false }, named(a, b)?),
        libc::SYS_renameat2 => (CallKind::Rename { to: named(c, d)?, has_flags: flags != 0 }, named(a, b)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mkdir => (CallKind::Create, named(HERE, a)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => (CallKind::Rename { to: named(HERE, b)?, has_flags: false }, named(HERE, a)?),
        _ => (CallKind::Remove, named(HERE, a)?),
    };
    Some(Call { kind, path, thread: note.pid })
}

fn answer_one(listener: &OwnedFd, decide: &mut impl FnMut(&Call) -> Option<c_int>) {
    let mut ready = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: each call gets the structure that it is defined with, and zeros are a valid note.
    unsafe {
        let mut note: libc::seccomp_notif = std::mem::zeroed();
        libc::poll(&mut ready, 1, 5);
        if ready.revents & libc::POLLIN == 0 || libc::ioctl(ready.fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut note) != 0 {
            return;
        }
        let error = describe(&note).and_then(|call| decide(&call));
        let flags = if error.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let answer = libc::seccomp_notif_resp { id: note.id, val: 0, error: -error.unwrap_or(0), flags };
        // The caller may have been killed.
        libc::ioctl(ready.fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

impl Sandbox {
    /// Runs a shell line, and asks `decide` before each of `kpack`'s calls. It returns the error to fail it with.
    pub fn holding_calls(&self, line: &str, mut decide: impl FnMut(&Call) -> Option<c_int>) -> Ran {
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let runner = scope.spawn(move || {
                sender.send(listen().unwrap()).unwrap();
                self.run(line)
            });
            let listener = receiver.recv().unwrap();
            while !runner.is_finished() {
                answer_one(&listener, &mut decide);
            }
            runner.join().unwrap()
        })
    }

    /// Runs `command` with its `step`th write, flush, rename or removal ending in `fault`:
    /// `kill` and `term` send that signal first; `full` fails the call as a full disk does; `stuck` fails it
    /// and all later renames.
    pub fn with_fault(&self, fault: &str, step: usize, command: &str) -> Ran {
        let mut count = 0;
        self.holding_calls(&format!("exec {command}"), |call| {
            let is_housekeeping = call.kind == CallKind::Remove && call.path.to_str().unwrap().contains(".kpack-tmp-");
            if call.kind == CallKind::Create || is_housekeeping {
                return None;
            }
            count += 1;
            match fault {
                "kill" if count == step => call.signal(libc::SIGKILL),
                "term" if count == step => call.signal(libc::SIGTERM),
                "full" | "stuck" if count == step => return Some(libc::ENOSPC),
                "stuck" if count > step && matches!(call.kind, CallKind::Rename { .. }) => return Some(libc::ENOSPC),
                _ => {}
            }
            None
        })
    }
}
