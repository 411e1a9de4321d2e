//! Unpacks tarballs, and trusts nothing about a member.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tar::EntryType;

use super::name::{EXTENSIONS, stem};
use super::sparse::Sparse;
use crate::base::error::{Result, ensure, error};
use crate::base::relative_path::RelativePath;
use crate::base::{bytes, limits};
use crate::system::files::os;
use crate::system::workers::Workers;

/// The most bytes that a member's headers may take. The tar crate holds a long name in memory, whatever its length.
const HEADER_BYTES: u64 = 1 << 20;
/// GNU's types for the label of a volume, and for a directory with a list of its files.
const LABEL: u8 = b'V';
const DUMPED_DIRECTORY: u8 = b'D';

/// Fails once more than `remaining` bytes are read. The limit is shared, so that it can be renewed for each member while
/// the tar crate owns the reader.
struct LimitedReader<'a, R> {
    inner: R,
    remaining: &'a Cell<u64>,
    has_ended: bool,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.has_ended |= count == 0 && !buffer.is_empty();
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

/// Decodes the frames or members of a compressed stream one after another. bsdtar fills its last block with zeros
/// when it writes to a pipe, and decoders take those for a damaged frame.
struct Frames<D, R> {
    decoder: Option<D>,
    start: fn(R) -> io::Result<D>,
    finish: fn(D) -> R,
}

impl<D: Read, R: BufRead> Read for Frames<D, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let mut rest = (self.finish)(self.decoder.take().expect("it has just been used"));
            if rest.fill_buf()?.first().is_some_and(|&byte| byte != 0) {
                self.decoder = Some((self.start)(rest)?);
            }
        }
        Ok(0)
    }
}

fn frames<D, R>(input: R, start: fn(R) -> io::Result<D>, finish: fn(D) -> R) -> io::Result<Box<Frames<D, R>>> {
    Ok(Box::new(Frames { decoder: Some(start(input)?), start, finish }))
}

/// The extension of `name` says how the input is compressed.
fn decompressor<'a>(input: impl Read + 'a, name: &str) -> Result<Box<dyn Read + 'a>> {
    use flate2::bufread::GzDecoder;
    use zstd::stream::read::Decoder;
    let input = BufReader::with_capacity(128 << 10, input);
    let extension = stem(name).map(|(_, rank)| EXTENSIONS[rank]);
    Ok(match extension {
        Some(".tar.zst") => frames(input, |input| Ok(Decoder::with_buffer(input)?.single_frame()), Decoder::finish)?,
        Some(".tar.xz") => {
            let memory_kib = (limits::TAR_WINDOW_BYTES >> 10) as u32 + 4096;
            Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, memory_kib))
        }
        Some(".tar.gz" | ".tgz") => frames(input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner)?,
        _ => Box::new(input),
    })
}

/// A volume's label is a first header with no size, which the tar crate refuses.
fn without_label(mut tarball: impl Read) -> io::Result<impl Read> {
    const HEADER_SIZE: usize = size_of::<tar::Header>();
    let mut first = Vec::new();
    tarball.by_ref().take(HEADER_SIZE as u64).read_to_end(&mut first)?;
    if first.len() == HEADER_SIZE && tar::Header::from_byte_slice(&first).entry_type().as_byte() == LABEL {
        first.clear();
    }
    Ok(io::Cursor::new(first).chain(tarball))
}

/// Unpacks the tarball called `name` into `directory`. Set-ID bits and owners are not kept.
pub fn unpack(input: impl Read, name: &str, directory: &Path, workers: &Workers<'_>) -> Result<()> {
    let decoded = without_label(decompressor(input, name)?).map_err(damaged)?;
    fs::create_dir_all(directory)?;
    let remaining = Cell::new(HEADER_BYTES);
    let mut unpacker =
        Unpacker { directory, links: HashSet::new(), directories: HashSet::new(), buffer: vec![0; 256 << 10], workers };
    let mut total = 0u64;
    let mut archive = tar::Archive::new(LimitedReader { inner: decoded, remaining: &remaining, has_ended: false });
    for (count, member) in archive.entries().map_err(damaged)?.enumerate() {
        let mut member = member.map_err(damaged)?;
        let about = |name: &[u8]| format!("member '{}'", String::from_utf8_lossy(name));
        let mut name = member.path_bytes().into_owned();
        let mut sparse = Sparse::of(&mut member).map_err(|error| error.within(about(&name)))?;
        name = sparse.as_mut().and_then(|sparse| sparse.name.take()).unwrap_or(name);
        total = total.saturating_add(member.size().max(sparse.as_ref().map_or(0, |sparse| sparse.size)));
        ensure!(
            count < limits::TAR_MEMBERS && total <= limits::TAR_BYTES,
            Malformed,
            "at '{}' it passes {} members or {} bytes",
            String::from_utf8_lossy(&name),
            limits::TAR_MEMBERS,
            limits::TAR_BYTES
        );
        remaining.set(member.size() + HEADER_BYTES);
        unpacker.unpack(&mut member, &name, sparse).map_err(|error| error.within(about(&name)))?;
        workers.step(0)?;
    }
    let rest = archive.into_inner();
    // Without a compressor, only the block of zeros at its end shows that a tarball is whole.
    ensure!(!(rest.has_ended && name.ends_with(".tar")), Damaged, "the tarball is truncated: it has no end mark");
    // The compressor's own checksum comes last, after the zeros that fill tar's last block, which may be of any size.
    let mut rest = rest.inner.take(limits::TAR_BYTES);
    while rest.read(&mut unpacker.buffer).map_err(damaged)? > 0 {
        workers.step(0)?;
    }
    Ok(())
}

