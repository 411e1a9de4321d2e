//! Manifests with a line for each file: dpkg's `md5sums` and `.list`, and conda's `info/files`.

use std::collections::HashSet;
use std::ops::Range;

use super::changes::{Change, Changes, Fingerprint, added_to};
use super::manifest::FileManifest;
use crate::base::bytes::{hex, without_bom};

const MD5_DIGITS: usize = 32;

pub struct Lines {
    text: Vec<u8>,
    /// The directory that the listed paths are relative to, with a trailing slash.
    base: String,
    /// Whether each line starts with an MD5 hash and two separator characters, as `md5sum` prints them.
    has_md5: bool,
}

struct Line {
    /// The line's range in the text, including the line ending.
    range: Range<usize>,
    /// The offset in the text where the path starts, after any leading `/` or `./`.
    path: usize,
    /// The listed file's path from the root of the tree.
    name: String,
}

impl Lines {
    pub fn new(text: Vec<u8>, base: String, has_md5: bool) -> Self {
        Self { text, base, has_md5 }
    }

    /// Returns the lines that name a file, and whether any line that is not blank could not be understood.
    fn parse(&self) -> (Vec<Line>, bool) {
        let mut lines = Vec::new();
        let mut has_strange = self.text.contains(&0);
        let mut end = self.text.len() - without_bom(&self.text).len();
        let line_end = if self.text.contains(&b'\n') { b'\n' } else { b'\r' };
        for line in self.text[end..].split_inclusive(|&byte| byte == line_end) {
            let range = end..end + line.len();
            end = range.end;
            let content = line.trim_ascii_end();
            let path = match content.split_at_checked(MD5_DIGITS) {
                _ if !self.has_md5 || content.is_empty() => content,
                Some((digest, [b' ', b' ' | b'*', path @ ..])) if digest.iter().all(u8::is_ascii_hexdigit) => path,
                _ => {
                    has_strange = true;
                    continue;
                }
            };
            let path = path.strip_prefix(b"./").or(path.strip_prefix(b"/")).unwrap_or(path);
            if !path.is_empty() {
                let name = format!("{}{}", self.base, String::from_utf8_lossy(path));
                lines.push(Line { path: range.start + content.len() - path.len(), range, name });
            }
        }
        (lines, has_strange)
    }

    /// Makes a line for the file `name`, with the same path prefix and line ending as `model`.
    fn line_like(&self, model: &Line, name: &str, fingerprint: &Fingerprint) -> Vec<u8> {
        let old = &self.text[model.range.clone()];
        let end: &[u8] = if old.ends_with(b"\r\n") { b"\r\n" } else { b"\n" };
        let start = &self.text[model.range.start..model.path];
        self.with_digest(&[start, &name.as_bytes()[self.base.len()..], end].concat(), fingerprint)
    }

    fn with_digest(&self, line: &[u8], fingerprint: &Fingerprint) -> Vec<u8> {
        if self.has_md5 {
            [hex(&fingerprint.digests.md5).as_bytes(), &line[MD5_DIGITS..]].concat()
        } else {
            line.to_vec()
        }
    }
}

/// Returns the directories in `names` whose listed contents have all been removed. They must leave the list too, or
/// dpkg would find them missing.
fn emptied<'a>(names: &'a [String], changes: &Changes) -> HashSet<&'a str> {
    let parents = |name: &'a str| name.match_indices('/').map(move |(slash, _)| &name[..slash]);
    let is_removed = |name: &&String| matches!(changes.get(*name), Some(Change::Removed));
    let mut emptied: HashSet<_> = names.iter().filter(is_removed).flat_map(|name| parents(name)).collect();
    let staying: Vec<_> = names.iter().filter(|name| !is_removed(name) && !emptied.contains(name.as_str())).collect();
    for parent in staying.into_iter().flat_map(|name| parents(name)) {
        emptied.remove(parent);
    }
    emptied
}

impl FileManifest for Lines {
    fn files(&self) -> Vec<String> {
        self.parse().0.into_iter().map(|line| line.name).collect()
    }

    fn updated(&self, changes: &Changes) -> Option<Vec<u8>> {
        let (lines, _) = self.parse();
        let names: Vec<_> = lines.iter().map(|line| line.name.clone()).collect();
        let emptied = emptied(&names, changes);
        let added = added_to(changes, &names);
        let mut new = Vec::new();
        let mut position = 0;
        for line in &lines {
            new.extend(&self.text[position..line.range.start]);
            position = line.range.end;
            if let Some(directory) = line.name.strip_suffix("RECORD") {
                for (name, fingerprint) in added.iter().filter(|(name, _)| name.starts_with(directory)) {
                    new.extend(self.line_like(line, name, fingerprint));
                }
            }
            let old = &self.text[line.range.clone()];
            match changes.get(&line.name) {
                Some(Change::Removed) => {}
                Some(Change::Rewritten(fingerprint) | Change::Added(fingerprint)) => {
                    new.extend(self.with_digest(old, fingerprint))
                }
                None if emptied.contains(line.name.as_str()) => {}
                None => new.extend(old),
            }
        }
        new.extend(&self.text[position..]);
        (new != self.text).then_some(new)
    }

    fn complaint(&self) -> Option<String> {
        (self.has_md5 && self.parse().1)
            .then(|| "some of its lines are not a digest and a path, and are not updated".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes() -> Changes {
        let mut new = Fingerprint::with_sha256(1, Default::default());
        new.digests.md5 = [0xab; 16];
        let changes = [
            ("r/u/a.so", Change::Rewritten(new)),
            ("r/u/db/gfx90a/k", Change::Removed),
            ("r/u/p.dist-info/kpack-slim.json", Change::Added(new)),
        ];
        changes.into_iter().map(|(name, change)| (name.to_owned(), change)).collect()
    }

    fn updated(text: &str, has_md5: bool) -> String {
        String::from_utf8(Lines::new(text.into(), "r/".into(), has_md5).updated(&changes()).unwrap()).unwrap()
    }

    #[test]
    fn a_list_loses_removed_files_and_the_directories_that_they_empty() {
        let old = "/.\n/u\n/u/db\n/u/db/gfx90a\n/u/db/gfx90a/k\n/u/db/empty\n/u/p.dist-info/RECORD";
        assert_eq!(
            updated(old, false),
            "/.\n/u\n/u/db\n/u/db/empty\n/u/p.dist-info/kpack-slim.json\n/u/p.dist-info/RECORD"
        );
    }

    #[test]
    fn digests_change_and_all_else_stays_as_it_was_saved() {
        let [old, new] = ["0F", "ab"].map(|digits| digits.repeat(16));
        let text = format!("\u{feff}{old} *./u/a.so\r\n\r\n{old}  u/db/gfx90a/k\r\n{old}  u/b\r\n");
        assert_eq!(updated(&text, true), format!("\u{feff}{new} *./u/a.so\r\n\r\n{old}  u/b\r\n"));
        assert_eq!(updated(&format!("{old}  u/a.so\r{old}  u/db/gfx90a/k\r"), true), format!("{new}  u/a.so\r"));
        assert!(Lines::new(text.into(), String::new(), true).complaint().is_none());
        assert!(Lines::new("0f u/a.so\n".into(), String::new(), true).complaint().is_some());
    }
}
