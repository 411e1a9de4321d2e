//! The order in which a loader tries targets.

const TRIPLE: &str = "amdgcn-amd-amdhsa--";
/// GPUs have two features. More than this are tried only all together and all left out, not in every subset.
const MOST_FEATURES: usize = 8;

/// Each requested target with every subset of its features, the fuller ones first. Names are compared as strings, so
/// this works for features that do not exist yet.
pub fn search_order(request: &[impl AsRef<str>]) -> Vec<String> {
    let mut order = Vec::new();
    for item in request.iter().map(AsRef::as_ref) {
        let mut parts = item.strip_prefix(TRIPLE).unwrap_or(item).split(':');
        let processor = parts.next().unwrap_or_default();
        if processor.is_empty() {
            continue;
        }
        let mut features: Vec<_> = parts.filter(|part| !part.is_empty()).map(|part| format!(":{part}")).collect();
        if features.len() > MOST_FEATURES {
            features = vec![features.concat()];
        }
        // The first feature has the highest bit.
        for mask in (0..1u32 << features.len()).rev() {
            let mut candidate = processor.to_owned();
            for (index, feature) in features.iter().enumerate() {
                let bit = features.len() - 1 - index;
                if mask >> bit & 1 != 0 {
                    candidate += feature;
                }
            }
            if !order.contains(&candidate) {
                order.push(candidate);
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_are_counted_down_as_a_mask() {
        let order = search_order(&["amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", "gfx9-generic", "gfx90a"]);
        assert_eq!(order, ["gfx90a:sramecc+:xnack-", "gfx90a:sramecc+", "gfx90a:xnack-", "gfx90a", "gfx9-generic"]);
    }
}