struct Unpacker<'a> {
    directory: &'a Path,
    /// The symlinks that have been unpacked so far, and the directories that are known to be real ones.
    links: HashSet<PathBuf>,
    directories: HashSet<PathBuf>,
    buffer: Vec<u8>,
    workers: &'a Workers<'a>,
}

impl Unpacker<'_> {
    /// Checks that a path stays inside the directory. Its last part may be a symlink.
    fn inside(&self, name: &[u8]) -> Result<PathBuf> {
        let path = os::path_of_bytes(name);
        let Some(relative) = RelativePath::new(&path) else {
            return Err(error!(Refused, "{} is absolute or climbs out", path.display()));
        };
        let mut unknown = relative.ancestors().skip(1).take_while(|parent| !self.directories.contains(*parent));
        ensure!(
            !unknown.any(|part| self.links.contains(part)),
            Refused,
            "{} passes through a symlink",
            relative.display()
        );
        Ok(relative.into())
    }

    fn create_directory(&mut self, relative: &Path) -> Result<()> {
        if !self.directories.contains(relative) {
            fs::create_dir_all(self.directory.join(relative))?;
            self.directories.insert(relative.to_owned());
        }
        Ok(())
    }

    fn unpack(&mut self, member: &mut tar::Entry<'_, impl Read>, name: &[u8], sparse: Option<Sparse>) -> Result<()> {
        let kind = member.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let relative = self.inside(name)?;
        let path = self.directory.join(&relative);
        let link = member.link_name_bytes().unwrap_or_default().into_owned();
        let linked = if kind == EntryType::Link { Some(self.inside(&link)?) } else { None };
        // GNU tar stores a file that is named twice as a link to itself.
        if linked.as_ref() == Some(&relative) {
            return Ok(());
        }
        // A later member takes the place of an earlier one, as after `tar --append`.
        if fs::remove_file(&path).is_ok() {
            self.links.remove(&relative);
        }
        // The oldest format marks a directory only by its name.
        if kind.is_dir() || kind.as_byte() == DUMPED_DIRECTORY || (kind.is_file() && name.ends_with(b"/")) {
            return self.create_directory(&relative);
        }
        self.create_directory(relative.parent().unwrap_or(&relative))?;
        match (kind, linked) {
            (_, Some(linked)) => fs::hard_link(self.directory.join(linked), &path)?,
            (EntryType::Symlink, _) => os::symlink(&os::path_of_bytes(&link), &path)?,
            (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse, _) => {
                return self.unpack_file(member, sparse, &path);
            }
            _ => return Err(error!(Refused, "it is a device, a pipe or another special file")),
        }
        // A hard link to a symlink is a symlink too.
        if path.is_symlink() {
            self.links.insert(relative);
        }
        Ok(())
    }

    fn unpack_file(
        &mut self,
        member: &mut tar::Entry<'_, impl Read>,
        sparse: Option<Sparse>,
        path: &Path,
    ) -> Result<()> {
        // The tar crate gives the holes of GNU's own sparse form as zeros.
        let skips_zeros = member.header().entry_type() == EntryType::GNUSparse;
        let has_holes = skips_zeros || sparse.is_some();
        let (size, stretches) = match sparse {
            Some(sparse) => (sparse.size, sparse.stretches(member)?),
            None => (member.size(), Vec::from_iter(std::iter::once(0..member.size()))),
        };
        let mut file = File::create_new(path)?;
        for mut stretch in stretches {
            while !stretch.is_empty() {
                let length = (stretch.end - stretch.start).min(self.buffer.len() as u64);
                let part = &mut self.buffer[..length as usize];
                member.read_exact(part).map_err(damaged)?;
                if has_holes {
                    file.seek(SeekFrom::Start(stretch.start))?;
                }
                if !skips_zeros || bytes::first_nonzero(part).is_some() {
                    file.write_all(part)?;
                }
                stretch.start += length;
                self.workers.step(0)?;
            }
        }
        if has_holes {
            file.set_len(size)?;
        }
        let seconds = member.header().mtime().unwrap_or(0).min(1 << 33);
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))?;
        // The owner can always read the file.
        let permissions = member.header().mode().unwrap_or(0o644) & 0o777;
        os::set_mode(&file, permissions | 0o400)?;
        Ok(())
    }
}
