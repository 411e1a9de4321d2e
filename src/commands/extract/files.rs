//! Writes each code object to its own file, named `<path of the binary>.<wrapper>.<target>.<extension>`. The extension
//! shows the kind of code, such as `hsaco`, `cubin` or `ptx`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use crate::base::error::{Error, InFile, Result, error};
use crate::containers::{Contents, Input, Part, ReadOptions, Role, Unopened};
use crate::decide::Method;
use crate::formats::content::{DataSearch, SearchOptions};
use crate::formats::kpack::marker;
use crate::formats::region::RegionPlace;
use crate::gpu::{self, Selection, Target, Vendor};
use crate::job::Options;
use crate::report::{CodeListing, ListedCode};
use crate::rewrite::Outcomes;
use crate::scan::{self, ScannedFile};
use crate::system::files::{Destination, Output, slashed};
use crate::system::workers::Workers;

pub struct ExtractOptions {
    pub output: PathBuf,
    pub selection: Selection,
    pub key: Option<String>,
    pub nested: bool,
    /// Whether to also extract code that is embedded in the ordinary data of binaries.
    pub deep: bool,
    pub force: bool,
    pub dry_run: bool,
}

impl ExtractOptions {
    fn read_options(&self) -> ReadOptions<'static> {
        let data = if self.deep { DataSearch::All } else { DataSearch::None };
        ReadOptions {
            nested: self.nested,
            search: SearchOptions { instructions: false, data },
            ..ReadOptions::READ_ONLY
        }
    }
}

pub struct Extraction {
    pub files: Vec<Extracted>,
    /// A warning for each file whose code could not be read or found.
    pub warnings: Vec<Error>,
    pub unopened: Unopened,
}

#[derive(Serialize)]
pub struct Extracted {
    /// The file's path from the output directory.
    pub path: String,
    pub key: String,
    pub arch: String,
    pub size: u64,
}

struct CodeToExtract<'a> {
    /// The output file's path, without the wrapper number, the target and the extension.
    stem: PathBuf,
    key: String,
    object: ListedCode<'a>,
}

pub fn extract(path: &Path, options: &ExtractOptions, workers: &Workers<'_>) -> Result<Extraction> {
    let input = Input::piped_or(path, Input::open, workers)?;
    let output = Output::empty(&input.tree, &Destination::New(options.output.clone()), options.force, options.dry_run)?;
    let contents = Contents::of(&input, options.read_options(), workers)?;
    let parts: Vec<_> = contents.parts.iter().filter(|part| part.role != Role::Hidden).collect();
    let mut warnings: Vec<_> = contents.failures.iter().map(|failure| failure.clone().within("not opened")).collect();
    let written = write_parts(&input, &parts, options, &output, &mut warnings, workers);
    let files = written.map_err(|error| contents.unopened.explain(error).in_file(&input.name))?;
    output.publish(workers)?;
    Ok(Extraction { files, warnings, unopened: contents.unopened.clone() })
}

