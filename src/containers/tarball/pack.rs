//! Writes a tree as a tarball.

use std::fs;
use std::io::{self, Write};

use crate::base::error::{InFile, Result};
use crate::system::files::{Entry, EntryKind, Tree, os};
use crate::system::stream::Watched;
use crate::system::workers::Workers;

/// Writes these entries in their order, with no owner, so that equal trees give equal bytes.
pub fn pack<W: Write>(tree: &Tree, entries: &[&Entry], is_xz: bool, output: W, workers: &Workers<'_>) -> Result<W> {
    if is_xz {
        let encoder = lzma_rust2::XzWriter::new(output, lzma_rust2::XzOptions::with_preset(6))?;
        return Ok(append_all(tree, entries, encoder, workers)?.finish()?);
    }
    let mut encoder = zstd::stream::write::Encoder::new(output, 3)?;
    encoder.include_checksum(true)?;
    Ok(append_all(tree, entries, encoder, workers)?.finish()?)
}

fn append_all<W: Write>(tree: &Tree, entries: &[&Entry], output: W, workers: &Workers<'_>) -> Result<W> {
    let mut builder = tar::Builder::new(output);
    for entry in entries {
        let mut header = tar::Header::new_gnu();
        header.set_metadata_in_mode(&entry.metadata, tar::HeaderMode::Deterministic);
        match entry.kind {
            EntryKind::File => {
                header.set_mode(os::mode(&entry.metadata));
                let content = Watched::new(tree.open(entry)?, |bytes| workers.step(bytes.len() as u64));
                builder.append_data(&mut header, &entry.path, content)?;
            }
            EntryKind::Symlink => {
                let path = tree.path_of(entry);
                let target = fs::read_link(&path).in_file(&path)?;
                builder.append_link(&mut header, &entry.path, target)?;
            }
            EntryKind::Directory => builder.append_data(&mut header, &entry.path, io::empty())?,
            EntryKind::Special => {}
        }
        workers.step(0)?;
    }
    Ok(builder.into_inner()?)
}
