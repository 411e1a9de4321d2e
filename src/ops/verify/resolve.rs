//! Runs the loader's search for every wrapper and GPU, and says why where it fails.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::binary::Binary;
use super::finding::{self, Findings, Severity, shown};
use super::missing;
use crate::formats::kpack::marker;
use crate::formats::kpack::marker::Marker;
use crate::gpu::{SPIRV, Selection, Target, Vendor, list};
use crate::runtime::loader::{ArchiveFile, Loader, Route};
use crate::system::files::Tree;
use crate::{Error, ErrorKind};

pub struct PackedBinary {
    pub name: String,
    /// With no symlink in it.
    pub path: PathBuf,
    pub marker: Marker,
    pub indices: Vec<u32>,
    build_id: Option<String>,
    /// What its marker finds for any target.
    pub archives: Vec<Arc<ArchiveFile>>,
    broken: Vec<(PathBuf, Error)>,
}

impl PackedBinary {
    pub fn new(name: String, path: PathBuf, marker: Marker, binary: Binary, loader: &Loader) -> Self {
        let mut archives = Vec::new();
        let mut broken = Vec::new();
        for path in loader.present(&marker, &path) {
            match loader.open(&path) {
                Ok(archive) => archives.push(archive),
                Err(error) => broken.push((path, error)),
            }
        }
        let indices = binary.wrappers.iter().map(|wrapper| wrapper.index).collect();
        Self { name, path, marker, indices, build_id: binary.build_id, archives, broken }
    }

    fn listed(&self) -> impl Iterator<Item = Target> {
        self.archives.iter().flat_map(|archive| &archive.arches).filter_map(|arch| Target::parse(arch))
    }

    /// The targets that it was packed with, if our tool did that.
    fn recorded_targets(&self) -> Option<Vec<Target>> {
        let facts = self.archives.iter().find_map(|archive| archive.facts(&self.marker.kernel_name))?;
        Some(facts.targets.iter().filter_map(|target| Target::parse(target)).collect())
    }

    fn has_entry(&self, key: &str, wanted: impl Fn(&str) -> bool) -> bool {
        self.archives.iter().any(|archive| archive.entries_of(key).iter().any(|entry| wanted(&entry.arch)))
    }
}

pub struct Resolver<'a> {
    tree: &'a Tree,
    loader: &'a Loader,
    gpus: Vec<Target>,
    /// The user named the GPUs. Otherwise a unit that was never built for one of them is no fault.
    demanded: bool,
}

impl<'a> Resolver<'a> {
    pub fn new(tree: &'a Tree, loader: &'a Loader, selection: &Selection, packed: &[PackedBinary]) -> Self {
        let processors: BTreeSet<_> =
            packed.iter().flat_map(PackedBinary::listed).map(|target| target.processor).collect();
        let present = processors.iter().filter(|name| *name != SPIRV).take(256).map(|name| Target::bare(name));
        let demanded = !selection.is_everything();
        Self {
            tree,
            loader,
            gpus: if demanded { selection.gpus_of(Vendor::Amd).cloned().collect() } else { present.collect() },
            demanded,
        }
    }

