//! Entry IDs: `<kind>-<arch>-<vendor>-<os>[-<env>]-<target ID>`.

use crate::gpu::Target;

/// What a bundle entry is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    Host,
    Device(Target),
    Unknown,
}

impl Purpose {
    pub fn of(id: &str) -> Self {
        match id.splitn(5, '-').collect::<Vec<_>>()[..] {
            ["host", ..] => Self::Host,
            ["hip" | "hipv4" | "openmp", _arch, _vendor, _os, rest] => {
                // Old triples have no environment, and a processor may hold hyphens, so try that reading first.
                let target = Target::parse(rest).or_else(|| Target::parse(rest.split_once('-')?.1));
                target.filter(|target| !target.is_nvidia()).map_or(Self::Unknown, Self::Device)
            }
            _ => Self::Unknown,
        }
    }
}
