//! Kernel databases: files that a library picks by the GPU's name. A path alone decides; content is never read.

#![cfg(feature = "tools")]

use crate::gpu::{Selection, Target, known_processors, members_of};

/// Gives the target or the family that a path, with `/` in it, belongs to.
type Rule = fn(&str) -> Option<String>;

/// By the names that AMD's tools give them.
const RULES: &[(&str, Rule)] = &[
    ("rocblas", |path| tensile(path, "rocblas/library")),
    ("hipblaslt", |path| {
        tensile(path, "hipblaslt/library")
            .or_else(|| path.contains("hipblaslt/library/gfx1250v0/").then(|| "gfx1250".into()))
    }),
    ("hipsparselt", |path| tensile(path, "hipsparselt/library")),
    ("aotriton", aotriton),
    ("miopen", miopen),
    ("hipkernelprovider", hip_kernel_provider),
    ("hotswap_cache", hotswap_cache),
    ("composablekernel", composable_kernel),
];

pub fn handlers() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|(name, _)| *name)
}

/// Whom a file is for, if any rule claims it.
pub fn owner(path: &str) -> Option<String> {
    // Every rule needs this, and most paths lack it.
    path.contains("gfx").then(|| RULES.iter().find_map(|(_, rule)| rule(path)))?
}

/// Whom a file is for by only these rules, in their order, and without features.
pub fn base_owner(path: &str, handlers: &[String]) -> Option<String> {
    let rules = handlers.iter().filter_map(|handler| RULES.iter().find(|(name, _)| name == handler));
    rules.into_iter().find_map(|(_, rule)| rule(path)).map(|owner| base_name(&owner))
}

/// A target without its features. A family is its own base.
pub fn base_name(name: &str) -> String {
    Target::parse(name).map_or_else(|| name.to_owned(), |target| target.processor)
}

/// Whether the GPUs could use a file with this owner. One that we cannot place is kept.
pub fn is_needed(owner: &str, selection: &Selection) -> bool {
    match (members_of(owner), Target::parse(owner)) {
        (Some(members), _) => members.into_iter().any(|member| selection.keeps(&Target::bare(member))),
        (None, Some(target)) if !target.processor.ends_with('x') => selection.keeps(&target),
        _ => true,
    }
}

/// The processor that a file is named for, whole and not as the start of a longer name.
pub fn named_processor(name: &str) -> Option<String> {
    let names = name.match_indices("gfx").filter_map(|(at, _)| leading_arch(&name[at..])).map(base_name);
    names.into_iter().find(|name| known_processors().any(|known| known == name))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The target name that `text` starts with: `gfx942-xnack-` of `gfx942-xnack-.hsaco`.
fn leading_arch(text: &str) -> Option<&str> {
    let version = text.strip_prefix("gfx")?;
    let mut rest = version.trim_start_matches(|c: char| c.is_ascii_digit());
    if rest.len() == version.len() {
        return None;
    }
    rest = rest.trim_start_matches(|c: char| c.is_ascii_lowercase());
    let minor = rest.strip_prefix('-').and_then(|after| after.strip_prefix(|c: char| c.is_ascii_digit()));
    rest = minor.unwrap_or(rest).strip_prefix("-generic").or(rest.strip_prefix("-strict")).unwrap_or(rest);
    rest = rest.strip_prefix("-xnack+").or(rest.strip_prefix("-xnack-")).unwrap_or(rest);
    Some(&text[..text.len() - rest.len()])
}

fn whole_arch(text: &str) -> Option<&str> {
    leading_arch(text).filter(|arch| arch.len() == text.len())
}

fn tensile(path: &str, marker: &str) -> Option<String> {
    let name = file_name(path);
    let is_kernel = [".co", ".hsaco", ".dat"].iter().any(|extension| name.ends_with(extension));
    let by_name = || name.match_indices("gfx").find_map(|(at, _)| leading_arch(&name[at..])).filter(|_| is_kernel);
    let by_directory = || path.split("/library/").skip(1).find_map(|below| whole_arch(below.split_once('/')?.0));
    path.contains(marker).then(|| by_name().or_else(by_directory))?.map(str::to_owned)
}

fn aotriton(path: &str) -> Option<String> {
    let directory = path.split('/').skip_while(|part| *part != "aotriton.images").nth(1)?;
    let owner = match directory
        .strip_prefix("amd-")
        .filter(|name| name.starts_with("gfx") && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)))?
    {
        "gfx11xx" => "gfx11",
        "gfx120x" => "gfx12_0",
        other => other,
    };
    Some(owner.to_owned())
}

