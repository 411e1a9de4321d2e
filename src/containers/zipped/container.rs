//! A zip file as a [`Container`]: zipped again with its changed members, and with the others still compressed.

use std::io::Read;

use super::read::{Member, Zipped, unreadable};
use super::write::{end_zip, start_zip, zip_failed};
use crate::base::error::{InFile, Result, THROUGH, damaged};
use crate::base::limits;
use crate::containers::container::{Container, Rebuild, Rebuilt};
use crate::containers::members::{Action, Intake, Listed, Listing, Span, Stack, What};
use crate::system::stream::copy;

/// Whether the member signs the others: those of a wheel, of a jar, or of a NuGet package.
fn is_signature(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let in_meta_inf = upper.strip_prefix("META-INF/").filter(|rest| !rest.contains('/'));
    let is_of_jar =
        |rest: &str| rest.starts_with("SIG-") || [".SF", ".RSA", ".DSA", ".EC"].iter().any(|end| rest.ends_with(end));
    name.ends_with(".dist-info/RECORD.jws")
        || name.ends_with(".dist-info/RECORD.p7s")
        || in_meta_inf.is_some_and(is_of_jar)
        || name == ".signature.p7s"
}

impl Zipped {
    fn list_member(&self, member: &Member, intake: &Intake<'_>) -> Result<Listed> {
        let name = member.name.as_bytes();
        intake.count(name, &[], member.size)?;
        let what = self.with_zip(|zip| {
            let file = zip.by_index(member.index).map_err(unreadable)?;
            if file.is_dir() {
                return Ok(What::Directory);
            }
            // pip installs a symlink as a file.
            if file.is_symlink() && !self.is_wheel {
                let mut text = Vec::new();
                file.take(limits::MEMBER_NAME_BYTES as u64).read_to_end(&mut text).map_err(unreadable)?;
                intake.allowance.spend(0, 0, text.len() as u64)?;
                return Ok(What::Symlink(text.into()));
            }
            // One byte more than it claims, so that the reader reaches the end and checks the CRC.
            let content = &mut file.take(member.size + 1);
            let body =
                intake.take(member.index, name, member.size, content, &|cause| damaged("the zip file", cause))?;
            Ok(What::File { size: member.size, body })
        })?;
        intake.workers.step(member.size)?;
        Ok(Listed { name: name.into(), what, span: Span::default() })
    }
}

impl Container for Zipped {
    fn volume_sizes(&self) -> Vec<u64> {
        vec![self.members.iter().map(|member| member.size).sum()]
    }

    fn stacks(&self) -> Vec<Stack> {
        vec![Stack::of_package(&[""])]
    }

    fn list(&self, _: usize, intake: &Intake<'_>) -> Result<Listing> {
        let list = |member: &Member| {
            self.list_member(member, intake).in_file(format!("{}{THROUGH}{}", self.path.display(), member.name))
        };
        let members = intake.workers.map_largest_first(&self.members, |member| member.size, list)?;
        self.close();
        Ok(Listing { members, end: 0, lacking_zeros: 0 })
    }

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt> {
        let workers = job.workers;
        let edits = &job.edits[0][0];
        let (mut zip, shown) = start_zip(job.place.create()?);
        let failed = |cause| zip_failed(cause).in_file(&shown);
        let mut signatures = Vec::new();
        workers.expect(self.volume_sizes()[0]);
        self.with_zip(|input| {
            zip.set_raw_comment(input.comment().into()).map_err(failed)?;
            for member in &self.members {
                let old = input.by_index_raw(member.index).map_err(unreadable).in_file(&self.path)?;
                if let Some(added) = edits.beside.get(&member.index) {
                    zip.start_file(String::from_utf8_lossy(&added.name), old.options()).map_err(failed)?;
                    copy(&mut added.content.open()?, &mut zip, workers).in_file(&shown)?;
                }
                match edits.actions.get(&member.index) {
                    Some(Action::Fill(content)) => {
                        zip.start_file(&member.name, old.options()).map_err(failed)?;
                        copy(&mut content.open()?, &mut zip, workers).in_file(&shown)?;
                    }
                    // A zip file has no hard links, so the member is dropped.
                    Some(_) => workers.step(member.size)?,
                    None if is_signature(&member.name) => signatures.push(&member.name),
                    None => {
                        zip.raw_copy_file(old).map_err(failed)?;
                        workers.step(member.size)?;
                    }
                }
            }
            Ok(())
        })?;
        self.close();
        Ok(Rebuilt::from(end_zip(zip).in_file(&shown)?).without_signatures(&signatures))
    }
}
