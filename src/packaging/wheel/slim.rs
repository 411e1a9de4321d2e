//! `slim` on a wheel: its tree is slimmed in place, and zipped again with the other members as they were.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use crate::base::error::{InFile, Result};
use crate::containers::wheel::layout::{Scratch, Wheel, copy, unreadable};
use crate::containers::wheel::write::{end_zip, start_zip, zip_failed};
use crate::ops::job::{Options, Summary};
use crate::system::files::{Destination, Phase, Tree};
use crate::system::workers::Workers;

pub fn slim(path: &Path, options: &Options, workers: &Workers<'_>) -> Result<Summary> {
    let tree = Tree::read_for(path, options.destination.as_ref())?;
    let (output, outer) = crate::ops::slim::start(&tree, options)?;
    let wheel = Wheel::open(&tree.path)?;
    let scratch = Scratch::new(None)?;
    wheel.lay_out(&scratch.root, false, workers)?;
    let force = options.force || options.dry_run || !options.is_in_place();
    let inner = Options { destination: Some(Destination::InPlace), dry_run: false, force, ..options.clone() };
    let mut summary =
        crate::ops::slim::slim(&scratch.root, &inner, workers).map_err(|error| error.relocated(&scratch.root, path))?;

    let removed: HashSet<_> = summary.dropped_files.iter().map(|file| &file.path).collect();
    let rewritten =
        summary.binaries.iter().map(|binary| &binary.path).chain(summary.archives.iter().map(|archive| &archive.path));
    let rewritten: HashSet<_> = rewritten.chain(&summary.records).collect();
    let entry = &tree.entries[0];
    let mut size = tree.size();
    if removed.is_empty() && rewritten.is_empty() {
        output.keep(entry, workers)?;
    } else {
        let (mut zip, shown) = start_zip(output.create(&entry.path, Phase::Binaries)?);
        let failed = |cause| zip_failed(cause).in_file(&shown);
        workers.expect(wheel.members.iter().map(|member| member.size).sum());
        wheel.with_zip(|input| {
            wheel.members.iter().try_for_each(|member| {
                let old = input.by_index_raw(member.index).map_err(unreadable).in_file(path)?;
                let is_emptied = old.is_dir() && !scratch.root.join(&member.name).exists();
                if rewritten.contains(&member.name) {
                    zip.start_file(&member.name, old.options()).map_err(failed)?;
                    copy(&mut File::open(scratch.root.join(&member.name))?, &mut zip, workers).in_file(&shown)?;
                } else if !removed.contains(&member.name) && !is_emptied {
                    zip.raw_copy_file(old).map_err(failed)?;
                    workers.step(member.size)?;
                }
                Ok(())
            })
        })?;
        let file = end_zip(zip).in_file(&shown)?;
        size = file.size();
        file.finish_like(&tree.open(entry)?, &entry.metadata)?;
        let is_signature = |name: &str| name.ends_with("/RECORD.jws") || name.ends_with("/RECORD.p7s");
        if wheel.members.iter().any(|member| is_signature(&member.name)) {
            summary.warn(entry, "its RECORD has changed, so its signature no longer holds");
        }
    }
    if !outer.output.ends_with(".whl")
        && path.extension() == Some("whl".as_ref())
        && !options.is_in_place()
        && options.destination.is_some()
    {
        summary.warn_of(&outer.output, "pip needs a wheel's own name; end -o with / to name a directory");
    }
    // Windows cannot replace a file that is open.
    drop(wheel);
    output.publish(workers)?;
    Ok(Summary { output: outer.output, dry_run: options.dry_run, wheel_bytes: Some((tree.size(), size)), ..summary })
}
