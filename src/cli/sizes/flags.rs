//! The flags that say how a size is split, measured and shown.

use std::path::PathBuf;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};

use super::budget::SizeLimit;
use super::table::TextFormat;
use crate::base::error::{Result, error};
use crate::cli::flags::Shared;
use crate::report::sizes::{Key, Measure};

/// Text shows this many rows of each level, unless the user asks for another number.
const USUAL_TOP: usize = 20;

#[derive(Args)]
#[command(next_help_heading = "Explaining the size")]
pub struct Sizing {
    /// Split the size by these keys, nested in this order. Separate them with commas
    #[arg(long, value_name = "KEY", value_delimiter = ',', ignore_case = true)]
    pub by: Vec<Key>,
    /// Show the N largest rows of each level, and fold the others into one [default: 20; with --json or -v, all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub top: Option<u32>,
    /// Measure a package or an image as it is once unpacked, or as it is downloaded [default: unpacked]
    #[arg(long, value_name = "WHICH", ignore_case = true)]
    pub size: Option<Measure>,
    /// Exit with 1 if the input is larger than this, such as 250MB or 1.5GiB. A package or an image counts with its
    /// download size, unless --size says otherwise
    #[arg(long, value_name = "SIZE")]
    pub max_size: Option<SizeLimit>,
    /// Print Markdown, for a pull request or a job summary
    #[arg(long, conflicts_with = "json")]
    pub markdown: bool,
    /// Also write one HTML page with a treemap, which works offline
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

impl Sizing {
    /// The keys of `--by`, or else `default`.
    pub fn keys_or(&self, default: &[Key]) -> Result<Vec<Key>> {
        if let Some(key) = Key::ALL.into_iter().find(|key| self.by.iter().filter(|named| *named == key).count() > 1) {
            return Err(error!(InvalidArgument, "--by names {} twice", key.name()));
        }
        Ok(if self.by.is_empty() { default } else { &self.by }.to_vec())
    }

    /// The levels of the HTML page. There are none if no page is wanted.
    pub fn html_keys(&self) -> Result<Vec<Key>> {
        if self.html.is_some() { self.keys_or(&Key::ALL) } else { Ok(Vec::new()) }
    }

    /// How many rows of each level are shown.
    pub fn top(&self, shared: &Shared) -> usize {
        self.top.map_or(if shared.json || shared.verbose { usize::MAX } else { USUAL_TOP }, |top| top as usize)
    }

    pub fn format(&self, shared: &Shared) -> TextFormat {
        TextFormat { is_markdown: self.markdown, shortens_names: !shared.verbose }
    }
}

impl ValueEnum for Key {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

impl ValueEnum for Measure {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Unpacked, Self::Download]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}
