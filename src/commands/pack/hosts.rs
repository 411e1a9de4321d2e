//! Plans how to rewrite each host binary without its device code, which also shows which binaries can be packed.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::error::{InFile, Obstacle, Result, ensure};
use crate::base::plan::{Piece, Plan};
use crate::decide::{Decisions, FileDecision};
use crate::formats::host::{DeviceSection, Edit, HostImage};
use crate::formats::kpack::marker::Marker;
use crate::formats::region::Region;
use crate::gpu::Vendor;
use crate::job::Options;
use crate::report::Summary;
use crate::rewrite::{FileOutcome, FileResult, Outcomes};
use crate::scan::ScannedFile;
use crate::system::budget;
use crate::system::files::Entry;
use crate::system::workers::Workers;

/// The most memory that saved plans may take in total.
///
/// A binary is planned once to learn whether it can be packed, and again when it is written, because keeping the plans
/// of a whole tree would keep all its symbol tables in memory. Plans that fit within this limit are saved, and need not
/// be made again.
const KEPT_PLAN_BYTES: u64 = 32 << 20;

/// A file of the input, with the result of planning it.
pub struct PackFile<'a> {
    pub entry: &'a Entry,
    pub result: &'a FileResult<'a>,
    packing: Option<&'a Packing>,
}

/// The outcome of every file, and the details of each binary that can be packed.
pub struct PlannedHosts<'a> {
    pub outcomes: Outcomes<'a>,
    /// How each binary will be packed, keyed by the binary's position among the input's files.
    packings: HashMap<usize, Packing>,
}

struct Packing {
    size: u64,
    marker: Marker,
    plan: Mutex<Option<Plan>>,
    /// Set if `unpack` will need the restore record to make this binary fat again. The obstacle says why.
    against_unpacking: Option<Obstacle>,
}

/// Plans each binary without its device code. `marker_of` returns the marker that a binary would get, which tells the
/// runtime where to find the binary's archives.
pub fn plan_hosts<'a>(
    decisions: &'a Decisions<'a>,
    marker_of: impl Fn(&Entry) -> Marker + Sync,
    workers: &Workers<'_>,
) -> Result<PlannedHosts<'a>> {
    let room = AtomicU64::new(KEPT_PLAN_BYTES);
    // The runtime looks for archives relative to the path that it opened the binary by. A binary with several hard
    // links therefore gets a search path for each of its names.
    let mut other_names = HashMap::<_, Vec<_>>::new();
    for decision in &decisions.files {
        if let Some(first) = decision.first_name {
            other_names.entry(first).or_default().push(decision.file.entry);
        }
    }
    let pack = |decision: &FileDecision<'_>| -> Result<Packing> {
        let file = decision.file;
        let mut marker = marker_of(file.entry);
        for path in
            other_names.get(&decision.position).into_iter().flatten().flat_map(|name| marker_of(name).search_paths)
        {
            if !marker.search_paths.contains(&path) {
                marker.search_paths.push(path);
            }
        }
        let plan = plan_host(file, &marker)?;
        let against_unpacking = Obstacle::catch(try_unpacking(file, &plan))?.err();
        let in_memory = plan.pieces().iter().filter(|piece| matches!(piece, Piece::Bytes(_) | Piece::Patch(..)));
        let memory: u64 = in_memory.map(Piece::size).sum();
        let fits = room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(memory)).is_ok();
        Ok(Packing { size: plan.size(), marker, plan: Mutex::new(fits.then_some(plan)), against_unpacking })
    };
    let plan = |decision: &&FileDecision<'_>| match decision.replacement() {
        Some(plan) => Ok((FileOutcome::of_size(plan.size()), None)),
        None => Ok(match Obstacle::catch(pack(decision)).in_file(decision.file.path())? {
            Ok(packing) => (FileOutcome::of_size(packing.size), Some(packing)),
            Err(obstacle) => (FileOutcome::LeftAlone(obstacle), None),
        }),
    };
    let to_rewrite: Vec<_> = decisions.files.iter().filter(|decision| decision.is_to_rewrite()).collect();
    let plans = workers.map_largest_first(&to_rewrite, |decision| decision.file.entry.size(), plan)?;
    let mut planned = HashMap::new();
    let mut packings = HashMap::new();
    for (decision, (outcome, packing)) in to_rewrite.into_iter().zip(plans) {
        planned.insert(decision.position, outcome);
        packings.extend(packing.map(|packing| (decision.position, packing)));
    }
    let outcomes = Outcomes::new(decisions, &planned);
    outcomes.check_strict()?;
    Ok(PlannedHosts { outcomes, packings })
}

