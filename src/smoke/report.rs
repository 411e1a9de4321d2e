//! What a smoke test has found.

use std::collections::BTreeMap;

use serde::Serialize;

use super::mode::Mode;
use super::side::SideRecord;

#[derive(Serialize)]
pub struct SmokeReport {
    pub verdict: Verdict,
    pub library: &'static str,
    /// The original, and the changed one if there is one.
    pub sides: Vec<SideReport>,
    pub results: Vec<Comparison>,
    /// The environment variables that choose kernels, as far as they are set. Both sides get them.
    pub environment: BTreeMap<&'static str, String>,
    pub faults: Vec<String>,
    pub not_run: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct SideReport {
    pub input: String,
    pub root: String,
    #[serde(flatten)]
    pub record: SideRecord,
    /// A crash or a hang.
    pub accident: Option<String>,
    /// The last lines that the process printed.
    pub printed: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    NotRun,
}

/// One case in one mode.
#[derive(Serialize)]
pub struct Comparison {
    pub mode: Mode,
    pub case: String,
    /// None unless two sides computed it.
    pub same_bits: Option<bool>,
    /// The larger of the two sides' errors. None if a value is not finite.
    pub error: Option<f64>,
    pub within_bound: bool,
}
