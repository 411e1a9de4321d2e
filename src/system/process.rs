//! Other programs: waiting for one in a way that can be called off, and stopping it with all that it has started.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::signals::{self, Deferral};
use super::wait::TICK;

/// How long `make` and its kin get to remove half-written files. A signal must end us within a second.
const GRACE: Duration = Duration::from_millis(700);

/// Gives the program a process group, so that its children can be stopped too. It then cannot read the terminal.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command
}

/// A program that we have started. From before its start, a signal to us leaves time to end it.
pub struct Running {
    child: Child,
    _deferral: Deferral,
}

pub fn start(command: &mut Command) -> io::Result<Running> {
    Ok(Running { _deferral: Deferral::begin(), child: command.spawn()? })
}

/// `None` if the program was stopped, because of a signal or because `goes_on` said no.
pub fn wait(running: Running, mut goes_on: impl FnMut() -> bool) -> io::Result<Option<ExitStatus>> {
    let id = running.child.id();
    let ended = await_end(running.child);
    loop {
        match ended.recv_timeout(TICK) {
            Ok(status) => return status.map(Some),
            Err(_) if goes_on() && !signals::received() => {}
            Err(_) => break,
        }
    }
    stop(id, false);
    let _ = ended.recv_timeout(GRACE);
    stop(id, true);
    Ok(None)
}

fn await_end(mut child: Child) -> mpsc::Receiver<io::Result<ExitStatus>> {
    let (sender, ended) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait()));
    ended
}

/// The exit code of a program that has run in our place. If it has died of a signal, so do we.
#[cfg(target_os = "linux")]
pub fn end_like(status: ExitStatus) -> std::process::ExitCode {
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        signals::die_without_core(signal);
    }
    (status.code().unwrap_or(1) as u8).into()
}

/// What a program prints, or `None` if it cannot be started or takes longer than `patience`.
pub fn output_within(command: &mut Command, patience: Duration) -> Option<Vec<u8>> {
    const MOST_BYTES: u64 = 16 << 20;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut running = start(detach(command)).ok()?;
    let stdout = running.child.stdout.take()?;
    let (sender, printed) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = stdout.take(MOST_BYTES).read_to_end(&mut bytes);
        sender.send(bytes)
    });
    let start = Instant::now();
    wait(running, || start.elapsed() < patience).ok()??;
    // A child of the program may still hold the pipe.
    printed.recv_timeout(patience).ok()
}

#[cfg(unix)]
fn stop(id: u32, by_force: bool) {
    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    let Some(id) = Pid::from_raw(id as i32) else { return };
    if kill_process_group(id, if by_force { Signal::KILL } else { Signal::TERM }).is_err() && !by_force {
        let _ = kill_process(id, Signal::TERM);
    }
}

#[cfg(windows)]
fn stop(id: u32, by_force: bool) {
    if !by_force {
        let _ = Command::new("taskkill").args(["/T", "/F", "/PID", &id.to_string()]).output();
    }
}

/// "exit code 2", or "signal 11".
pub fn ending(status: ExitStatus) -> String {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return format!("signal {signal}");
    }
    format!("exit code {}", status.code().unwrap_or(-1))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_gives_no_output() {
        let run = |script, patience| output_within(Command::new("sh").args(["-c", script]), patience);
        assert_eq!(run("echo one", Duration::from_secs(60)).unwrap(), b"one\n");
        assert_eq!(run("echo one; sleep 600", TICK), None);
    }
}
