//! A manifest that cannot be parsed. It stops a job only if it seems to list a file that the job changes.

use std::collections::HashSet;

use super::changes::{Change, Changes};
use super::manifest::FileManifest;
use crate::base::error::{Error, Result};

pub struct Unreadable {
    error: Error,
    /// The manifest's text with its zero bytes removed, so that file names can be found even in UTF-16. This is `None`
    /// if the manifest was too large to read.
    text: Option<Vec<u8>>,
}

impl Unreadable {
    pub fn new(error: Error, text: Option<Vec<u8>>) -> Self {
        Self { error, text: text.map(|text| text.into_iter().filter(|&byte| byte != 0).collect()) }
    }
}

impl FileManifest for Unreadable {
    fn files(&self) -> Vec<String> {
        Vec::new()
    }

    fn check(&self, changes: &Changes) -> Result<()> {
        let changed = changes.iter().filter(|(_, change)| !matches!(change, Change::Added(_)));
        let names: HashSet<_> = changed.filter_map(|(path, _)| path.rsplit('/').next()).map(str::as_bytes).collect();
        let may_list_one = match &self.text {
            Some(text) => text.split(|byte| b"/\\,\"\r\n".contains(byte)).any(|word| names.contains(word)),
            None => !names.is_empty(),
        };
        let hint = "it seems to list a file that would change; reinstall its package, or pass its path to --exclude";
        if may_list_one { Err(self.error.clone().with_hint(hint)) } else { Ok(()) }
    }

    fn updated(&self, _: &Changes) -> Option<Vec<u8>> {
        None
    }

    fn complaint(&self) -> Option<String> {
        Some(format!("left as it is: {}", self.error.cause()))
    }
}
