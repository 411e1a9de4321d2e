//! Writes code objects as files: `<path of the binary>.<wrapper>.<target>.hsaco`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::listing::{Listing, Object};
use crate::base::error::{InFile, Result, error};
use crate::formats::content;
use crate::formats::content::Content;
use crate::formats::kpack::marker;
use crate::gpu;
use crate::gpu::{Selection, Target};
use crate::ops::scan;
use crate::ops::scan::{Location, Scanned};
use crate::runtime::loader::Loader;
use crate::system::files::{Destination, Output, Tree};
use crate::system::workers::Workers;

pub struct ExtractOptions {
    pub output: PathBuf,
    pub selection: Selection,
    pub key: Option<String>,
    pub force: bool,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Extracted {
    /// From the output directory.
    pub path: String,
    pub key: String,
    pub arch: String,
    pub size: u64,
}

/// Returns what was written, and a warning for each file whose code could not be reached.
pub fn extract(
    input: &Path,
    options: &ExtractOptions,
    workers: &Workers<'_>,
) -> Result<(Vec<Extracted>, Vec<crate::Error>)> {
    let tree = Tree::read(input)?;
    let loader = Loader::default();
    let output = Output::empty(&tree, &Destination::New(options.output.clone()), options.force, options.dry_run)?;
    let scanned = scan::scan(&tree, &|_, start| content::may_be_known(start), workers)?;
    let mut warnings = Vec::new();
    let found = find(&tree, &scanned, &loader, &options.selection, &mut warnings)?;
    if found.is_empty() {
        return Err(warnings.pop().unwrap_or_else(|| error!(NoMatch, "it holds no device code").in_file(input)));
    }

    let mut taken = HashSet::new();
    let name = |(stem, key, object): (PathBuf, String, Object<'_>)| {
        let spelling = Target::parse(&object.arch).map_or_else(|| escape(&object.arch), |target| target.file_name());
        let extension = match object.arch.split(['_', '-']).next() {
            Some(gpu::SPIRV) => "spv",
            Some("sm") => "cubin",
            Some("compute") => "ptx",
            Some("cuda") => "bin",
            _ => "hsaco",
        };
        let numbered = |copy: usize| {
            let copy = if copy == 1 { String::new() } else { format!(".{copy}") };
            stem.with_added_extension(format!("{}.{spelling}{copy}.{extension}", object.index))
        };
        let path = Some(numbered(1)).filter(|path| taken.insert(path.clone())).unwrap_or_else(|| {
            let path = numbered(taken.len() + 1);
            taken.insert(path.clone());
            path
        });
        let shown = crate::system::files::slashed(&path);
        (path, Extracted { path: shown, key, arch: object.arch, size: object.location.size() })
    };
    let chosen = choose(found, options).in_file(input)?;
    let locations: Vec<_> = chosen.iter().map(|(.., object)| object.location.clone()).collect();
    let items: Vec<_> = locations.into_iter().zip(chosen.into_iter().map(name)).collect();

    workers.expect(items.iter().map(|(location, _)| location.size()).sum());
    let write = |code: &[u8], (path, _): &(PathBuf, Extracted)| output.write(path, code).map(|()| code.len() as u64);
    let mut sizes = Vec::new();
    scan::read_each(&tree, &items, workers, false, write, |_, size| Ok(_ = sizes.push_mut(size)))?;
    output.publish(workers)?;
    Ok((
        items.into_iter().zip(sizes).map(|((_, (_, extracted)), size)| Extracted { size, ..extracted }).collect(),
        warnings,
    ))
}

/// The start of its file name, its key, and the object.
type Found<'a> = (PathBuf, String, Object<'a>);

/// Archived code is named after its binary if that is in the input, so fat and packed trees give the same files.
fn find<'a>(
    tree: &Tree,
    scanned: &'a [Scanned<'a>],
    loader: &Loader,
    selection: &Selection,
    warnings: &mut Vec<crate::Error>,
) -> Result<Vec<Found<'a>>> {
    let (archives, binaries): (Vec<_>, Vec<_>) =
        scanned.iter().partition(|file| matches!(file.content, Ok(Content::Archive)));
    let mut found = Vec::new();
    let mut reached = HashSet::new();
    for file in binaries.into_iter().chain(archives) {
        let mut listing = Listing::of(tree, file, loader, selection)?;
        let path = tree.path_of(file.entry);
        listing.errors.pop().map_or(Ok(()), Err)?;
        warnings.extend(file.cuda.as_ref().err().map(|reason| reason.clone().within("its CUDA code cannot be read")));
        match &file.content {
            Ok(Content::Opaque(reason)) => {
                warnings.push(reason.clone().within("its code cannot be read").in_file(&path))
            }
            Ok(Content::Packed(packed)) if listing.objects.is_empty() => {
                let missing =
                    error!(NoMatch, "no archive with its code is at {}", gpu::list(&packed.marker.search_paths));
                warnings.push(missing.with_hint("was the hidden .kpack directory copied too?").in_file(&path));
            }
            _ => {}
        }
        for object in listing.objects {
            let is_new = match &object.location {
                Location::Archive(archive, entry) => {
                    reached.insert((std::sync::Arc::as_ptr(archive), entry.key.clone(), entry.arch.clone()))
                }
                Location::File { .. } => true,
            };
            let key = object.key.clone().unwrap_or_else(|| marker::key(&file.entry.name(), object.index));
            if !matches!(file.content, Ok(Content::Archive)) {
                found.push((file.entry.path.clone(), key, object));
            } else if is_new {
                found.push((marker::split_key(&key).0.split('/').map(escape).collect(), key, object));
            }
        }
    }
    Ok(found)
}

fn choose<'a>(mut found: Vec<Found<'a>>, options: &ExtractOptions) -> Result<Vec<Found<'a>>> {
    if let Some(given) = options.key.as_deref().map(|key| key.trim_start_matches("./")) {
        let exists = |wanted: &String| found.iter().any(|(_, key, _)| key == wanted);
        let Some(wanted) = [given.to_owned(), marker::key(given, 0)].into_iter().find(exists) else {
            let keys: BTreeSet<_> = found.iter().map(|(_, key, _)| key).collect();
            let more = if keys.len() > 10 { format!(" and {} more", keys.len() - 10) } else { String::new() };
            let hint = format!("it has {}{more}", gpu::list(keys.iter().take(10)));
            return Err(error!(NoMatch, "no key '{given}'").with_hint(hint));
        };
        found.retain(|(_, key, _)| *key == wanted);
    }
    let present: Vec<_> = found.iter().filter_map(|(.., object)| Target::parse(&object.arch)).collect();
    found.retain(|(.., object)| object.is_selected);
    if found.is_empty() { Err(options.selection.no_match(&present)) } else { Ok(found) }
}

/// Makes a name from inside a file one harmless path component, on any system.
pub fn escape(name: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_+. ,=@~".contains(c);
    let escaped: String = name.chars().map(|c| if plain(c) { c } else { '_' }).collect();
    let escaped = &escaped[..escaped.floor_char_boundary(160)];
    if escaped.trim_matches(['.', ' ']).is_empty() { format!("_{escaped}_") } else { escaped.to_owned() }
}