impl PlannedHosts<'_> {
    pub fn files(&self) -> Vec<PackFile<'_>> {
        let results = self.outcomes.files.iter();
        results
            .map(|result| PackFile {
                entry: result.file.entry,
                result,
                packing: self.packings.get(&result.decision.position),
            })
            .collect()
    }
}

impl<'a> PackFile<'a> {
    /// Returns the device section that the binary loses and the marker that it gains, or `None` if this run does not
    /// pack the file.
    pub fn packed(&self) -> Option<(&'a Region, &Marker)> {
        Some((self.result.file.content.hip_section()?, &self.packing.as_ref()?.marker))
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.result.outcome, FileOutcome::Removed)
    }

    /// Returns the plan that writes the binary without its device code, or `None` if this run does not pack the file.
    pub fn plan(&self) -> Result<Option<Plan>> {
        let Some(packing) = &self.packing else { return Ok(None) };
        match packing.plan.lock().ok().and_then(|mut plan| plan.take()) {
            Some(plan) => Ok(Some(plan)),
            None => plan_host(self.result.file, &packing.marker).map(Some),
        }
    }
}

fn plan_host(file: &ScannedFile<'_>, marker: &Marker) -> Result<Plan> {
    ensure!(file.entry.path.to_str().is_some(), Obstacle, "its path is not UTF-8, which a marker must be");
    let wrappers = file.content.hip_section().map_or(0, |region| region.wrappers.len());
    let data = file.map()?;
    let image = HostImage::parse_again(&data, DeviceSection::Hip)?;
    image.rewrite(&image.links()?, &Edit::marker(marker.to_bytes(), wrappers))
}

/// Checks that the binary which `plan` packs could be unpacked without a restore record, by planning the unpacking too.
fn try_unpacking(file: &ScannedFile<'_>, plan: &Plan) -> Result<()> {
    let data = file.map()?;
    let original = HostImage::parse_again(&data, DeviceSection::Hip)?;
    if original.has_header_to_spare() {
        return Ok(());
    }
    let unread = original.unread();
    let unread_bytes: u64 = unread.iter().map(|range| range.end - range.start).sum();
    let _admission = budget::admit(file.entry.size().saturating_sub(unread_bytes).min(plan.size()));
    let packed = plan.sketch(&data, &unread);
    let image = HostImage::parse_again(&packed, DeviceSection::Hip)?;
    let links = image.links()?;
    let edit = Edit::new(Piece::Zeros(1).into(), vec![0..1; links.wrappers.len()]);
    image.rewrite(&links, &edit).map(drop)
}

/// Adds each file to the summary, together with the warnings that are specific to packing.
pub fn account(files: &[&PackFile<'_>], options: &Options, summary: &mut Summary) {
    let mut already_packed = 0;
    for file in files {
        let scanned = file.result.file;
        if scanned.content.has_code_of(Vendor::Nvidia) {
            summary.warn(
                scanned.name(),
                "its CUDA code stays, because CUDA cannot load code from archives; `kpack slim` can remove other GPUs' code",
            );
        }
        crate::report::account_for_file(file.result, options, summary);
        let mut code = file.result.decision.code.bundles().flat_map(|bundle| bundle.kept_code());
        if file.packing.is_some() && code.any(|(target, _)| target.is_spirv()) {
            let message =
                "its SPIR-V is archived, but HIP does not ask for it: only GPUs with code of their own can run it";
            summary.warn(scanned.name(), message);
        }
        if let Some(obstacle) = file.packing.as_ref().and_then(|packing| packing.against_unpacking.as_ref()) {
            let message =
                format!("`kpack unpack` can undo this only while the file and its code stay as they are: {obstacle}");
            summary.warn(scanned.name(), message);
        }
        already_packed += u64::from(scanned.content.packed().is_some());
    }
    summary.already_packed = Some(already_packed);
}
