//! Runs the loader's search for every wrapper and GPU, and explains each search that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::finding::{self, Findings, Severity, shown};
use super::missing;
use super::packed::PackedBinary;
use crate::ErrorKind;
use crate::formats::kpack::marker;
use crate::gpu::{SPIRV, Selection, Target, Vendor, list};
use crate::runtime::loader::{ArchiveFile, Loader, Route};
use crate::system::files::Tree;

/// When the user names no GPU, at most this many of the archives' processors are tried.
const MOST_GPUS: usize = 256;

pub struct LoaderCheck<'a> {
    tree: &'a Tree,
    loader: &'a Loader,
    gpus: Vec<Target>,
    /// Whether the user named the GPUs. If not, it is not a fault that a wrapper was never built for one of them.
    are_gpus_named: bool,
}

/// The code that the loader finds for one binary, over all the GPUs. Wrappers are identified by their positions in the
/// binary.
struct Coverage<'a> {
    /// The archive key of each wrapper.
    keys: Vec<String>,
    /// Whether each wrapper has code for at least one GPU.
    is_served: Vec<bool>,
    /// Maps each list of wrappers to the GPUs for which exactly those wrappers have no code.
    gpus_by_lacking: BTreeMap<Vec<usize>, Vec<&'a Target>>,
    /// The GPUs that have no archive, each with the paths that were tried.
    without_archive: Vec<(&'a Target, Vec<PathBuf>)>,
    /// The GPUs that the binary's group has an archive for. Packing may have dropped the code for the other GPUs.
    with_archive: Vec<&'a Target>,
    /// Whether some archive exists but cannot be read.
    has_damage: bool,
}

impl<'a> LoaderCheck<'a> {
    pub fn new(tree: &'a Tree, loader: &'a Loader, selection: &Selection, packed: &[PackedBinary]) -> Self {
        let are_gpus_named = !selection.is_everything();
        let gpus =
            if are_gpus_named { selection.gpus_of(Vendor::Amd).cloned().collect() } else { listed_processors(packed) };
        Self { tree, loader, gpus, are_gpus_named }
    }

    pub fn resolve(&self, binary: &PackedBinary) -> Findings {
        let mut findings = Findings::about(binary.name.clone());
        for (path, error) in &binary.broken {
            let mut about_archive = Findings::about(shown(self.tree, path));
            about_archive.damage(error);
            findings.list.extend(about_archive.list);
        }
        if binary.archives.is_empty() && binary.broken.is_empty() && !self.are_gpus_named {
            missing::report_all(self.tree, self.loader, binary, &mut findings);
            return findings;
        }
        self.check_origin(binary, &mut findings);

        let listed: BTreeSet<_> = binary.listed_targets().collect();
        let recorded = binary.recorded_targets();
        let coverage = self.search_all_gpus(binary, &listed, recorded.as_deref(), &mut findings);
        if !coverage.without_archive.is_empty() {
            missing::report(self.tree, binary, &coverage.without_archive, &mut findings);
        }

        // If all the archives that kpack made for the binary are present, then a wrapper without code was simply built
        // for other GPUs.
        let is_complete = recorded.as_ref().is_some_and(|targets| targets.iter().all(|code| listed.contains(code)));
        let is_explained = is_complete || coverage.has_damage || !coverage.without_archive.is_empty();
        let unserved = if is_explained { Vec::new() } else { positions_of_false(&coverage.is_served) };
        self.report_lacking(binary, &coverage, &unserved, &mut findings);

        if let Some(recorded) = &recorded
            && !self.are_gpus_named
            && !coverage.has_damage
        {
            self.note_uninstalled(recorded, &listed, &mut findings);
        }
        findings
    }

