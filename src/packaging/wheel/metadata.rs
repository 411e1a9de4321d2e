//! What a wheel says about itself, and what the wheels that are split from it say.

use std::collections::BTreeSet;

use crate::base::error::{Result, ensure, error};
use crate::containers::variant;
use crate::formats::kpack::marker::PLACEHOLDER;
use crate::gpu::{Target, bundle_label, bundles_holding};

pub struct WheelIdentity {
    pub name: String,
    pub version: String,
    tags: Vec<String>,
    build: Option<String>,
}

/// The values of all headers named `key`. The headers end at the first empty line after them.
fn values<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let mut values = Vec::new();
    for line in text.lines().skip_while(|line| line.is_empty()) {
        if line.is_empty() {
            break;
        }
        if let Some((name, value)) = line.split_once(':')
            && name.eq_ignore_ascii_case(key)
        {
            values.push(value.trim());
        }
    }
    values
}

/// Whether a value is safe as a part of a file name.
fn is_plain(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
}

pub fn required_field(metadata: &str, key: &str) -> Result<String> {
    let Some(&value) = values(metadata, key).first() else {
        return Err(error!(Malformed, "its METADATA has no {key}"));
    };
    ensure!(is_plain(value), Malformed, "the {key} in its METADATA is '{value}'");
    Ok(value.to_owned())
}

/// The text of a `METADATA`, with a new version.
pub fn with_version(text: &str, new: &str) -> Result<String> {
    required_field(text, "Version")?;
    let version = values(text, "Version")[0];
    let start = version.as_ptr().addr() - text.as_ptr().addr();
    Ok([&text[..start], new, &text[start + version.len()..]].concat())
}

/// Adds lines after the last header, with the line ending that the text has.
fn append_headers(text: &str, lines: &[String]) -> String {
    const LINE_ENDS: [char; 2] = ['\r', '\n'];
    let text = text.trim_start_matches(LINE_ENDS);
    let mut headers_length = 0;
    for line in text.split_inclusive('\n') {
        if line.trim_end_matches(LINE_ENDS).is_empty() {
            break;
        }
        headers_length += line.len();
    }
    let (headers, body) = text.split_at(headers_length);
    let first_line = text.split('\n').next().unwrap_or_default();
    let line_end = if first_line.ends_with('\r') { "\r\n" } else { "\n" };

    let mut new = headers.trim_end_matches(LINE_ENDS).to_owned() + line_end;
    for line in lines {
        new.push_str(line);
        new.push_str(line_end);
    }
    new + body
}

impl WheelIdentity {
    pub fn is_for_plain_linux(&self) -> bool {
        self.tags.iter().any(|tag| tag.contains("-linux_"))
    }

    pub fn parse(metadata: &str, wheel: &str) -> Result<Self> {
        let tags: Vec<_> = values(wheel, "Tag").into_iter().map(str::to_owned).collect();
        let build = values(wheel, "Build").first().copied();
        let is_tag = |tag: &String| is_plain(tag) && tag.split('-').count() == 3;
        ensure!(
            !tags.is_empty() && tags.iter().all(is_tag),
            Malformed,
            "its WHEEL needs a Tag such as cp313-cp313-linux_x86_64"
        );
        ensure!(build.is_none_or(is_plain), Malformed, "the Build in its WHEEL is not a build tag");
        let name = required_field(metadata, "Name")?;
        let version = required_field(metadata, "Version")?;
        Ok(Self { name, version, tags, build: build.map(str::to_owned) })
    }

    /// The start of the file name, and of the name of the `.dist-info`, of a package of this version.
    pub fn stem(&self, package: &str) -> String {
        format!("{}-{}", package.replace('-', "_"), self.version)
    }

    /// The file name, without `.whl`, of a package of this version and these tags.
    pub fn file_stem(&self, package: &str) -> String {
        let mut parts = vec![self.stem(package)];
        if let Some(build) = &self.build {
            parts.push(build.clone());
        }
        for position in 0..3 {
            parts.push(self.tag_set(position));
        }
        parts.join("-")
    }

    /// All the values that the tags have for the interpreter (0), the ABI (1) or the platform (2): `py2.py3`.
    fn tag_set(&self, position: usize) -> String {
        let mut seen = BTreeSet::new();
        let mut values = Vec::new();
        for part in self.tags.iter().filter_map(|tag| tag.split('-').nth(position)) {
            for value in part.split('.') {
                if seen.insert(value) {
                    values.push(value);
                }
            }
        }
        values.join(".")
    }

    /// The `WHEEL` file of a device package.
    pub fn device_wheel(&self) -> String {
        let mut text =
            "Wheel-Version: 1.0\nGenerator: rocm-kpack-split-python-wheels\nRoot-Is-Purelib: false\n".to_owned();
        if let Some(build) = &self.build {
            text += &format!("Build: {build}\n");
        }
        for tag in &self.tags {
            text += &format!("Tag: {tag}\n");
        }
        text
    }
}

/// The device packages of one host package.
pub struct Packages<'a> {
    pub host: &'a WheelIdentity,
    pub prefix: &'a str,
    /// The targets, sub-families and families that each get a package.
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
        let mut keys = vec![target];
        for bundle in bundles_holding(&processor) {
            if let Some(&key) = self.keys.get(bundle) {
                keys.push(key);
            }
        }
        keys
    }

    pub fn device_metadata(&self, key: &str, requirements: &[String]) -> String {
        let WheelIdentity { name, version, .. } = self.host;
        let label = bundle_label(key);
        let mut text = format!(
            "Metadata-Version: 2.4\nName: {}\nVersion: {version}\nSummary: AMD device kernels ({}) for {name}\nRequires-Dist: {name} == {version}\n",
            self.name(key),
            label.unwrap_or(key),
        );
        for requirement in requirements {
            // Only the package of a single target has a name to put in the placeholder.
            if label.is_none() || !requirement.contains(PLACEHOLDER) {
                text += &format!("Requires-Dist: {}\n", requirement.replace(PLACEHOLDER, key));
            }
        }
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
                if is_variant {
                    lines.push(requires(key, variant::marker_for(&Target::bare(target))));
                }
            }
        }
        lines.push("Provides-Extra: device-all".to_owned());
        let mut by_name: Vec<_> = self.keys.iter().collect();
        by_name.sort_by_key(|key| self.name(key));
        for key in by_name {
            lines.push(requires(key, "extra == \"device-all\"".to_owned()));
        }
        append_headers(old, &lines)
    }
}