    pub fn resolve(&self, binary: &PackedBinary) -> Findings {
        let mut findings = Findings::about(binary.name.clone());
        for (path, error) in &binary.broken {
            let mut about_archive = Findings::about(shown(self.tree, path));
            about_archive.damage(error);
            findings.list.extend(about_archive.list);
        }
        if binary.archives.is_empty() && binary.broken.is_empty() && !self.demanded {
            missing::report_all(self.tree, binary, &mut findings);
            return findings;
        }
        self.check_origin(binary, &mut findings);

        let listed: BTreeSet<_> = binary.listed().collect();
        let recorded = binary.recorded_targets();
        let keys: Vec<_> = binary.indices.iter().map(|&index| binary.marker.key(index)).collect();
        let mut lacking = BTreeMap::<Vec<usize>, Vec<&Target>>::new();
        let mut served = vec![false; keys.len()];
        let mut absent = Vec::new();
        let mut has_damage = !binary.broken.is_empty();
        for gpu in &self.gpus {
            let routes = variants(gpu, &listed)
                .into_iter()
                .map(|gpu| (self.loader.route(&binary.marker, &binary.path, &gpu.hip_request()), gpu));
            let routes: Vec<_> = routes.collect();
            let tried = || routes.iter().flat_map(|(route, _)| &route.tried);
            // Damage has been reported as such, and is not absence.
            if tried().any(|(_, archive)| archive.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound)) {
                tried().filter_map(|(path, archive)| Some((path, archive.as_ref().err()?))).for_each(
                    |(path, error)| {
                        if error.kind() != ErrorKind::NotFound && !binary.broken.iter().any(|(known, _)| known == path)
                        {
                            findings.fault("unreadable", format!("its archive {error}"));
                        }
                    },
                );
                has_damage = true;
                continue;
            }
            let never_had = recorded.as_ref().is_some_and(|targets| !targets.iter().any(|code| code.may_run_on(gpu)));
            if tried().all(|(_, archive)| archive.is_err()) && !never_had {
                absent.push((gpu, tried().map(|(path, _)| path.clone()).collect()));
                continue;
            }
            let mut found = vec![false; keys.len()];
            routes.iter().for_each(|(route, gpu)| self.search(route, gpu, &keys, &mut found, &mut findings));
            found.iter().zip(&mut served).for_each(|(found, served)| *served |= found);
            lacking.entry((0..keys.len()).filter(|&number| !found[number]).collect()).or_default().push(gpu);
        }
        if !absent.is_empty() {
            missing::report(self.tree, binary, &absent, &mut findings);
        }
        // With all the archives that we made for it, a wrapper without code was built for other GPUs alone.
        let is_complete = recorded.as_ref().is_some_and(|targets| targets.iter().all(|code| listed.contains(code)));
        let is_lost = |number: &usize| !served[*number] && !has_damage && absent.is_empty() && !is_complete;
        let unserved: Vec<_> = (0..keys.len()).filter(is_lost).collect();
        self.report_lacking(binary, &keys, lacking, &unserved, &mut findings);

