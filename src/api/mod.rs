//! The public Rust API. Whatever is here is promised to keep working, so it only wraps what the commands use.

#[cfg(feature = "tools")]
pub mod tools;

use std::io::{Seek, Write};
use std::path::Path;

use crate::base::error::{ErrorKind, InFile, Result, error};
use crate::formats::kpack::archive::{Compression, Frame, Writer};
use crate::formats::kpack::marker::Marker;
use crate::formats::kpack::{archive, marker};
use crate::runtime::loader::{ArchiveFile, Loader};

/// An open `.kpack` archive. Only its index is in memory, and threads may fetch from it side by side.
pub struct Archive(ArchiveFile);

/// One code object of an [`Archive`].
#[derive(Clone, Copy, Debug)]
pub struct ArchiveEntry<'a>(&'a archive::IndexEntry);

impl<'a> ArchiveEntry<'a> {
    /// The binary's name and the wrapper's number: `lib/libx.so#0`.
    pub fn key(&self) -> &'a str {
        &self.0.key
    }

    /// The target: `gfx90a:xnack-`.
    pub fn arch(&self) -> &'a str {
        &self.0.arch
    }

    /// The code's decoded size, as the index gives it.
    pub fn size(&self) -> Option<u64> {
        self.0.size
    }
}

impl Archive {
    /// Reads the archive's index.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        ArchiveFile::open(path.as_ref()).map(Self)
    }

    /// The entries by key, then by target. Entries that only repeat other code for old loaders are left out.
    pub fn entries(&self) -> impl Iterator<Item = ArchiveEntry<'_>> {
        self.0.entries().iter().filter(|entry| entry.alias_of.is_none()).map(ArchiveEntry)
    }

    /// Decodes one code object. The key is tried as given, and then with `#0`; the target must match exactly.
    pub fn fetch(&self, key: &str, arch: &str) -> Result<Vec<u8>> {
        let entry = self.0.find(key, arch).or_else(|| self.0.find(&marker::key(key, 0), arch));
        entry
            .ok_or_else(|| error!(NoMatch, "no entry {key} for {arch}"))
            .and_then(|entry| self.0.fetch(entry))
            .in_file(&self.0.path)
    }
}

/// Writes an archive as a stream, which AMD's readers accept too.
///
/// ```
/// use kpack::{Archive, ArchiveWriter, Compression};
/// # let path = std::env::temp_dir().join(format!("kpack-example-{}.kpack", std::process::id()));
///
/// let mut writer = ArchiveWriter::new(std::fs::File::create(&path)?, Compression::default())?;
/// writer.add("lib/libx.so#0", "gfx1100", b"code")?;
/// writer.finish("blas", "gfx110X")?;
///
/// let archive = Archive::open(&path)?;
/// let entry = archive.entries().next().unwrap();
/// assert_eq!((entry.key(), entry.arch(), entry.size()), ("lib/libx.so#0", "gfx1100", Some(4)));
/// assert_eq!(archive.fetch("lib/libx.so", "gfx1100")?, b"code");
/// # drop(archive);
/// # std::fs::remove_file(path)?;
/// # Ok::<(), kpack::Error>(())
/// ```
pub struct ArchiveWriter<W> {
    writer: Writer<W>,
    compression: Compression,
}

impl<W: Write + Seek> ArchiveWriter<W> {
    /// `output` must be empty.
    pub fn new(output: W, compression: Compression) -> Result<Self> {
        Ok(Self { writer: Writer::new(output, compression)?, compression })
    }

    /// Appends a code object. A loader finds it only if the key ends in `#` and the wrapper's number.
    pub fn add(&mut self, key: &str, arch: &str, code: &[u8]) -> Result<()> {
        let record = self.writer.write(&Frame::encode(code, self.compression)?)?;
        self.writer.name(record, key, arch, Default::default())
    }

    /// Writes the index, with these two labels. Until then the output is not an archive.
    pub fn finish(self, group: &str, family: &str) -> Result<W> {
        Ok(self.writer.finish(group, family)?.0)
    }
}

/// Finds the code of packed binaries, with the search that HIP uses. It keeps the archives that it opens.
///
/// ```
/// let binary = "testdata/formats/v1-zstd/lib/libtest_kernel_single.so";
/// // A runtime has the marker's address from the wrapper. Here, we find it in the file.
/// let file = std::fs::read(binary)?;
/// let start = file.windows(18).position(|bytes| bytes == b"kpack_search_paths").unwrap() - 2;
///
/// let resolver = kpack::Resolver::new();
/// let code = resolver.load(&file[start..], binary, 0, &["gfx1100", "gfx11-generic"])?;
/// assert!(code.starts_with(b"\x7fELF"));
/// let error = resolver.load(&file[start..], binary, 0, &["gfx942"]).unwrap_err();
/// assert!(error.to_string().contains("sample_gfx942.kpack"));
/// # Ok::<(), kpack::Error>(())
/// ```
#[derive(Default)]
pub struct Resolver(Loader);

impl Resolver {
    /// A resolver that follows markers alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// A resolver that also obeys `ROCM_KPACK_PATH` and `ROCM_KPACK_PATH_PREFIX`, as they are now.
    pub fn from_environment() -> Self {
        Self(Loader::from_environment())
    }

    /// The code of wrapper number `index` of the file `binary`, whose marker `marker` starts with.
    ///
    /// `targets` is in order of preference, and each stands for itself with any of its features left out. A failure
    /// lists every path that was tried. If one of them did not open, the error has that failure's kind; otherwise
    /// it is [`ErrorKind::NotFound`] for no archive, and [`ErrorKind::NoMatch`] for no entry.
    pub fn load(&self, marker: &[u8], binary: impl AsRef<Path>, index: u32, targets: &[&str]) -> Result<Vec<u8>> {
        let marker = Marker::read(marker).in_file(&binary)?;
        let route = self.0.route(&marker, binary.as_ref(), targets);
        let key = marker.key(index);
        if let Some((archive, entry)) = route.search(&key).found {
            return archive.fetch(entry).in_file(&archive.path);
        }
        let kinds = route
            .tried
            .iter()
            .map(|(_, archive)| archive.as_ref().map_or_else(|error| error.kind(), |_| ErrorKind::NoMatch));
        let kind = kinds.min_by_key(|kind| (*kind == ErrorKind::NotFound, *kind == ErrorKind::NoMatch));
        Err(crate::Error::new(kind.unwrap_or(ErrorKind::NotFound), route.explain(&key).join("; "))
            .in_file(binary.as_ref()))
    }
}
