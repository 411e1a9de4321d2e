//! A profile lists the device code and the files that one run of a program has used. `record` writes profiles, and
//! `--profile` reads them. `docs/reference/formats.md` describes the format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::relative_path::{RelativePath, slashed};
use crate::gpu::Target;
use crate::system::files::{name_of, read_text_within, versioned_json};

/// The digests of the code objects that were used from each file, by the file's path. Each digest is of the code
/// without its debug information, so it identifies the same code before and after stripping.
pub type CodeByFile = BTreeMap<String, BTreeSet<Sha256Sum>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub version: u64,
    /// If the profile may be missing something that the workload uses, this gives the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    pub gpus: Vec<String>,
    /// The digest of each code object as the runtime loaded it, whichever file it came from.
    pub code: BTreeSet<Sha256Sum>,
    /// The size of each loaded code object by its digest, both with and without its debug information.
    #[serde(default)]
    pub sizes: BTreeMap<Sha256Sum, u64>,
    /// The kernel database files and bare code files that were opened, as paths from the root.
    pub files: BTreeSet<String>,
    /// The directory tree that was recorded. A profile written by another program may leave this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Root>,
    /// Each large host binary that was below the root, by its path from there. Version 1 has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_binaries: BTreeMap<String, RecordedBinary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedBinary {
    /// [`crate::scan::LargeBinary::identity`]
    pub id: String,
    #[serde(rename = "use")]
    pub usage: BinaryUse,
}

/// What a run has done with a host binary. Of two runs, the later variant counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryUse {
    Unopened,
    /// The library was loaded, and none of its functions was called.
    Loaded,
    /// The library was not called, but its data may be imported by a binary or through `dlsym`, which needs no call.
    DataImported,
    /// The recording could not have seen a use.
    Unwatched,
    Used,
}

/// The libraries and databases that were below the recorded root directory, whether or not they were used. A profile
/// says nothing about any other library.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Root {
    pub path: String,
    /// The directories of the kernel databases.
    pub databases: BTreeSet<String>,
    /// Every file that has AMD device code. From a kernel database, only the files that were loaded are listed.
    pub binaries: CodeByFile,
}

/// A profile that the user has passed with `--profile`, together with its name and its parsed GPUs.
#[derive(Clone, Debug)]
pub struct NamedProfile {
    pub name: ProfileName,
    pub gpus: Vec<Target>,
    pub profile: Profile,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProfileName {
    /// The name of the profile's file, without its directory.
    pub name: String,
    /// The digest of the file's text.
    pub sha256: Sha256Sum,
}

impl Profile {
    pub const VERSION: u64 = 2;

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = serde_json::to_vec_pretty(self).expect("strings always encode");
        text.push(b'\n');
        text
    }

    /// Returns every digest in the profile that identifies used code. A digest may appear more than once.
    pub fn all_digests(&self) -> impl Iterator<Item = &Sha256Sum> {
        self.code.iter().chain(self.sizes.keys()).chain(self.used_binaries().flat_map(|(_, code)| code))
    }

    /// Returns the files that code was loaded from, with the digests of that code. A profile without a `root` has none.
    pub fn used_binaries(&self) -> impl Iterator<Item = (&String, &BTreeSet<Sha256Sum>)> {
        self.root.iter().flat_map(|root| &root.binaries).filter(|(_, code)| !code.is_empty())
    }
}

impl NamedProfile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(name_of(path), &read_text_within(path, limits::PROFILE_BYTES)?).in_file(path)
    }

    pub fn parse(name: String, text: &str) -> Result<Self> {
        let mut profile: Profile = versioned_json(text, "profile", Profile::VERSION)?;
        profile.files = profile.files.iter().map(|path| plain_path(path)).collect::<Result<_>>()?;
        ensure!(profile.version > 1 || !profile.gpus.is_empty(), Malformed, "the profile names no GPU");
        ensure!(profile.gpus.len() <= limits::PROFILE_GPUS, Malformed, "more than {} GPUs", limits::PROFILE_GPUS);
        let gpus = profile.gpus.iter().map(|name| gpu_named(name)).collect::<Result<_>>()?;
        let mut hashing = Hashing::new(());
        hashing.add(text.as_bytes());
        Ok(Self { name: ProfileName { name, sha256: hashing.sum() }, gpus, profile })
    }

    /// Whether the profile has something to say about AMD's device code. From version 2 on, it may list host binaries alone.
    pub fn has_device_code(&self) -> bool {
        let Profile { version, root, code, files, .. } = &self.profile;
        let has_used_some = if root.is_some() {
            self.profile.used_binaries().next().is_some()
        } else {
            !code.is_empty() || !files.is_empty()
        };
        *version == 1 || (has_used_some && self.gpus.iter().any(|gpu| !gpu.is_nvidia()))
    }

    /// Whether the profile was recorded on a GPU with the same processor as `gpu`.
    pub fn is_for(&self, gpu: &Target) -> bool {
        self.gpus.iter().any(|own| own.processor == gpu.processor)
    }
}

/// Normalises a path from a profile. Such paths are only ever compared with the paths of an input. A path that leads
/// outside the root could match nothing, so it is reported as a mistake.
fn plain_path(text: &str) -> Result<String> {
    match RelativePath::from_any_system(text).filter(|path| path.file_name().is_some()) {
        Some(path) => Ok(slashed(&path)),
        None => Err(error!(Malformed, "the profile names '{text}', which is not a path below its root")),
    }
}

fn gpu_named(name: &str) -> Result<Target> {
    let gpu = Target::parse(&name.to_ascii_lowercase()).filter(|gpu| !gpu.is_spirv());
    gpu.ok_or_else(|| error!(Malformed, "the profile names '{name}', which is not a GPU"))
}
