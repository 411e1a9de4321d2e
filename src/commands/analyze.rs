//! The first half of the pipeline: scan, decide and guards. `slim`, `pack`, `inspect`, the splitters and every dry run
//! start here, so the same options give them the same decisions.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::containers::{Part, ReadOptions};
use crate::decide::{self, Decisions, Method, guards};
use crate::job::{Options, Slimming};
use crate::scan;
use crate::system::workers::Workers;

pub struct AnalysisRequest<'a> {
    pub method: Method,
    pub options: &'a Options,
    pub read: ReadOptions<'a>,
    /// A guard's error names this path, unless it names a file already.
    pub input: Option<&'a Path>,
    /// The command only predicts what the job would do, so no guard stops it.
    pub is_forecast: bool,
}

impl<'a> AnalysisRequest<'a> {
    /// The request of a command that writes, for one input.
    pub fn to_write(method: Method, options: &'a Options, read: ReadOptions<'a>, input: &'a Path) -> Self {
        Self { method, options, read, input: Some(input), is_forecast: false }
    }
}

pub struct Analysis<'a> {
    pub decisions: &'a Decisions<'a>,
    /// For a forecast: why the code could not be hashed for the profiles. Any other request fails with this error.
    pub hashing_error: Option<Error>,
}

/// Analyses these parts, and calls `go_on` with the result. The decisions borrow the scan, which lives only for that call.
pub fn analyze<R>(
    parts: &[Part<'_>],
    request: AnalysisRequest<'_>,
    workers: &Workers<'_>,
    go_on: impl FnOnce(Analysis<'_>) -> Result<R>,
) -> Result<R> {
    let AnalysisRequest { method, options, read, input, is_forecast } = request;
    let mut files = scan::scan_parts(parts, read, workers)?;
    let hashing_error = match options.profiles.add_digests(&mut files, &options.selection, workers) {
        Err(error) if !is_forecast => return Err(error),
        hashed => hashed.err(),
    };
    if options.drop_unused {
        scan::add_large_binaries(&mut files, workers)?;
    }
    let decisions = &decide::decide(&files, method, options);
    if !is_forecast {
        let (slimmings, _unreadable) = Slimming::all_of(Part::visible_trees(parts));
        guards::check(decisions, &slimmings).map_err(|error| match input {
            Some(path) => error.in_file(path),
            None => error,
        })?;
    }
    go_on(Analysis { decisions, hashing_error })
}
