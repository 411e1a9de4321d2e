//! Updates `info/paths.json` in a conda package. Installers check each file of the package against this list.

use serde_json::{Value, json};

use super::changes::{Change, Changes, added_to};
use super::conda_meta::from_root;
use super::manifest::FileManifest;
use crate::base::bytes::without_bom;

pub struct CondaPaths {
    text: Vec<u8>,
    /// The path of the package from the root of the tree, with a trailing slash.
    base: String,
    /// The paths of the listed files, or `None` if the text is not JSON. That is not an error, because a program other
    /// than conda may use the same file name.
    files: Option<Vec<String>>,
}

fn parse(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(without_bom(text)).ok()
}

impl CondaPaths {
    pub fn new(text: Vec<u8>, base: String) -> Self {
        let names = |list: Value| {
            let rows = list["paths"].as_array().into_iter().flatten();
            rows.filter_map(|row| Some(from_root(&base, row["_path"].as_str()?))).collect()
        };
        Self { files: parse(&text).map(names), text, base }
    }
}

impl FileManifest for CondaPaths {
    fn files(&self) -> Vec<String> {
        self.files.clone().unwrap_or_default()
    }

    fn updated(&self, changes: &Changes) -> Option<Vec<u8>> {
        let files = self.files.as_ref().filter(|files| files.iter().any(|name| changes.contains_key(name)))?;
        let change_of = |row: &Value| changes.get(&from_root(&self.base, row["_path"].as_str()?));
        let mut list = parse(&self.text)?;
        let rows = list.get_mut("paths")?.as_array_mut()?;
        rows.retain(|row| !matches!(change_of(row), Some(Change::Removed)));
        for (name, _) in added_to(changes, files) {
            rows.push(json!({"_path": name[self.base.len()..], "path_type": "hardlink"}));
        }
        for row in rows {
            if let Some(Change::Rewritten(new) | Change::Added(new)) = change_of(row) {
                row["sha256"] = new.digests.sha256.hex().into();
                row["size_in_bytes"] = new.size.into();
            }
        }
        serde_json::to_vec_pretty(&list).ok()
    }

    fn complaint(&self) -> Option<String> {
        self.files.is_none().then(|| "it is not JSON in UTF-8, so it is not updated".to_owned())
    }
}
