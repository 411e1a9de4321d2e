//! Names the main cause of a change in size, and the GPUs that were lost or gained.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::breakdown::Breakdown;
use super::input::SizedInput;
use super::keys::Key;
use super::tree::SizeTree;
use crate::gpu::Target;
use crate::report::contents::ByteKind;

#[derive(Serialize)]
pub struct GpuChanges {
    pub lost: Vec<String>,
    pub gained: Vec<String>,
}

impl GpuChanges {
    pub fn of(old: &SizedInput<'_>, new: &SizedInput<'_>) -> Self {
        let [old, new] = [old, new].map(targets_of);
        Self { lost: only_in(&old, &new), gained: only_in(&new, &old) }
    }
}

fn targets_of(input: &SizedInput<'_>) -> BTreeSet<Target> {
    let rows = input.files.iter().filter(|file| !file.scanned.is_hidden).flat_map(|file| file.rows);
    let names = rows.filter_map(|row| match &row.kind {
        ByteKind::DeviceCode(name, _) | ByteKind::Database(name) => Some(name),
        _ => None,
    });
    BTreeSet::from_iter(names).into_iter().filter_map(|name| Target::parse(name)).collect()
}

/// The targets that `others` has nothing for. `sm_90a` stands in for `sm_90`, and `gfx90a` for `gfx90a:xnack-`.
fn only_in(targets: &BTreeSet<Target>, others: &BTreeSet<Target>) -> Vec<String> {
    let is_ptx = |target: &Target| target.capability().is_some_and(|code| code.is_ptx);
    let stands_in = |other: &Target, target: &Target| {
        other.as_gpu() == target.as_gpu() && is_ptx(other) == is_ptx(target) && other.may_run_on(target)
    };
    targets
        .iter()
        .filter(|target| !others.iter().any(|other| stands_in(other, target)))
        .map(Target::to_string)
        .collect()
}

/// What accounts for the most of a change, and by how many bytes.
pub struct MainCause {
    pub subject: CauseSubject,
    pub growth: i128,
}

pub enum CauseSubject {
    /// The code for these GPUs, of which one of the inputs has none, or less than a hundredth.
    Gpus(Vec<String>),
    LineInformation,
    Template(Arc<str>),
    /// The bytes of one kind in one file.
    InFile {
        kind: Arc<str>,
        file: Arc<str>,
    },
    /// This many files, which only one of the inputs has, and the largest of them.
    WholeFiles(usize, Arc<str>),
    Package(Arc<str>),
    /// The bytes of one kind, in all files.
    Kind(Arc<str>),
}

impl MainCause {
    pub const KEYS: [Key; 5] = [Key::Package, Key::File, Key::Kind, Key::Gpu, Key::Template];

