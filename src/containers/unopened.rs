//! What may hold device code, but has not been looked into.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::PathBuf;

use serde::Serialize;

use super::{foreign, image};
use crate::base::bytes::size_in_words;
use crate::base::error::{Error, ErrorKind, Result, error};
use crate::base::limits;
use crate::formats::chunks;
use crate::system::files::{Entry, EntryKind, Tree, os};
use crate::system::workers::Workers;

/// A message names no more files than this.
const MOST_NAMED: usize = 3;

/// The containers that `--nested` would open are counted. Those that it would not open are named.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Unopened {
    pub files: u64,
    pub bytes: u64,
    /// The size and the name of the largest.
    #[serde(skip)]
    largest: (u64, String),
    /// Those with several names.
    #[serde(skip)]
    counted: HashSet<os::Inode>,
    /// The size, and the name and kind, of each that we cannot open, unless a failure says so.
    #[serde(skip)]
    impossible: Vec<(u64, String)>,
    /// The first of the failures to open one.
    #[serde(skip)]
    failures: Vec<String>,
}

impl Unopened {
    pub fn is_empty(&self) -> bool {
        self.files == 0
    }

    pub(super) fn count(&mut self, tree: &Tree, entry: &Entry) {
        if entry.inode().is_some_and(|inode| !self.counted.insert(inode)) {
            return;
        }
        self.files += 1;
        self.bytes += entry.size();
        if self.files == 1 || entry.size() > self.largest.0 {
            self.largest = (entry.size(), tree.name_of(entry));
        }
    }

    pub(super) fn name(&mut self, closed: &Closed) {
        let text = format!("{} ({}, {})", closed.name, closed.kind, size_in_words(closed.size));
        self.impossible.insert(self.impossible.partition_point(|(size, _)| *size >= closed.size), (closed.size, text));
    }

    pub(super) fn remember(&mut self, failure: &Error) {
        if self.failures.len() < MOST_NAMED {
            self.failures.push(failure.clone().within("not opened").to_string());
        }
    }

    pub fn note(&self) -> Option<String> {
        let (_, largest) = &self.largest;
        let size = size_in_words(self.bytes);
        let counted = match self.files {
            0 => None,
            1 => Some(format!("{largest} ({size}) was not opened; --nested looks inside it")),
            files => Some(format!(
                "{files} archives and packages ({size}), such as {largest}, were not opened; --nested looks inside them"
            )),
        };
        let mut names: Vec<_> = self.impossible.iter().take(MOST_NAMED).map(|(_, text)| text.clone()).collect();
        if self.impossible.len() > MOST_NAMED {
            names.push(format!("and {} more", self.impossible.len() - MOST_NAMED));
        }
        let named = (!names.is_empty()).then(|| format!("kpack does not look inside {}", names.join(", ")));
        counted.into_iter().chain(named).reduce(|counted, named| format!("{counted}. {named}"))
    }

    /// Lets an error about missing code say where that may be.
    pub fn explain(&self, error: Error) -> Error {
        let details: Vec<_> = self.note().into_iter().chain(self.failures.iter().cloned()).collect();
        if error.kind() == ErrorKind::NoMatch && !details.is_empty() { error.with_details(details) } else { error }
    }
}

/// Something in a tree that not even `--nested` opens.
pub(super) struct Closed {
    /// In a summary, and in an error.
    name: String,
    path: PathBuf,
    size: u64,
    kind: &'static str,
    advice: &'static str,
    /// It is a part of the program, and no archive that merely lies there. So it is reported without `--nested` too.
    pub is_library: bool,
    /// The files that belong to it, and must not be opened by themselves.
    pub files: Vec<PathBuf>,
}

impl Closed {
    fn at(tree: &Tree, entry: &Entry, kind: &'static str, advice: &'static str) -> Self {
        let (name, path, files) = (tree.name_of(entry), tree.path_of(entry), vec![entry.path.clone()]);
        Self { name, path, size: entry.size(), kind, advice, is_library: false, files }
    }

