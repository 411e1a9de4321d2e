//! Which processors a family or a generic target stands for.

const VEGA: &[&str] = &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"];
const MI100_MI200: &[&str] = &["gfx908", "gfx90a"];
const RDNA1: &[&str] = &["gfx1010", "gfx1011", "gfx1012"];
const RDNA2_DGPU: &[&str] = &["gfx1030", "gfx1031", "gfx1032", "gfx1034"];
const RDNA2_IGPU: &[&str] = &["gfx1033", "gfx1035", "gfx1036"];
const RDNA3_DGPU: &[&str] = &["gfx1100", "gfx1101", "gfx1102"];
const RDNA3_5: &[&str] = &["gfx1150", "gfx1151", "gfx1152", "gfx1153"];
const GFX11_7: &[&str] = &["gfx1170", "gfx1171", "gfx1172"];
const RDNA4: &[&str] = &["gfx1200", "gfx1201"];
const GFX12_5: &[&str] = &["gfx1250", "gfx1251"];

type Groups = &'static [&'static [&'static str]];

/// From LLVM 23's table of generic processors.
const GENERIC: &[(&str, Groups)] = &[
    ("gfx9-generic", &[VEGA]),
    ("gfx9-4-generic", &[&["gfx942", "gfx950"]]),
    ("gfx10-1-generic", &[RDNA1, &["gfx1013"]]),
    ("gfx10-3-generic", &[RDNA2_DGPU, RDNA2_IGPU]),
    ("gfx11-generic", &[RDNA3_DGPU, &["gfx1103", "gfx1154"], RDNA3_5]),
    ("gfx11-7-generic", &[GFX11_7]),
    ("gfx12-generic", &[RDNA4]),
    ("gfx12-5-generic", &[GFX12_5]),
    ("gfx13-generic", &[&["gfx1310"]]),
];

/// The bundle keys of `rocm-bootstrap`, then TheRock's build families. Lower case, with `-` for `_`.
const FAMILIES: &[(&[&str], Groups)] = &[
    (&["gfx9"], &[VEGA, MI100_MI200, &["gfx942", "gfx950"]]),
    (&["gfx9-0"], &[VEGA, MI100_MI200]),
    (&["gfx9-4", "gfx94x-all", "gfx94x-dcgpu"], &[&["gfx942"]]),
    (&["gfx9-5", "gfx950-all", "gfx950-dcgpu"], &[&["gfx950"]]),
    (&["gfx10"], &[RDNA1, &["gfx1013"], RDNA2_DGPU, RDNA2_IGPU]),
    (&["gfx10-1"], &[RDNA1, &["gfx1013"]]),
    (&["gfx10-3", "gfx103x-all"], &[RDNA2_DGPU, RDNA2_IGPU]),
    (&["gfx11"], &[RDNA3_DGPU, &["gfx1103"], RDNA3_5]),
    (&["gfx110x", "gfx11-0", "gfx110x-all"], &[RDNA3_DGPU, &["gfx1103"]]),
    (&["gfx115x", "gfx11-5", "gfx115x-all", "gfx115x-igpu"], &[RDNA3_5]),
    (&["gfx12"], &[RDNA4, GFX12_5]),
    (&["gfx12-0", "gfx120x", "gfx120x-all"], &[RDNA4]),
    (&["gfx12-5"], &[GFX12_5]),
    (&["gfx900-dgpu"], &[&["gfx900"]]),
    (&["gfx906-dgpu"], &[&["gfx906"]]),
    (&["gfx908-dcgpu"], &[&["gfx908"]]),
    (&["gfx90a-dcgpu"], &[&["gfx90a"]]),
    (&["gfx90c-igpu"], &[&["gfx90c"]]),
    (&["gfx101x-all", "gfx101x-dgpu"], &[RDNA1]),
    (&["gfx103x-dgpu"], &[RDNA2_DGPU]),
    (&["gfx103x-igpu"], &[RDNA2_IGPU]),
    (&["gfx110x-dgpu"], &[RDNA3_DGPU]),
    (&["gfx110x-igpu"], &[&["gfx1103"]]),
    (&["gfx125x-all", "gfx125x-dcgpu"], &[&["gfx1250"]]),
    (&["dcgpu-all"], &[MI100_MI200, &["gfx942", "gfx950", "gfx1250"]]),
    (&["igpu-all"], &[&["gfx90c", "gfx1103"], RDNA2_IGPU, RDNA3_5]),
    (&["dgpu-all"], &[&["gfx900", "gfx906"], RDNA1, RDNA2_DGPU, RDNA3_DGPU, RDNA4]),
];

/// The processors of a family or of a generic target.
pub fn members_of(name: &str) -> Option<Vec<&'static str>> {
    let name = name.to_ascii_lowercase().replace('_', "-");
    let family = FAMILIES.iter().find(|(names, _)| names.contains(&name.as_str())).map(|(_, groups)| groups);
    let generic = || GENERIC.iter().find(|(generic, _)| *generic == name).map(|(_, groups)| groups);
    family.or_else(generic).map(|groups| groups.concat())
}

