//! Finds the lines that matter in the output of a step that has failed.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::process::ExitStatus;

use crate::base::error::{Error, error};
use crate::gpu::list;
use crate::system::process;

/// Signs of an error, each with its rank; the lines of the lowest rank are quoted. Without a GPU, `hipcc` prints a
/// traceback with the signs of rank 2 and carries on.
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

/// The error for a `step` of `target` that ended with `status` and printed `output`.
pub fn explain(target: &str, step: &str, status: ExitStatus, output: impl Read) -> Error {
    let mut seen = [false; SIGNS.len()];
    let mut ranked: [Vec<String>; 3] = Default::default();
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
        // CMake gives its reason on the indented lines that follow.
        if line.contains("CMake Error") {
            reason_lines = 4;
        } else if line.starts_with(' ') {
            reason_lines = reason_lines.saturating_sub(1);
        } else {
            reason_lines = 0;
        }
        let mut ranks = Vec::new();
        if reason_lines > 0 {
            ranks.push(0);
        }
        for (number, (sign, rank)) in SIGNS.into_iter().enumerate() {
            if line.contains(sign) {
                seen[number] = true;
                ranks.push(usize::from(rank));
            }
        }
        let line = line[..line.floor_char_boundary(LINE_BYTES)].replace('\t', " ");
        if let Some(rank) = ranks.into_iter().min()
            && ranked[rank].len() < MOST_LINES
        {
            ranked[rank].push(line.clone());
        }
        last.push_back(line);
        if last.len() > MOST_LINES {
            last.pop_front();
        }
    }
    let mut signs = Vec::new();
    for ((sign, _), was_seen) in SIGNS.into_iter().zip(seen) {
        if was_seen {
            signs.push(format!("'{sign}'"));
        }
    }
    let signs = list(signs);
    let (verdict, quoted) = match ranked.into_iter().find(|lines| !lines.is_empty()) {
        Some(lines) => (format!("its output has {signs}"), lines),
        None if last.is_empty() => ("it printed nothing".to_owned(), Vec::new()),
        None => ("none of the usual signs of an error is in its output, which ends".to_owned(), last.into()),
    };
    error!(Io, "{target}: {step} failed with {}; {verdict}", process::ending(status)).with_details(quoted)
}