fn miopen(path: &str) -> Option<String> {
    let name = file_name(path);
    if let Some(rest) = name.strip_prefix("lib").unwrap_or(name).strip_prefix("MIOpenCK") {
        let tail = &rest[rest.rfind("_gfx")? + 1..];
        let arch = leading_arch(tail)?;
        return [".so", ".dll"].iter().any(|suffix| tail[arch.len()..].starts_with(suffix)).then(|| arch.to_owned());
    }
    let is_database = [".kdb", ".model", ".db.txt", ".fdb.txt"].iter().any(|extension| name.ends_with(extension));
    // A count of compute units may follow with no separator: gfx90878 is gfx908 with 78.
    let names = known_processors().chain(["gfx940", "gfx941", "gfx1250-strict"]).filter(|arch| name.contains(arch));
    names.max_by_key(|arch| arch.len()).filter(|_| is_database && path.contains("miopen/db")).map(str::to_owned)
}

fn hip_kernel_provider(path: &str) -> Option<String> {
    let (_, below) = path.split_once("engines/arch_content/").or(path.split_once("engines/test_arch_content/"))?;
    below.rsplit_once('/')?.0.split('/').find_map(whole_arch).map(str::to_owned)
}

fn hotswap_cache(path: &str) -> Option<String> {
    let (_, name) = path.split_once("share/rocjitsu/translations/gfx1250-b0-a0/v1/")?;
    let digest = name.strip_suffix(".man").or(name.strip_suffix(".obj"))?;
    (digest.len() == 64 && digest.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))).then(|| "gfx1250".to_owned())
}

fn composable_kernel(path: &str) -> Option<String> {
    let name = file_name(path);
    let library = || {
        let rest = name.strip_prefix("lib").unwrap_or(name).strip_prefix("device_conv_operations_")?;
        rest.strip_suffix(".a").or(rest.strip_suffix(".lib"))
    };
    let cmake = || {
        let (target, config) = name
            .strip_prefix("composable_kerneldevice_conv_operations_")?
            .strip_suffix(".cmake")?
            .split_once("Targets")?;
        (config.is_empty() || config.starts_with('-')).then_some(target)
    };
    let mut target = library().or_else(cmake)?;
    while let Some(rest) =
        ["_xnackp", "_xnack_", "_srameccp", "_sramecc_"].iter().find_map(|feature| target.strip_suffix(feature))
    {
        target = rest;
    }
    whole_arch(&target.replace("_strict", "-strict")).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_have_their_owners() {
        let digest = "0a".repeat(32);
        for (path, expected) in [
            ("lib/rocblas/library/Kernels.so-000-gfx942-xnack-.hsaco", "gfx942-xnack-"),
            ("lib/rocblas/library/Kernels.so-000-gfx10-3-generic.hsaco", "gfx10-3-generic"),
            ("lib/rocblas/library/gfx90a/TensileManifest.txt", "gfx90a"),
            ("lib/rocblas/library/TensileLibrary_Type_SS_fallback.dat", ""),
            ("lib/rocblas/library/notes_gfx90a.txt", ""),
            ("lib/hipblaslt/library/TensileLibrary_gfx1100.co", "gfx1100"),
            ("lib/hipblaslt/library/gfx942/TensileLibrary_Type_SS_fallback.dat", "gfx942"),
            ("lib/hipblaslt/library/gfx1250v0/fallback.dat", "gfx1250"),
            ("lib/hipsparselt/library/extop_gfx942.co", "gfx942"),
            ("lib/aotriton.images/amd-gfx942/__signature__", "gfx942"),
            ("lib/aotriton.images/amd-gfx11xx/flash/attn_fwd/kernel.aks2", "gfx11"),
            ("lib/libMIOpenCKGroupedConv_gfx90a.so.1", "gfx90a"),
            ("share/miopen/db/gfx942130.HIP.fdb.txt", "gfx942"),
            ("share/miopen/db/gfx90878.db.txt", "gfx908"),
            ("share/miopen/db/gfx1103_12.kdb", "gfx1103"),
            ("lib/hipdnn_plugins/engines/arch_content/rocke/gfx942/rocke_client_gfx950.kpack", "gfx942"),
            (&format!("share/rocjitsu/translations/gfx1250-b0-a0/v1/{digest}.obj"), "gfx1250"),
            (&format!("share/rocjitsu/translations/gfx1250-b0-a0/v2/{digest}.obj"), ""),
            ("lib/libdevice_conv_operations_gfx950_xnackp.a", "gfx950"),
            ("cmake/composable_kerneldevice_conv_operations_gfx1250_strictTargets-release.cmake", "gfx1250-strict"),
            ("lib/libdevice_conv_operations_gfx11_generic.a", ""),
            ("lib/other/gfx942.co", ""),
        ] {
            assert_eq!(owner(path).unwrap_or_default(), expected, "{path}");
        }
    }

    #[test]
    fn families_and_unknown_wildcards_are_needed_by_their_members() {
        let selection = Selection::parse("gfx1151").unwrap();
        assert!(
            ["gfx1151", "gfx11", "gfx115x", "gfx11-generic", "gfx13xx"]
                .iter()
                .all(|owner| is_needed(owner, &selection))
        );
        assert!(!["gfx1150", "gfx110x", "gfx12_0", "gfx90a-xnack-"].iter().any(|owner| is_needed(owner, &selection)));
    }
}