fn write_parts(
    input: &Input,
    parts: &[&Part<'_>],
    options: &ExtractOptions,
    output: &Output<'_>,
    warnings: &mut Vec<Error>,
    workers: &Workers<'_>,
) -> Result<Vec<Extracted>> {
    let scans =
        parts.iter().map(|part| scan::scan(&part.tree, options.read_options(), workers)).collect::<Result<Vec<_>>>()?;
    let job = Options { selection: options.selection.clone(), ..Options::default() };
    let mut found = Vec::new();
    let all_decisions: Vec<_> = scans.iter().map(|files| crate::decide::decide(files, Method::Slim, &job)).collect();
    for (part, decisions) in parts.iter().zip(&all_decisions) {
        found.extend(find(&Outcomes::guess(decisions), &part.directory, warnings)?);
    }
    if found.is_empty() {
        return Err(warnings.pop().unwrap_or_else(|| {
            error!(NoMatch, "it holds no device code").with_hint("--deep searches the data of binaries too")
        }));
    }

    let mut taken = HashSet::new();
    let mut items = Vec::new();
    let mut extracted = Vec::new();
    for CodeToExtract { stem, key, object } in choose(found, options).in_file(&input.name)? {
        let path = free_name(&stem, &object, &mut taken);
        extracted.push(Extracted { path: slashed(&path), key, arch: object.code.arch(), size: 0 });
        items.push((object.code.location(), (path, items.len())));
    }
    workers.expect(items.iter().map(|(location, _)| location.size()).sum());
    let write = |code: &[u8], (path, _): &(PathBuf, usize)| {
        output.write(path, code)?;
        Ok(code.len() as u64)
    };
    scan::read_each(&items, workers, scan::CodeUse::Written, write, |&(_, position), size| {
        extracted[position].size = size;
        Ok(())
    })?;
    Ok(extracted)
}

/// Returns an unused file name for a code object. If another object already has the usual name, a number is added.
fn free_name(stem: &Path, object: &ListedCode<'_>, taken: &mut HashSet<PathBuf>) -> PathBuf {
    let arch = object.code.arch();
    let spelling = Target::parse(&arch).map_or_else(|| escape(&arch), |target| target.file_name());
    let extension = match arch.split(['_', '-']).next() {
        _ if object.is_bitcode() => "bc",
        Some(gpu::SPIRV) => "spv",
        Some("sm") => "cubin",
        Some("compute") => "ptx",
        Some("cuda" | "lto") => "bin",
        _ => "hsaco",
    };
    let mut path = stem.with_added_extension(format!("{}.{spelling}.{extension}", object.index));
    if taken.contains(&path) {
        path = stem.with_added_extension(format!("{}.{spelling}.{}.{extension}", object.index, taken.len() + 1));
    }
    taken.insert(path.clone());
    path
}

/// Lists the code objects to extract. Archived code is named after its binary if that binary is in the input, so that a
/// fat tree and its packed version give the same files.
fn find<'a>(outcomes: &Outcomes<'a>, directory: &Path, warnings: &mut Vec<Error>) -> Result<Vec<CodeToExtract<'a>>> {
    let (archives, binaries): (Vec<_>, Vec<_>) =
        outcomes.files.iter().partition(|result| result.file.archive.is_some());
    let mut found = Vec::new();
    let mut reached = HashSet::new();
    for result in binaries.into_iter().chain(archives) {
        let file = result.file;
        let mut listing = CodeListing::of(result, &outcomes.decisions.options.selection)?;
        if let Some(error) = listing.errors.pop() {
            return Err(error);
        }
        warn_of_unreachable_code(file, &listing, warnings);
        for object in listing.objects {
            let is_new = object.code.in_archive().is_none_or(|(archive, entry)| {
                reached.insert((Arc::as_ptr(archive), entry.key.clone(), entry.arch.clone()))
            });
            let key = object.key().unwrap_or_else(|| marker::key(&file.entry.name(), object.index));
            if file.archive.is_none() {
                found.push(CodeToExtract { stem: directory.join(&file.entry.path), key, object });
            } else if is_new {
                let binary: PathBuf = marker::split_key(&key).0.split('/').map(escape).collect();
                found.push(CodeToExtract { stem: directory.join(binary), key, object });
            }
        }
    }
    Ok(found)
}

fn warn_of_unreachable_code(file: &ScannedFile<'_>, listing: &CodeListing<'_>, warnings: &mut Vec<Error>) {
    for region in file.content.regions.iter().filter(|region| region.place == RegionPlace::Unknown) {
        let what = if region.vendor == Vendor::Nvidia { "its CUDA code" } else { "its code" };
        if let Some(obstacle) = &region.obstacle {
            warnings.push(error!(Refused, "{what} cannot be read: {obstacle}").in_file(&file.path()));
        }
    }
    if let Some(packed) = file.content.packed()
        && listing.objects.is_empty()
    {
        let missing = error!(NoMatch, "no archive with its code is at {}", gpu::list(&packed.marker.search_paths));
        warnings.push(missing.with_hint("check that the hidden .kpack directory was copied too").in_file(&file.path()));
    }
}

fn choose<'a>(mut found: Vec<CodeToExtract<'a>>, options: &ExtractOptions) -> Result<Vec<CodeToExtract<'a>>> {
    if let Some(given) = options.key.as_deref().map(|key| key.trim_start_matches("./")) {
        let exists = |wanted: &String| found.iter().any(|found| found.key == *wanted);
        let Some(wanted) = [given.to_owned(), marker::key(given, 0)].into_iter().find(exists) else {
            let keys: BTreeSet<_> = found.iter().map(|found| &found.key).collect();
            let more = if keys.len() > 10 { format!(" and {} more", keys.len() - 10) } else { String::new() };
            let hint = format!("it has {}{more}", gpu::list(keys.iter().take(10)));
            return Err(error!(NoMatch, "no key '{given}'").with_hint(hint));
        };
        found.retain(|found| found.key == wanted);
    }
    let present: Vec<_> = found.iter().filter_map(|found| Target::parse(&found.object.code.arch())).collect();
    found.retain(|found| found.object.is_selected);
    if found.is_empty() { Err(options.selection.no_match(&present)) } else { Ok(found) }
}

/// Turns a name that was read from an input file into a single path component that is safe on any operating system.
pub fn escape(name: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_+. ,=@~".contains(c);
    let escaped: String = name.chars().map(|c| if plain(c) { c } else { '_' }).collect();
    let escaped = &escaped[..escaped.floor_char_boundary(160)];
    if escaped.trim_matches(['.', ' ']).is_empty() { format!("_{escaped}_") } else { escaped.to_owned() }
}
