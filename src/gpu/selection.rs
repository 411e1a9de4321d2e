//! The GPUs that a user asks for, and the code that they need.

#![cfg(feature = "tools")]

use super::families::base_of;
use super::names::{self, NamedGpu};
use super::{Target, Vendor, detect};
use crate::base::error::{Error, Result, error};

/// A choice of GPUs. The default chooses every GPU.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    gpus: Vec<Target>,
    /// GPUs whose code is kept too, though nothing is amiss if there is none.
    also: Vec<Target>,
    /// NVIDIA GPUs whose PTX is kept beside their machine code.
    with_ptx: Vec<Target>,
    /// The GPUs that were named as members of a family.
    of_families: Vec<Target>,
    /// Names that the user typed, and that are well-formed but in none of our tables.
    unknown: Vec<Target>,
    /// If no GPU is named, the job concerns NVIDIA's code too.
    covers_both: bool,
    /// The vendors of whose code nothing is kept.
    dropped: Vec<Vendor>,
}

impl Selection {
    /// Parses targets (`gfx1100`, `gfx90a:xnack-`, `sm_86`), families (`gfx110X-all`) and `native` for this machine's GPUs, in
    /// any letter case and separated by commas, semicolons or spaces. NVIDIA's GPUs may also be spelled as CMake and PyTorch
    /// do: `86-real`, `8.6`, `8.0+PTX`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut selection = Self::default();
        for name in text.split([',', ';']).flat_map(str::split_whitespace) {
            if name.eq_ignore_ascii_case("native") {
                let machine = detect::detect()?;
                ensure_found(&machine)?;
                let (gpus, also) = machine.targets();
                selection.add(gpus);
                selection.also.extend(also);
                continue;
            }
            let named = names::gpus_named(&name.to_ascii_lowercase()).ok_or_else(|| unknown(name))?;
            let is_family = named.len() > 1;
            for NamedGpu { gpu, with_ptx } in named {
                selection.of_families.extend(is_family.then(|| gpu.clone()));
                if with_ptx {
                    selection.with_ptx.push(gpu.clone());
                }
                if !names::is_known(&gpu) && !selection.unknown.contains(&gpu) {
                    selection.unknown.push(gpu.clone());
                }
                selection.add([gpu]);
            }
        }
        if selection.gpus.is_empty() {
            return Err(unknown(text));
        }
        Ok(selection)
    }

    pub(crate) fn add(&mut self, gpus: impl IntoIterator<Item = Target>) {
        self.gpus.extend(gpus);
        self.gpus.sort();
        self.gpus.dedup();
    }

    /// A selection of the same processors, with any features.
    pub(crate) fn without_features(&self) -> Self {
        let mut bare = Self { gpus: Vec::new(), ..self.clone() };
        bare.add(self.gpus.iter().map(|gpu| Target::bare(&gpu.processor)));
        bare
    }

    /// The GPUs that were named. None means all.
    pub(crate) fn gpus(&self) -> &[Target] {
        &self.gpus
    }

    /// The named GPUs, and the ones whose code is kept with them.
    pub(crate) fn all_gpus(&self) -> impl Iterator<Item = &Target> {
        self.gpus.iter().chain(&self.also)
    }

    /// A selection of just this GPU.
    pub(crate) fn of(gpu: Target) -> Self {
        Self { gpus: vec![gpu], ..Self::default() }
    }

    /// This selection, with other GPUs. The code of the `also` GPUs is kept too, though nothing is amiss if there is none.
    pub(crate) fn with_only(&self, gpus: Vec<Target>, also: Vec<Target>) -> Self {
        Self { gpus, also, ..self.clone() }
    }

    pub(crate) fn is_of_family(&self, gpu: &Target) -> bool {
        self.of_families.contains(gpu)
    }

    pub(crate) fn wants_ptx(&self, gpu: &Target) -> bool {
        self.with_ptx.contains(gpu)
    }

    pub(crate) fn unknown_gpus(&self) -> &[Target] {
        &self.unknown
    }

    /// Each named GPU that can run another GPU's code, with that other GPU.
    pub(crate) fn with_bases(&self) -> impl Iterator<Item = (&Target, Target)> {
        self.gpus
            .iter()
            .filter_map(|gpu| Some((gpu, Target { features: gpu.features, ..Target::bare(base_of(&gpu.processor)?) })))
    }

    /// Whether one of the GPUs could load this code, or might fall back to it.
    pub(crate) fn may_use(&self, code: &Target) -> bool {
        self.keeps(code) || self.with_bases().any(|(_, base)| code.may_run_on(&base))
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.gpus.is_empty()
    }

    /// Whether one of the GPUs could load this code.
    pub(crate) fn keeps(&self, code: &Target) -> bool {
        !self.drops(code.vendor()) && (self.is_everything() || self.all_gpus().any(|gpu| code.serves(gpu)))
    }

    /// This selection, with all of a vendor's code to be removed. That fails if the selection names one of the vendor's GPUs.
    pub fn without_vendor(mut self, vendor: Vendor) -> Result<Self> {
        if let Some(gpu) = self.gpus_of(vendor).next() {
            return Err(error!(
                InvalidArgument,
                "{gpu} is to be kept, but --drop-vendor removes all of {}'s code",
                vendor.name()
            ));
        }
        self.dropped.push(vendor);
        Ok(self)
    }

    pub(crate) fn drops(&self, vendor: Vendor) -> bool {
        self.dropped.contains(&vendor)
    }

    pub(crate) fn drops_a_vendor(&self) -> bool {
        !self.dropped.is_empty()
    }

    pub(crate) fn names_vendor(&self, vendor: Vendor) -> bool {
        self.gpus_of(vendor).next().is_some()
    }

    /// Whether a job concerns this vendor's code. One that names no GPU concerns AMD's, unless it is told more.
    pub(crate) fn covers(&self, vendor: Vendor) -> bool {
        self.names_vendor(vendor)
            || self.drops(vendor)
            || (self.is_everything() && (vendor == Vendor::Amd || self.covers_both))
    }

    /// For a job that, with no GPU named, is about both vendors' code.
    pub(crate) fn covering_both(self) -> Self {
        Self { covers_both: true, ..self }
    }

    /// The named GPUs of one vendor.
    pub(crate) fn gpus_of(&self, vendor: Vendor) -> impl Iterator<Item = &Target> {
        self.gpus.iter().filter(move |gpu| gpu.vendor() == vendor)
    }

    /// For work that only HIP code allows. A machine may have GPUs of both vendors.
    pub(crate) fn amd(&self) -> Result<Self> {
        if self.covers(Vendor::Amd) {
            let mut amd = self.clone();
            amd.gpus.retain(|gpu| !gpu.is_nvidia());
            amd.unknown.retain(|gpu| !gpu.is_nvidia());
            return Ok(amd);
        }
        Err(error!(NoMatch, "this command is for AMD GPUs, and {} is NVIDIA's", super::list(&self.gpus))
            .with_hint("only `kpack slim` drops CUDA code"))
    }

    /// The error for an input that holds only `present`, none of which was asked for.
    pub(crate) fn no_match<'a>(&self, present: impl IntoIterator<Item = &'a Target>) -> Error {
        let present: std::collections::BTreeSet<_> = present.into_iter().collect();
        let hint = if present.is_empty() {
            "no device code was found in it. Name the root of an install, or a wheel, a package or an image".to_owned()
        } else {
            format!("it has code for {}", super::list(present))
        };
        let gpus = if self.is_everything() { "any GPU".to_owned() } else { super::list(&self.gpus) };
        error!(NoMatch, "no code for {gpus}").with_hint(hint)
    }
}

