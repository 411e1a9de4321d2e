//! Lays a wheel out as a directory, for splitting it. Only members that may hold device code, and metadata, are written;
//! the others are files of the right size with nothing in them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use super::read::{Member, Zipped, unreadable};
use crate::base::digest::{Hashing, Sha256Sum};
use crate::base::error::{InFile, Result, ensure, error};
use crate::formats::content;
use crate::system::stream::copy;
use crate::system::workers::Workers;

impl Zipped {
    /// Lays the wheel out below `root`. Returns the digest of each file, in the order of `members`.
    pub fn expand_into(&self, root: &Path, workers: &Workers<'_>) -> Result<Vec<Option<Sha256Sum>>> {
        self.check_is_wheel()?;
        workers.expect(self.members.iter().map(|member| member.size).sum());
        workers.map_largest_first(
            &self.members,
            |member| member.size,
            |member| {
                let expanded =
                    self.with_zip(|zip| expand(zip.by_index(member.index).map_err(unreadable)?, member, root, workers));
                expanded.in_file(root.join(&member.name)).map_err(|error| error.inside_container(root, &self.path))
            },
        )
    }
}

fn expand(contents: impl Read, member: &Member, root: &Path, workers: &Workers<'_>) -> Result<Option<Sha256Sum>> {
    let path = root.join(&member.name);
    if member.name.ends_with('/') {
        fs::create_dir_all(path)?;
        return Ok(None);
    }
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    let mut file = File::create_new(&path).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => error!(Malformed, "another member has this path too"),
        _ => cause.into(),
    })?;
    // One byte more than it claims, so that the reader reaches the end and checks the CRC.
    let mut contents = contents.take(member.size + 1);
    let mut start = Vec::new();
    contents.by_ref().take(32).read_to_end(&mut start).map_err(unreadable)?;
    let is_wanted = content::may_be_known(&start) || member.name.contains(".dist-info/");
    if !is_wanted {
        file.set_len(member.size)?;
    }
    let output: &mut dyn Write = if is_wanted { &mut file } else { &mut io::sink() };
    let mut hashing = Hashing::new(output);
    let size = copy(&mut start.chain(contents), &mut hashing, workers)?;
    ensure!(size == member.size, Malformed, "it does not have the size that the wheel gives");
    Ok(Some(hashing.sum()))
}
