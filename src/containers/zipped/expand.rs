//! Lays a wheel out as a directory, for splitting it. Only members that may hold device code, and metadata, are written;
//! the others are files of the right size with nothing in them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use super::member::ZipMember;
use super::read::Zipped;
use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{InFile, Result, error};
use crate::formats::content;
use crate::system::stream::copy;
use crate::system::workers::Workers;

impl Zipped {
    /// Lays the wheel out below `root`. Returns the digest of each file, in the order of `members`.
    pub fn expand_into(&self, root: &Path, workers: &Workers<'_>) -> Result<Vec<Option<Sha256Sum>>> {
        self.check_is_wheel()?;
        let file = self.file()?;
        workers.expect(self.members.iter().map(|member| member.size).sum());
        workers.map_largest_first(
            &self.members,
            |member| member.size,
            |member| {
                let expanded = member.content(&file).and_then(|content| expand(content, member, root, workers));
                expanded.in_file(root.join(&member.name)).map_err(|error| error.inside_container(root, &self.path))
            },
        )
    }
}

fn expand(
    mut contents: impl Read,
    member: &ZipMember,
    root: &Path,
    workers: &Workers<'_>,
) -> Result<Option<Sha256Sum>> {
    let path = root.join(&member.name);
    if member.is_directory() {
        fs::create_dir_all(path)?;
        return Ok(None);
    }
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    let mut file = File::create_new(&path).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => error!(Malformed, "another member has this path too"),
        _ => cause.into(),
    })?;
    let mut start = Vec::new();
    contents.by_ref().take(32).read_to_end(&mut start)?;
    let is_wanted = content::may_be_known(&start) || member.name.contains(".dist-info/");
    if !is_wanted {
        file.set_len(member.size)?;
    }
    let output: &mut dyn Write = if is_wanted { &mut file } else { &mut io::sink() };
    let mut hashing = Hashing::new(output);
    copy(&mut start.chain(contents), &mut hashing, workers)?;
    Ok(Some(hashing.sum()))
}
