//! Whether one target's code stays.

use crate::formats::bundle::{Bundle, BundleEntry, Framing, Purpose};
use crate::formats::hip::Release;
use crate::gpu::{Selection, Target, Vendor, nvidia};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeAction {
    /// One of the chosen GPUs would load the code.
    Needed,
    /// A chosen GPU has no code of its own here, and some runtimes give it this relative's.
    Fallback,
    /// A bundle's entry for the host, which runtimes expect.
    Host,
    /// No GPU of the code's vendor was named.
    OtherVendor,
    /// We cannot tell who needs the code.
    NotUnderstood,
    /// None of the chosen GPUs would load the code.
    Unneeded,
    /// A chosen GPU could load the code, but no profile has used it.
    Unused,
    /// The code is unneeded, but its bundle must not change.
    Pinned,
    /// The archived code is unneeded, but its binary has no other.
    Optional,
}

impl CodeAction {
    /// For code that is loaded whenever it fits the GPU, as AMD's is.
    pub fn of_target(target: &Target, selection: &Selection) -> Self {
        if selection.keeps(target) {
            Self::Needed
        } else if target.is_unnamed() {
            Self::NotUnderstood
        } else if selection.names_vendor(target.vendor()) {
            Self::Unneeded
        } else {
            Self::OtherVendor
        }
    }

    /// For a target as an archive spells it.
    pub fn of_name(arch: &str, selection: &Selection) -> Self {
        Target::parse(arch).map_or(Self::NotUnderstood, |target| Self::of_target(&target, selection))
    }

    /// The verdicts on AMD code from which a runtime picks one for each GPU: the entries of a bundle, say.
    pub fn of_alternatives(targets: &[&Target], selection: &Selection) -> Vec<Self> {
        let mut verdicts: Vec<_> = targets.iter().map(|target| Self::of_target(target, selection)).collect();
        for (gpu, base) in selection.with_bases() {
            if targets.iter().any(|target| target.may_run_on(gpu)) {
                continue;
            }
            for (verdict, target) in verdicts.iter_mut().zip(targets) {
                if *verdict == Self::Unneeded && target.may_run_on(&base) {
                    *verdict = Self::Fallback;
                }
            }
        }
        verdicts
    }

    /// Whether the code stays for the sake of a chosen GPU.
    pub fn is_for_chosen_gpus(self) -> bool {
        matches!(self, Self::Needed | Self::Fallback)
    }

    pub fn stays(self) -> bool {
        !matches!(self, Self::Unneeded | Self::Unused)
    }
}

/// How a bundle's kept code is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    AsItWas,
    /// The plain bundle is compressed, and then needs this release of HIP.
    Compressed(Release),
    /// The CUDA fatbin's entries that are stored plain or with LZ4 get zstd.
    Zstd,
    /// The bundle stays plain in spite of `--compress`.
    Plain(WhyUncompressed),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WhyUncompressed {
    /// A GPU takes a relative's code from it, which the patched runtimes do only for plain code.
    StandsIn,
    /// A GPU depends on its generic code or SPIR-V, and its binary is linked to a HIP that would not find those.
    Portable,
    /// It has an entry that is not HIP's.
    NotHips,
}

pub struct BundleDecision<'a> {
    pub bundle: &'a Bundle,
    /// One for each entry.
    verdicts: Vec<CodeAction>,
    pub storage: Storage,
}

impl<'a> BundleDecision<'a> {
    pub fn new(bundle: &'a Bundle, selection: &Selection) -> Self {
        let mut verdicts = if bundle.framing == Framing::Cuda && selection.names_vendor(Vendor::Nvidia) {
            of_cuda_fatbin(bundle, selection)
        } else {
            let targets: Vec<_> = bundle.device_entries().map(|(target, _)| target).collect();
            let mut of_code = CodeAction::of_alternatives(&targets, selection).into_iter();
            let verdict = |entry: &BundleEntry| match &entry.purpose {
                Purpose::Device(_) => of_code.next().expect("each target has its verdict"),
                Purpose::Host => CodeAction::Host,
                Purpose::Lto(_) | Purpose::TileIr if selection.is_everything() => CodeAction::Needed,
                Purpose::Lto(_) | Purpose::TileIr => CodeAction::OtherVendor,
                Purpose::Unknown => CodeAction::NotUnderstood,
            };
            bundle.entries.iter().map(verdict).collect()
        };
        for verdict in verdicts.iter_mut().filter(|verdict| bundle.is_pinned && !verdict.stays()) {
            *verdict = CodeAction::Pinned;
        }
        Self { bundle, verdicts, storage: Storage::AsItWas }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a BundleEntry, CodeAction)> {
        self.bundle.entries.iter().zip(self.verdicts.iter().copied())
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = (&'a BundleEntry, &mut CodeAction)> {
        self.bundle.entries.iter().zip(&mut self.verdicts)
    }

    pub fn kept(&self) -> impl Iterator<Item = &'a BundleEntry> {
        self.entries().filter(|(_, verdict)| verdict.stays()).map(|(entry, _)| entry)
    }

