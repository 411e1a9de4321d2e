//! From the scan and the options to each file's fate.

use std::collections::HashMap;

use super::decision::{Decisions, FileAction, FileDecision, Method, RegionDecision, WhyKept};
use super::unused::Judge;
use super::verdict::{BundleDecision, CodeAction};
use super::{compression, links, optional, whole_files};
use crate::base::error::Obstacle;
use crate::formats::bundle::{Bundle, Purpose};
use crate::formats::content::ContentKind;
use crate::formats::region::RegionPlace;
use crate::gpu::{Selection, Target, Vendor};
use crate::job::Options;
use crate::scan::ScannedFile;
use crate::workload::Evidence;

impl<'a> Decisions<'a> {
    /// `files` may come from several trees, one after the other.
    pub fn decide(files: &'a [ScannedFile<'a>], method: Method, options: &'a Options) -> Self {
        let mut decisions: Vec<_> =
            files.iter().map(|file| FileDecision::of_code(file, method, &options.selection)).collect();
        keep_archived_fallbacks(&mut decisions, &options.selection);
        let evidence = (!options.profiles.is_empty()).then(|| Evidence::of(files, &options.profiles));
        let judge = evidence.as_ref().map(|evidence| Judge::new(evidence, options));
        if let Some(judge) = &judge {
            judge.judge_code(&mut decisions);
        }
        if options.spares_optional_modules() {
            optional::spare_archived_code(&mut decisions);
        }
        for tree in decisions.chunk_by_mut(|a, b| std::ptr::eq(a.file.tree, b.file.tree)) {
            let is_excluded = options.patterns.excluded_in(tree[0].file.tree);
            for decision in tree.iter_mut() {
                decision.fate = if is_excluded(decision.file.entry) {
                    FileAction::Stays(WhyKept::Excluded)
                } else {
                    decision.fate_by_content(options)
                };
            }
            whole_files::decide(tree, options);
            if let Some(judge) = &judge {
                tree.iter_mut().for_each(|decision| judge.judge_whole_file(decision));
            }
            whole_files::remove_dangling_links(tree);
            if options.spares_optional_modules() {
                tree.iter_mut().for_each(FileDecision::spare_if_optional);
            }
            if options.compresses() {
                compression::decide(tree, options);
            }
            if options.compress && method == Method::Slim {
                tree.iter_mut().for_each(FileDecision::choose_cuda_storage);
            }
            tree.iter_mut().for_each(FileDecision::leave_alone_if_pinned);
            spare_thin_members(tree);
        }
        let links = links::join(&mut decisions);
        Self { options, files: decisions, links, added_bytes: 0, evidence }
    }
}

