//! The JSON file that says which targets make up each package.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::base::error::{Error, ErrorKind, Result, error};
use crate::base::message_pack::Pairs;
use crate::ops::pack;
use crate::system::files;

pub struct Config {
    pub primary_shard: String,
    /// In the file's order.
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
        /// A `Value` forgets the order of keys.
        #[derive(Deserialize)]
        struct Order {
            architecture_groups: Pairs<IgnoredAny>,
        }
        let root: Value =
            serde_json::from_str(text).map_err(|cause| error!(InvalidArgument, "it is not JSON: {cause}"))?;
        let shard = &root["primary_shard"];
        let groups = &root["architecture_groups"];
        let validation = &root["validation"];
        let primary_shard = shard
            .as_str()
            .filter(|name| !name.is_empty())
            .ok_or_else(|| expected("primary_shard", "the name of a shard", shard))?;
        let order = serde_json::from_str::<Order>(text).ok().filter(|order| !order.architecture_groups.0.is_empty());
        let order =
            order.ok_or_else(|| expected("architecture_groups", "an object with at least one group", groups))?;
        if !validation.is_null() && !validation.is_object() {
            return Err(expected("validation", "an object", validation));
        }
        let switch = |key: &str, default: bool| match &validation[key] {
            Value::Null => Ok(default),
            value => value.as_bool().ok_or_else(|| expected(&format!("validation.{key}"), "true or false", value)),
        };
        let mut seen = std::collections::HashSet::new();
        let names =
            order.architecture_groups.0.into_iter().map(|(name, _)| name).filter(|name| seen.insert(name.clone()));
        Ok(Self {
            primary_shard: primary_shard.to_owned(),
            groups: names.map(|name| Group::parse(&groups[&name], name)).collect::<Result<_>>()?,
            fails_on_duplicates: switch("error_on_duplicate_device_code", true)?,
            compares_generic: switch("verify_generic_artifacts_match", false)?,
            fails_on_missing: switch("error_on_missing_architecture", false)?,
        })
    }
}

impl Group {
    fn parse(value: &Value, name: String) -> Result<Self> {
        let key = format!("architecture_groups.{name}");
        pack::check_label(&name).map_err(|error| error.within(&key))?;
        if name == super::GENERIC {
            return Err(error!(InvalidArgument, "{key}: that name is taken by the host's artifact"));
        }
        let list = &value["architectures"];
        let label = &value["display_name"];
        if !label.is_null() && !label.is_string() {
            return Err(expected(&format!("{key}.display_name"), "a string", label));
        }
        let target = |item: &Value| item.as_str().map(str::to_ascii_lowercase).filter(|item| item.starts_with("gfx"));
        let architectures =
            list.as_array().filter(|items| !items.is_empty()).and_then(|items| items.iter().map(target).collect());
        let architectures = architectures
            .ok_or_else(|| expected(&format!("{key}.architectures"), "a list of names that start with gfx", list))?;
        Ok(Self { name, architectures })
    }
}