        let uninstalled = recorded
            .iter()
            .flatten()
            .filter(|code| !listed.contains(code) && !self.gpus.iter().any(|gpu| code.may_run_on(gpu)));
        if let uninstalled @ [_, ..] = &Vec::from_iter(uninstalled.filter(|_| !self.demanded && !has_damage))[..] {
            findings.add(
                Severity::Note,
                "not-installed",
                format!("it was also packed for {}, whose archives are not here", list(uninstalled)),
            );
        }
        findings
    }

    fn search(&self, route: &Route, gpu: &Target, keys: &[String], found: &mut [bool], findings: &mut Findings) {
        let mut shadowed = Vec::new();
        let mut example = None;
        for (number, key) in keys.iter().enumerate() {
            let search = route.search(key);
            found[number] |= search.found.is_some();
            if let Some(pair) = search.found.zip(search.dead_end) {
                shadowed.push(number);
                example.get_or_insert(pair);
            }
        }
        if let Some(((holder, entry), (shadow, listed))) = example {
            let which = finding::wrappers(&shadowed, keys.len());
            let holder = shown(self.tree, &holder.path);
            let shadow = shown(self.tree, &shadow.path);
            let message = format!(
                "on {gpu}, AMD's loader of July 2026 fails for {which}: {shadow} lists {listed}, and so shadows the {} code in {holder}",
                entry.arch
            );
            findings
                .fault("shadowed", message)
                .hint("pack the original with kpack, which closes such gaps, or use a newer loader");
        }
    }

    fn report_lacking(
        &self,
        binary: &PackedBinary,
        keys: &[String],
        lacking: BTreeMap<Vec<usize>, Vec<&Target>>,
        unserved: &[usize],
        findings: &mut Findings,
    ) {
        let has_spirv = |number: &usize| binary.has_entry(&keys[*number], |arch| arch == SPIRV);
        let why = |numbers: &[usize]| match numbers {
            _ if binary.has_entry(&binary.marker.kernel_name, |_| true) => Some(
                "its archive's keys lack the #N that the loader adds, as AMD's pack_tree writes them; pack the original with kpack",
            ),
            _ if numbers.iter().any(has_spirv) => {
                Some("there is SPIR-V, but HIP never asks an archive for it; keep this binary fat")
            }
            _ => None,
        };
        if !self.demanded && !unserved.is_empty() {
            let fault = findings
                .fault("no-code", format!("no code for any GPU in {}", finding::wrappers(unserved, keys.len())));
            let usual = "it was packed for other GPUs, its archives are another binary's, or AMD's tool misnumbered its wrappers";
            fault.hint(why(unserved).unwrap_or(usual));
        }
        for (numbers, gpus) in
            lacking.iter().filter(|(numbers, _)| !numbers.is_empty() && (self.demanded || *numbers != unserved))
        {
            let severity = if self.demanded { Severity::Fault } else { Severity::Warning };
            let message = format!("no code for {} in {}", list(gpus), finding::wrappers(numbers, keys.len()));
            findings.add(severity, "no-code", message).hint = why(numbers).map(str::to_owned);
        }
        if (0..keys.len()).any(|number| has_spirv(&number)) {
            findings.warning(
                "spirv",
                "its SPIR-V is archived, where HIP will not ask for it: only GPUs with code of their own can run it",
            );
        }
    }

    /// Whether the archives were made from a binary like this one.
    fn check_origin(&self, binary: &PackedBinary, findings: &mut Findings) {
        let name = &binary.marker.kernel_name;
        let count = binary.indices.len();
        let mut other_builds = Vec::new();
        for archive in &binary.archives {
            let facts = archive.facts(name);
            let numbered =
                archive.entries_from(&format!("{name}#")).filter_map(|entry| match marker::split_key(&entry.key) {
                    (stem, index) if stem == name => index,
                    _ => None,
                });
            let made_for = facts
                .map(|facts| facts.wrappers as usize)
                .or_else(|| Some(numbered.max()? as usize + 1).filter(|&least| least > count));
            if let Some(other) = made_for.filter(|&other| other != count) {
                let least = if facts.is_some() { "" } else { "at least " };
                let message = format!(
                    "it has {count} wrappers, but {} was made from a binary with {least}{other}",
                    shown(self.tree, &archive.path)
                );
                findings
                    .fault("wrong-wrapper", message)
                    .hint("install the binary and its archives from the same sources");
            } else if facts.is_some_and(|facts| facts.build_id != binary.build_id) {
                other_builds.push(shown(self.tree, &archive.path));
            }
        }
        if !other_builds.is_empty() {
            findings.add(
                Severity::Note,
                "other-build",
                format!("its build id is not that of the binary that gave {}", list(other_builds)),
            );
        }
    }
}

/// A real GPU reports each feature as on or off, so try both settings of those that the code tells apart.
fn variants(gpu: &Target, listed: &BTreeSet<Target>) -> Vec<Target> {
    let mut variants = vec![gpu.clone()];
    for feature in (0..gpu.features.len()).filter(|&feature| gpu.features[feature].is_none()) {
        if listed.iter().any(|code| code.may_run_on(gpu) && code.features[feature].is_some()) {
            let set = |mut variant: Target, on| {
                variant.features[feature] = Some(on);
                variant
            };
            variants =
                variants.into_iter().flat_map(|variant| [set(variant.clone(), false), set(variant, true)]).collect();
        }
    }
    variants
}

/// Checks what an archive's index says about itself.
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
