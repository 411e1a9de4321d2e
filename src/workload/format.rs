//! What one run of a program has used. `record` writes it, and `--profile` reads it. `docs/formats.md` has the format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;
use crate::base::relative_path::{RelativePath, slashed};
use crate::gpu::Target;
use crate::system::files::{name_of, read_text_within, versioned_json};

/// For each file's path, the code that was used of it. A digest here is of the code without its debug information, so
/// it names the same code before and after stripping.
pub type CodeByFile = BTreeMap<String, BTreeSet<Sha256Sum>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub version: u64,
    /// Why the profile may lack some of what the workload uses, if it may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    pub gpus: Vec<String>,
    /// Each code object as the runtime loaded it, wherever it came from.
    pub code: BTreeSet<Sha256Sum>,
    /// The size of each of them, and of its form without debug information.
    #[serde(default)]
    pub sizes: BTreeMap<Sha256Sum, u64>,
    /// The database files and bare code files that were opened, from the root.
    pub files: BTreeSet<String>,
    /// A profile that another program has written may lack this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Root>,
}

/// What was below the root, used or not. A profile says nothing about any other library.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Root {
    pub path: String,
    /// The directories of the kernel databases.
    pub databases: BTreeSet<String>,
    /// Every file with AMD's code; of a database, only the files that were loaded.
    pub binaries: CodeByFile,
}

/// A profile as the user has named it.
#[derive(Clone, Debug)]
pub struct NamedProfile {
    pub name: ProfileName,
    pub gpus: Vec<Target>,
    pub profile: Profile,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProfileName {
    /// The file's name, without its directory.
    pub name: String,
    /// The digest of its text.
    pub sha256: Sha256Sum,
}

impl Profile {
    pub const VERSION: u64 = 1;

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = serde_json::to_vec_pretty(self).expect("strings always encode");
        text.push(b'\n');
        text
    }

    /// Each digest that stands for used code.
    pub fn all_digests(&self) -> impl Iterator<Item = &Sha256Sum> {
        self.code.iter().chain(self.sizes.keys()).chain(self.used_binaries().flat_map(|(_, code)| code))
    }

    /// The files that code was loaded from, as far as the profile knows them.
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
        ensure!(!profile.gpus.is_empty(), Malformed, "the profile names no GPU");
        ensure!(profile.gpus.len() <= limits::PROFILE_GPUS, Malformed, "more than {} GPUs", limits::PROFILE_GPUS);
        let gpus = profile.gpus.iter().map(|name| gpu_named(name)).collect::<Result<_>>()?;
        let mut hashing = Hashing::new(());
        hashing.add(text.as_bytes());
        Ok(Self { name: ProfileName { name, sha256: hashing.sum() }, gpus, profile })
    }

    /// Whether the profile was recorded on such a GPU.
    pub fn is_for(&self, gpu: &Target) -> bool {
        self.gpus.iter().any(|own| own.processor == gpu.processor)
    }
}

/// Paths are only ever compared with those of an input. One that leads outside could match nothing, so it is a mistake.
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
