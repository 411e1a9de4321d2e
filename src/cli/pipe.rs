//! `slim` between two pipes.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::text;
use crate::base::error::{InFile, Result, ensure};
use crate::containers::PIPE;
use crate::job::Options;
use crate::system::files::{Destination, ScratchDirectory, children};

pub fn check_inputs(paths: &[PathBuf]) -> Result<()> {
    let pipes = paths.iter().filter(|path| path.as_os_str() == PIPE).count();
    ensure!(pipes == 0 || paths.len() == 1, InvalidArgument, "- must be the only input");
    Ok(())
}

/// The result for standard output. It is whole before the first byte is sent, so a failure sends nothing.
pub struct Outgoing(ScratchDirectory);

impl Outgoing {
    /// If the output is `-`, points it at a temporary directory instead.
    pub fn divert(paths: &[PathBuf], options: &mut Options) -> Result<Option<Self>> {
        check_inputs(paths)?;
        let is_piped_in = paths[0].as_os_str() == PIPE;
        let is_named = matches!(options.destination, Some(Destination::New(_)));
        let has_place = is_named || (options.dry_run && options.destination.is_none());
        ensure!(
            !is_piped_in || has_place,
            InvalidArgument,
            "piped input needs an output: add -o FILE, or -o - for stdout"
        );
        let is_piped_out = match &options.destination {
            Some(Destination::New(path)) => path.as_os_str() == PIPE,
            _ => is_piped_in,
        };
        if !is_piped_out {
            return Ok(None);
        }
        ensure!(
            paths.len() == 1 && (is_piped_in || !paths[0].is_dir()),
            InvalidArgument,
            "-o - can write only one file to stdout; name a directory with -o instead"
        );
        if !options.dry_run {
            ensure!(
                !io::stdout().is_terminal(),
                InvalidArgument,
                "-o - writes binary data; pipe it into a program or a file"
            );
            text::leave_stdout();
        }
        let directory = ScratchDirectory::new(None)?;
        options.destination = Some(Destination::New(directory.root.clone()));
        Ok(Some(Self(directory)))
    }

    /// The file's name goes first. Then there is nothing to clean up, and a signal ends a blocked write at once.
    pub fn send(self) -> anyhow::Result<()> {
        let Some(path) = children(&self.0.root)?.pop() else { return Ok(()) };
        let mut file = File::open(&path).in_file(&path)?;
        drop(self);
        crate::system::signals::end_if_received();
        io::copy(&mut file, &mut io::stdout().lock())?;
        Ok(io::Write::flush(&mut io::stdout())?)
    }
}
