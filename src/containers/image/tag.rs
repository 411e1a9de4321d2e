//! The name that the user gives a new image.

use crate::base::error::{Result, ensure};
use crate::containers::format::digest_in;

const DEFAULT_REGISTRY: &str = "docker.io";
/// In that registry, a path of one part lies below this.
const OFFICIAL: &str = "library/";

/// `NAME` or `NAME:TAG`, where the name may start with a registry. Docker has several spellings for one name, and
/// completes them as the package `distribution/reference` does.
#[derive(Clone, Debug)]
pub struct Tag {
    /// As it was given.
    pub text: String,
    registry: String,
    path: String,
    pub version: String,
}

impl Tag {
    pub fn parse(text: &str) -> Result<Self> {
        let (repository, version) =
            text.rsplit_once(':').filter(|(_, end)| !end.contains('/')).unwrap_or((text, "latest"));
        let (registry, path) = match repository.split_once('/').filter(|(first, _)| is_registry(first)) {
            Some(("index.docker.io", path)) => (DEFAULT_REGISTRY, path),
            Some(parts) => parts,
            None => (DEFAULT_REGISTRY, repository),
        };
        let has_only = |word: &str, more: &str| {
            !word.is_empty()
                && !word.starts_with(['.', '-', ':'])
                && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let is_image_id = text.len() == 64 && digest_in(text).is_some();
        let is_valid = path.split('/').all(is_part_of_path)
            && has_only(registry, ".:-[]")
            && has_only(version, "._-")
            && !is_image_id
            && repository.len() <= 255
            && version.len() <= 128;
        ensure!(
            is_valid,
            InvalidArgument,
            "'{text}' is no name for an image; give one such as rocm/app:gfx1100, with the part before the colon in lower case"
        );
        let start = if registry == DEFAULT_REGISTRY && !path.contains('/') { OFFICIAL } else { "" };
        Ok(Self {
            text: text.into(),
            registry: registry.into(),
            path: format!("{start}{path}"),
            version: version.into(),
        })
    }

    /// The name without the parts that Docker assumes, and without the version.
    pub fn familiar_repository(&self) -> String {
        if self.registry != DEFAULT_REGISTRY || self.path.split_once('/').is_some_and(|(first, _)| is_registry(first)) {
            return format!("{}/{}", self.registry, self.path);
        }
        self.path.strip_prefix(OFFICIAL).filter(|rest| !rest.contains('/')).unwrap_or(&self.path).to_owned()
    }

    /// As Docker lists it.
    pub fn short(&self) -> String {
        format!("{}:{}", self.familiar_repository(), self.version)
    }

    /// As containerd lists it.
    pub fn full(&self) -> String {
        format!("{}/{}:{}", self.registry, self.path, self.version)
    }
}

fn is_registry(first_part: &str) -> bool {
    first_part.contains(|c: char| matches!(c, '.' | ':' | 'A'..='Z')) || first_part == "localhost"
}

/// Lower-case letters and digits, which a dot, one or two underscores, or dashes may separate.
fn is_part_of_path(part: &str) -> bool {
    let is_letter = |c: char| matches!(c, 'a'..='z' | '0'..='9');
    let is_separator = |text: &str| matches!(text, "." | "_" | "__") || text.bytes().all(|byte| byte == b'-');
    part.starts_with(is_letter) && part.ends_with(is_letter) && part.split(is_letter).all(is_separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        for (text, full, short) in [
            ("app", "docker.io/library/app:latest", "app:latest"),
            ("docker.io/app:1", "docker.io/library/app:1", "app:1"),
            ("index.docker.io/app:1", "docker.io/library/app:1", "app:1"),
            ("library/app:_1", "docker.io/library/app:_1", "app:_1"),
            ("docker.io/library/a/b:1", "docker.io/library/a/b:1", "library/a/b:1"),
            ("docker.io/rocm/a__b--c:gfx110X", "docker.io/rocm/a__b--c:gfx110X", "rocm/a__b--c:gfx110X"),
            ("docker.io/a.b/c:1", "docker.io/a.b/c:1", "docker.io/a.b/c:1"),
            ("Host/app:1", "Host/app:1", "Host/app:1"),
            ("localhost:5000/app", "localhost:5000/app:latest", "localhost:5000/app:latest"),
        ] {
            let tag = Tag::parse(text).unwrap();
            assert_eq!([tag.full(), tag.short()], [full, short]);
        }
        for text in ["", "App:1", "a b", "a:", "a//b", "a@sha256:0", "a:-1", "x.io/", "a..b", "a_-b", &"0".repeat(64)] {
            assert!(Tag::parse(text).is_err(), "{text}");
        }
    }
}
