//! The paths of a record of slimming, the JSON file in which `slim` notes what it has removed. The code that opens a
//! package needs these paths, so that it stores that member.

use std::path::Path;

use super::record::is_in_dist_info;

/// The record's name in a Python package's `.dist-info` directory.
pub const IN_PACKAGE: &str = "kpack-slim.json";
/// The record's name at the root of a tree.
pub const AT_ROOT: &str = ".kpack-slim.json";

pub fn matches(path: &Path) -> bool {
    path.ends_with(AT_ROOT) || (path.ends_with(IN_PACKAGE) && is_in_dist_info(path))
}
