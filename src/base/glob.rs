//! Patterns for paths, as in `.gitignore`.

#![cfg(feature = "tools")]

use globset::{GlobBuilder, GlobMatcher};

use super::error::{Result, ensure, error};

/// A pattern without a slash matches at any depth, `*` does not cross a slash, and `**` does.
#[derive(Clone, Debug)]
pub struct Glob(GlobMatcher);

impl Glob {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_end_matches('/');
        ensure!(!text.is_empty(), InvalidArgument, "it is empty");
        let anchored = if text.contains('/') {
            text.trim_start_matches("./").trim_start_matches('/').to_owned()
        } else {
            format!("**/{text}")
        };
        let built = GlobBuilder::new(&anchored).literal_separator(true).backslash_escape(true).build();
        let glob = built.map_err(|cause| error!(InvalidArgument, "it is not a glob: {}", cause.kind()))?;
        Ok(Self(glob.compile_matcher()))
    }

    pub fn matches(&self, path: &str) -> bool {
        self.0.is_match(path)
    }

    /// Whether the pattern matches the path, or a directory that the path lies below.
    pub fn covers(&self, path: &str) -> bool {
        self.matches(path) || path.match_indices('/').any(|(end, _)| self.matches(&path[..end]))
    }
}
