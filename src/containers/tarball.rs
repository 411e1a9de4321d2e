//! Reads and writes compressed tarballs. Reading trusts nothing about a member.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tar::EntryType;

use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::relative_path::RelativePath;
use crate::system::files::{Entry, Kind, Tree, os};
use crate::system::workers::Workers;

/// The extensions of tarballs, in the order of preference.
const EXTENSIONS: [&str; 5] = [".tar.zst", ".tar.xz", ".tar.gz", ".tgz", ".tar"];
/// The most bytes that a member's headers may take. The tar crate holds a long name in memory, whatever its length.
const HEADER_BYTES: u64 = 1 << 20;

/// The name without its extension, and that extension's rank, if it is a tarball's.
pub fn stem(name: &str) -> Option<(&str, usize)> {
    for (rank, extension) in EXTENSIONS.iter().enumerate() {
        if let Some(stem) = name.strip_suffix(extension) {
            return Some((stem, rank));
        }
    }
    None
}

/// Fails once more than `remaining` bytes are read. The limit is shared, so that it can be renewed for each member while
/// the tar crate owns the reader.
struct LimitedReader<'a, R> {
    inner: R,
    remaining: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let Some(remaining) = self.remaining.get().checked_sub(count as u64) else {
            return Err(io::Error::other("a header is too long"));
        };
        self.remaining.set(remaining);
        Ok(count)
    }
}

fn damaged(cause: io::Error) -> crate::Error {
    error!(Damaged, "the tarball is truncated or damaged: {cause}")
}

/// The extension of `name` says how the input is compressed.
fn decompressor<'a>(input: impl Read + 'a, name: &str) -> Result<Box<dyn Read + 'a>> {
    let input = BufReader::with_capacity(128 << 10, input);
    let extension = stem(name).map(|(_, rank)| EXTENSIONS[rank]);
    Ok(match extension {
        Some(".tar.zst") => Box::new(zstd::stream::read::Decoder::with_buffer(input)?),
        Some(".tar.xz") => {
            let memory_kib = (limits::TAR_WINDOW_BYTES >> 10) as u32 + 4096;
            Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, memory_kib))
        }
        Some(".tar.gz" | ".tgz") => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        _ => Box::new(input),
    })
}

/// Unpacks the tarball called `name` into `directory`. Set-ID bits and owners are not kept.
pub fn unpack(input: impl Read, name: &str, directory: &Path) -> Result<()> {
    let decoded = decompressor(input, name)?;
    fs::create_dir_all(directory)?;
    let remaining = Cell::new(HEADER_BYTES);
    let mut links = HashSet::new();
    let mut total = 0u64;
    let mut buffer = vec![0; 256 << 10];
    let mut archive = tar::Archive::new(LimitedReader { inner: decoded, remaining: &remaining });
    for (count, member) in archive.entries().map_err(damaged)?.enumerate() {
        let mut member = member.map_err(damaged)?;
        let shown = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        total = total.saturating_add(member.size());
        let is_within = count < limits::TAR_MEMBERS && total <= limits::TAR_BYTES;
        ensure!(
            is_within,
            Malformed,
            "at '{shown}' it passes {} members or {} bytes",
            limits::TAR_MEMBERS,
            limits::TAR_BYTES
        );
        remaining.set(member.size() + HEADER_BYTES);
        unpack_member(&mut member, directory, &mut links, &mut buffer)
            .map_err(|error| error.within(format!("member '{shown}'")))?;
    }
    // The compressor's own checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
    Ok(())
}

/// Checks that a path stays inside the directory. `links` has the symlinks that have been unpacked so far.
fn inside(path: &Path, links: &HashSet<PathBuf>) -> Result<PathBuf> {
    let Some(relative) = RelativePath::new(path) else {
        return Err(error!(Refused, "{} is absolute or climbs out", path.display()));
    };
    let path: PathBuf = relative.into();
    ensure!(!path.ancestors().any(|part| links.contains(part)), Refused, "{} passes through a symlink", path.display());
    Ok(path)
}

fn unpack_member(
    member: &mut tar::Entry<'_, impl Read>,
    directory: &Path,
    links: &mut HashSet<PathBuf>,
    buffer: &mut [u8],
) -> Result<()> {
    let kind = member.header().entry_type();
    if kind == EntryType::XGlobalHeader {
        return Ok(());
    }
    let relative = inside(&member.path().map_err(damaged)?, links)?;
    let path = directory.join(&relative);
    let link = member.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
    if kind.is_dir() || relative == *"" {
        fs::create_dir_all(&path)?;
    } else {
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
    }
    match kind {
        EntryType::Directory => {}
        EntryType::Symlink => {
            os::symlink(&link, &path)?;
            links.insert(relative);
        }
        EntryType::Link => fs::hard_link(directory.join(inside(&link, links)?), &path)?,
        EntryType::Regular | EntryType::Continuous => unpack_file(member, &path, buffer)?,
        _ => return Err(error!(Refused, "it is a device, a pipe or another special file")),
    }
    Ok(())
}

fn unpack_file(member: &mut tar::Entry<'_, impl Read>, path: &Path, buffer: &mut [u8]) -> Result<()> {
    let mut file = File::create_new(path)?;
    let mut left = member.size();
    while left > 0 {
        let part = left.min(buffer.len() as u64) as usize;
        member.read_exact(&mut buffer[..part]).map_err(damaged)?;
        file.write_all(&buffer[..part])?;
        left -= part as u64;
    }
    let seconds = member.header().mtime().unwrap_or(0).min(1 << 33);
    file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))?;
    // The owner can always read the file.
    let permissions = member.header().mode().unwrap_or(0o644) & 0o777;
    os::set_mode(&file, permissions | 0o400)?;
    Ok(())
}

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
            Kind::File => {
                header.set_mode(os::mode(&entry.metadata));
                builder.append_data(&mut header, &entry.path, tree.open(entry)?)?;
            }
            Kind::Symlink => {
                let path = tree.path_of(entry);
                let target = fs::read_link(&path).in_file(&path)?;
                builder.append_link(&mut header, &entry.path, target)?;
            }
            Kind::Directory => builder.append_data(&mut header, &entry.path, io::empty())?,
            Kind::Special => {}
        }
        workers.step(entry.size())?;
    }
    Ok(builder.into_inner()?)
}