    fn search_all_gpus(
        &self,
        binary: &PackedBinary,
        listed: &BTreeSet<Target>,
        recorded: Option<&[Target]>,
        findings: &mut Findings,
    ) -> Coverage<'_> {
        let mut coverage = Coverage {
            keys: binary.indices.iter().map(|&index| binary.marker.key(index)).collect(),
            is_served: vec![false; binary.indices.len()],
            gpus_by_lacking: BTreeMap::new(),
            without_archive: Vec::new(),
            with_archive: Vec::new(),
            has_damage: !binary.broken.is_empty(),
        };
        for gpu in &self.gpus {
            let variants = variants(gpu, listed);
            let mut routes = Vec::new();
            for variant in &variants {
                routes.push(self.loader.route(&binary.marker, &binary.path, &variant.hip_request()));
            }
            if report_unreadable(binary, &routes, findings) {
                coverage.has_damage = true;
                continue;
            }
            let has_archive = routes.iter().flat_map(Route::archives).next().is_some();
            let was_never_built = recorded.is_some_and(|targets| !targets.iter().any(|code| code.may_run_on(gpu)));
            if !has_archive && !was_never_built {
                let tried = routes.iter().flat_map(|route| &route.tried).map(|(path, _)| path.clone());
                coverage.without_archive.push((gpu, tried.collect()));
                continue;
            }
            coverage.with_archive.extend(has_archive.then_some(gpu));
            let mut is_found = binary.were_built_empty();
            for (route, variant) in routes.iter().zip(&variants) {
                self.search(route, variant, &coverage.keys, &mut is_found, findings);
            }
            for (is_served, is_found) in coverage.is_served.iter_mut().zip(&is_found) {
                *is_served |= is_found;
            }
            coverage.gpus_by_lacking.entry(positions_of_false(&is_found)).or_default().push(gpu);
        }
        coverage
    }

    /// Marks in `is_found` each key that the route has code for, and reports the keys that an old loader would miss.
    fn search(&self, route: &Route, gpu: &Target, keys: &[String], is_found: &mut [bool], findings: &mut Findings) {
        let mut shadowed = Vec::new();
        let mut example = None;
        for (number, key) in keys.iter().enumerate() {
            let search = route.search(key);
            let Some(found) = search.found else { continue };
            is_found[number] = true;
            if let Some(dead_end) = search.dead_end {
                shadowed.push(number);
                example.get_or_insert((found, dead_end));
            }
        }
        if let Some(((holder, entry), (shadow, listed))) = example {
            let which = finding::wrappers(&shadowed, keys.len());
            let holder = shown(self.tree, &holder.place);
            let shadow = shown(self.tree, &shadow.place);
            let message = format!(
                "on {gpu}, AMD's loader of July 2026 fails for {which}: {shadow} lists {listed}, and so shadows the {} code in {holder}",
                entry.arch
            );
            findings
                .fault("shadowed", message)
                .hint("pack the original with kpack, which closes such gaps, or use a newer loader");
        }
    }

    /// Reports the wrappers that lack code for some GPU. `unserved` lists the wrappers that have no code for any GPU,
    /// where nothing explains why.
    fn report_lacking(
        &self,
        binary: &PackedBinary,
        coverage: &Coverage<'_>,
        unserved: &[usize],
        findings: &mut Findings,
    ) {
        let keys = &coverage.keys;
        if !self.are_gpus_named && !unserved.is_empty() {
            let message = format!("no code for any GPU in {}", finding::wrappers(unserved, keys.len()));
            let usual = "it was packed for other GPUs, its archives are another binary's, or AMD's tool misnumbered its wrappers";
            findings
                .fault("no-code", message)
                .lacks_code_for([])
                .hint(why_lacking(binary, keys, unserved).unwrap_or(usual));
        }
        let severity = if self.are_gpus_named { Severity::Fault } else { Severity::Warning };
        for (numbers, gpus) in &coverage.gpus_by_lacking {
            let is_reported = !self.are_gpus_named && numbers == unserved;
            if numbers.is_empty() || is_reported {
                continue;
            }
            let message = format!("no code for {} in {}", list(gpus), finding::wrappers(numbers, keys.len()));
            let finding = findings.add(severity, "no-code", message).lacks_code_for(gpus.iter().copied());
            if let Some(why) = why_lacking(binary, keys, numbers) {
                finding.hint(why);
            } else {
                let with_code = positions_of_false(&binary.were_built_empty()).len();
                let were_packed =
                    || gpus.iter().all(|gpu| coverage.with_archive.contains(gpu)) || binary.was_packed_whole(self.tree);
                finding.in_whole_binary(self.are_gpus_named && numbers.len() == with_code && were_packed());
            }
        }
        if keys.iter().any(|key| binary.has_entry(key, SPIRV)) {
            findings.warning(
                "spirv",
                "its SPIR-V is archived, where HIP will not ask for it: only GPUs with code of their own can run it",
            );
        }
    }

    fn note_uninstalled(&self, recorded: &[Target], listed: &BTreeSet<Target>, findings: &mut Findings) {
        let mut uninstalled = Vec::new();
        for code in recorded {
            if !listed.contains(code) && !self.gpus.iter().any(|gpu| code.may_run_on(gpu)) {
                uninstalled.push(code);
            }
        }
        if !uninstalled.is_empty() {
            let message = format!("it was also packed for {}, whose archives are not here", list(uninstalled));
            findings.add(Severity::Note, "not-installed", message);
        }
    }

    /// Checks that the archives were made from a binary with the same number of wrappers and the same build id.
    fn check_origin(&self, binary: &PackedBinary, findings: &mut Findings) {
        let name = &binary.marker.kernel_name;
        let count = binary.indices.len();
        let mut other_builds = Vec::new();
        for archive in &binary.archives {
            if let Some(other) = other_wrapper_count(archive, name, count) {
                let archive = shown(self.tree, &archive.place);
                let message = format!("it has {count} wrappers, but {archive} was made from a binary with {other}");
                findings
                    .fault("wrong-wrapper", message)
                    .hint("install the binary and its archives from the same sources");
            } else if archive.facts(name).is_some_and(|facts| facts.build_id != binary.build_id) {
                other_builds.push(shown(self.tree, &archive.place));
            }
        }
        if !other_builds.is_empty() {
            let message = format!("its build id is not that of the binary that gave {}", list(other_builds));
            findings.add(Severity::Note, "other-build", message);
        }
    }
}

