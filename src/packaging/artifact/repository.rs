//! Artifacts as tarballs with checksums and an index, which makes any static web server a repository.

use std::io::{BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{MANIFEST, read_manifest};
use crate::base::digest::Hashing;
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::relative_path::RelativePath;
use crate::containers::tarball;
use crate::system::files;
use crate::system::files::{Kind, Output, Phase, Tree};
use crate::system::lock::Lock;
use crate::system::workers::Workers;

pub const INDEX: &str = "kpack-index.json";
pub const CHECKSUM_EXTENSION: &str = ".sha256sum";

#[derive(Serialize, Deserialize)]
pub struct Index {
    version: u32,
    pub artifacts: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub file: String,
    /// None for a generic artifact.
    pub architectures: Vec<String>,
    pub size: u64,
    pub sha256: String,
}

impl Index {
    pub fn parse(text: &str) -> Result<Self> {
        let index: Self = files::versioned_json(text, "index")?;
        for Listed { file, .. } in &index.artifacts {
            ensure!(
                tarball::stem(file).is_some() && RelativePath::is_file_name(file),
                Malformed,
                "'{file}' is not the name of a tarball"
            );
        }
        Ok(index)
    }
}

/// Each artifact of `directory` comes with its targets. `format` is `zst` or `xz`.
pub fn publish(
    directory: &Path,
    artifacts: &[(String, Vec<String>)],
    format: &str,
    workers: &Workers<'_>,
) -> Result<()> {
    let trees = artifacts.iter().map(|(name, _)| Tree::read(&directory.join(name))).collect::<Result<Vec<_>>>()?;
    let Some(first) = trees.first() else { return Ok(()) };
    let output = Output::among(first, directory, false)?;
    workers.expect(trees.iter().map(Tree::size).sum());
    let written = workers.map(&Vec::from_iter(artifacts.iter().zip(&trees)), |((name, architectures), tree)| {
        // TheRock wants the manifest first, and no member outside the prefixes.
        let prefixes = read_manifest(&tree.root)?;
        let is_wanted = |entry: &&files::Entry| {
            entry.path != *MANIFEST
                && prefixes.iter().any(|prefix| {
                    entry.path.starts_with(&prefix.path) && (entry.path != prefix.path || entry.kind != Kind::Directory)
                })
        };
        let entries: Vec<_> =
            tree.entry(Path::new(MANIFEST)).into_iter().chain(tree.entries.iter().filter(is_wanted)).collect();
        let file = format!("{name}.tar.{format}");
        let new = Hashing::new(BufWriter::new(output.create(Path::new(&file), Phase::Dependencies)?));
        let mut new = tarball::pack(tree, &entries, format == "xz", new, workers).in_file(directory.join(&file))?;
        new.flush().in_file(directory.join(&file))?;
        output.write(Path::new(&format!("{file}{CHECKSUM_EXTENSION}")), format!("{}\n", new.sum().hex()).as_bytes())?;
        Ok(Listed { file, architectures: architectures.clone(), size: new.size(), sha256: new.sum().hex() })
    })?;

    // Other splits add to this index at the same time.
    let _lock = Lock::on_directory(directory, || workers.step(0))?;
    let path = directory.join(INDEX);
    let mut listed =
        if path.exists() { Index::parse(&files::read_text(&path)?).in_file(&path)?.artifacts } else { Vec::new() };
    let name = |listed: &Listed| tarball::stem(&listed.file).map(|(stem, _)| stem.to_owned());
    listed.retain(|old| directory.join(&old.file).exists() && !written.iter().any(|new| name(new) == name(old)));
    listed.extend(written);
    listed.sort_by(|a, b| a.file.cmp(&b.file));
    let text = serde_json::to_string_pretty(&Index { version: 1, artifacts: listed })
        .map_err(|cause| error!(Io, "{cause}"))?;
    output.write(Path::new(INDEX), (text + "\n").as_bytes())?;
    output.publish(workers)
}
