//! Small text files: manifests, configurations and our own JSON.

use std::io::Read;
use std::path::Path;

use crate::base::error::{InFile, Result, ensure, error};
use crate::base::{bytes, limits, open};

/// The text of a small file, without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, limits::TEXT_BYTES)
}

pub fn read_text_within(path: &Path, most_bytes: u64) -> Result<String> {
    let read = || {
        let file = open::regular_file(path)?;
        let size = file.metadata()?.len();
        ensure!(size <= most_bytes, Malformed, "it is larger than {most_bytes} bytes");
        let mut content = bytes::buffer(size)?;
        file.take(most_bytes).read_to_end(&mut content)?;
        let text = String::from_utf8(content).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| error!(Malformed, "it is not UTF-8 text"))?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    read().in_file(path)
}

/// A JSON file of ours whose `version` is from 1 to `latest`. That is judged first, since a later one may have another
/// shape.
pub fn versioned_json<T: serde::de::DeserializeOwned>(text: &str, what: &str, latest: u64) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
    }
    let text = text.trim_start_matches('\u{feff}');
    let damaged = |cause| error!(Malformed, "the {what} is damaged: {cause}");
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    ensure!(
        (1..=latest).contains(&version),
        Unsupported,
        "unknown {what} version {version}; the latest known is {latest}"
    );
    serde_json::from_str(text).map_err(damaged)
}
