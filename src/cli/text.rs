//! Text for a terminal. Every name passes through `printable`, since names from inside a file can hold anything.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};

pub use crate::base::bytes::size_in_words as size;
use crate::base::error::printable;

static IS_STDOUT_TAKEN: AtomicBool = AtomicBool::new(false);

/// Standard output is for a file from now on, and pages go to standard error.
pub fn leave_stdout() {
    IS_STDOUT_TAKEN.store(true, Ordering::Relaxed);
}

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
    let is_damaged = error.kind() == crate::ErrorKind::Damaged;
    if let Some(hint) = error.hint().or(is_damaged.then_some("download or install this file again")) {
        labelled("hint", AnsiColor::Cyan, hint);
    }
}

/// Standard output, a line or a table at a time.
pub struct Page(BufWriter<Box<dyn Write>>);

impl Page {
    pub fn new() -> Self {
        let is_taken = IS_STDOUT_TAKEN.load(Ordering::Relaxed);
        Self(BufWriter::new(if is_taken { Box::new(io::stderr()) } else { Box::new(io::stdout().lock()) }))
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

/// The last part of a path, or all of a path such as `.` that has none.
pub fn last_name(path: &std::path::Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).display().to_string()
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
