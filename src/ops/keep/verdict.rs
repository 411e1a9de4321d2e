//! Whether one target's code stays.

use crate::formats::bundle::{Bundle, BundleEntry, Purpose};
use crate::gpu::{Selection, Target, Vendor, nvidia};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// One of the chosen GPUs would load the code.
    Needed,
    /// A bundle's entry for the host, which runtimes expect.
    Host,
    /// No GPU of the code's vendor was named.
    OtherVendor,
    /// We cannot tell who needs the code.
    NotUnderstood,
    /// None of the chosen GPUs would load the code.
    Unneeded,
}

impl Verdict {
    /// For code that is loaded whenever it fits the GPU, as AMD's is.
    pub fn of_target(target: &Target, selection: &Selection) -> Self {
        if selection.keeps(target) {
            Self::Needed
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

    pub fn stays(self) -> bool {
        self != Self::Unneeded
    }
}

pub struct BundleDecision<'a> {
    pub bundle: &'a Bundle,
    /// One for each entry.
    verdicts: Vec<Verdict>,
}

impl<'a> BundleDecision<'a> {
    pub fn new(bundle: &'a Bundle, selection: &Selection) -> Self {
        let verdicts = if bundle.vendor == Vendor::Nvidia && selection.names_vendor(Vendor::Nvidia) {
            of_cuda_container(bundle, selection)
        } else {
            let verdict = |entry: &BundleEntry| match &entry.purpose {
                Purpose::Device(target) => Verdict::of_target(target, selection),
                Purpose::Host => Verdict::Host,
                Purpose::Unknown => Verdict::NotUnderstood,
            };
            bundle.entries.iter().map(verdict).collect()
        };
        Self { bundle, verdicts }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a BundleEntry, Verdict)> {
        self.bundle.entries.iter().zip(self.verdicts.iter().copied())
    }

    pub fn kept(&self) -> impl Iterator<Item = &'a BundleEntry> {
        self.entries().filter(|(_, verdict)| verdict.stays()).map(|(entry, _)| entry)
    }

    /// The entries for GPUs that stay.
    pub fn kept_code(&self) -> impl Iterator<Item = (&'a Target, &'a BundleEntry)> {
        self.kept().filter_map(|entry| Some((entry.target()?, entry)))
    }

    pub fn dropped(&self) -> impl Iterator<Item = &'a BundleEntry> {
        self.entries().filter(|(_, verdict)| !verdict.stays()).map(|(entry, _)| entry)
    }

    pub fn drops_any(&self) -> bool {
        self.dropped().next().is_some()
    }
}

/// The driver loads only the best entry that runs, so the others that would run go too. With an entry that we do not
/// understand, we cannot tell which is the best, and all stay.
fn of_cuda_container(container: &Bundle, selection: &Selection) -> Vec<Verdict> {
    let codes: Vec<_> = container.entries.iter().map(|entry| entry.target().and_then(Target::capability)).collect();
    let gpus = selection.gpus().iter().filter_map(Target::capability);
    let Some(understood) = codes.iter().copied().collect::<Option<Vec<_>>>() else {
        let runs = |code: nvidia::Capability| gpus.clone().any(|gpu| code.runs_on(gpu));
        let verdict = |code: Option<_>| if code.is_some_and(runs) { Verdict::Needed } else { Verdict::NotUnderstood };
        return codes.into_iter().map(verdict).collect();
    };
    let best: Vec<_> = gpus.flat_map(|gpu| nvidia::best(&understood, gpu)).collect();
    understood.iter().map(|code| if best.contains(code) { Verdict::Needed } else { Verdict::Unneeded }).collect()
}
