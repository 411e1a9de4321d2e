//! The limits that make `inspect` and `diff` fail a CI job.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;
use std::str::FromStr;

use crate::base::error::error;
use crate::cli::text::{self, percent, size};
use crate::report::sizes::Measure;

/// A size, with the text that the user gave for it.
#[derive(Clone)]
pub struct SizeLimit {
    bytes: u64,
    text: String,
}

impl FromStr for SizeLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.trim().parse::<bytesize::ByteSize>();
        let bytes = parsed.map_err(|_| "give a size such as 250MB, 1.5GiB or 100B")?.as_u64();
        let unit = if text.trim().ends_with(|last: char| last.is_ascii_digit()) { " bytes" } else { "" };
        Ok(Self { bytes, text: format!("{}{unit}", text.trim()) })
    }
}

impl SizeLimit {
    /// Returns a sentence if the input is too large. `sizes` has its size unpacked, and as it is downloaded.
    pub fn excess_of(&self, name: impl Display, sizes: [u64; 2], measure: Option<Measure>) -> Option<String> {
        let measure = measure.unwrap_or(Measure::Download);
        let bytes = sizes[measure as usize];
        let excess = size(Some(bytes.saturating_sub(self.bytes)).filter(|&excess| excess > 0)?);
        let how = match measure {
            _ if sizes[0] == sizes[1] => "",
            Measure::Unpacked => " unpacked",
            Measure::Download => " to download",
        };
        Some(format!("{name} is {}{how}, which is {excess} more than --max-size {}", size(bytes), self.text))
    }
}

#[derive(Clone)]
pub enum GrowthLimit {
    Size(SizeLimit),
    Percent(f64),
}

impl FromStr for GrowthLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.trim().strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0).map(Self::Percent),
            None => text.parse().ok().map(Self::Size),
        };
        limit.ok_or("give a size such as 10MB, or a percentage such as 5%")
    }
}

impl GrowthLimit {
    /// Returns a sentence if the input has grown too much.
    pub fn excess_of(&self, name: impl Display, old: u64, new: u64) -> Option<String> {
        let growth = new.saturating_sub(old);
        let (is_over, limit) = match self {
            Self::Size(limit) => (growth > limit.bytes, limit.text.clone()),
            Self::Percent(most) => (growth as f64 * 100.0 > old as f64 * most, format!("{most}%")),
        };
        let share = if old > 0 { format!(" ({})", percent(growth, old)) } else { String::new() };
        is_over.then(|| format!("{name} has grown by {}{share}, which is more than --max-growth {limit}", size(growth)))
    }
}

/// Prints each exceeded budget as an error. A closed pipe, which `printed` may show, does not turn a failure into success.
pub fn exit_code(excesses: &[String], has_failed: bool, printed: io::Result<()>) -> anyhow::Result<ExitCode> {
    excesses.iter().for_each(|excess| text::error(&error!(Refused, "{excess}")));
    if has_failed || !excesses.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}
