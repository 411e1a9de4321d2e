//! Extra entries for AMD's loader of July 2026, which stops at the first target that any archive lists.
//!
//! If unit 0 has code for `gfx90a:xnack-` and unit 1 for `gfx90a`, that loader asks for unit 1 under
//! `gfx90a:xnack-`, finds nothing and fails. So unit 1's code is filed under `gfx90a:xnack-` as well. `gfx1100` beside
//! `gfx11-generic` is the same case.
//!
//! An alias must be right for every GPU that stops at its name. Where it would not be (`gfx90a:sramecc+` is listed,
//! and a unit has only `gfx90a:xnack-`), the GPU's full name is listed too, which comes earlier in the search.

use std::collections::{BTreeMap, BTreeSet};

use crate::gpu::{Target, generic_of};
use crate::runtime::loader::search_order;

/// Maps each alias to the target whose code it stands for.
type Aliases = BTreeMap<Target, Target>;

/// Takes the list of targets of each translation unit, and returns the aliases that a unit with those targets needs.
pub fn aliases(units: BTreeSet<Vec<Target>>) -> BTreeMap<Vec<Target>, Aliases> {
    let mut listed: BTreeSet<Target> = units.iter().flatten().filter(|target| !target.is_spirv()).cloned().collect();
    let searches: Vec<_> = gpus(&listed).iter().map(order_for).collect();
    'settle: loop {
        let mut by_stop = BTreeMap::<&Target, Vec<&Vec<Target>>>::new();
        for order in &searches {
            if let Some(stop) = order.iter().find(|target| listed.contains(target)) {
                by_stop.entry(stop).or_default().push(order);
            }
        }
        let mut all = BTreeMap::new();
        for unit in &units {
            let best = |order: &[Target]| order.iter().find(|target| unit.contains(target)).cloned();
            let mut aliases = Aliases::new();
            for (&stop, orders) in by_stop.iter().filter(|(stop, _)| !unit.contains(stop)) {
                // The first of these GPUs names the fewest features, so the others can only have more code to choose
                // from.
                let code = best(orders[0]);
                if let Some(odd) = orders.iter().find(|order| best(order) != code) {
                    listed.insert(if odd[0] == *stop { &orders[0][0] } else { &odd[0] }.clone());
                    continue 'settle;
                }
                aliases.extend(code.map(|code| (stop.clone(), code)));
            }
            all.insert(unit.clone(), aliases);
        }
        return all;
    }
}

/// Returns the targets that the loader tries for a GPU, in order, starting with the GPU's full name.
fn order_for(gpu: &Target) -> Vec<Target> {
    search_order(&gpu.hip_request()).iter().filter_map(|name| Target::parse(name)).collect()
}

/// Returns every GPU that the listed targets could tell apart. A generic target, such as `gfx11-generic`, stands for
/// the members of its family that have no code of their own.
fn gpus(listed: &BTreeSet<Target>) -> BTreeSet<Target> {
    let mut gpus = BTreeSet::new();
    for processor in listed.iter().map(|target| target.processor.as_str()).collect::<BTreeSet<_>>() {
        let related =
            || listed.iter().filter(|t| t.processor == processor || Some(&*t.processor) == generic_of(processor));
        let settings = |feature: usize| {
            let is_named = related().any(|target| target.features[feature].is_some());
            if is_named { &[None, Some(false), Some(true)][..] } else { &[None] }
        };
        for &sramecc in settings(0) {
            gpus.extend(
                settings(1).iter().map(|&xnack| Target { features: [sramecc, xnack], ..Target::bare(processor) }),
            );
        }
    }
    gpus
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn targets(names: &str) -> Vec<Target> {
        names.split(' ').map(|name| Target::parse(name).unwrap()).collect()
    }

    fn described(units: &[&str]) -> Vec<String> {
        let all = aliases(units.iter().map(|unit| targets(unit)).collect());
        let describe =
            |unit: &&str| crate::gpu::list(all[&targets(unit)].iter().map(|(alias, real)| format!("{alias}={real}")));
        units.iter().map(describe).collect()
    }

    #[test]
    fn the_known_gaps_get_one_alias_and_uniform_trees_none() {
        assert_eq!(described(&["gfx90a", "gfx90a:xnack-"]), ["gfx90a:xnack-=gfx90a", ""]);
        assert_eq!(described(&["gfx11-generic", "gfx1100"]), ["gfx1100=gfx11-generic", ""]);
        assert_eq!(described(&["gfx90a:xnack+ gfx90a:xnack- gfx1100", "gfx942"]), ["", ""]);
    }

    fn any_target(processors: &'static [&'static str]) -> impl Strategy<Value = Target> {
        (prop::sample::select(processors), any::<[Option<bool>; 2]>())
            .prop_map(|(processor, features)| Target { features, ..Target::bare(processor) })
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn every_gpu_gets_from_the_old_loader_what_it_got_from_the_fat_binary(
            units in prop::collection::btree_set(
                prop::collection::btree_set(any_target(&["gfx906", "gfx90a", "gfx9-generic"]), 0..4).prop_map(Vec::from_iter),
                1..5,
            ),
            gpus in prop::collection::vec(any_target(&["gfx900", "gfx906", "gfx90a"]), 20),
        ) {
            let all = aliases(units.clone());
            let listed: BTreeSet<_> = units.iter().flatten().chain(all.values().flat_map(Aliases::keys)).collect();
            for (gpu, unit) in gpus.iter().flat_map(|gpu| units.iter().map(move |unit| (gpu, unit))) {
                let order = order_for(gpu);
                let before = order.iter().find(|target| unit.contains(target));
                let stop = order.iter().find(|target| listed.contains(target));
                let after = stop.and_then(|stop| unit.iter().find(|own| *own == stop).or(all[unit].get(stop)));
                prop_assert_eq!(before, after, "{} asking for {:?}", gpu, unit);
            }
        }
    }
}
