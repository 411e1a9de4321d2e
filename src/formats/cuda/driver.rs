//! Which of NVIDIA's drivers can load what. `docs/reference/cuda.md` has the sources.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::ptx;

/// A driver, by the release of CUDA that it came with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Driver(u16, u16);

/// For each major release of CUDA, the number that the Linux driver of each minor one starts with.
const BRANCHES: [(u16, &[u16]); 4] = [
    (10, &[410, 418, 440]),
    (11, &[450, 455, 460, 465, 470, 495, 510, 515, 520]),
    (12, &[525, 530, 535, 545, 550, 555, 560, 565, 570, 575]),
    (13, &[580, 590, 595]),
];

impl Driver {
    pub const ZSTD: Self = Self(12, 4);
    /// The first nvcc with `--concat`.
    pub const GROUPS: Self = Self(13, 4);

    /// The first driver that compiles this PTX. `None` if that is older than CUDA 10, or not known.
    pub fn for_ptx(version: ptx::PtxVersion) -> Option<Self> {
        match (version.major, version.minor) {
            (6, minor @ 3..=5) => Some(Self(10, minor - 3)),
            // CUDA 12.6 brought no new PTX.
            (8, minor @ 6..=8) => Some(Self(12, minor + 1)),
            (major @ 7..=9, minor) => Some(Self(major + 4, minor)),
            _ => None,
        }
    }

    fn branch(self) -> Option<u16> {
        let (_, branches) = BRANCHES.iter().find(|(major, _)| *major == self.0)?;
        branches.get(usize::from(self.1)).copied()
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(major, minor) = self;
        match self.branch() {
            Some(branch) => write!(f, "NVIDIA driver {branch} (CUDA {major}.{minor})"),
            None => write!(f, "the NVIDIA driver of CUDA {major}.{minor}"),
        }
    }
}

impl Serialize for Driver {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("cuda", &format!("{}.{}", self.0, self.1))?;
        if let Some(branch) = self.branch() {
            map.serialize_entry("branch", &branch)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_versions_have_their_drivers() {
        let driver = |major, minor| Driver::for_ptx(ptx::PtxVersion { major, minor }).map(|driver| driver.to_string());
        assert_eq!(driver(7, 8).unwrap(), "NVIDIA driver 520 (CUDA 11.8)");
        assert_eq!(driver(8, 5).unwrap(), "NVIDIA driver 555 (CUDA 12.5)");
        assert_eq!(driver(8, 7).unwrap(), "NVIDIA driver 570 (CUDA 12.8)");
        assert_eq!(driver(9, 5).unwrap(), "the NVIDIA driver of CUDA 13.5");
        assert_eq!(driver(5, 0), None);
    }
}
