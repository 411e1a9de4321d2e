//! A wheel as a [`Container`]: zipped again with its changed members, and with the others still compressed.

use std::path::Path;

use super::layout::{Wheel, copy, unreadable};
use super::write::{end_zip, start_zip, zip_failed};
use crate::base::error::{InFile, Result};
use crate::base::open;
use crate::containers::changes::{Change, Changes, added_beside};
use crate::containers::container::Container;
use crate::system::files::NewFile;
use crate::system::workers::Workers;

impl Container for Wheel {
    fn lay_out(&self, root: &Path, workers: &Workers<'_>) -> Result<()> {
        self.expand_into(root, false, workers).map(drop)
    }

    fn rebuild(&self, root: &Path, changes: &Changes, file: NewFile, workers: &Workers<'_>) -> Result<NewFile> {
        let (mut zip, shown) = start_zip(file);
        let failed = |cause| zip_failed(cause).in_file(&shown);
        workers.expect(self.members.iter().map(|member| member.size).sum());
        self.with_zip(|input| {
            for member in &self.members {
                let old = input.by_index_raw(member.index).map_err(unreadable).in_file(&self.path)?;
                let path = root.join(&member.name);
                for (name, _) in added_beside(changes, &member.name) {
                    if self.members.iter().all(|member| member.name != name) {
                        zip.start_file(name, old.options()).map_err(failed)?;
                        let added = root.join(name);
                        copy(&mut open::regular_file(&added).in_file(&added)?, &mut zip, workers).in_file(&shown)?;
                    }
                }
                match changes.get(&member.name) {
                    Some(Change::Removed) => {}
                    Some(Change::Rewritten(_) | Change::Added(_)) => {
                        zip.start_file(&member.name, old.options()).map_err(failed)?;
                        copy(&mut open::regular_file(&path).in_file(&path)?, &mut zip, workers).in_file(&shown)?;
                    }
                    // A directory goes with its last file.
                    None if old.is_dir() && !path.exists() => {}
                    None => {
                        zip.raw_copy_file(old).map_err(failed)?;
                        workers.step(member.size)?;
                    }
                }
            }
            Ok(())
        })?;
        end_zip(zip).in_file(&shown)
    }

    fn is_signed(&self) -> bool {
        self.members.iter().any(|member| member.name.ends_with("/RECORD.jws") || member.name.ends_with("/RECORD.p7s"))
    }
}
