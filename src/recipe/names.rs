//! Checks of the names that a recipe declares, and of those that refer to them.

use crate::base::error::{Error, Result, ensure, error};
use crate::gpu::list;

/// Names become directories.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(is_plain, Malformed, "'{name}' is not a name: start with a letter or digit, then those or - _ .");
    Ok(())
}

/// Fails for the first of `names` that is not among the `known` ones.
pub fn check_known<'a>(what: &str, names: &[String], known: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let known: Vec<_> = known.into_iter().collect();
    for name in names {
        if !known.contains(&name) {
            return Err(unknown(what, name, known));
        }
    }
    Ok(())
}

/// The error for a name that is not among the `known` ones.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a String>) -> Error {
    let known = list(known);
    if known.is_empty() {
        error!(NoMatch, "unknown {what} '{name}'; there is none")
    } else {
        error!(NoMatch, "unknown {what} '{name}'; choose from {known}")
    }
}
