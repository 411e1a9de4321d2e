//! Finds the lines that matter in the output of a step that has failed.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::process::ExitStatus;

use super::shell::Step;
use crate::base::error::{Error, error};
use crate::gpu::list;
use crate::system::process;

/// Each sign with its rank. Without a GPU, `hipcc` prints a traceback with the last ones and carries on.
const SIGNS: [(&str, u8); 8] = [
    ("CMake Error", 0),
    ("fatal error:", 0),
    ("error:", 0),
    ("undefined reference", 0),
    ("FAILED:", 1),
    ("Error:", 2),
    ("No such file or directory", 2),
    ("Permission denied", 2),
];
const MOST_LINES: usize = 8;
/// A template error can fill a screen by itself.
const LINE_BYTES: usize = 400;

pub fn explain(step: &Step, status: ExitStatus, output: impl Read) -> Error {
    let mut seen = [false; SIGNS.len()];
    let mut ranked = [const { Vec::new() }; 3];
    let mut last = VecDeque::new();
    let mut output = BufReader::new(output);
    let mut bytes = Vec::new();
    let mut reason_lines = 0u8;
    while (&mut output).take(1 << 20).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
        let line = anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string();
        let line = line.trim_end();
        bytes.clear();
        if line.is_empty() {
            continue;
        }
        let found = || SIGNS.iter().enumerate().filter(|(_, (sign, _))| line.contains(sign));
        found().for_each(|(number, _)| seen[number] = true);
        // CMake gives its reason on the indented lines that follow.
        reason_lines = match line.contains("CMake Error") {
            true => 4,
            false => reason_lines.saturating_sub(1) * u8::from(line.starts_with(' ')),
        };
        let rank = found().map(|(_, (_, rank))| *rank).chain((reason_lines > 0).then_some(0)).min();
        let line = line[..line.floor_char_boundary(LINE_BYTES)].replace('\t', " ");
        if let Some(lines) = rank.map(|rank| &mut ranked[usize::from(rank)]).filter(|lines| lines.len() < MOST_LINES) {
            lines.push(line.clone());
        }
        last.push_back(line);
        last.drain(..last.len().saturating_sub(MOST_LINES));
    }
    let signs = list(SIGNS.iter().zip(seen).filter(|(_, seen)| *seen).map(|((sign, _), _)| format!("'{sign}'")));
    let (verdict, quoted) = match ranked.into_iter().find(|lines| !lines.is_empty()) {
        Some(lines) => (format!("its output has {signs}"), lines),
        None if last.is_empty() => ("it printed nothing".to_owned(), Vec::new()),
        None => ("none of the usual signs of an error is in its output, which ends".to_owned(), last.into()),
    };
    error!(Io, "{}: {} failed with {}; {verdict}", step.target, step.step, process::ending(status)).with_details(quoted)
}
