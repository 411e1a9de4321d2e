//! The recorder is a shared library that ROCr, AMD's low-level GPU runtime, loads into a recorded program. It reports
//! what the program does by creating files in a temporary directory, the spool:
//!
//! | File | Meaning |
//! |---|---|
//! | `code-*` | A copy of a code object, as ROCr received it |
//! | `gpu-NAME` | Code was loaded onto a GPU of the type `NAME` |
//! | `started` | A process has initialised ROCr |
//! | `eager` | A process told HIP to load all code at once, and not on first use |
//! | `caches` | `kpack` creates this empty directory for the libraries that would use less with warm caches |
//! | `intact` | `kpack` creates this file, and the recorder removes it if it fails to record something |

#![cfg(target_os = "linux")]

mod calls;
mod environment;
mod nvidia;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use rustix::fs::{StatVfsMountFlags, statvfs};

pub use self::calls::{Calls, CallsSeen};
use self::environment::Environment;
pub use self::nvidia::NvidiaUse;
use crate::base::digest::{CodeDigests, Sha256Sum};
use crate::base::error::{InFile, Result, ensure, error};
use crate::formats::amdgpu::debug;
use crate::gpu::Target;
use crate::system::files::{Mapped, ScratchDirectory, children, name_of, temp_dir};
use std::os::unix::ffi::OsStrExt;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));
/// `PLACEHOLDER` marks the buffer in the library that the spool's path is written into. `MOST_PATH_BYTES` is the
/// longest path that we write there.
const PLACEHOLDER: &[u8] = b"@KPACK_SPOOL@";
const MOST_PATH_BYTES: usize = 2048;
const CACHES: &str = "caches";
const INTACT: &str = "intact";

pub struct Recorder {
    spool: ScratchDirectory,
    loads: Loads,
}

/// The code that the recorded processes have loaded through ROCr, and the GPUs that they loaded it onto.
#[derive(Default)]
pub struct Loads {
    pub code: BTreeSet<Sha256Sum>,
    /// The size of each loaded code object by its digest, both with and without its debug information. Code of any
    /// other size cannot match, and so need not be hashed.
    pub sizes: BTreeMap<Sha256Sum, u64>,
    pub gpus: BTreeSet<Target>,
    pub has_started: bool,
    pub was_eager: bool,
}

impl Recorder {
    pub fn new() -> Result<Self> {
        let recorder = Self { spool: ScratchDirectory::new(None)?, loads: Loads::default() };
        let spool = &recorder.spool.root;
        if statvfs(spool).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
            let refused = error!(Refused, "programs cannot load a library from here, since it is mounted noexec");
            return Err(refused.with_hint("set TMPDIR to another directory").in_file(&temp_dir()));
        }
        let path = spool.as_os_str().as_bytes();
        ensure!(path.len() <= MOST_PATH_BYTES, Refused, "the path of TMPDIR is too long");
        let mut library = LIBRARY.to_vec();
        let place = memchr::memmem::find(&library, PLACEHOLDER).expect("the library has the placeholder");
        library[place..][..PLACEHOLDER.len()].fill(0);
        library[place..][..path.len()].copy_from_slice(path);
        fs::write(recorder.library(), library).in_file(recorder.library())?;
        fs::write(spool.join(INTACT), "").in_file(spool)?;
        fs::create_dir(spool.join(CACHES)).in_file(spool)?;
        Ok(recorder)
    }

    fn library(&self) -> PathBuf {
        self.spool.root.join("libkpack_recorder.so")
    }

    pub fn environment(&self) -> Environment {
        Environment { library: self.library(), caches: self.spool.root.join(CACHES) }
    }

    /// Reads the files that have arrived in the spool. Deletes each copy of a code object after hashing it, so that the
    /// copies do not fill the disk.
    pub fn collect(&mut self) -> Result<()> {
        for path in children(&self.spool.root)? {
            let name = name_of(&path);
            if name.starts_with("code-") {
                let code = Mapped::open(&path).in_file(&path)?;
                let CodeDigests { exact, stripped } = debug::digests_of(&code);
                self.loads.code.insert(exact);
                self.loads.sizes.extend([exact, stripped].into_iter().zip(debug::sizes_of(&code)));
                fs::remove_file(&path).in_file(&path)?;
            } else if let Some(gpu) = name.strip_prefix("gpu-") {
                self.loads.gpus.extend(Target::parse(gpu));
            }
            self.loads.has_started |= name == "started";
            self.loads.was_eager |= name == "eager";
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Loads> {
        self.collect()?;
        if !self.spool.root.join(INTACT).exists() {
            let lost = error!(Io, "some code that the command loaded could not be recorded");
            return Err(lost.with_hint("free some space in TMPDIR, or set it to another directory"));
        }
        Ok(self.loads)
    }
}
