//! The reasons to keep a file as it is, and how the summary shows each.

use serde::Serialize;

/// Why a file is not changed.
///
/// A reason that has a row in the summary appears in `--json` under its name in kebab case, and rows come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhyKept {
    /// The file has no code that the job could remove.
    NothingToDrop,
    /// The file belongs to one GPU as a whole, and that GPU may need it.
    NeededWhole,
    /// The file cannot be read. A guard stops every job that would write.
    Damaged,
    /// The file is for other GPUs, but the user has given `--keep-databases`.
    KeepDatabases,
    /// The file is one of NVIDIA's closed libraries, and the user has given `--keep-proprietary`.
    KeepProprietary,
    /// The user has given an `--exclude` that covers the file.
    Excluded,
    /// The binary has code only for other GPUs, and the job is in place.
    OptionalModules,
}

impl WhyKept {
    /// The words for this reason's row in the summary. `files` is a count such as "3 files", and `gpus` lists the chosen
    /// GPUs. With `None` the reason has no row, and the file's bytes are counted by what they are.
    pub fn describe(self, files: &str, gpus: &str) -> Option<String> {
        Some(match self {
            Self::NothingToDrop | Self::NeededWhole | Self::Damaged => return None,
            Self::KeepDatabases => format!("{files} for other GPUs, by --keep-databases"),
            Self::KeepProprietary => format!("{files} under NVIDIA's licence, by --keep-proprietary"),
            Self::Excluded => format!("{files}, by --exclude"),
            Self::OptionalModules => {
                format!("other GPUs' code in {files} with none for {gpus}; to remove it, add --allow no-code")
            }
        })
    }

    /// Whether the file must keep every byte. The other reasons concern only its device code.
    pub fn forbids_changes(self) -> bool {
        !matches!(self, Self::NothingToDrop | Self::OptionalModules)
    }

    /// Whether the reason's row counts the whole file. The row of optional modules counts only their device code.
    pub fn counts_whole_file(self) -> bool {
        self != Self::OptionalModules && self.describe("", "").is_some()
    }
}
