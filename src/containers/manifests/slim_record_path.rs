//! Where a record of slimming lies. Opening a package must know this, in order to store that member.

use std::path::Path;

use super::record::is_in_dist_info;

/// The record's name in a Python package's `.dist-info` directory.
pub const IN_PACKAGE: &str = "kpack-slim.json";
/// The record's name at the root of a tree.
pub const AT_ROOT: &str = ".kpack-slim.json";

pub fn matches(path: &Path) -> bool {
    path.ends_with(AT_ROOT) || (path.ends_with(IN_PACKAGE) && is_in_dist_info(path))
}