fn listed_processors(packed: &[PackedBinary]) -> Vec<Target> {
    let targets = packed.iter().flat_map(PackedBinary::listed_targets);
    let mut processors: BTreeSet<_> = targets.map(|target| target.processor).collect();
    processors.remove(SPIRV);
    processors.iter().take(MOST_GPUS).map(|name| Target::bare(name)).collect()
}

fn positions_of_false(flags: &[bool]) -> Vec<usize> {
    (0..flags.len()).filter(|&position| !flags[position]).collect()
}

/// Reports the archives on these routes that exist but cannot be read, and returns whether there are any. An unreadable
/// archive must not be mistaken for a missing one.
fn report_unreadable(binary: &PackedBinary, routes: &[Route], findings: &mut Findings) -> bool {
    let mut has_unreadable = false;
    for (path, archive) in routes.iter().flat_map(|route| &route.tried) {
        let Err(error) = archive else { continue };
        if error.kind() == ErrorKind::NotFound {
            continue;
        }
        has_unreadable = true;
        let is_reported = binary.broken.iter().any(|(known, _)| known == path);
        if !is_reported {
            findings.fault("unreadable", format!("its archive {error}"));
        }
    }
    has_unreadable
}

/// Returns the reason why the wrappers at these positions have no code, if the archives show a reason.
fn why_lacking(binary: &PackedBinary, keys: &[String], numbers: &[usize]) -> Option<&'static str> {
    if binary.has_key(&binary.marker.kernel_name) {
        Some(
            "its archive's keys lack the #N that the loader adds, as AMD's pack_tree writes them; pack the original with kpack",
        )
    } else if numbers.iter().any(|&number| binary.has_entry(&keys[number], SPIRV)) {
        Some("there is SPIR-V, but HIP never asks an archive for it; keep this binary fat")
    } else {
        None
    }
}

/// If the archive cannot have been made from a binary with `count` wrappers, returns the number of wrappers that it was
/// made for, as "3" or "at least 3".
fn other_wrapper_count(archive: &ArchiveFile, kernel_name: &str, count: usize) -> Option<String> {
    if let Some(facts) = archive.facts(kernel_name) {
        return if facts.wrappers as usize == count { None } else { Some(facts.wrappers.to_string()) };
    }
    // AMD's archives record no count, but their highest key gives a lower bound.
    let mut least = 0;
    for entry in archive.entries_from(&format!("{kernel_name}#")) {
        if let (stem, Some(index)) = marker::split_key(&entry.key)
            && stem == kernel_name
        {
            least = least.max(index as usize + 1);
        }
    }
    if least > count { Some(format!("at least {least}")) } else { None }
}

/// Returns the feature combinations to try for a GPU. A real GPU reports each feature, such as `xnack`, as on or off.
/// So where `gpu` leaves a feature unspecified and the listed code depends on it, both settings are tried.
fn variants(gpu: &Target, listed: &BTreeSet<Target>) -> Vec<Target> {
    let mut variants = vec![gpu.clone()];
    for (feature, setting) in gpu.features.iter().enumerate() {
        if setting.is_some() || !listed.iter().any(|code| code.may_run_on(gpu) && code.features[feature].is_some()) {
            continue;
        }
        let mut doubled = Vec::new();
        for mut variant in variants {
            for is_on in [false, true] {
                variant.features[feature] = Some(is_on);
                doubled.push(variant.clone());
            }
        }
        variants = doubled;
    }
    variants
}

/// Checks that an archive's index lists each target that the archive holds code for.
pub fn check_index(archive: &ArchiveFile, findings: &mut Findings) {
    let listed: BTreeSet<_> = archive.arches.iter().collect();
    let unlisted: BTreeSet<_> =
        archive.entries().iter().map(|entry| &entry.arch).filter(|arch| !listed.contains(arch)).collect();
    if !unlisted.is_empty() {
        let message = format!(
            "it holds code for {}, but does not list that in gfx_arches, so no loader will look",
            list(unlisted)
        );
        findings.fault("unlisted", message);
    }
}
