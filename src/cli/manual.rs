//! Shell completions and man pages, from the definition of the command line.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;

use super::Arguments;
use super::status::Status;
use crate::base::error::InFile;
use crate::system::files::{Output, ScratchDirectory, Tree, sweep, temp_dir};
use crate::system::workers::Workers;

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kpack", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(directory: &Path, status: &Status) -> anyhow::Result<ExitCode> {
    sweep(&temp_dir());
    let scratch = ScratchDirectory::new(None)?;
    clap_mangen::generate_to(Arguments::command(), &scratch.root).in_file(directory)?;
    let pages = Tree::read(&scratch.root)?;
    let workers = Workers::new(1, status)?;
    let output = Output::merged(&pages, directory, status)?;
    pages.entries.iter().try_for_each(|page| output.keep(page, &workers))?;
    output.publish(&workers)?;
    Ok(ExitCode::SUCCESS)
}
