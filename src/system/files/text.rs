//! Small text files: manifests, configurations and our own JSON.

use std::fs;
use std::path::Path;

use crate::base::error::{InFile, Result, ensure, error};
use crate::base::limits;

/// The text of a small file, without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), Io, "not a regular file");
        ensure!(metadata.len() <= limits::TEXT_BYTES, Malformed, "it is larger than {} bytes", limits::TEXT_BYTES);
        let text = String::from_utf8(fs::read(path)?).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| error!(Malformed, "it is not UTF-8 text"))?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    read().in_file(path)
}

/// A JSON file of ours whose `version` is 1. The version is judged first, since a later one may have another shape.
pub fn versioned_json<T: serde::de::DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
    }
    let text = text.trim_start_matches('\u{feff}');
    let damaged = |cause| error!(Malformed, "the {what} is damaged: {cause}");
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    ensure!(version == 1, Unsupported, "unknown {what} version {version}; only 1 is known");
    serde_json::from_str(text).map_err(damaged)
}
