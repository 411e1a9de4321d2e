//! Sorts the files of the input into the new wheels, and writes those.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::code::pack_code;
use super::metadata::{Packages, WheelIdentity};
use super::options::WheelSplitOptions;
use crate::base::digest::Sha256Sum;
use crate::base::error::{InFile, Result, ensure, error};
use crate::commands::pack;
use crate::containers::Input;
use crate::containers::variant::{self, Variants};
use crate::containers::zipped::{ItemSource, WheelDraft, WheelItem, ZipMember, ZipTime, Zipped};
use crate::gpu::{self, Target};
use crate::report::Summary;
use crate::system::files::{self, Entry, EntryKind, Output, ScratchDirectory, Tree, sweep, temp_dir};
use crate::system::workers::Workers;

const PLAIN_MODE: u32 = 0o644;

pub fn split(input: &Path, options: &WheelSplitOptions, workers: &Workers<'_>) -> Result<Summary> {
    pack::check_label(&options.package_prefix)?;
    if let Some(label) = &options.variant_label {
        pack::check_label(label)?;
    }
    ensure!(
        !options.requirements.iter().any(|line| line.contains(['\n', '\r'])),
        InvalidArgument,
        "a requirement must be one line"
    );
    let given = Input::open(input)?;
    if !options.job.dry_run {
        sweep(&options.scratch.clone().unwrap_or_else(temp_dir));
    }
    let scratch = ScratchDirectory::new(options.scratch.as_deref())?;
    let output = Output::among(&given.tree, &options.output, options.job.dry_run)?;
    let unpacked = scratch.root.join("wheel");
    let summary = if given.tree.is_directory() {
        split_tree(&given.tree, None, &scratch.root, options, &output, workers)
    } else {
        let wheel = Zipped::open(input, input)?;
        let digests = wheel.expand_into(&unpacked, workers)?;
        split_tree(&Tree::read(&unpacked)?, Some((&wheel, &digests)), &scratch.root, options, &output, workers)
    };
    let summary = summary.map_err(|error| error.inside_container(&unpacked, input).in_file(input))?;
    output.publish(workers)?;
    Ok(summary)
}

/// For a zipped input: the wheel, and the digest of each member.
type ZippedInput<'a> = Option<(&'a Zipped, &'a [Option<Sha256Sum>])>;

