//! Updates a package's JSON file in `conda-meta`, which lists the files that conda, mamba or pixi has installed.

use serde::Deserialize;
use serde_json::{Value, json};

use super::changes::{Change, Changes, Fingerprint, added_to};
use super::manifest::FileManifest;
use crate::base::bytes::without_bom;
use crate::base::error::{Result, error};

pub struct CondaMeta {
    text: Vec<u8>,
    /// The path of the conda environment from the root of the tree, with a trailing slash.
    base: String,
    /// The paths of the package's files from the root of the tree.
    files: Vec<String>,
}

impl CondaMeta {
    pub fn parse(mut text: Vec<u8>, base: String) -> Result<Self> {
        #[derive(Deserialize)]
        struct Package {
            #[serde(default)]
            files: Vec<String>,
        }
        text.drain(..text.len() - without_bom(&text).len());
        let Package { files } = serde_json::from_slice(&text)
            .map_err(|cause| error!(Malformed, "it is not a conda package's record in UTF-8 JSON: {cause}"))?;
        Ok(Self { files: files.iter().map(|path| from_root(&base, path)).collect(), text, base })
    }

    fn change_of<'a>(&self, path: &Value, changes: &'a Changes) -> Option<&'a Change> {
        changes.get(&from_root(&self.base, path.as_str()?))
    }
}

pub fn from_root(base: &str, path: &str) -> String {
    format!("{base}{}", path.replace('\\', "/"))
}

/// Writes a file's new hash and size into the two keys that `conda doctor` checks. The key `sha256` describes the file
/// as it was in the package, so it stays unchanged.
fn enter(fingerprint: &Fingerprint, row: &mut Value) {
    row["sha256_in_prefix"] = fingerprint.digests.sha256.hex().into();
    row["size_in_bytes"] = fingerprint.size.into();
}

impl FileManifest for CondaMeta {
    fn files(&self) -> Vec<String> {
        self.files.clone()
    }

    fn updated(&self, changes: &Changes) -> Option<Vec<u8>> {
        if !self.files.iter().any(|name| changes.contains_key(name)) {
            return None;
        }
        let added = added_to(changes, &self.files);
        let in_prefix = |name: &str| name[self.base.len()..].to_owned();
        let is_removed = |path: &Value| matches!(self.change_of(path, changes), Some(Change::Removed));

        let mut package: Value = serde_json::from_slice(&self.text).ok()?;
        let files = package.get_mut("files")?.as_array_mut()?;
        files.retain(|path| !is_removed(path));
        files.extend(added.iter().map(|(name, _)| in_prefix(name).into()));
        if let Some(rows) = package.pointer_mut("/paths_data/paths").and_then(Value::as_array_mut) {
            rows.retain(|row| !is_removed(&row["_path"]));
            rows.extend(added.iter().map(|(name, _)| json!({"_path": in_prefix(name), "path_type": "hardlink"})));
            for row in rows {
                if let Some(Change::Rewritten(fingerprint) | Change::Added(fingerprint)) =
                    self.change_of(&row["_path"], changes)
                {
                    enter(fingerprint, row);
                }
            }
        }
        serde_json::to_vec_pretty(&package).ok()
    }

    fn cache_command(&self) -> Option<&'static str> {
        Some("conda clean --force-pkgs-dirs")
    }
}
