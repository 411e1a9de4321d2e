//! Checks a tree that was slimmed to the code that profiles have used. Such a tree may lack unused code, but it must
//! have all the used code.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::finding::Findings;
use super::report::VerifyReport;
use crate::base::error::{ErrorKind, Result};
use crate::base::host_facts::StubKind;
use crate::containers::{Contents, Part, ReadOptions};
use crate::gpu::{Selection, Target};
use crate::job::{SlimRecord, some_of};
use crate::scan::{self, ScannedFile};
use crate::system::files::name_of;
use crate::system::workers::Workers;
use crate::workload::{BinaryUse, Inventory, ProfileRecord, Profiles, file_name, identity};

const ONLY_A_PART: &str = "this is expected only if the input is one part of the recorded install";
const HINT: &str = "the recorded workload would fail; slim the original again with this profile";

/// Returns what the input's records of slimming say about the profiles that it was slimmed for.
pub fn records_of(contents: &Contents<'_>) -> Vec<ProfileRecord> {
    let mut records = Vec::new();
    for tree in Part::visible_trees(&contents.parts) {
        // Another check reports the records that cannot be read.
        let all = tree.entries.iter().filter(|entry| SlimRecord::is_one(entry));
        records.extend(all.filter_map(|entry| SlimRecord::read(tree, entry).ok()?.profile));
    }
    records
}

/// Checks that the input has all the code and files that were used, according to both the input's own `records` and the
/// profiles in `named`, which the user passed with `--profile`.
pub fn check(
    contents: &Contents<'_>,
    records: &[ProfileRecord],
    named: &Profiles,
    report: &mut VerifyReport,
    workers: &Workers<'_>,
) -> Result<()> {
    let has_code = records.iter().any(|record| !record.gpus.is_empty()) || !named.is_empty();
    if !has_code && named.all().is_empty() {
        return Ok(());
    }
    let mut gpus = Selection::default();
    gpus.add(records.iter().flat_map(|record| &record.gpus).filter_map(|gpu| Target::parse(gpu)));
    gpus.add(named.iter().flat_map(|profile| profile.gpus.clone()));
    let mut files = scan::scan_parts(&contents.parts, ReadOptions::READ_ONLY, workers)?;
    check_binaries(&files, records, named, report);
    if !has_code {
        return Ok(());
    }
    if let Err(error) = scan::add_digests(&mut files, |code| gpus.may_use(&code.target), None, workers) {
        if error.kind() == ErrorKind::Interrupted {
            return Err(error);
        }
        let mut findings = Findings::about(error.file().unwrap_or("".as_ref()).display().to_string());
        findings.damage(&error);
        report.add(findings);
        return Ok(());
    }
    let inventory = Inventory::of(files.iter());

    let mut lacking = BTreeSet::new();
    for record in records {
        let changed = record.code.iter().filter(|(path, code)| !inventory.has_all(path, code));
        lacking.extend(changed.map(|(path, _)| path.as_str()));
        lacking.extend(record.files.iter().filter(|path| !inventory.has_file(path)).map(String::as_str));
    }
    for profile in named.iter() {
        let lacks = inventory.missing_files_of(profile).into_iter();
        let (changed, absent): (Vec<_>, Vec<_>) =
            lacks.partition(|lack| lack.has_other_build || inventory.has_binary(lack.path));
        lacking.extend(changed.iter().map(|lack| lack.path));
        let mut findings = Findings::about(profile.name.name.clone());
        if !inventory.has_any_of(profile) {
            findings.fault("used-code", "the input has nothing that this profile has used");
        } else if !absent.is_empty() {
            let paths = some_of(&absent.iter().map(|lack| lack.path).collect());
            findings
                .warning("used-code", format!("it has also used {paths}, which the input does not have"))
                .hint(ONLY_A_PART);
        }
        report.add(findings);
    }
    let mut all = Findings::about(String::new());
    for path in lacking {
        all.path = path.to_owned();
        let is_there = inventory.has_file(path) || inventory.has_binary(path);
        let message = if is_there {
            "it lacks code that the profile has used"
        } else {
            "the profile has used it, and it is gone"
        };
        all.fault("used-code", message).hint(HINT);
    }
    report.add(all);
    Ok(())
}

/// Checks that no host binary which a profile has used is gone, and that no stub would stop the recorded workload.
fn check_binaries(files: &[ScannedFile<'_>], records: &[ProfileRecord], named: &Profiles, report: &mut VerifyReport) {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for file in files.iter().filter(|file| !file.is_hidden) {
        by_name.entry(name_of(&file.entry.path)).or_default().push(file);
    }
    let dropped: HashSet<_> =
        records.iter().flat_map(|record| &record.dropped_binaries).map(|path| file_name(path)).collect();
    for profile in named.all() {
        let mut absent = BTreeSet::new();
        let mut findings = Findings::about(String::new());
        for (path, binary) in
            profile.profile.host_binaries.iter().filter(|(_, binary)| binary.usage != BinaryUse::Unopened)
        {
            let namesakes = by_name.get(file_name(path)).map_or(&[][..], Vec::as_slice);
            // Of several files with one name, those whose paths end most like the recorded one are meant.
            let likeness = |file: &ScannedFile<'_>| {
                file.entry.path.iter().rev().zip(path.rsplit('/')).take_while(|(a, b)| a == b).count()
            };
            let best = namesakes.iter().map(|file| likeness(file)).max();
            for file in namesakes.iter().filter(|file| Some(likeness(file)) == best) {
                let stub = file.content.host().and_then(|host| host.facts.stub);
                if stub.is_some_and(|stub| stub != StubKind::AbortsOnCall || binary.usage != BinaryUse::Loaded) {
                    findings.path = file.name();
                    findings.fault("used-code", "the profile has used it, and it is a stub").hint(HINT);
                }
            }
            if namesakes.is_empty() && dropped.contains(file_name(path)) {
                findings.path.clone_from(path);
                findings.fault("used-code", "the profile has used it, and it is gone").hint(HINT);
            } else if namesakes.is_empty() {
                absent.insert(path.as_str());
            }
        }
        if !absent.is_empty() {
            findings.path.clone_from(&profile.name.name);
            findings
                .warning("used-code", format!("it has also used {}, which the input does not have", some_of(&absent)))
                .hint(ONLY_A_PART);
        }
        report.add(findings);
    }
}

/// Returns a function that tells whether a profile explains why the binary at a path lacks code for a GPU. Passing
/// `None` as the GPU asks about a binary that lacks code for every GPU.
pub fn may_lack(records: &[ProfileRecord], named: &Profiles) -> impl Fn(&str, Option<&Target>) -> bool {
    let thinned: Vec<BTreeSet<_>> =
        records.iter().map(|record| record.thinned.iter().map(|path| identity(path)).collect()).collect();
    move |path, gpu| {
        let is_by_record = records.iter().zip(&thinned).any(|(record, thinned)| {
            let is_recorded = gpu.is_none_or(|gpu| record.gpus.contains(&gpu.processor));
            is_recorded && thinned.contains(&identity(path))
        });
        is_by_record || (!named.is_empty() && gpu.is_none_or(|gpu| named.are_for(gpu)))
    }
}
