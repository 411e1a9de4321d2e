//! Standard input, as a file. An image must be read twice, and not in its order.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use crossbeam::channel::{self, RecvTimeoutError};

use super::files::NewFile;
use super::stream::CHUNK_BYTES;
use super::wait::{Patience, TICK, Wait};
use super::workers::Workers;
use crate::base::error::{Result, ensure};
use crate::base::limits;

/// `docker save` gathers a whole image before it writes the first byte.
const PATIENCE: Patience = Patience { silent: Duration::from_secs(5), most: Duration::from_hours(6) };

pub fn copy_into(file: &mut NewFile, workers: &Workers<'_>) -> Result<()> {
    ensure!(!io::stdin().is_terminal(), InvalidArgument, "it is a terminal; pipe an image or a package into it");
    let (sender, receiver) = channel::bounded(4);
    // A read cannot be interrupted, so it has a thread that nobody waits for.
    std::thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while sender.send(io::stdin().read(&mut buffer).map(|count| buffer[..count].to_vec())).is_ok() {}
    })?;
    let mut wait = Wait::new("standard input".to_owned(), PATIENCE, workers.progress());
    workers.expect(0);
    loop {
        let chunk = match receiver.recv_timeout(TICK) {
            Ok(Err(cause)) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Err(RecvTimeoutError::Timeout) => {
                wait.go_on()?;
                continue;
            }
            read => read.map_err(io::Error::other)??,
        };
        if chunk.is_empty() {
            return Ok(());
        }
        file.write_bytes(&chunk)?;
        ensure!(file.size() <= limits::TAR_BYTES, Malformed, "it is larger than {} bytes", limits::TAR_BYTES);
        workers.step(chunk.len() as u64)?;
        wait.restart();
    }
}