fn ensure_found(machine: &detect::Machine) -> Result<()> {
    if machine.gpus.is_empty() {
        return Err(
            error!(NoMatch, "cannot tell which GPU to use: {}", machine.why_none()).with_hint(detect::HOW_TO_NAME)
        );
    }
    Ok(())
}

fn unknown(name: &str) -> Error {
    let hint = match names::target_of_product(name) {
        Some(target) => format!("that GPU's target is {target}, so write --arch {target}"),
        None => "name a target such as sm_86, 8.6 or gfx1100, a family such as gfx110X-all, or native. `kpack detect` prints \
                 the targets of this machine"
            .to_owned(),
    };
    error!(InvalidArgument, "'{name}' is not a GPU target or family").with_hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::list;

    #[test]
    fn lists_take_any_separator_case_and_family() {
        let selection = Selection::parse(" GFX90A-XNACK-;gfx120X-all, gfx12_0 gfx1310").unwrap();
        assert_eq!(list(selection.gpus()), "gfx1200, gfx1201, gfx1310, gfx90a:xnack-");
    }

    #[test]
    fn nvidias_gpus_are_taken_as_people_type_them() {
        for text in ["8.9", "89", "sm89", "SM_89", "89-real", "8.9+PTX", "89-virtual", "compute_89", "Ada"] {
            assert_eq!(list(Selection::parse(text).unwrap().gpus()), "sm_89", "{text}");
        }
        let selection = Selection::parse("7.5;8.0 9.0a;12.0+PTX").unwrap();
        assert_eq!(list(selection.gpus()), "sm_120, sm_75, sm_80, sm_90");
        assert_eq!(list(selection.gpus().iter().filter(|gpu| selection.wants_ptx(gpu))), "sm_120");
    }

    #[test]
    fn slips_are_refused() {
        for text in ["", " , ", "gfx110", "gfx110y-all", "1100", "8.", "8.10", "11.0.0", "86-", "gfx1100,rdna"] {
            assert!(Selection::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn one_gpu_keeps_its_variants_generic_code_and_spirv() {
        let selection = Selection::parse("gfx942").unwrap();
        let kept = |name: &str| selection.keeps(&Target::parse(name).unwrap());
        assert!(["gfx942", "gfx942:sramecc+:xnack-", "gfx9-4-generic", "amdgcnspirv"].into_iter().all(kept));
        assert!(!["gfx950", "gfx9-generic"].into_iter().any(kept));
    }
}
