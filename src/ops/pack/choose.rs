//! Decides which binaries can be packed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::error::{Error, ErrorKind, InFile, Result, ensure, error};
use crate::base::plan::{Piece, Plan};
use crate::formats::bundle::{Bundle, Purpose};
use crate::formats::content::{Content, Fat};
use crate::formats::host::{Device, Edit, Image};
use crate::formats::kpack::marker::Marker;
use crate::gpu::{Selection, Target};
use crate::ops::job::{Databases, Options, Summary};
use crate::system::files::{Entry, Tree};
use crate::system::workers::Workers;

/// Binaries are planned to choose them, and again to write them, since a whole tree's plans would hold all its symbol
/// tables. Only those that fit in this are kept in between.
const KEPT_PLAN_BYTES: u64 = 32 << 20;

pub struct Packing {
    size: u64,
    marker: Marker,
    plan: Mutex<Option<Plan>>,
}

pub enum Fate {
    Pack(Box<Packing>),
    /// It has device code, and keeps it for this reason.
    LeaveAlone(Error),
    /// Another GPU's kernel database.
    Drop,
    Keep,
}

pub struct File<'a> {
    pub entry: &'a Entry,
    pub content: &'a Content,
    pub fate: Fate,
}

/// `marker` says what a binary's marker would be.
pub fn choose<'a>(
    tree: &Tree,
    contents: &'a [(&'a Entry, Content)],
    is_dropped: impl Fn(&Entry) -> bool + Sync,
    marker: impl Fn(&Entry) -> Marker + Sync,
    selection: &Selection,
    workers: &Workers<'_>,
) -> Result<Vec<File<'a>>> {
    let room = AtomicU64::new(KEPT_PLAN_BYTES);
    let of_fat = |entry: &Entry, fat: &Fat| {
        let marker = marker(entry);
        let plan = check(fat, selection).and_then(|()| plan_host(tree, entry, fat, &marker))?;
        let own = plan.pieces().iter().filter(|piece| matches!(piece, Piece::Bytes(_) | Piece::Patch(..)));
        let own: u64 = own.map(Piece::size).sum();
        let fits = room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(own)).is_ok();
        Ok::<_, Error>(Packing { size: plan.size(), marker, plan: Mutex::new(fits.then_some(plan)) })
    };
    workers.map_largest_first(
        contents,
        |(entry, _)| entry.size(),
        |(entry, content)| {
            let fate = match content {
                _ if is_dropped(entry) => Fate::Drop,
                Content::Fat(fat) => match of_fat(entry, fat) {
                    Ok(packing) => Fate::Pack(Box::new(packing)),
                    Err(reason) if reason.kind() == ErrorKind::Refused => Fate::LeaveAlone(reason),
                    Err(error) => return Err(error).in_file(tree.path_of(entry)),
                },
                Content::Opaque(reason) | Content::BrokenHost(reason) => Fate::LeaveAlone(reason.clone()),
                _ => Fate::Keep,
            };
            Ok(File { entry, content, fate })
        },
    )
}

impl<'a> File<'a> {
    pub fn packed(&self) -> Option<(&'a Fat, &Marker)> {
        match (self.content, &self.fate) {
            (Content::Fat(fat), Fate::Pack(packing)) => Some((fat, &packing.marker)),
            _ => None,
        }
    }

    /// The binary without its device code, if it is packed.
    pub fn plan(&self, tree: &Tree) -> Result<Option<Plan>> {
        let (Content::Fat(fat), Fate::Pack(packing)) = (self.content, &self.fate) else { return Ok(None) };
        let kept = packing.plan.lock().ok().and_then(|mut plan| plan.take());
        kept.map_or_else(|| plan_host(tree, self.entry, fat, &packing.marker), Ok).map(Some)
    }
}

fn plan_host(tree: &Tree, entry: &Entry, fat: &Fat, marker: &Marker) -> Result<Plan> {
    ensure!(entry.path.to_str().is_some(), Obstacle, "its path is not UTF-8, which a marker must be");
    let data = tree.map(entry)?;
    let image = Image::parse_again(&data, Device::Hip)?;
    image.rewrite(&image.links()?, &Edit::marker(marker.to_bytes(), fat.units.len()))
}

/// Whether archives can stand in for all that the binary holds.
fn check(fat: &Fat, selection: &Selection) -> Result<()> {
    fat.obstacle.clone().map_or(Ok(()), Err)?;
    for bundle in &fat.bundles {
        if let Some(entry) = bundle.entries.iter().find(|entry| entry.purpose == Purpose::Unknown) {
            return Err(error!(Obstacle, "it holds code for '{}', which is not a target that we know", entry.id));
        }
        let mut targets: Vec<_> = bundle.device_entries().map(|(target, _)| target).collect();
        targets.sort();
        if let Some(pair) = targets.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(error!(Obstacle, "one of its bundles has two entries for {}", pair[0]));
        }
        if targets.iter().any(|target| target.is_spirv()) {
            let why = "SPIR-V, which HIP does not load from an archive";
            ensure!(targets.len() > 1, Obstacle, "its only code is {why}");
            if let Some(gpu) = selection.gpus().iter().find(|gpu| !has_machine_code(bundle, gpu)) {
                return Err(error!(Obstacle, "{gpu} depends on its {why}"));
            }
        }
    }
    Ok(())
}

pub fn has_machine_code(bundle: &Bundle, gpu: &Target) -> bool {
    bundle.device_entries().any(|(target, _)| !target.is_spirv() && target.may_run_on(gpu))
}

/// A tree that is packed already may hold the wanted code in its archives, which `pack` leaves as they are.
pub fn check_matches(files: &[(&Entry, Content)], databases: &Databases, selection: &Selection) -> Result<()> {
    let bundles = files.iter().flat_map(|(_, content)| content.bundles());
    let present: Vec<_> = bundles.flat_map(Bundle::device_entries).map(|(target, _)| target).collect();
    let is_packed = files.iter().any(|(_, content)| matches!(content, Content::Packed(_)));
    let matches = is_packed || databases.keeps_any() || present.iter().any(|target| selection.keeps(target));
    if matches || selection.is_everything() { Ok(()) } else { Err(selection.no_match(present)) }
}

/// Enters each file in the summary.
pub fn account(tree: &Tree, files: &[&File<'_>], options: &Options, summary: &mut Summary) -> Result<()> {
    for File { entry, content, fate } in files {
        match (content, fate) {
            (Content::Fat(fat), Fate::Pack(packing)) => {
                summary.filtered(tree, entry, &Vec::from_iter(&fat.bundles), has_machine_code, options)?;
                summary.rewrote(entry, packing.size, None, fat.is_signed);
                if fat.bundles.iter().flat_map(Bundle::device_entries).any(|(target, _)| target.is_spirv()) {
                    summary.warn(entry, "its SPIR-V is archived, but HIP does not ask for it: only GPUs with code of their own can run it");
                }
            }
            (_, Fate::LeaveAlone(reason)) => summary.refused(tree, entry, reason, options)?,
            (_, Fate::Drop) => summary.removed(entry),
            _ => summary.kept(entry, options),
        }
    }
    summary.already_packed =
        Some(files.iter().filter(|file| matches!(file.content, Content::Packed(_))).count() as u64);
    Ok(())
}