    /// The entries for GPUs that stay, apart from those that only a pin holds.
    pub fn kept_code(&self) -> impl Iterator<Item = (&'a Target, &'a BundleEntry)> {
        let wanted = self.entries().filter(|(_, verdict)| verdict.stays() && *verdict != CodeAction::Pinned);
        wanted.filter_map(|(entry, _)| Some((entry.target()?, entry)))
    }

    pub fn dropped(&self) -> impl Iterator<Item = &'a BundleEntry> {
        self.entries().filter(|(_, verdict)| !verdict.stays()).map(|(entry, _)| entry)
    }

    pub fn is_to_compress(&self) -> bool {
        matches!(self.storage, Storage::Compressed(_) | Storage::Zstd)
    }

    /// Whether a group of CUDA entries loses some of its members, and keeps others.
    pub fn splits_a_group(&self) -> bool {
        let mut neighbours = self.entries().zip(self.entries().skip(1));
        neighbours
            .any(|((a, for_a), (b, for_b))| a.is_in_group() && a.range == b.range && for_a.stays() != for_b.stays())
    }

    /// The bytes that the entries with this verdict take now.
    pub fn bytes_with(&self, is_meant: impl Fn(CodeAction) -> bool) -> u64 {
        self.entries().filter(|(_, verdict)| is_meant(*verdict)).map(|(entry, _)| self.bundle.stored_size(entry)).sum()
    }

    pub fn drops_any(&self) -> bool {
        self.dropped().next().is_some()
    }
}

/// The driver loads only the best entry that runs, so the others that would run go too. With an entry that we do not
/// understand, we cannot tell which is the best, and all stay.
fn of_cuda_fatbin(fatbin: &Bundle, selection: &Selection) -> Vec<CodeAction> {
    // A linker chooses among LTO-IR as the driver does among PTX. What a driver does beside LTO-IR is not known.
    let knows_lto = fatbin.is_unlinked || fatbin.is_pinned;
    let code_of = |entry: &BundleEntry| entry.target().or(entry.lto_target().as_ref())?.capability();
    let is_lto = |entry: &BundleEntry| matches!(entry.purpose, Purpose::Lto(_));
    let entries = fatbin.entries.iter();
    let is_tile_ir = |entry: &BundleEntry| entry.purpose == Purpose::TileIr;
    if entries.clone().any(|entry| (code_of(entry).is_none() && !is_tile_ir(entry)) || (is_lto(entry) && !knows_lto)) {
        let runs = |entry| code_of(entry).is_some_and(|code| selection.keeps(&code.into()));
        return entries.map(|entry| if runs(entry) { CodeAction::Needed } else { CodeAction::NotUnderstood }).collect();
    }
    let [loadable, lto] = [false, true].map(|of_lto| {
        let codes: Vec<_> = entries.clone().filter(|entry| is_lto(entry) == of_lto).filter_map(code_of).collect();
        let mut best = loaded_by(&codes, selection);
        let gpus = selection.gpus().iter().filter_map(Target::capability).filter(|_| fatbin.is_relocatable);
        best.extend(gpus.flat_map(|gpu| nvidia::linked(&codes, gpu)));
        best
    });
    let is_best =
        |entry| code_of(entry).is_some_and(|code| if is_lto(entry) { &lto } else { &loadable }.contains(&code));
    entries
        .map(|entry| if is_best(entry) || is_tile_ir(entry) { CodeAction::Needed } else { CodeAction::Unneeded })
        .collect()
}

/// The alternatives that the chosen NVIDIA GPUs would load, and the PTX that the user has asked for beside those.
pub fn loaded_by(codes: &[nvidia::Capability], selection: &Selection) -> Vec<nvidia::Capability> {
    let mut loaded = Vec::new();
    for gpu in selection.gpus() {
        let Some(capability) = gpu.capability() else { continue };
        loaded.extend(nvidia::best(codes, capability));
        if selection.wants_ptx(gpu) {
            let ptx: Vec<_> = codes.iter().copied().filter(|code| code.is_ptx).collect();
            loaded.extend(nvidia::best(&ptx, capability));
            // PTX with a suffix serves no later GPU, so the newest without one stays too.
            let portable: Vec<_> = ptx.into_iter().filter(|code| code.suffix.is_none()).collect();
            let newest: Vec<_> = nvidia::best(&portable, capability).collect();
            if newest.is_empty() {
                // None runs on this GPU, and the oldest serves the most later ones.
                loaded.extend(portable.into_iter().min_by_key(|code| code.version));
            }
            loaded.extend(newest);
        }
    }
    loaded
}
