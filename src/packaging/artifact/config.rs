//! The JSON file that says which targets make up each package.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::base::error::{Error, ErrorKind, Result, error};
use crate::base::message_pack::Pairs;
use crate::commands::pack;
use crate::containers::artifact::GENERIC;
use crate::system::files;

pub struct Config {
    pub primary_shard: String,
    /// The groups, in the file's order.
    pub groups: Vec<Group>,
    pub fails_on_duplicates: bool,
    pub compares_generic: bool,
    pub fails_on_missing: bool,
}

pub struct Group {
    pub name: String,
    pub architectures: Vec<String>,
}

fn expected(key: &str, what: &str, found: &Value) -> Error {
    let found = if found.is_null() {
        "it is missing".to_owned()
    } else {
        format!("found {}", found.to_string().chars().take(60).collect::<String>())
    };
    error!(InvalidArgument, "{key}: expected {what}, but {found}")
}

impl Config {
    /// Any fault counts as wrong usage, as it does for AMD's tool.
    pub fn read(path: &Path) -> Result<Self> {
        let config = files::read_text(path).and_then(|text| Self::parse(&text));
        config.map_err(|error| Error::new(ErrorKind::InvalidArgument, error.cause()).in_file(path))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let root: Value =
            serde_json::from_str(text).map_err(|cause| error!(InvalidArgument, "it is not JSON: {cause}"))?;
        let primary_shard = match &root["primary_shard"] {
            Value::String(name) if !name.is_empty() => name.clone(),
            other => return Err(expected("primary_shard", "the name of a shard", other)),
        };
        let group_values = &root["architecture_groups"];
        let names = group_names(text);
        if names.is_empty() {
            return Err(expected("architecture_groups", "an object with at least one group", group_values));
        }
        let validation = &root["validation"];
        if !validation.is_null() && !validation.is_object() {
            return Err(expected("validation", "an object", validation));
        }
        let mut groups = Vec::new();
        for name in names {
            groups.push(Group::parse(&group_values[&name], name)?);
        }
        Ok(Self {
            primary_shard,
            groups,
            fails_on_duplicates: switch(validation, "error_on_duplicate_device_code", true)?,
            compares_generic: switch(validation, "verify_generic_artifacts_match", false)?,
            fails_on_missing: switch(validation, "error_on_missing_architecture", false)?,
        })
    }
}

/// The keys of `architecture_groups`, each once. The text is parsed again, because a `Value` forgets their order.
fn group_names(text: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Root {
        architecture_groups: Pairs<IgnoredAny>,
    }
    let Ok(root) = serde_json::from_str::<Root>(text) else { return Vec::new() };
    let mut seen = HashSet::new();
    let mut names = Vec::new();
    for (name, _) in root.architecture_groups.0 {
        if seen.insert(name.clone()) {
            names.push(name);
        }
    }
    names
}

fn switch(validation: &Value, key: &str, default: bool) -> Result<bool> {
    match &validation[key] {
        Value::Null => Ok(default),
        Value::Bool(is_on) => Ok(*is_on),
        other => Err(expected(&format!("validation.{key}"), "true or false", other)),
    }
}

impl Group {
    fn parse(value: &Value, name: String) -> Result<Self> {
        let key = format!("architecture_groups.{name}");
        pack::check_label(&name).map_err(|error| error.within(&key))?;
        if name == GENERIC {
            return Err(error!(InvalidArgument, "{key}: that name is taken by the host's artifact"));
        }
        let list = &value["architectures"];
        let label = &value["display_name"];
        if !label.is_null() && !label.is_string() {
            return Err(expected(&format!("{key}.display_name"), "a string", label));
        }
        let Some(architectures) = parse_architectures(list) else {
            return Err(expected(&format!("{key}.architectures"), "a list of names that start with gfx", list));
        };
        Ok(Self { name, architectures })
    }
}

/// Returns `None` unless the value is a list of at least one name, and each name starts with `gfx`.
fn parse_architectures(list: &Value) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for item in list.as_array()? {
        let name = item.as_str()?.to_ascii_lowercase();
        if !name.starts_with("gfx") {
            return None;
        }
        names.push(name);
    }
    if names.is_empty() { None } else { Some(names) }
}
