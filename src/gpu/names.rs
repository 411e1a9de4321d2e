//! The GPUs that a name from a user stands for.

#![cfg(feature = "tools")]

use super::families::{known_processors, members_of, older_processors};
use super::nvidia::{self, Capability};
use super::target::Target;

/// The architectures that `TORCH_CUDA_ARCH_LIST` may name, as `torch.utils.cpp_extension` expands them.
const ARCHITECTURES: &[(&str, &str)] = &[
    ("kepler+tesla", "3.7"),
    ("kepler", "3.5+ptx"),
    ("maxwell+tegra", "5.3"),
    ("maxwell", "5.0 5.2+ptx"),
    ("pascal", "6.0 6.1+ptx"),
    ("volta+tegra", "7.2"),
    ("volta", "7.0+ptx"),
    ("turing", "7.5+ptx"),
    ("ampere+tegra", "8.7"),
    ("ampere", "8.0 8.6+ptx"),
    ("ada", "8.9+ptx"),
    ("hopper", "9.0+ptx"),
    ("blackwell+tegra", "11.0"),
    ("blackwell", "10.0 10.3 12.0 12.1+ptx"),
];

/// The data centre GPUs that people often name in place of their targets.
const PRODUCTS: &[(&str, &str)] = &[
    ("t4", "sm_75"),
    ("a100", "sm_80"),
    ("a10 a10g a40", "sm_86"),
    ("l4 l40 l40s", "sm_89"),
    ("h100 h200 gh200", "sm_90"),
    ("b200 gb200", "sm_100"),
    ("mi100", "gfx908"),
    ("mi210 mi250 mi250x", "gfx90a"),
    ("mi300 mi300a mi300x mi325x", "gfx942"),
    ("mi350 mi350x mi355 mi355x", "gfx950"),
];

pub fn target_of_product(name: &str) -> Option<&'static str> {
    let is_named = |products: &str| products.split(' ').any(|product| product.eq_ignore_ascii_case(name));
    PRODUCTS.iter().find(|(products, _)| is_named(products)).map(|(_, target)| *target)
}

/// One GPU that a user has named.
pub struct NamedGpu {
    pub gpu: Target,
    /// The name asks for PTX too, which serves later GPUs.
    pub with_ptx: bool,
}

/// Takes a name in lower case. `None` if it is no target or family.
pub fn gpus_named(name: &str) -> Option<Vec<NamedGpu>> {
    let plain = |gpu| NamedGpu { gpu, with_ptx: false };
    if !name.ends_with("-generic")
        && let Some(members) = members_of(name)
    {
        return Some(members.into_iter().map(Target::bare).map(plain).collect());
    }
    if let Some((_, list)) = ARCHITECTURES.iter().find(|(architecture, _)| *architecture == name) {
        return list.split(' ').map(nvidia_gpu).collect();
    }
    nvidia_gpu(name).or_else(|| amd_gpu(name).map(plain)).map(|named| vec![named])
}

/// Takes nvcc's `sm_86` and `compute_86`, CMake's `86`, `86-real` and `86-virtual`, and PyTorch's `8.6` and `8.6+PTX`.
fn nvidia_gpu(name: &str) -> Option<NamedGpu> {
    let virtual_form = name.strip_suffix("+ptx").or(name.strip_suffix("-virtual")).or(name.strip_prefix("compute_"));
    let real_form = virtual_form.or(name.strip_suffix("-real")).unwrap_or(name);
    let number = real_form.strip_prefix("sm_").or(real_form.strip_prefix("sm")).unwrap_or(real_form);
    let digits = match number.split_once('.') {
        Some((major, minor)) if minor.trim_end_matches(['a', 'f']).len() == 1 => format!("{major}{minor}"),
        _ => number.to_owned(),
    };
    // `sm_90a` is code for the GPU `sm_90`.
    let capability = Capability { suffix: None, ..Capability::parse(&format!("sm_{digits}"))? };
    Some(NamedGpu { gpu: capability.into(), with_ptx: virtual_form.is_some() })
}

/// Files may bring names from the future, but a user's `gfx110` or `gfx110y-all` is a slip.
fn amd_gpu(name: &str) -> Option<Target> {
    let target = Target::parse(name)?;
    let version = target.processor.trim_start_matches("gfx").trim_end_matches("-strict");
    let digits = if version.starts_with('1') { 4 } else { 3 };
    let is_plausible = version.len() == digits && version.bytes().all(|c| c.is_ascii_hexdigit());
    (is_plausible || target.is_generic() || target.is_spirv()).then_some(target)
}

fn real_gpus() -> impl Iterator<Item = String> {
    let amd = known_processors().chain(older_processors()).map(str::to_owned);
    amd.chain(nvidia::VERSIONS.iter().map(|version| format!("sm_{version}")))
}

/// Whether our tables have this GPU, or this generic target.
pub fn is_known(gpu: &Target) -> bool {
    let processor = gpu.processor.trim_end_matches("-strict");
    gpu.is_spirv() || (gpu.is_generic() && members_of(processor).is_some()) || real_gpus().any(|real| real == processor)
}

/// The one or two real GPUs that an unknown name is likeliest to be a slip for.
pub fn nearest(gpu: &Target) -> Vec<String> {
    let typed = &gpu.processor;
    let sorted = |name: &str| {
        let mut bytes = name.as_bytes().to_vec();
        bytes.sort_unstable();
        bytes
    };
    let rank = |real: &String| {
        let common = real.bytes().zip(typed.bytes()).take_while(|(a, b)| a == b).count();
        let next_apart = real.bytes().zip(typed.bytes()).nth(common).map(|(a, b)| a.abs_diff(b));
        // Among equally distant names, swapped digits come first, then a slip near the end.
        (strsim::osa_distance(real, typed), sorted(real) != sorted(typed), std::cmp::Reverse(common), next_apart)
    };
    let mut real: Vec<_> = real_gpus().collect();
    real.sort_by_key(rank);
    real.truncate(if rank(&real[0]).0 == rank(&real[1]).0 { 2 } else { 1 });
    real
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_leads_to_the_nearest_real_gpu() {
        for (typed, expected) in [("sm_98", "sm_89 sm_90"), ("gfx1104", "gfx1103 gfx1102"), ("gfx924", "gfx942 gfx904")]
        {
            assert!(!is_known(&Target::bare(typed)));
            assert_eq!(nearest(&Target::bare(typed)).join(" "), expected);
        }
        for real in ["gfx803", "gfx940", "gfx1154", "gfx1172", "gfx1250-strict", "gfx11-generic", "sm_121"] {
            assert!(is_known(&Target::bare(real)), "{real}");
        }
    }
}
