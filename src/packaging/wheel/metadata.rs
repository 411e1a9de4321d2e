//! What a wheel says about itself, and what the wheels that are split from it say.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::base::error::{Result, ensure, error};
use crate::formats::kpack::marker::PLACEHOLDER;
use crate::gpu::{bundle_label, bundles_holding};

pub struct Identity {
    pub name: String,
    pub version: String,
    tags: Vec<String>,
    build: Option<String>,
}

/// The values of a header, which end at the first empty line.
fn values<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let headers = text
        .lines()
        .skip_while(|line| line.is_empty())
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split_once(':'));
    headers.filter(move |(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
}

impl Identity {
    pub fn parse(metadata: &str, wheel: &str) -> Result<Self> {
        let is_plain =
            |value: &str| !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c));
        let field = |key: &str| {
            let value = values(metadata, key).next().ok_or_else(|| error!(Malformed, "its METADATA has no {key}"))?;
            ensure!(is_plain(value), Malformed, "the {key} in its METADATA is '{value}'");
            Ok(value.to_owned())
        };
        let tags: Vec<_> = values(wheel, "Tag").map(str::to_owned).collect();
        let build = values(wheel, "Build").next();
        let is_tag = |tag: &String| is_plain(tag) && tag.split('-').count() == 3;
        ensure!(
            !tags.is_empty() && tags.iter().all(is_tag),
            Malformed,
            "its WHEEL needs a Tag such as cp313-cp313-linux_x86_64"
        );
        ensure!(build.is_none_or(is_plain), Malformed, "the Build in its WHEEL is not a build tag");
        Ok(Self { name: field("Name")?, version: field("Version")?, tags, build: build.map(str::to_owned) })
    }

    /// Starts the file name and the `.dist-info` of a package of this version.
    pub fn stem(&self, package: &str) -> String {
        format!("{}-{}", package.replace('-', "_"), self.version)
    }

    /// Without `.whl`.
    pub fn file_stem(&self, package: &str) -> String {
        let part = |index: usize| {
            let mut seen = BTreeSet::new();
            let choices = self.tags.iter().filter_map(|tag| tag.split('-').nth(index)).flat_map(|part| part.split('.'));
            choices.filter(|choice| seen.insert(*choice)).collect::<Vec<_>>().join(".")
        };
        [Some(self.stem(package)), self.build.clone()]
            .into_iter()
            .flatten()
            .chain((0..3).map(part))
            .collect::<Vec<_>>()
            .join("-")
    }

    pub fn device_wheel(&self) -> String {
        let mut text =
            "Wheel-Version: 1.0\nGenerator: rocm-kpack-split-python-wheels\nRoot-Is-Purelib: false\n".to_owned();
        text.extend(
            self.build
                .iter()
                .map(|build| format!("Build: {build}\n"))
                .chain(self.tags.iter().map(|tag| format!("Tag: {tag}\n"))),
        );
        text
    }
}

/// The device packages of one host package.
pub struct Packages<'a> {
    pub host: &'a Identity,
    pub prefix: &'a str,
    /// Targets, sub-families and families.
    pub keys: BTreeSet<&'a str>,
}

impl<'a> Packages<'a> {
    pub fn name(&self, key: &str) -> String {
        format!("{}-{}", self.prefix, key.replace('_', "-"))
    }

    pub fn targets(&self) -> impl Iterator<Item = &'a str> {
        self.keys.iter().copied().filter(|key| bundle_label(key).is_none())
    }

    /// The keys whose packages a GPU needs.
    pub fn needed_by(&self, target: &'a str) -> Vec<&'a str> {
        let processor = [target.trim_end_matches("-strict")];
        [target].into_iter().chain(bundles_holding(&processor).filter_map(|key| self.keys.get(key).copied())).collect()
    }

    pub fn device_metadata(&self, key: &str, requirements: &[String]) -> String {
        let Identity { name, version, .. } = self.host;
        let label = bundle_label(key);
        let mut text = format!(
            "Metadata-Version: 2.4\nName: {}\nVersion: {version}\nSummary: AMD device kernels ({}) for {name}\nRequires-Dist: {name} == {version}\n",
            self.name(key),
            label.unwrap_or(key),
        );
        let applying = requirements.iter().filter(|requirement| label.is_none() || !requirement.contains(PLACEHOLDER));
        text.extend(applying.map(|requirement| format!("Requires-Dist: {}\n", requirement.replace(PLACEHOLDER, key))));
        text
    }

    /// The host's own `METADATA`, with our lines at the end of its headers.
    pub fn host_metadata(&self, old: &str, is_variant: bool) -> String {
        let requires =
            |key: &str, marker: String| format!("Requires-Dist: {} == {}; {marker}", self.name(key), self.host.version);
        let mut lines = vec!["Requires-Dist: rocm-bootstrap".to_owned()];
        for target in self.targets() {
            lines.push(format!("Provides-Extra: device-{target}"));
            for key in self.needed_by(target) {
                lines.push(requires(key, format!("extra == \"device-{target}\"")));
                lines.extend(
                    is_variant.then(|| requires(key, format!("\"amd :: gfx_arch :: {target}\" in variant_properties"))),
                );
            }
        }
        lines.push("Provides-Extra: device-all".to_owned());
        let mut by_name: Vec<_> = self.keys.iter().collect();
        by_name.sort_by_key(|key| self.name(key));
        lines.extend(by_name.into_iter().map(|key| requires(key, "extra == \"device-all\"".to_owned())));

        let old = old.trim_start_matches(['\r', '\n']);
        let length = old
            .split_inclusive('\n')
            .take_while(|line| !line.trim_end_matches(['\r', '\n']).is_empty())
            .map(str::len)
            .sum();
        let (headers, body) = old.split_at(length);
        let end = if old.split('\n').next().is_some_and(|line| line.ends_with('\r')) { "\r\n" } else { "\n" };
        let mut text = headers.trim_end_matches(['\r', '\n']).to_owned() + end;
        lines.iter().for_each(|line| _ = write!(text, "{line}{end}"));
        text + body
    }

    /// As AMD's tool writes it, with its keys in that order.
    pub fn variant_json(&self) -> String {
        let nested = |value: serde_json::Value| format!("{value:#}").replace('\n', "\n  ");
        let provider = serde_json::json!({"amd": {
            "install-time": true,
            "plugin-api": "amd_variant_provider.plugin:AMDVariantPlugin",
            "requires": ["amd-variant-provider >= 1.0"],
        }});
        let priorities = serde_json::json!({"namespace": ["amd"], "property": {"amd": {"gfx_arch": Vec::from_iter(self.targets())}}});
        let variants =
            self.targets().map(|target| (target, serde_json::json!({"amd": {"gfx_arch": [target]}}))).collect();
        let [provider, priorities, variants] = [provider, priorities, variants].map(nested);
        format!(
            "{{\n  \"providers\": {provider},\n  \"default-priorities\": {priorities},\n  \"variants\": {variants}\n}}\n"
        )
    }
}
