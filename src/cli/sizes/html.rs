//! Writes a tree of sizes as one HTML page. `page.js` draws it from the JSON that the page holds.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};

use super::table::shortened;
use crate::base::error::{Result, error, printable};
use crate::base::open;
use crate::report::sizes::{Breakdown, Key, SizeTree};
use crate::system::files::NoInput;
use crate::system::workers::Workers;

const PAGE: &str = include_str!("page.html");
/// With these limits, the page of a whole vLLM install has a few megabytes, and opens at once.
const MOST_NODES: usize = 30_000;
const MOST_NAME_CHARS: usize = 600;

pub struct HtmlReport<'a> {
    pub title: String,
    /// The sentences below the title.
    pub lines: Vec<String>,
    pub breakdown: &'a Breakdown,
    pub keys: &'a [Key],
    pub is_diff: bool,
}

impl HtmlReport<'_> {
    /// A page replaces an earlier page. It never replaces another file, such as an input that was named in its place.
    pub fn check_place(path: &Path) -> Result<()> {
        let mut start = Vec::new();
        let is_read = open::regular_file(path).and_then(|file| file.take(14).read_to_end(&mut start)).is_ok();
        let is_page = start.is_empty()
            || start.eq_ignore_ascii_case(b"<!doctype html")
            || path.extension() == Some("html".as_ref());
        if path == "-" || (path.exists() && !(is_read && is_page)) {
            let hint = "give --html the name of a new file, such as report.html";
            return Err(error!(
                InvalidArgument,
                "--html replaces only an earlier HTML page, and this is something else"
            )
            .with_hint(hint)
            .in_file(path));
        }
        Ok(())
    }

    pub fn write(&self, path: &Path, workers: &Workers<'_>) -> Result<()> {
        let no_input = NoInput::new()?;
        let output = no_input.output(path, true)?;
        output.write(path, self.text().as_bytes())?;
        output.publish(workers)
    }

    fn text(&self) -> String {
        let data = json!({
            "title": printable(&self.title),
            "lines": Vec::from_iter(self.lines.iter().map(printable)),
            "isDiff": self.is_diff,
            "keys": Vec::from_iter(self.keys.iter().map(|key| [key.name(), key.without_label()])),
            "tree": node_json(&SizeTree::of(self.breakdown, self.keys).with_about(MOST_NODES)),
        });
        // Without a `<`, no name can end the element that holds the data. That goes in last, so that no name is replaced.
        (PAGE.replace("/* STYLE */", include_str!("page.css")).replace("/* SCRIPT */", include_str!("page.js")))
            .replace("/* DATA */", &data.to_string().replace('<', "\\u003c"))
    }
}

fn node_json(node: &SizeTree) -> Value {
    let label = printable(shortened(&node.label, MOST_NAME_CHARS));
    json!([label, node.old, node.new, node.folded, Vec::from_iter(node.children.iter().map(node_json))])
}
