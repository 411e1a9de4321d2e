//! Artifacts as tarballs with checksums and an index, which makes any static web server a repository.

use std::collections::HashSet;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::digest::Hashing;
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::relative_path::RelativePath;
use crate::containers::artifact::{MANIFEST, read_manifest};
use crate::containers::tarball;
use crate::system::files;
use crate::system::files::{Entry, EntryKind, Output, Phase, Tree};
use crate::system::lock::Lock;
use crate::system::workers::Workers;

pub const INDEX: &str = "kpack-index.json";
pub const CHECKSUM_EXTENSION: &str = ".sha256sum";

#[derive(Serialize, Deserialize)]
pub struct RepositoryIndex {
    version: u32,
    pub artifacts: Vec<IndexedArtifact>,
}

#[derive(Serialize, Deserialize)]
pub struct IndexedArtifact {
    pub file: String,
    /// The artifact's targets. A generic artifact has none.
    pub architectures: Vec<String>,
    pub size: u64,
    pub sha256: String,
}

impl IndexedArtifact {
    fn name(&self) -> Option<&str> {
        let (name, _) = tarball::stem(&self.file)?;
        Some(name)
    }
}

impl RepositoryIndex {
    pub fn parse(text: &str) -> Result<Self> {
        let index: Self = files::versioned_json(text, "index", 1)?;
        for IndexedArtifact { file, .. } in &index.artifacts {
            ensure!(
                tarball::stem(file).is_some() && RelativePath::is_file_name(file),
                Malformed,
                "'{file}' is not the name of a tarball"
            );
        }
        Ok(index)
    }
}

/// Writes a tarball beside each of these artifacts of `directory`, and adds it to the index there. Each artifact is
/// given by its name and its targets. `format` is `zst` or `xz`.
pub fn publish(
    directory: &Path,
    artifacts: &[(String, Vec<String>)],
    format: &str,
    workers: &Workers<'_>,
) -> Result<()> {
    let mut trees = Vec::new();
    for (name, _) in artifacts {
        trees.push(Tree::read(&directory.join(name))?);
    }
    let Some(first) = trees.first() else { return Ok(()) };
    let output = Output::among(first, directory, false)?;
    workers.expect(trees.iter().map(Tree::size).sum());
    let tasks: Vec<_> = artifacts.iter().zip(&trees).collect();
    let written = workers.map(&tasks, |((name, architectures), tree)| {
        let members = members(tree)?;
        let file = format!("{name}.tar.{format}");
        let writer = Hashing::new(BufWriter::new(output.create(Path::new(&file), Phase::Dependencies)?));
        let mut writer =
            tarball::pack(tree, &members, format == "xz", writer, workers).in_file(directory.join(&file))?;
        writer.flush().in_file(directory.join(&file))?;
        let sha256 = writer.sum().hex();
        output.write(Path::new(&format!("{file}{CHECKSUM_EXTENSION}")), format!("{sha256}\n").as_bytes())?;
        Ok(IndexedArtifact { file, architectures: architectures.clone(), size: writer.size(), sha256 })
    })?;

    trees.iter().try_for_each(|tree| tree.check_unchanged(workers))?;

    // Other splits add to this index at the same time.
    let _lock = Lock::on_directory(directory, workers.progress())?;
    output.take_in(Path::new(INDEX))?;
    let index = updated_index(directory, written)?;
    let text = serde_json::to_string_pretty(&index).map_err(|cause| error!(Io, "{cause}"))?;
    output.write(Path::new(INDEX), (text + "\n").as_bytes())?;
    output.publish(workers)
}

/// The entries of an artifact's tarball. TheRock wants the manifest first, and no member outside the prefixes.
fn members(artifact: &Tree) -> Result<Vec<&Entry>> {
    let prefixes = read_manifest(&artifact.root)?;
    let mut members = Vec::from_iter(artifact.entry(Path::new(MANIFEST)));
    for entry in &artifact.entries {
        if entry.path != *MANIFEST && prefixes.iter().any(|prefix| is_inside(entry, &prefix.path)) {
            members.push(entry);
        }
    }
    Ok(members)
}

/// A prefix's own directory is not inside it.
fn is_inside(entry: &Entry, prefix: &Path) -> bool {
    let is_the_directory = entry.path == prefix && entry.kind == EntryKind::Directory;
    entry.path.starts_with(prefix) && !is_the_directory
}

/// The directory's index with the `written` tarballs, and without those that they replace or that are gone.
fn updated_index(directory: &Path, written: Vec<IndexedArtifact>) -> Result<RepositoryIndex> {
    let path = directory.join(INDEX);
    let mut artifacts = Vec::new();
    if path.exists() {
        let replaced: HashSet<_> = written.iter().map(IndexedArtifact::name).collect();
        for old in RepositoryIndex::parse(&files::read_text(&path)?).in_file(&path)?.artifacts {
            if !replaced.contains(&old.name()) && directory.join(&old.file).exists() {
                artifacts.push(old);
            }
        }
    }
    artifacts.extend(written);
    artifacts.sort_by(|a, b| a.file.cmp(&b.file));
    Ok(RepositoryIndex { version: 1, artifacts })
}
