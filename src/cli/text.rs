//! Text for a terminal. Every name passes through `printable`, since names from inside a file can hold anything.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};

use crate::base::error::printable;

fn labelled(label: &str, colour: AnsiColor, text: impl Display) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    // With no stderr there is nobody to tell.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", printable(text));
}

pub fn warning(text: impl Display) {
    labelled("warning", AnsiColor::Yellow, text);
}

pub fn note(text: impl Display) {
    labelled("note", AnsiColor::Cyan, text);
}

pub fn step(name: &str, text: impl Display) {
    labelled(name, AnsiColor::Green, text);
}

pub fn detail(text: impl Display) {
    let _ = writeln!(io::stderr(), "  {}", printable(text));
}

pub fn error(error: &crate::Error) {
    labelled("error", AnsiColor::Red, error);
    for line in error.details() {
        detail(line);
    }
    if let Some(hint) = error.hint() {
        labelled("hint", AnsiColor::Cyan, hint);
    }
}

/// Standard output, a line or a table at a time.
pub struct Page(BufWriter<io::StdoutLock<'static>>);

impl Page {
    pub fn new() -> Self {
        Self(BufWriter::new(io::stdout().lock()))
    }

    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.0, "{}", printable(text))
    }

    /// `layout` has a letter for each column: `l` or `r`, for the side that it is aligned to.
    pub fn table(&mut self, layout: &str, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.into_iter().map(printable)));
        for (column, side) in table.column_iter_mut().zip(layout.chars()) {
            let alignment = if side == 'r' { CellAlignment::Right } else { CellAlignment::Left };
            column.set_padding((2, 0)).set_cell_alignment(alignment);
        }
        for line in table.lines() {
            writeln!(self.0, "{}", line.trim_end())?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut page = Page::new();
    serde_json::to_writer_pretty(&mut page.0, value)?;
    page.line("")?;
    page.finish()
}

/// A size to three digits, in powers of 1,000, as download sizes are given.
pub fn size(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|(scale, _)| bytes as f64 >= scale * 0.9995 && bytes >= 1000) {
        Some((scale, unit)) => {
            let value = bytes as f64 / scale;
            let decimals = if value < 9.995 {
                2
            } else if value < 99.95 {
                1
            } else {
                0
            };
            format!("{value:.decimals$} {unit}")
        }
        None => format!("{bytes} B"),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// "25.4 MB before, 3.10 MB after (87.8% smaller)".
pub fn change(before: u64, after: u64) -> String {
    let direction = if after > before { "larger" } else { "smaller" };
    let by = if before == after {
        String::new()
    } else {
        format!(" ({} {direction})", percent(before.abs_diff(after), before))
    };
    format!("{} before, {} after{by}", size(before), size(after))
}

/// "1 binary", "2 binaries".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match (number.try_into().unwrap_or(u64::MAX), noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (number, Some(stem)) => format!("{number} {stem}ies"),
        (number, None) => format!("{number} {noun}s"),
    }
}