/// A thin library needs each file that it names, and in another library it needs the members where they are.
fn spare_thin_members(decisions: &mut [FileDecision<'_>]) {
    let members = decisions.iter().map(|decision| decision.file).flat_map(|file| &file.thin_members);
    let is_nested: HashMap<_, _> = members.map(|member| (&member.path, member.is_nested)).collect();
    if is_nested.is_empty() {
        return;
    }
    for decision in decisions {
        if let (FileAction::Removed, Some(_)) | (FileAction::ToPlan, Some(true)) =
            (&decision.fate, is_nested.get(&decision.file.entry.path))
        {
            decision.fate = FileAction::LeftAlone(Obstacle::new("a thin library depends on it as it is"));
        }
    }
}

/// One wrapper's alternatives are spread over the archives of a group, so they are judged together here.
fn keep_archived_fallbacks(decisions: &mut [FileDecision<'_>], selection: &Selection) {
    if selection.with_bases().next().is_none() {
        return;
    }
    let mut by_key = HashMap::<_, Vec<(Target, &mut CodeAction)>>::new();
    for decision in decisions {
        let Some(archive) = &decision.file.archive else { continue };
        for (entry, verdict) in &mut decision.archived {
            if let Some(target) = Target::parse(&entry.arch) {
                by_key.entry((&archive.file.group, &entry.key)).or_default().push((target, verdict));
            }
        }
    }
    for alternatives in by_key.into_values() {
        let verdicts =
            CodeAction::of_alternatives(&Vec::from_iter(alternatives.iter().map(|(target, _)| target)), selection);
        for ((_, verdict), new) in alternatives.into_iter().zip(verdicts) {
            *verdict = new;
        }
    }
}

impl<'a> FileDecision<'a> {
    /// The verdict on each piece of the file's code, without its fate yet.
    fn of_code(file: &'a ScannedFile<'a>, method: Method, selection: &Selection) -> Self {
        let all = Selection::default();
        let selection = if method == Method::Compress { &all } else { selection };
        let regions = file.content.regions.iter().map(|region| RegionDecision::new(region, selection)).collect();
        let mut decision = Self {
            file,
            method,
            fate: FileAction::ToPlan,
            claim: None,
            held_whole: None,
            is_counted: true,
            regions,
            archived: Vec::new(),
            usage: None,
        };
        if let Some(archive) = &file.archive {
            let entries = archive.file.entries().iter();
            decision.archived = entries.map(|entry| (entry, CodeAction::of_name(&entry.arch, selection))).collect();
        }
        decision
    }

    fn fate_by_content(&self, options: &Options) -> FileAction {
        if options.keep_proprietary && self.file.is_proprietary() {
            return FileAction::Stays(WhyKept::Proprietary);
        }
        // Packing changes no bare bundle, so damage to one is not its concern.
        if matches!(self.method, Method::Pack | Method::Split) && matches!(self.file.content.kind, ContentKind::Bundles)
        {
            return FileAction::Stays(WhyKept::NothingToDrop);
        }
        if self.file.damage_for(&options.selection).is_some() {
            return FileAction::Stays(WhyKept::Damaged);
        }
        if let ContentKind::BrokenHost(error) = &self.file.content.kind {
            return FileAction::LeftAlone(Obstacle::new(error.cause()));
        }
        match (&self.file.archive, self.method) {
            (Some(archive), Method::Slim) if archive.is_for_markers => self.fate_of_archive(options),
            (_, Method::Slim | Method::Compress) => self.fate_when_slimmed(options),
            (_, Method::Pack | Method::Split) => self.fate_when_packed(&options.selection),
        }
    }

    fn fate_of_archive(&self, options: &Options) -> FileAction {
        let dropped = self.archived.iter().filter(|(_, verdict)| !verdict.stays()).count();
        if dropped > 0 && dropped == self.archived.len() {
            FileAction::Removed
        } else if dropped > 0 || options.strips_debug() {
            FileAction::ToPlan
        } else {
            FileAction::Stays(WhyKept::NothingToDrop)
        }
    }

    fn fate_when_slimmed(&self, options: &Options) -> FileAction {
        let mut fate = FileAction::Stays(WhyKept::NothingToDrop);
        for RegionDecision { region, bundles, .. } in self.regions.iter().filter(|region| region.is_concerned) {
            let drops_any = bundles.iter().any(BundleDecision::drops_any);
            if let Some(obstacle) = &region.obstacle
                && (drops_any || region.place == RegionPlace::Unknown)
            {
                return FileAction::LeftAlone(obstacle.clone());
            }
            // Only planning shows whether there is debug information.
            if drops_any || (options.strips_debug() && region.vendor == Vendor::Amd) {
                fate = FileAction::ToPlan;
            }
        }
        fate
    }

    /// A file whose bundles are all pinned may have something to lose, and cannot.
    fn leave_alone_if_pinned(&mut self) {
        if let (FileAction::Stays(WhyKept::NothingToDrop), Method::Slim) = (&self.fate, self.method)
            && self.bundles().all(|decided| decided.bundle.is_pinned)
            && let Some(reason) = self.why_pinned()
        {
            self.fate = FileAction::LeftAlone(reason.clone());
        }
    }

    /// Why the file keeps some code that it does not need, if it does.
    fn why_pinned(&self) -> Option<&'a Obstacle> {
        let holds_pinned = |decided: &&RegionDecision<'_>| {
            decided.bundles.iter().flat_map(BundleDecision::entries).any(|(_, verdict)| verdict == CodeAction::Pinned)
        };
        self.regions.iter().find(holds_pinned)?.region.why_pinned.as_ref()
    }

    fn fate_when_packed(&self, selection: &Selection) -> FileAction {
        let mut regions = self.file.content.regions.iter().filter(|region| region.vendor == Vendor::Amd);
        let Some(region) = regions.next() else { return FileAction::Stays(WhyKept::NothingToDrop) };
        if let Some(object) = &region.object {
            return FileAction::LeftAlone(Obstacle::new(match object.member {
                Some(_) => "it is a static library, whose code has not been linked yet",
                None => "it is an object file that has not been linked",
            }));
        }
        if regions.next().is_some() {
            return FileAction::LeftAlone(Obstacle::new("it has two device sections"));
        }
        // A binary with nothing to archive would look in vain for an archive.
        if region.obstacle.is_none() && region.bundles.iter().all(Bundle::is_host_only) {
            return FileAction::Stays(WhyKept::NothingToDrop);
        }
        let of_bundles = || region.bundles.iter().find_map(|bundle| obstacle_to_archiving(bundle, selection));
        region
            .obstacle
            .clone()
            .or(region.why_pinned.clone())
            .or_else(of_bundles)
            .map_or(FileAction::ToPlan, FileAction::LeftAlone)
    }
}

/// Why archives cannot stand in for all that a bundle holds.
fn obstacle_to_archiving(bundle: &Bundle, selection: &Selection) -> Option<Obstacle> {
    const SPIRV: &str = "SPIR-V, which HIP does not load from an archive";
    if let Some(entry) =
        bundle.entries.iter().find(|entry| !matches!(entry.purpose, Purpose::Host | Purpose::Device(_)))
    {
        return Some(Obstacle::new(format!("it holds code for '{}', which is not a target that we know", entry.id)));
    }
    let mut targets: Vec<_> = bundle.device_entries().map(|(target, _)| target).collect();
    targets.sort();
    if let Some(pair) = targets.windows(2).find(|pair| pair[0] == pair[1]) {
        return Some(Obstacle::new(format!("one of its bundles has two entries for {}", pair[0])));
    }
    if !targets.iter().any(|target| target.is_spirv()) {
        return None;
    }
    if targets.len() == 1 {
        return Some(Obstacle::new(format!("its only code is {SPIRV}")));
    }
    let gpu = selection.gpus().iter().find(|gpu| !bundle.has_machine_code_for(gpu))?;
    Some(Obstacle::new(format!("{gpu} depends on its {SPIRV}")))
}