    /// Takes the most specific cause that accounts for at least half of the change, or else the kind of bytes that has
    /// changed most. The breakdown must have [`Self::KEYS`]. `growth_of_lines` is that of CUDA line information.
    /// `None` if the size has not changed.
    pub fn of(breakdown: &Breakdown, gpus: &GpuChanges, growth_of_lines: i128) -> Option<Self> {
        let by = |keys: &[Key]| SizeTree::of(breakdown, keys);
        let total = Some(by(&[]).growth()).filter(|&growth| growth != 0)?;
        let sign = total.signum();
        let leader = |tree: &SizeTree| {
            let named = tree.children.iter().filter(|child| !child.label.is_empty());
            named.rev().max_by_key(|child| child.growth() * sign).cloned()
        };
        let of_leader = |key: Key, subject: fn(Arc<str>) -> CauseSubject| {
            leader(&by(&[key])).map(|node| Self { growth: node.growth(), subject: subject(node.label) })
        };
        let of_gpus = || {
            let names = if total > 0 { &gpus.gained } else { &gpus.lost };
            let by_gpu = by(&[Key::Gpu]).children;
            // A few kernels for a GPU often remain in some other library, or were there before.
            let is_new_or_removed = |node: &&SizeTree| {
                let is_named = |gpu: Target| names.contains(&gpu.to_string());
                let is_nearly_so = node.growth() * sign > 0 && 100 * node.old.min(node.new) < node.old.max(node.new);
                Target::parse(&node.label)
                    .is_some_and(|gpu| is_named(gpu) || (is_nearly_so && node.old.min(node.new) > 0))
            };
            let nodes: Vec<_> = by_gpu.iter().filter(is_new_or_removed).collect();
            let names: BTreeSet<_> = nodes.iter().filter_map(|node| Target::parse(&node.label)).collect();
            let subject = CauseSubject::Gpus(names.iter().map(Target::to_string).collect());
            Some(Self { subject, growth: nodes.into_iter().map(SizeTree::growth).sum() })
        };
        let of_whole_files = |most: usize| {
            let files = by(&[Key::File]).children.into_iter();
            let whole: Vec<_> =
                files.filter(|file| if total > 0 { file.old == 0 } else { file.new == 0 }).take(most).collect();
            let subject = CauseSubject::WholeFiles(whole.len(), whole.first()?.label.clone());
            Some(Self { subject, growth: whole.iter().map(SizeTree::growth).sum() })
        };
        let in_file = || {
            let file = leader(&by(&[Key::File, Key::Kind])).filter(|file| file.old > 0 && file.new > 0)?;
            let kind = leader(&file)?;
            Some(Self { growth: kind.growth(), subject: CauseSubject::InFile { kind: kind.label, file: file.label } })
        };
        // An input that is one package is not explained by that package's name.
        let has_packages = by(&[Key::Package]).children.iter().filter(|node| !node.label.is_empty()).count() > 1;
        let candidates: [&dyn Fn() -> Option<Self>; 7] = [
            &of_gpus,
            &|| Some(Self { subject: CauseSubject::LineInformation, growth: growth_of_lines }),
            &|| of_leader(Key::Template, CauseSubject::Template),
            &in_file,
            &|| of_leader(Key::Package, CauseSubject::Package).filter(|_| has_packages),
            &|| of_whole_files(1),
            &|| of_whole_files(usize::MAX),
        ];
        let mut found = candidates.into_iter().filter_map(|candidate| candidate());
        found.find(|cause| 2 * cause.growth * sign >= total.abs()).or_else(|| of_leader(Key::Kind, CauseSubject::Kind))
    }

    /// Whether reading the kernels might show a template, or line information, to be the cause instead.
    pub fn may_lie_in_kernels(&self, breakdown: &Breakdown) -> bool {
        let gpus = SizeTree::of(breakdown, &[Key::Gpu]);
        let of_code = gpus.children.iter().filter(|gpu| !gpu.label.is_empty());
        let along = of_code.map(|gpu| (gpu.growth() * gpus.growth().signum()).max(0)).sum::<i128>();
        !matches!(self.subject, CauseSubject::Gpus(_)) && 2 * along >= gpus.growth().abs()
    }

    /// The cause in words. `quote` is given each name that comes from an input.
    pub fn describe(&self, quote: &dyn Fn(&str) -> String) -> String {
        let state = if self.growth > 0 { "new" } else { "removed" };
        match &self.subject {
            CauseSubject::Gpus(names) => format!("{state} code for {}", names.join(", ")),
            CauseSubject::LineInformation => "CUDA line information, which nvcc adds with -lineinfo".to_owned(),
            CauseSubject::Template(name) => format!("the kernels of the template {}", quote(name)),
            CauseSubject::InFile { kind, file } if &**kind == ByteKind::Other.label() => {
                format!("the file {}", quote(file))
            }
            CauseSubject::InFile { kind, file } => format!("{kind} in {}", quote(file)),
            CauseSubject::WholeFiles(1, file) => format!("the {state} file {}", quote(file)),
            CauseSubject::WholeFiles(count, file) => {
                format!("{} and smaller files, {count} {state} files in all", quote(file))
            }
            CauseSubject::Package(name) => format!("the package {}", quote(name)),
            CauseSubject::Kind(kind) => format!("bytes of the kind \"{kind}\", in several files"),
        }
    }
}
