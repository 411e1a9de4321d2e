//! Warnings and notes, which each step of a job hands on to the summary.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::gpu;

/// A message about one file, GPU or flag.
#[derive(Debug, Serialize)]
pub struct Remark {
    pub path: String,
    pub message: String,
    /// Healthy installs give this remark too, so it is printed only with `-v`.
    #[serde(skip)]
    pub is_usual: bool,
}

#[derive(Default)]
pub struct Remarks {
    pub warnings: Vec<Remark>,
    /// What is worth knowing, but is no cause for alarm.
    pub notes: Vec<String>,
}

impl Remarks {
    pub fn warn(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.warnings.push(Remark { path: path.into(), message: message.into(), is_usual: false });
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

/// Shortens a list for a message: "a, b, c and 4 more".
pub fn some_of(names: &BTreeSet<&str>) -> String {
    const SHOWN: usize = 3;
    let shown = gpu::list(names.iter().take(SHOWN));
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
