//! The name that the user gives a new image.

use crate::base::error::{Result, ensure};

/// `NAME` or `NAME:TAG`, where the name may start with a registry.
#[derive(Clone, Debug)]
pub struct Tag {
    /// As it was given.
    pub text: String,
    pub repository: String,
    pub version: String,
}

impl Tag {
    pub fn parse(text: &str) -> Result<Self> {
        let (repository, version) =
            text.rsplit_once(':').filter(|(_, end)| !end.contains('/')).unwrap_or((text, "latest"));
        let path = registry_of(repository).map_or(repository, |registry| &repository[registry.len() + 1..]);
        let is_word = |word: &str, more: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let is_part = |part: &str| is_word(part, "._-") && part.ends_with(|c: char| c.is_ascii_alphanumeric());
        let is_valid = path.split('/').all(is_part)
            && !path.contains(|c: char| c.is_ascii_uppercase())
            && registry_of(repository).is_none_or(|registry| is_word(registry, ".:-"))
            && is_word(version, "._-")
            && repository.len() <= 255
            && version.len() <= 128;
        ensure!(
            is_valid,
            InvalidArgument,
            "'{text}' is no name for an image; give one such as rocm/app:gfx1100, with the part before the colon in lower case"
        );
        Ok(Self { text: text.to_owned(), repository: repository.to_owned(), version: version.to_owned() })
    }

    /// As Docker lists it.
    pub fn short(&self) -> String {
        format!("{}:{}", self.repository, self.version)
    }

    /// With the registry and the path that Docker assumes, as containerd lists it.
    pub fn full(&self) -> String {
        match registry_of(&self.repository) {
            Some(_) => self.short(),
            None if self.repository.contains('/') => format!("docker.io/{}", self.short()),
            None => format!("docker.io/library/{}", self.short()),
        }
    }
}

fn registry_of(repository: &str) -> Option<&str> {
    let (first, _) = repository.split_once('/')?;
    (first.contains(['.', ':']) || first == "localhost").then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        for (text, full) in [
            ("app", "docker.io/library/app:latest"),
            ("rocm/app:gfx110X", "docker.io/rocm/app:gfx110X"),
            ("localhost:5000/app", "localhost:5000/app:latest"),
        ] {
            assert_eq!(Tag::parse(text).unwrap().full(), full);
        }
        for text in ["", "App:1", "a b", "a:", "a//b", "a@sha256:0", "a:-1", "x.io/"] {
            assert!(Tag::parse(text).is_err(), "{text}");
        }
    }
}