    pub fn failure(&self) -> Error {
        error!(Unsupported, "it is {}; {}", self.kind, self.advice).in_file(&self.path)
    }

    pub fn all_in(tree: &Tree, workers: &Workers<'_>) -> Result<Vec<Self>> {
        let files: Vec<_> = tree.entries.iter().filter(|entry| entry.kind == EntryKind::File).collect();
        let batches: Vec<_> = files.chunks(256).collect();
        let find = |entry: &&Entry| foreign_archive(tree, entry).or_else(|| unpacked_image(tree, entry));
        let found = workers.map(&batches, |batch| Ok(Vec::from_iter(batch.iter().filter_map(find))))?;
        Ok(found.into_iter().flatten().chain(chunked_libraries(tree, &files)).collect())
    }
}

fn foreign_archive(tree: &Tree, entry: &Entry) -> Option<Closed> {
    /// Most files are smaller, and opening them all would take long.
    const WORTH_OPENING: u64 = 16 << 10;
    let by_start = || {
        // The scan reports a file that cannot be read.
        let (_, start) = (entry.size() >= WORTH_OPENING && entry.has_content()).then(|| tree.peek(entry))?.ok()?;
        foreign::kind_by_start(&start)
    };
    let kind = foreign::kind_by_name(&entry.path).or_else(by_start)?;
    Some(Closed::at(tree, entry, kind, foreign::advice(kind)))
}

/// Its configuration has the digests of its layers, so rewriting one of those as a tarball would break the image.
fn unpacked_image(tree: &Tree, entry: &Entry) -> Option<Closed> {
    let directory = entry.path.parent()?;
    let is_layout = || [image::LAYOUT, image::INDEX].iter().all(|name| tree.entry(&directory.join(name)).is_some());
    let files = if entry.path.ends_with(image::INDEX) && is_layout() {
        tree.below(&directory.join("blobs")).iter().map(|blob| blob.path.clone()).collect()
    } else if entry.path.ends_with(image::DOCKER_LIST) && entry.has_content() && entry.size() <= limits::TEXT_BYTES {
        let mut list = Vec::new();
        tree.open(entry).ok()?.read_to_end(&mut list).ok()?;
        let layers = image::layers_in_docker_list(&list);
        let real = |layer: &String| tree.resolve(&directory.join(layer)).filter(|path| tree.entry(path).is_some());
        Vec::from_iter(layers.iter().filter_map(real))
    } else {
        return None;
    };
    // Docker 25 and later write both lists.
    let is_named_twice = is_layout()
        && entry.path.ends_with(image::DOCKER_LIST)
        && files.iter().all(|file| file.starts_with(directory.join("blobs")));
    if files.is_empty() || is_named_twice {
        return None;
    }
    let advice =
        if is_layout() { "name its directory as the input" } else { "pack its directory with tar, and slim that file" };
    let size = files.iter().filter_map(|file| tree.entry(file)).map(Entry::size).sum();
    Some(Closed { size, files, ..Closed::at(tree, entry, "the list of an unpacked image", advice) })
}

fn chunked_libraries(tree: &Tree, files: &[&Entry]) -> impl Iterator<Item = Closed> {
    let mut libraries = BTreeMap::<PathBuf, Closed>::new();
    for entry in files {
        let Some(path) = chunks::library_of(&entry.path) else { continue };
        let library = libraries.entry(path.clone()).or_insert_with(|| {
            let advice = "slim the library before it is cut up";
            let closed = Closed::at(tree, &Entry { path, ..(*entry).clone() }, "a library in chunks", advice);
            Closed { size: 0, is_library: true, files: Vec::new(), ..closed }
        });
        library.size += entry.size();
        library.files.push(entry.path.clone());
    }
    libraries.into_values()
}
