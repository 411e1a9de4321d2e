//! What `verify` has to say about a file.

use std::path::Path;

use serde::Serialize;

use crate::base::error::{Error, ErrorKind};
use crate::system::files::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Some launch will fail, or run the wrong code.
    Fault,
    Warning,
    Note,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// For scripts. `docs/verify.md` lists them.
    pub code: &'static str,
    pub path: String,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Finding {
    pub fn hint(&mut self, hint: impl Into<String>) -> &mut Self {
        self.hint = Some(hint.into());
        self
    }
}

pub struct Findings {
    pub path: String,
    pub list: Vec<Finding>,
}

impl Findings {
    pub fn about(path: String) -> Self {
        Self { path, list: Vec::new() }
    }

    pub fn add(&mut self, severity: Severity, code: &'static str, message: impl Into<String>) -> &mut Finding {
        let path = self.path.clone();
        let message = message.into();
        self.list.push_mut(Finding { severity, code, path, message, tried: Vec::new(), hint: None })
    }

    pub fn fault(&mut self, code: &'static str, message: impl Into<String>) -> &mut Finding {
        self.add(Severity::Fault, code, message)
    }

    pub fn warning(&mut self, code: &'static str, message: impl Into<String>) -> &mut Finding {
        self.add(Severity::Warning, code, message)
    }

    pub fn not_checked(&mut self, reason: impl std::fmt::Display) {
        self.warning("not-checked", format!("not checked: {reason}"));
    }

    /// The file is there, and cannot be used.
    pub fn damage(&mut self, error: &Error) {
        match error.kind() {
            ErrorKind::Io | ErrorKind::NotFound | ErrorKind::OutOfMemory => {
                self.fault("unreadable", format!("cannot be read: {}", error.cause()))
            }
            ErrorKind::Unsupported => self.fault("unsupported", error.cause()),
            _ if error.cause().contains("damaged") => {
                self.fault("damaged", error.cause()).hint("install or copy it again")
            }
            _ => self.fault("damaged", format!("damaged: {}", error.cause())).hint("install or copy it again"),
        };
    }
}

/// A path as findings give it: from the tree's root if it lies below that.
pub fn shown(tree: &Tree, path: &Path) -> String {
    let real = || Some((tree.root.canonicalize().ok()?, path.canonicalize().unwrap_or_else(|_| path.to_owned())));
    let below =
        real().filter(|_| tree.is_directory()).and_then(|(root, path)| Some(path.strip_prefix(root).ok()?.to_owned()));
    match below {
        Some(path) => crate::system::files::slashed(&path),
        None => crate::runtime::loader::shown(path).display().to_string(),
    }
}

/// "wrapper 3", or "wrappers 0, 1, 2, 3, 4 and 106 more of 111".
pub fn wrappers(numbers: &[usize], total: usize) -> String {
    match numbers {
        [number] => format!("wrapper {number}"),
        _ if numbers.len() == total => format!("all {total} wrappers"),
        _ if numbers.len() > 6 => {
            format!("wrappers {} and {} more", crate::gpu::list(&numbers[..5]), numbers.len() - 5)
        }
        _ => format!("wrappers {}", crate::gpu::list(numbers)),
    }
}
