//! Findings are the faults, warnings and notes that `verify` reports about a file.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::error::{Error, ErrorKind};
use crate::gpu::Target;
use crate::system::files::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Some kernel launch will fail, or will run the wrong code.
    Fault,
    Warning,
    Note,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// The name that scripts know this kind of finding by. `docs/reference/verify.md` lists the names.
    pub code: &'static str,
    pub path: String,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The GPUs that a binary lacks code for, if that is the only problem. An empty list means that the binary lacks
    /// code for every GPU.
    #[serde(skip)]
    pub lacks: Option<Vec<Target>>,
    /// Whether the whole binary lacks code for the GPUs in `lacks`, and not only some of its wrappers.
    #[serde(skip)]
    is_whole_binary: bool,
}

impl Finding {
    pub fn is_fault(&self) -> bool {
        self.severity == Severity::Fault
    }

    pub fn hint(&mut self, hint: impl Into<String>) -> &mut Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn lacks_code_for<'a>(&mut self, gpus: impl IntoIterator<Item = &'a Target>) -> &mut Self {
        self.lacks = Some(gpus.into_iter().cloned().collect());
        self
    }

    pub fn in_whole_binary(&mut self, is_so: bool) -> &mut Self {
        self.is_whole_binary = is_so;
        self
    }

    /// Returns the GPUs for which this finding says that the binary has no code at all. For any other kind of finding,
    /// the list is empty.
    pub fn absent_gpus(&self) -> &[Target] {
        self.lacks.as_deref().filter(|_| self.is_whole_binary).unwrap_or_default()
    }
}

/// Collects the findings about one path.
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
        self.list.push_mut(Finding {
            severity,
            code,
            path,
            message,
            tried: Vec::new(),
            hint: None,
            lacks: None,
            is_whole_binary: false,
        })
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

    /// Reports that the file exists but cannot be used.
    pub fn damage(&mut self, error: &Error) {
        let cause = error.cause();
        match error.kind() {
            ErrorKind::Io | ErrorKind::NotFound | ErrorKind::OutOfMemory => {
                self.fault("unreadable", format!("cannot be read: {cause}"));
            }
            ErrorKind::Unsupported => {
                self.fault("unsupported", cause);
            }
            _ => {
                let message = if cause.contains("damaged") { cause.to_owned() } else { format!("damaged: {cause}") };
                self.fault("damaged", message).hint("install or copy it again");
            }
        }
    }
}

/// Formats a path for a finding. A path inside the tree is shown relative to the tree's root.
pub fn shown(tree: &Tree, path: &Path) -> String {
    if tree.holds_members {
        let member = tree.resolve(path).and_then(|real| tree.entry(&real));
        return member.map_or_else(|| shown_missing(tree, path), |entry| tree.name_of(entry));
    }
    match path_from_root(tree, path) {
        Some(path) => crate::system::files::slashed(&path),
        None => crate::runtime::loader::shown(path).display().to_string(),
    }
}

/// Formats, for a finding, the path of a file that does not exist.
pub fn shown_missing(tree: &Tree, path: &Path) -> String {
    match path.strip_prefix(&tree.root) {
        Ok(inside) if tree.holds_members => inside.display().to_string(),
        _ => crate::runtime::loader::shown(path).display().to_string(),
    }
}

fn path_from_root(tree: &Tree, path: &Path) -> Option<PathBuf> {
    if !tree.is_directory() {
        return None;
    }
    let root = tree.root.canonicalize().ok()?;
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    Some(real.strip_prefix(root).ok()?.to_owned())
}

/// Names some of a binary's `total` wrappers: "wrapper 3", "all 4 wrappers" or "wrappers 0, 1, 2, 3, 4 and 106 more".
pub fn wrappers(numbers: &[usize], total: usize) -> String {
    if let [number] = numbers {
        format!("wrapper {number}")
    } else if numbers.len() == total {
        format!("all {total} wrappers")
    } else if numbers.len() > 6 {
        format!("wrappers {} and {} more", crate::gpu::list(&numbers[..5]), numbers.len() - 5)
    } else {
        format!("wrappers {}", crate::gpu::list(numbers))
    }
}