fn split_tree(
    tree: &Tree,
    zipped: ZippedInput<'_>,
    scratch: &Path,
    options: &WheelSplitOptions,
    output: &Output<'_>,
    workers: &Workers<'_>,
) -> Result<Summary> {
    let is_info = |entry: &&Entry| {
        entry.kind == EntryKind::Directory && entry.path.iter().count() == 1 && entry.name().ends_with(".dist-info")
    };
    let [info] = Vec::from_iter(tree.entries.iter().filter(is_info))[..] else {
        return Err(error!(Malformed, "a wheel has exactly one .dist-info directory at its top"));
    };
    let metadata = files::read_text(&tree.path_of(info).join("METADATA"))?;
    let identity = WheelIdentity::parse(&metadata, &files::read_text(&tree.path_of(info).join("WHEEL"))?)?;
    let root = options.root();
    let is_there = tree.entry(Path::new(root)).is_some_and(|entry| entry.kind == EntryKind::Directory);
    ensure!(is_there, NoMatch, "it has no directory '{root}' to be the overlay root");

    let mut summary = Summary::new(tree.size(), &options.output, &options.job);
    // The input's own file name may say manylinux all the same, so the new names can be a surprise.
    if identity.is_for_plain_linux() {
        summary.notes.push(
            "the new wheels have the platform tag in the input's WHEEL file, which starts with linux_. PyPI refuses such a \
             tag; `wheel tags --platform-tag` can change it"
                .to_owned(),
        );
    }
    let mut items = items(tree, zipped, &mut summary)?;
    let packed = scratch.join("packed");
    let archives = pack_code(tree, &identity.name, &packed, options, &mut summary, workers)?;

    let record_name = format!("{}/RECORD", info.name());
    items.retain(|item| !item.name.strip_prefix(&record_name).is_some_and(|rest| ["", ".jws", ".p7s"].contains(&rest)));
    let metadata_name = format!("{}/METADATA", info.name());
    let time = source_date_epoch()?
        .or_else(|| items.iter().find(|item| item.name == metadata_name).map(|item| item.time))
        .unwrap_or_default();
    let new = |name: String, source| WheelItem { name, source, mode: PLAIN_MODE, time };
    use_packed(tree, &mut items, &packed, options.as_directories, &mut summary);
    // By key. The host wheel has none.
    let mut parts = BTreeMap::<Option<String>, Vec<WheelItem<'_>>>::new();
    for item in items {
        let key = options.owner(&item.name).map(|owner| wheel_key(&owner));
        parts.entry(key).or_default().push(item);
    }
    for (path, target) in archives {
        parts
            .entry((!target.is_spirv()).then(|| wheel_key(&target.processor)))
            .or_default()
            .push(new(path.clone(), ItemSource::File(packed.join(path))));
    }

    let packages = Packages {
        host: &identity,
        prefix: &options.package_prefix,
        keys: parts.keys().flatten().map(String::as_str).collect(),
    };
    for key in
        packages.keys.iter().filter(|key| !packages.targets().any(|target| packages.needed_by(target).contains(key)))
    {
        summary.warn(
            packages.name(key),
            "none of its GPUs has a wheel of its own, so only the extra device-all installs it",
        );
    }
    if let Some(label) = options.variant_label.as_ref().filter(|label| !variant::is_label(label)) {
        summary.warn(
            label,
            "installers will refuse this variant label: it may have only a-z, 0-9, '_' and '.', and may not be 'null'",
        );
    }
    let text = |name: String, text: String| new(name, ItemSource::Text(text));
    let gpus: Vec<_> = packages.targets().map(Target::bare).collect();
    let mut drafts = Vec::new();
    for label in [None].into_iter().chain(options.variant_label.as_ref().map(Some)) {
        let mut items = parts[&None].clone();
        for item in items.iter_mut().filter(|item| item.name == metadata_name) {
            item.source = ItemSource::Text(packages.host_metadata(&metadata, label.is_some()));
        }
        items.extend(
            label.map(|label| {
                text(format!("{}/{}", info.name(), variant::NAME), Variants::text_for(label, gpus.clone()))
            }),
        );
        let name = identity.file_stem(&identity.name) + &label.map(|label| format!("-{label}")).unwrap_or_default();
        drafts.push(WheelDraft { name, items, record: text(record_name.clone(), String::new()) });
    }
    for (key, items) in parts.iter().filter_map(|(key, items)| Some((key.as_ref()?, items))) {
        let package = packages.name(key);
        let mut items = items.clone();
        let info = |name: &str, content: String| text(format!("{}.dist-info/{name}", identity.stem(&package)), content);
        items.extend([
            info("METADATA", packages.device_metadata(key, &options.requirements)),
            info("WHEEL", identity.device_wheel()),
        ]);
        items.push(info("top_level.txt", format!("{root}\n")));
        drafts.push(WheelDraft { name: identity.file_stem(&package), items, record: info("RECORD", String::new()) });
    }

    drafts.iter_mut().for_each(WheelDraft::sort);
    workers.expect(drafts.iter().map(WheelDraft::size).sum());
    // Two wheels at a time, so that small wheels keep the workers busy while a large member of the host's is compressed.
    let write = |drafts: &[WheelDraft<'_>]| -> Result<u64> {
        let one = |draft: &WheelDraft<'_>| {
            if options.as_directories {
                draft.write_directory(output, workers)
            } else {
                draft.write_wheel(output, scratch, workers)
            }
        };
        drafts.iter().map(one).sum()
    };
    let (host, others) = std::thread::scope(|scope| {
        let others = scope.spawn(|| write(&drafts[1..]));
        (write(&drafts[..1]), others.join().expect("writing does not panic"))
    });
    let host = host?;
    let _ = others?;
    summary.wheel_bytes = zipped
        .filter(|_| !options.as_directories)
        .map(|(wheel, _)| (wheel.path.metadata().map_or(0, |file| file.len()), host));
    summary.outputs = drafts
        .iter()
        .map(|draft| format!("{}{}", draft.name, if options.as_directories { "" } else { ".whl" }))
        .collect();
    if let Some(label) = options.variant_label.as_ref().filter(|_| !options.as_directories) {
        let variants = Variants([(label.clone(), gpus)].into());
        summary.outputs.push(variants.write_index(&identity.stem(&identity.name), output)?);
    }
    Ok(summary)
}

