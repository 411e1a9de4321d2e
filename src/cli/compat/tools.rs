//! The commands of `kpack compat`. `kpack_tool` and `bulk_unbundle` have the file names and the output of AMD's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::archive_api;
use crate::base::error::{InFile, Result, ensure, error};
use crate::cli::flags::Shared;
use crate::cli::status::Status;
use crate::cli::text::{self, Page};
use crate::commands::extract;
use crate::formats::kpack::marker;
use crate::gpu::list;
use crate::runtime::loader::ArchiveFile;
use crate::system::files::{Output, Siblings, Tree};
use crate::system::workers::Workers;

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Look into one archive
    #[command(subcommand, name = "kpack_tool")]
    Archive(ArchiveTool),
    /// Write the entries of fat binaries and bundles as files named by their IDs
    #[command(name = "bulk_unbundle")]
    Unbundle {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// For a single file [default: beside each, with the extension .unbundled]
        #[arg(short, long)]
        output_dir: Option<PathBuf>,
        /// Only this processor's code
        #[arg(long)]
        gfx_arch: Option<String>,
        /// Not used
        #[arg(long)]
        clang_offload_bundler: Option<PathBuf>,
    },
    /// Print an archive for the Python API
    ReadArchive {
        file: PathBuf,
        /// Print its code too
        #[arg(long)]
        code: bool,
    },
    /// Write an archive for the Python API
    WriteArchive { description: PathBuf, code: PathBuf, output: PathBuf },
}

#[derive(clap::Subcommand)]
pub enum ArchiveTool {
    /// List its entries
    List {
        file: PathBuf,
        /// Only their number and size
        #[arg(short, long)]
        summary: bool,
    },
    /// Write one entry
    Extract {
        file: PathBuf,
        key: String,
        arch: String,
        #[arg(short, long)]
        output: PathBuf,
    },
}

pub fn run(tool: Tool, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let workers = Workers::new(shared.jobs(), status)?;
    let mut page = Page::new();
    match tool {
        Tool::Archive(ArchiveTool::List { file, summary }) => {
            list_entries(&ArchiveFile::open(&file)?, summary, &mut page)?
        }
        Tool::Archive(ArchiveTool::Extract { file, key, arch, output }) => {
            let code = fetch(&ArchiveFile::open(&file)?, key.trim_start_matches("./"), &arch).in_file(&file)?;
            write_file(&file, &output, &code, &workers)?;
            page.line(format_args!("Extracted {} bytes to {}", code.len(), output.display()))?;
        }
        Tool::Unbundle { files, output_dir, gfx_arch, .. } => {
            if output_dir.is_some() && files.len() > 1 {
                return Err(error!(InvalidArgument, "--output-dir takes exactly one file").into());
            }
            for file in files {
                let directory = output_dir.clone().unwrap_or_else(|| file.with_extension("unbundled"));
                let written = extract::unbundle(&file, &directory, gfx_arch.as_deref(), &workers)?;
                if shared.json {
                    text::json(&serde_json::json!({ "target_list": written }))?;
                } else {
                    let names = list(written.iter().map(|(_, name)| name));
                    page.line(format_args!("Unbundled {}: {names}", directory.display()))?;
                }
            }
        }
        Tool::ReadArchive { file, code } => archive_api::read(&file, code, &workers)?,
        Tool::WriteArchive { description, code, output } => archive_api::write(&description, &code, &output, &workers)?,
    }
    page.finish()?;
    Ok(ExitCode::SUCCESS)
}

fn list_entries(archive: &ArchiveFile, summary: bool, page: &mut Page) -> std::io::Result<()> {
    let entries: Vec<_> = archive.entries().iter().filter(|entry| entry.alias_of.is_none()).collect();
    page.line(format_args!("Kpack: {}", archive.path.file_name().unwrap_or_default().display()))?;
    page.line(format_args!("  Group:       {}", archive.group))?;
    page.line(format_args!("  Arch family: {}", archive.family))?;
    page.line(format_args!("  Binaries:    {}", entries.chunk_by(|a, b| a.key == b.key).count()))?;
    page.line("")?;
    if summary {
        page.line(format_args!("Total kernels: {}", entries.len()))?;
        let total = entries.iter().filter_map(|entry| entry.size).fold(0, u64::saturating_add);
        return page.line(format_args!("Total size:    {total} bytes"));
    }
    let kib = |size: Option<u64>| format!("{:.1} KiB", size.unwrap_or(0) as f64 / 1024.0);
    page.table("llr", entries.iter().map(|entry| vec![entry.key.to_string(), entry.arch.clone(), kib(entry.size)]))
}

/// A key without a wrapper's number also finds the code of wrapper 0.
fn fetch(archive: &ArchiveFile, key: &str, arch: &str) -> Result<Vec<u8>> {
    let mut entries = archive.entries_of(key);
    if entries.is_empty() {
        entries = archive.entries_of(&marker::key(key, 0));
    }
    if entries.is_empty() {
        let keys: BTreeSet<_> = archive.entries().iter().map(|entry| &entry.key).collect();
        return Err(error!(NoMatch, "no key '{key}'; it has {}", list(keys.iter().take(10))));
    }
    let Some(entry) = entries.iter().find(|entry| entry.arch == arch) else {
        let present = list(entries.iter().map(|entry| &entry.arch));
        return Err(error!(NoMatch, "{key} has no code for {arch}, only for {present}"));
    };
    archive.fetch(entry)
}

fn write_file(input: &Path, path: &Path, code: &[u8], workers: &Workers<'_>) -> Result<()> {
    ensure!(!path.is_dir(), Refused, "{} is a directory", path.display());
    let tree = Tree::read(input)?;
    let output = Output::file(&tree, path, true, false, &Siblings::default())?;
    output.write(path, code)?;
    output.publish(workers)
}
