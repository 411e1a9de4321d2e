//! Plans the host binaries without their device code, which settles which of them can be packed.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::error::{InFile, Obstacle, Result, ensure};
use crate::base::plan::{Piece, Plan};
use crate::formats::host::{DeviceSection, Edit, HostImage};
use crate::formats::kpack::marker::Marker;
use crate::formats::region::Region;
use crate::gpu::Vendor;
use crate::job::Options;
use crate::ops::keep::{Decisions, FileAction, FileDecision, Rewrite};
use crate::ops::summary::Summary;
use crate::scan::ScannedFile;
use crate::system::budget;
use crate::system::files::Entry;
use crate::system::workers::Workers;

/// Binaries are planned to settle their fates, and again to write them, since a whole tree's plans would hold all its
/// symbol tables. Only the plans that fit in this are kept in between.
const KEPT_PLAN_BYTES: u64 = 32 << 20;

/// A file of the input, with its settled fate.
pub struct PackFile<'a> {
    pub entry: &'a Entry,
    pub decision: &'a FileDecision<'a>,
    packing: Option<Box<Packing>>,
}

struct Packing {
    size: u64,
    marker: Marker,
    plan: Mutex<Option<Plan>>,
    /// Why only a restore record could make it fat again.
    against_unpacking: Option<Obstacle>,
}

/// Settles every fate and meets the guards. `marker_of` says what a binary's marker would be.
pub fn plan_hosts<'a>(
    keep: &'a mut Decisions<'_>,
    marker_of: impl Fn(&Entry) -> Marker + Sync,
    workers: &Workers<'_>,
) -> Result<Vec<PackFile<'a>>> {
    let room = AtomicU64::new(KEPT_PLAN_BYTES);
    // A program finds archives from the name that it has opened, so a file with several names gets a path from each.
    let names_of = |names: &Vec<usize>| Vec::from_iter(names.iter().map(|&name| keep.files[name].file.entry));
    let links: HashMap<_, _> = keep.links.iter().map(names_of).map(|names| (&names[0].path, names)).collect();
    let pack = |file: &ScannedFile<'_>| -> Result<Box<Packing>> {
        let mut marker = marker_of(file.entry);
        for path in links.get(&file.entry.path).into_iter().flatten().flat_map(|name| marker_of(name).search_paths) {
            if !marker.search_paths.contains(&path) {
                marker.search_paths.push(path);
            }
        }
        let plan = plan_host(file, &marker)?;
        let against_unpacking = Obstacle::catch(try_unpacking(file, &plan))?.err();
        let in_memory = plan.pieces().iter().filter(|piece| matches!(piece, Piece::Bytes(_) | Piece::Patch(..)));
        let memory: u64 = in_memory.map(Piece::size).sum();
        let fits = room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(memory)).is_ok();
        Ok(Box::new(Packing { size: plan.size(), marker, plan: Mutex::new(fits.then_some(plan)), against_unpacking }))
    };
    let planned = workers.map_largest_first(
        &keep.files,
        |decision| decision.file.entry.size(),
        |decision| match decision.fate {
            FileAction::ToPlan if decision.stand_in().is_none() => {
                Obstacle::catch(pack(decision.file)).map(Some).in_file(decision.file.path())
            }
            _ => Ok(None),
        },
    )?;
    for (decision, planned) in keep.files.iter_mut().zip(&planned) {
        match planned {
            Some(Ok(packing)) => {
                decision.fate = FileAction::Rewritten(Box::new(Rewrite { size: packing.size, ..Rewrite::default() }))
            }
            Some(Err(obstacle)) => decision.fate = FileAction::LeftAlone(obstacle.clone()),
            None => {
                if let Some(plan) = decision.stand_in() {
                    decision.fate =
                        FileAction::Rewritten(Box::new(Rewrite { size: plan.size(), ..Rewrite::default() }));
                }
            }
        }
    }
    keep.settle_links();
    keep.check_strict()?;
    let packings = planned.into_iter().map(|planned| planned?.ok());
    Ok(keep
        .files
        .iter()
        .zip(packings)
        .map(|(decision, packing)| PackFile { entry: decision.file.entry, decision, packing })
        .collect())
}

impl<'a> PackFile<'a> {
    /// The section that the binary gives up and the marker that it gets, if it is packed.
    pub fn packed(&self) -> Option<(&'a Region, &Marker)> {
        Some((self.decision.file.content.hip_section()?, &self.packing.as_ref()?.marker))
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.decision.fate, FileAction::Removed)
    }

    /// Whether this is a further name of a binary that is packed.
    pub fn is_linked(&self) -> bool {
        matches!(self.decision.fate, FileAction::Linked(_))
    }

    /// The binary without its device code, if it is packed.
    pub fn plan(&self) -> Result<Option<Plan>> {
        let Some(packing) = &self.packing else { return Ok(None) };
        match packing.plan.lock().ok().and_then(|mut plan| plan.take()) {
            Some(plan) => Ok(Some(plan)),
            None => plan_host(self.decision.file, &packing.marker).map(Some),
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

/// Plans the way back for the binary that `plan` packs, unless that is sure to work.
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

/// Enters each file in the summary, with the warnings that only packing has.
pub fn account(files: &[&PackFile<'_>], options: &Options, summary: &mut Summary) {
    let mut already_packed = 0;
    for file in files {
        let scanned = file.decision.file;
        if scanned.content.has_code_of(Vendor::Nvidia) {
            summary.warn(
                scanned.name(),
                "its CUDA code stays, since CUDA loads none from archives; `kpack slim` can trim it",
            );
        }
        file.decision.account(options, summary);
        let mut code = file.decision.bundles().flat_map(|bundle| bundle.kept_code());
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