/// Points the items of rewritten binaries, and of symlinks to those, at their new content below `packed`.
fn use_packed(tree: &Tree, items: &mut [WheelItem<'_>], packed: &Path, keeps_links: bool, summary: &mut Summary) {
    let rewritten: HashSet<_> = summary.rewritten().map(PathBuf::from).collect();
    for item in items {
        if let ItemSource::Link(link, content) = &mut item.source {
            let Some(binary) = tree.chain(link).last().filter(|path| rewritten.contains(path)) else { continue };
            if !keeps_links && binary.iter().count() != link.path.iter().count() {
                summary.warn(
                    link.name(),
                    "in a wheel this symlink becomes a copy, which will not find its archives from there",
                );
            }
            *content = packed.join(binary);
        } else if rewritten.contains(Path::new(&item.name)) {
            item.source = ItemSource::File(packed.join(&item.name));
        }
    }
}

fn source_date_epoch() -> Result<Option<ZipTime>> {
    let Some(text) = std::env::var("SOURCE_DATE_EPOCH").ok().filter(|text| !text.is_empty()) else { return Ok(None) };
    let seconds: u32 = text
        .trim()
        .parse()
        .map_err(|_| error!(InvalidArgument, "SOURCE_DATE_EPOCH is '{text}', not a number of seconds"))?;
    Ok(Some(ZipTime::from(UNIX_EPOCH + Duration::from_secs(seconds.into()))))
}

/// Generic code goes into the narrowest wheel that all its GPUs install. Any other name is its own key.
fn wheel_key(name: &str) -> String {
    let members = gpu::members_of(name).filter(|_| gpu::bundle_label(name).is_none());
    members.and_then(|members| gpu::bundles_holding(&members).next()).unwrap_or(name).to_owned()
}

/// Every file of the input.
fn items<'a>(tree: &'a Tree, zipped: ZippedInput<'a>, summary: &mut Summary) -> Result<Vec<WheelItem<'a>>> {
    if let Some((wheel, digests)) = zipped {
        let files = wheel.members.iter().zip(digests).filter_map(|(member, digest)| Some((member, (*digest)?)));
        let item = |(member, digest): (&'a ZipMember, Sha256Sum)| WheelItem {
            name: member.name.clone(),
            source: ItemSource::Member(wheel, member, digest),
            mode: member.unix_mode().map(|mode| mode & 0o777).filter(|&mode| mode != 0).unwrap_or(PLAIN_MODE),
            time: member.time(),
        };
        return Ok(files.map(item).collect());
    }
    let mut items = Vec::new();
    for entry in tree.entries.iter().filter(|entry| entry.kind != EntryKind::Directory) {
        let path = tree.path_of(entry);
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
            summary.warn(entry.name(), "left out: a wheel holds only files, and this does not lead to one");
            continue;
        };
        let mode = files::os::mode(&metadata);
        let time = ZipTime::from(metadata.modified().in_file(&path)?);
        items.push(WheelItem {
            name: entry.name(),
            source: if entry.kind == EntryKind::Symlink {
                ItemSource::Link(entry, path)
            } else {
                ItemSource::File(path)
            },
            mode,
            time,
        });
    }
    Ok(items)
}
