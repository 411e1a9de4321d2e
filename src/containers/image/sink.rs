//! Writes the files of a new image, into a tarball or a directory. A blob's name is known only once it is written.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufWriter, Write};
use std::path::Path;

use super::files::{ArchiveMember, ImageTarball};
use super::journal;
use crate::base::digest::Hashing;
use crate::base::error::{InFile, Result};
use crate::base::open;
use crate::base::plan::Piece;
use crate::containers::format::digest_in;
use crate::containers::tarball::{END_MARK, NewMemberKind, TarMemberKind, edited, padding};
use crate::system::files::{EntryKind, NewFile, Output, Phase, Tree};
use crate::system::stream::CHUNK_BYTES;
use crate::system::workers::Workers;

pub enum BlobDestination<'a> {
    /// The old tarball, and the new one.
    Archive(&'a ImageTarball, &'a mut NewFile),
    Directory(&'a Tree, &'a Output<'a>),
}

pub struct Sink<'a> {
    home: BlobDestination<'a>,
    /// The size of each new file.
    written: HashMap<String, u64>,
    workers: &'a Workers<'a>,
}

#[derive(Clone)]
pub struct Blob {
    pub name: String,
    pub digest: String,
    pub size: u64,
}

fn write_hashed(file: &mut NewFile, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<(String, u64)> {
    let mut hashing = Hashing::new(BufWriter::with_capacity(CHUNK_BYTES, file.writer()));
    write(&mut hashing)?;
    hashing.flush()?;
    Ok((hashing.sum().hex(), hashing.size()))
}

fn copy(member: &ArchiveMember, old: &ImageTarball, new: &mut NewFile, workers: &Workers<'_>) -> Result<()> {
    new.splice(&[Piece::Copy(member.range.clone())], &old.bytes.file, workers)
}

impl<'a> Sink<'a> {
    pub fn start(mut home: BlobDestination<'a>, workers: &'a Workers<'a>) -> Result<Self> {
        if let BlobDestination::Archive(old, new) = &mut home {
            let mut directories = old.members.iter().filter(|member| member.form == TarMemberKind::Directory);
            directories.try_for_each(|member| copy(member, old, new, workers))?;
        }
        Ok(Self { home, written: HashMap::new(), workers })
    }

    pub fn has_written(&self, name: &str) -> bool {
        self.written.contains_key(name)
    }

    /// Writes the file that takes the place of the file `replaced`, and gives it that file's owner, mode and time.
    /// `name_for` gives the new file's name from its digest.
    pub fn add(
        &mut self,
        phase: Phase,
        replaced: &str,
        name_for: impl Fn(&str) -> String,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Blob> {
        // It has the length and the directory of the real name.
        let draft_name = name_for(&"0".repeat(64));
        let blob = match &mut self.home {
            BlobDestination::Archive(old, file) => {
                let model = old.file(replaced).expect("it has been read");
                let old_headers = old.headers_of(model)?;
                let headers = |name: &str, size| {
                    edited(&old_headers, Some(old.name_like(model, name).as_bytes()), NewMemberKind::File { size })
                };
                let start = file.size();
                file.write_bytes(&headers(&draft_name, 0)?)?;
                let (digest, size) = write_hashed(file, write)?;
                file.write_bytes(padding(size))?;
                let name = name_for(&digest);
                // Two layers may come out the same.
                if self.written.contains_key(&name) {
                    file.cut_at(start)?
                } else {
                    file.patch(start, &headers(&name, size)?)?
                }
                Blob { name, digest, size }
            }
            BlobDestination::Directory(tree, output) => {
                let model_path = tree.root.join(replaced);
                let model = open::regular_file(&model_path).in_file(&model_path)?;
                let draft = Path::new(&draft_name).with_file_name("new-blob");
                let mut file = output.create(&draft, phase)?;
                let (digest, size) = write_hashed(&mut file, write)?;
                file.finish_like(&model, &model.metadata().in_file(&model_path)?)?;
                let name = name_for(&digest);
                output.rename(&draft, name.as_ref())?;
                Blob { name, digest, size }
            }
        };
        self.written.insert(blob.name.clone(), blob.size);
        Ok(blob)
    }

    /// Takes over the old files, but for the `obsolete`. `successors` has the new names of those that others may link to.
    /// Returns the size of the result.
    pub fn finish(self, obsolete: &BTreeSet<String>, successors: &HashMap<String, String>) -> Result<u64> {
        let Self { home, written, workers } = self;
        let stays = |name: &String| !obsolete.contains(name) && !written.contains_key(name);
        let is_gone = |name: &String| obsolete.contains(name) && !written.contains_key(name);
        match home {
            BlobDestination::Archive(old, new) => {
                let kept: Vec<_> = old
                    .members
                    .iter()
                    .filter(|member| member.form != TarMemberKind::Directory && stays(&member.name))
                    .collect();
                workers.expect(kept.iter().map(|member| member.range.end - member.range.start).sum());
                for member in kept {
                    let Some(gone) = old.real_name(&member.name).filter(is_gone) else {
                        copy(member, old, new, workers)?;
                        continue;
                    };
                    // A link that is named for a digest cannot lead to other bytes.
                    if let Some(successor) = successors.get(&gone).filter(|_| digest_in(&member.name).is_none()) {
                        let from_root = old.name_like(member, successor);
                        let from_link = "../".repeat(member.name.matches('/').count()) + successor;
                        let shape = match member.form {
                            TarMemberKind::HardLink => NewMemberKind::HardLink(from_root.as_bytes()),
                            _ => NewMemberKind::Symlink(from_link.as_bytes()),
                        };
                        new.write_bytes(&edited(&old.headers_of(member)?, None, shape)?)?;
                    }
                }
                new.write_bytes(&END_MARK)?;
                Ok(new.size())
            }
            BlobDestination::Directory(tree, output) => {
                let mut size = written.values().sum();
                workers
                    .expect(tree.entries.iter().filter(|entry| stays(&entry.name())).map(|entry| entry.size()).sum());
                journal::write(output, obsolete.iter().chain(written.keys()))?;
                for entry in tree.entries.iter().filter(|entry| entry.kind != EntryKind::Directory) {
                    let name = entry.name();
                    if stays(&name) && name != journal::NAME {
                        output.keep(entry, workers)?;
                        size += entry.size();
                    } else if is_gone(&name) {
                        output.remove(&entry.path);
                    }
                }
                Ok(size)
            }
        }
    }
}
