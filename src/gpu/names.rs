//! The GPUs that a name from a user stands for.

#![cfg(feature = "tools")]

use super::families::members_of;
use super::nvidia::Capability;
use super::target::Target;

/// `None` for a name that is no target or family.
pub fn gpus_named(name: &str) -> Option<Vec<Target>> {
    if !name.ends_with("-generic")
        && let Some(members) = members_of(name)
    {
        return Some(members.into_iter().map(Target::bare).collect());
    }
    // Files may bring names from the future, but a user's `gfx110` or `gfx110y-all` is a slip.
    let target = Target::parse(name)?;
    if let Some(capability) = target.capability() {
        // `sm_90a` is code for the GPU `sm_90`.
        let gpu = Target::from(Capability { suffix: None, ..capability });
        return (!capability.is_ptx).then(|| vec![gpu]);
    }
    let version = target.processor.trim_start_matches("gfx").trim_end_matches("-strict");
    let digits = if version.starts_with('1') { 4 } else { 3 };
    let plausible = version.len() == digits && version.bytes().all(|c| c.is_ascii_hexdigit());
    (plausible || target.is_generic() || target.is_spirv()).then(|| vec![target])
}