/// Whether a processor is in the family. One that is newer than the families' table is, if its name fits: gfx1154 is
/// in gfx115x.
pub fn may_hold(family: &str, processor: &str) -> bool {
    let is_listed = FAMILIES.iter().flat_map(|(_, groups)| *groups).any(|group| group.contains(&processor));
    let is_old = older_processors().any(|old| old == processor);
    let fits = || processor.starts_with(&family.trim_end_matches('x').replace('_', "")) && !processor.contains('-');
    members_of(family).is_some_and(|members| members.contains(&processor) || (!is_listed && !is_old && fits()))
}

/// The generic target whose code `processor` runs.
pub fn generic_of(processor: &str) -> Option<&'static str> {
    GENERIC.iter().find(|(_, groups)| groups.iter().any(|group| group.contains(&processor))).map(|(name, _)| *name)
}

/// Whether `generic` code may run on `processor`. For a processor newer than these tables the answer is yes within
/// a major version, because keeping too much is harmless and dropping too much is not.
pub fn may_cover(generic: &str, processor: &str) -> bool {
    let Some(version) = generic.strip_suffix("-generic") else { return false };
    if let Some(known) = generic_of(processor) {
        return known == generic;
    }
    let major = version.split('-').next().unwrap_or(version);
    let name = processor.split('-').next().unwrap_or(processor);
    !MI100_MI200.contains(&processor) && name.strip_prefix(major).is_some_and(|rest| rest.len() == 2)
}

/// Every processor of the tables.
pub fn known_processors() -> impl Iterator<Item = &'static str> {
    GENERIC.iter().flat_map(|(_, groups)| groups.iter().copied()).chain([MI100_MI200]).flatten().copied()
}

/// Processors that LLVM knows or once knew, and that no family holds.
pub fn older_processors() -> impl Iterator<Item = &'static str> {
    const NAMES: &str = "gfx600 gfx601 gfx602 gfx700 gfx701 gfx702 gfx703 gfx704 gfx705 gfx801 gfx802 gfx803 gfx805 \
        gfx810 gfx940 gfx941";
    NAMES.split(' ')
}

/// The processor whose code this one is given where it has none of its own. Debian, Gentoo and Nix patch HIP and
/// rocBLAS to do that (Gentoo's `expand-isa-compatibility` patch); elsewhere people set `HSA_OVERRIDE_GFX_VERSION`.
pub fn base_of(processor: &str) -> Option<&'static str> {
    match processor {
        "gfx902" | "gfx909" | "gfx90c" => Some("gfx900"),
        "gfx1011" | "gfx1012" | "gfx1013" => Some("gfx1010"),
        "gfx1031" | "gfx1032" | "gfx1033" | "gfx1034" | "gfx1035" | "gfx1036" => Some("gfx1030"),
        _ => None,
    }
}

/// The sub-families and then the families that wheels are made for, each with its label.
const BUNDLES: &[(&str, &str)] = &[
    ("gfx9_0", "Vega"),
    ("gfx9_4", "MI300"),
    ("gfx9_5", "MI350"),
    ("gfx10_1", "RDNA1"),
    ("gfx10_3", "RDNA2"),
    ("gfx110x", "RDNA3"),
    ("gfx115x", "RDNA3.5"),
    ("gfx12_0", "RDNA4"),
    ("gfx12_5", "GFX12.5"),
    ("gfx9", "GFX9"),
    ("gfx10", "GFX10"),
    ("gfx11", "RDNA3"),
    ("gfx12", "RDNA4"),
];

/// The sub-family and the family that hold all these processors, the narrower first.
pub fn bundles_holding(processors: &[&str]) -> impl Iterator<Item = &'static str> {
    let holds = |key: &&str| processors.iter().all(|processor| may_hold(key, processor));
    BUNDLES.iter().map(|(key, _)| *key).filter(holds)
}

/// `None` for a key that is a single target.
pub fn bundle_label(key: &str) -> Option<&'static str> {
    BUNDLES.iter().find(|(known, _)| *known == key).map(|(_, label)| *label)
}
