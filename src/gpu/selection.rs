//! The GPUs that a user asks for, and the code that they need.

#![cfg(feature = "tools")]

use super::names::gpus_named;
use super::{Target, Vendor, detect};
use crate::base::error::{Error, Result, error};

/// A choice of GPUs. The default chooses every GPU.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    gpus: Vec<Target>,
    /// GPUs whose code is kept too, though nothing is amiss if there is none.
    also: Vec<Target>,
}

impl Selection {
    /// Parses targets (`gfx1100`, `gfx90a:xnack-`, `sm_86`), families (`gfx110X-all`) and `native` for this machine's GPUs, in
    /// any letter case and separated by commas, semicolons or spaces.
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
            selection.add(gpus_named(&name.to_ascii_lowercase()).ok_or_else(|| unknown(name))?);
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
        let mut bare = Self { gpus: Vec::new(), also: self.also.clone() };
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

    pub(crate) fn is_everything(&self) -> bool {
        self.gpus.is_empty()
    }

    /// Whether one of the GPUs could load this code.
    pub(crate) fn keeps(&self, code: &Target) -> bool {
        self.is_everything() || self.all_gpus().any(|gpu| code.serves(gpu))
    }

    pub(crate) fn names_vendor(&self, vendor: Vendor) -> bool {
        self.gpus_of(vendor).next().is_some()
    }

    /// Whether a job concerns this vendor's code. A job that names no GPU concerns AMD's; any other code is left alone.
    pub(crate) fn covers(&self, vendor: Vendor) -> bool {
        self.names_vendor(vendor) || (self.is_everything() && vendor == Vendor::Amd)
    }

    /// The named GPUs of one vendor.
    pub(crate) fn gpus_of(&self, vendor: Vendor) -> impl Iterator<Item = &Target> {
        self.gpus.iter().filter(move |gpu| gpu.vendor() == vendor)
    }

    /// For work that only HIP code allows. A machine may have GPUs of both vendors.
    pub(crate) fn amd(&self) -> Result<Self> {
        if self.covers(Vendor::Amd) {
            return Ok(Self { gpus: self.gpus_of(Vendor::Amd).cloned().collect(), also: self.also.clone() });
        }
        Err(error!(NoMatch, "this command is for AMD GPUs, and {} is NVIDIA's", super::list(&self.gpus))
            .with_hint("only `kpack slim` drops CUDA code"))
    }

    /// The error for an input that holds only `present`, none of which was asked for.
    pub(crate) fn no_match<'a>(&self, present: impl IntoIterator<Item = &'a Target>) -> Error {
        let present: std::collections::BTreeSet<_> = present.into_iter().collect();
        let hint = if present.is_empty() {
            "no device code was found in it; name a wheel itself, or the root of an install with its .kpack directory"
                .to_owned()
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
    error!(InvalidArgument, "'{name}' is not a GPU target or family").with_hint(
        "name a target such as gfx1100, gfx90a:xnack- or sm_86, a family such as gfx11 or gfx110X-all, or native",
    )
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
    fn slips_are_refused() {
        for text in ["", " , ", "gfx110", "gfx110y-all", "1100", "gfx1100,rdna"] {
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
