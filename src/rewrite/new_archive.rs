//! An archive that a command writes into its output.

use std::collections::BTreeSet;
use std::io::BufWriter;
use std::path::PathBuf;

use serde::Serialize;

use super::code_object;
use super::edited::{Edited, Savings};
use crate::base::error::{InFile, Result};
use crate::formats::kpack::archive::{BinaryFacts, Compression, Frame, Notes, Writer};
use crate::job::Options;
use crate::system::files::NewFile;

/// What an archive is called, and what it says about itself.
#[derive(Clone)]
pub struct ArchiveLabel {
    /// The archive's path from the root of the output.
    pub path: String,
    pub group: String,
    pub family: String,
    /// Targets that the archive lists even without code for them.
    pub listed: Vec<String>,
}

/// One of the names under which a loader finds a code object.
pub struct EntryName<'a> {
    pub key: &'a str,
    pub arch: String,
    pub notes: Notes,
}

/// An archive that has been written.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ArchiveSummary {
    pub path: String,
    pub size: u64,
    pub code_objects: u64,
    /// Entries that repeat other code, for old loaders.
    pub aliases: u64,
}

pub struct NewArchive {
    writer: Writer<BufWriter<NewFile>>,
    /// The file's name in messages.
    shown: PathBuf,
    label: ArchiveLabel,
    summary: ArchiveSummary,
}

impl NewArchive {
    pub fn start(file: NewFile, label: ArchiveLabel, compression: Compression) -> Result<Self> {
        let shown = file.path().to_owned();
        let mut writer = Writer::new(BufWriter::with_capacity(64 << 10, file), compression).in_file(&shown)?;
        writer.listed.clone_from(&label.listed);
        let summary = ArchiveSummary { path: label.path.clone(), ..ArchiveSummary::default() };
        Ok(Self { writer, shown, label, summary })
    }

    /// Stores one code object, and files it under each name.
    pub fn add(&mut self, frame: &Frame, names: Vec<EntryName<'_>>) -> Result<()> {
        let record = self.writer.write(frame).in_file(&self.shown)?;
        let mut aliases = BTreeSet::new();
        let mut is_original = false;
        for EntryName { key, arch, notes } in names {
            if notes.alias_of.is_some() {
                aliases.insert(arch.clone());
            } else {
                is_original = true;
            }
            self.writer.name(record, key, &arch, notes).in_file(&self.shown)?;
        }
        self.summary.code_objects += u64::from(is_original);
        self.summary.aliases += aliases.len() as u64;
        Ok(())
    }

    pub fn describe(&mut self, kernel_name: &str, facts: &BinaryFacts) {
        self.writer.describe(kernel_name, facts);
    }

    /// Writes the index. The caller finishes the file.
    pub fn end(self) -> Result<(NewFile, ArchiveSummary)> {
        let (file, size) = self.writer.finish(&self.label.group, &self.label.family).in_file(&self.shown)?;
        Ok((NewFile::unbuffered(file)?, ArchiveSummary { size, ..self.summary }))
    }
}

/// Edits a code object as the options ask, and encodes it for an archive.
pub fn encode(code: &[u8], options: &Options, compression: Compression) -> Result<(Frame, Savings)> {
    match code_object::plan(code, options) {
        Some(Edited { plan, savings }) => Ok((Frame::encode(&plan.run(code)?, compression)?, savings)),
        None => Ok((Frame::encode(code, compression)?, Savings::default())),
    }
}
